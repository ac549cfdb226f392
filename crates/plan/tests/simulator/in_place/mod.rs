//! Seeds whose job restarts in place. Each pod runs the real `Conduct`, over connections that lose and repeat.

pub(crate) mod checks;
mod faults;
pub(crate) mod supervisor;

use fastrand::Rng;
use jiff::SignedDuration;
use training_api::condition;

use crate::kubelet;
use crate::operator::Operator;
use crate::spec::Spec;
use crate::world::World;

const STEPS_WITH_FAULTS: usize = 500;
const STEPS_TO_SETTLE: usize = 5000;

/// Returns the state in which the job first settled, and how often a pod started a later attempt than its first.
pub(crate) fn simulate(
    seed: u64,
    is_traced: bool,
    choose_job: fn(&mut Rng) -> Spec,
) -> (&'static str, usize) {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(choose_job(&mut rng), is_traced);
    let mut operators = vec![Operator::start(&mut world, 0)];
    let menu = faults::choose_menu(&world.spec, &mut rng);
    world.attempts.are_links_sound = menu.iter().all(|fault| !fault.hides_causes());
    for _ in 0..STEPS_WITH_FAULTS {
        match rng.u8(..100) {
            0..2 => faults::inject(menu[rng.usize(..menu.len())], &mut world, &mut operators, &mut rng),
            2..12 => _ = kubelet::step(&mut world, &mut rng),
            12..40 => _ = supervisor::step(&mut world, &mut operators, &mut rng),
            40..42 => pass_time(&mut world, &mut operators, &mut rng, 4000),
            _ => {
                _ = rng
                    .choice(&mut operators)
                    .map(|operator| operator.step(&mut world, &mut rng.fork(), true))
            }
        }
    }

    crate::faults::heal(&mut world, &mut operators);
    world.attempts.is_operator_cut_off = false;
    settle(&mut world, &mut operators, &mut rng);
    let state = world.job.status.state();
    checks::settled(&world);

    let (writes, was_erased) = (world.writes, world.history.is_erased);
    operators[0] = Operator::start(&mut world, 0);
    settle(&mut world, &mut operators, &mut rng);
    assert!(world.writes == writes || was_erased, "quiet: a restarted operator wrote to a settled job");

    world.is_training_over = true;
    settle(&mut world, &mut operators, &mut rng);
    assert!(
        state != condition::RUNNING || world.job.status.state() == condition::SUCCEEDED,
        "settles: the job never succeeded"
    );
    (state, world.attempts.starts_in_place)
}

/// Messages take less time than anything waits for them.
fn pass_time(world: &mut World, operators: &mut [Operator], rng: &mut Rng, most_millis: i64) {
    while supervisor::step(world, operators, rng) {}
    crate::faults::pass_time(world, operators, SignedDuration::from_millis(rng.i64(0..most_millis)));
    supervisor::hear_heartbeats(world);
}

fn settle(world: &mut World, operators: &mut [Operator], rng: &mut Rng) {
    for _ in 0..STEPS_TO_SETTLE {
        if supervisor::step(world, operators, rng)
            || operators[0].step(world, rng, false)
            || kubelet::step(world, rng)
        {
            continue;
        }
        let Some(time) = operators[0].wake_at.into_iter().chain(supervisor::next_deadline(world)).min()
        else {
            return;
        };
        world.advance_to(world.now.max(time));
        supervisor::hear_heartbeats(world);
    }
    panic!("settles: the job never came to rest");
}
