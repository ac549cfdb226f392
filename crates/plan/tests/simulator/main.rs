//! Drives the real planner and its bookkeeping against a model of the API server and the kubelets, with faults chosen
//! by a seed. `SIMULATOR_SEEDS` sets how many seeds run; `SIMULATOR_SEED` replays one with a trace.

mod checks;
mod digest;
mod faults;
mod hardware;
mod history;
mod in_place;
mod job_set;
mod kubelet;
mod kueue;
mod operator;
mod pod;
mod spec;
mod world;

use std::panic::catch_unwind;

use fastrand::Rng;
use jiff::SignedDuration;
use operator::Operator;
use spec::Spec;
use world::World;

const DEFAULT_SEEDS: u64 = 2000;
const STEPS_WITH_FAULTS: usize = 350;
const STEPS_TO_SETTLE: usize = 3000;

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().expect("the variable holds a number"))
}

#[test]
fn no_fault_breaks_an_invariant() {
    run_seeds("plain", |seed, is_traced| simulate(seed, is_traced, Spec::random));
}

#[test]
fn no_fault_leaks_quota_or_runs_a_pod_without_it() {
    run_seeds("queued", |seed, is_traced| {
        simulate(seed, is_traced, |rng| Spec { is_queued: true, ..Spec::random(rng) })
    });
}

#[test]
fn no_fault_breaks_a_restart_in_place() {
    run_seeds("in-place", |seed, is_traced| in_place::simulate(seed, is_traced, Spec::random_in_place));
}

#[test]
fn no_fault_breaks_a_job_set() {
    run_seeds("job-set", |seed, is_traced| {
        simulate(seed, is_traced, |rng| Spec::random(rng).into_job_set(rng))
    });
}

#[test]
fn no_fault_breaks_a_job_set_that_restarts_in_place() {
    run_seeds("job-set-in-place", |seed, is_traced| {
        in_place::simulate(seed, is_traced, |rng| Spec::random_in_place(rng).into_job_set(rng))
    });
}

#[test]
fn no_fault_of_a_node_breaks_a_job_or_leaves_a_spare() {
    run_seeds("nodes", |seed, is_traced| match seed % 5 {
        0 => simulate(seed, is_traced, |rng| Spec::random(rng).minding_nodes(rng)),
        1 => {
            simulate(seed, is_traced, |rng| Spec { is_queued: true, ..Spec::random(rng).minding_nodes(rng) })
        }
        2 => simulate(seed, is_traced, |rng| Spec::random(rng).minding_nodes(rng).into_job_set(rng)),
        3 => in_place::simulate(seed, is_traced, |rng| Spec::random_in_place(rng).minding_nodes(rng)),
        _ => in_place::simulate(seed, is_traced, |rng| {
            Spec::random_in_place(rng).minding_nodes(rng).into_job_set(rng)
        }),
    });
}

fn run_seeds(set: &str, simulate: fn(u64, bool) -> (&'static str, usize)) {
    if let Some(seed) = number("SIMULATOR_SEED") {
        simulate(seed, true);
        return;
    }
    let seeds = number("SIMULATOR_SEEDS").unwrap_or(DEFAULT_SEEDS);
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let run = |first: usize| -> Vec<(&str, usize)> {
        let outcome = |seed| {
            catch_unwind(|| simulate(seed, false))
                .inspect(|_| digest::print(set, seed))
                .unwrap_or_else(|_| panic!("replay with SIMULATOR_SEED={seed}"))
        };
        (first as u64..seeds).step_by(threads).map(outcome).collect()
    };
    let outcomes: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|first| scope.spawn(move || run(first))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("an invariant broke")).collect()
    });

    // Seeds that all ended the same way would prove little.
    for state in ["Running", "Suspended", "Succeeded", "Failed"] {
        let count = outcomes.iter().filter(|(settled, _)| *settled == state).count();
        println!("{count} seeds settled as {state}");
        assert!(count as u64 >= seeds / 50, "too few seeds settle as {state}");
    }
    assert!(
        outcomes.iter().map(|(_, restarts)| restarts).sum::<usize>() as u64 >= seeds / 2,
        "too few restarts"
    );
}

/// Returns the state in which the job first settled, and its restarts and preemptions.
fn simulate(seed: u64, is_traced: bool, choose_job: fn(&mut Rng) -> Spec) -> (&'static str, usize) {
    let mut rng = Rng::with_seed(seed);
    let mut world = World::new(choose_job(&mut rng), is_traced);
    let mut operators = vec![Operator::start(&mut world, 0)];
    let mut menu =
        if world.spec.is_queued { kueue::choose_menu(&mut rng) } else { faults::choose_menu(&mut rng) };
    menu.extend(hardware::menu(&world.spec));
    for _ in 0..STEPS_WITH_FAULTS {
        match rng.u8(..100) {
            0..5 => faults::inject(menu[rng.usize(..menu.len())], &mut world, &mut operators, &mut rng),
            5..20 => _ = kubelet::step(&mut world, &mut rng),
            20..25 => {
                faults::pass_time(&mut world, &mut operators, SignedDuration::from_millis(rng.i64(0..4000)))
            }
            25..35 if kueue::step(&mut world) => {}
            _ => {
                let position = rng.usize(..operators.len());
                operators[position].step(&mut world, &mut rng, true);
            }
        }
    }

    faults::heal(&mut world, &mut operators);
    let mut operator = operators.remove(0);
    if world.has_full_nodes {
        settle(&mut world, &mut operator, &mut rng);
        checks::settled_without_nodes(&world);
        world.has_full_nodes = false;
    }
    settle(&mut world, &mut operator, &mut rng);
    let state = world.job.status.state();
    checks::settled(&world);

    let (writes, was_erased) = (world.writes, world.history.is_erased);
    operator = Operator::start(&mut world, 0);
    settle(&mut world, &mut operator, &mut rng);
    assert!(
        world.writes == writes || was_erased || world.has_ended_with_an_orphan(),
        "quiet: a restarted operator wrote to a settled job"
    );

    world.is_training_over = true;
    settle(&mut world, &mut operator, &mut rng);
    assert!(world.spec.is_suspended || world.job.status.verdict().is_some(), "settles: the job never ended");
    checks::settled(&world);
    (state, world.history.restarts + world.kueue.preemptions)
}

/// Runs without faults until nothing happens any more. The operator plans only when something woke it.
fn settle(world: &mut World, operator: &mut Operator, rng: &mut Rng) {
    for _ in 0..STEPS_TO_SETTLE {
        if operator.step(world, rng, false) || kubelet::step(world, rng) || kueue::step(world) {
            continue;
        }
        match operator.wake_at {
            Some(time) => world.advance_to(world.now.max(time)),
            None => return,
        }
    }
    panic!("settles: the operator never stopped writing");
}
