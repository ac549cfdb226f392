//! What goes wrong with ranks and with connections, beside the faults that all seeds have.

use fastrand::Rng;
use training_api::supervision::{Cause, ProcessFailure};

use super::supervisor::{self, living};
use crate::faults as common;
use crate::hardware;
use crate::operator::Operator;
use crate::spec::Spec;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    FailRank,
    /// A peer notices first, and the culprit says why seconds later.
    FailRankSlowly,
    FinishRank,
    Hang,
    DropConnection,
    RepeatMessage,
    CutOperatorOff,
    /// The next attempt is stored, and no supervisor hears of it before it gives up.
    CutOffInMidRestart,
    LongWait,
    Common(common::Fault),
}

impl Fault {
    /// Whether it can keep the real cause of a failure from the operator.
    pub(super) fn hides_causes(self) -> bool {
        use common::Fault::*;
        matches!(
            self,
            Fault::CutOperatorOff
                | Fault::CutOffInMidRestart
                | Fault::Common(LoseNode | SilenceNode | SecondOperator | EraseStatus | Scale)
        )
    }
}

#[rustfmt::skip]
pub(super) fn choose_menu(spec: &Spec, rng: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    use common::Fault::*;
    let common = [Fail, Delete, Evict, ShutDownNode, TurnAway, Vanish, LoseNode, Quota, Suspend, Scale, EditImage, Crash, Crash, Relist, SecondOperator, EraseStatus, AskForRestart];
    let others = [FailRankSlowly, FinishRank, Hang, DropConnection, RepeatMessage, CutOperatorOff, CutOffInMidRestart, LongWait];
    let mut menu = vec![FailRank];
    menu.extend(others.into_iter().filter(|_| rng.u8(..3) == 0));
    menu.extend(common.into_iter().filter(|_| rng.u8(..7) == 0).map(Common));
    let of_nodes = hardware::menu(spec);
    if !of_nodes.is_empty() && rng.bool() {
        menu.extend([Common(SilenceNode), LongWait]);
    }
    menu.extend(of_nodes.into_iter().map(Common));
    menu
}

pub(super) fn inject(fault: Fault, world: &mut World, operators: &mut Vec<Operator>, rng: &mut Rng) {
    world.trace(|| format!("fault {fault:?}"));
    let mut names = Vec::from_iter(
        living(world).filter(|(_, it)| it.conduct.is_undisturbed()).map(|(pod, _)| pod.name().to_string()),
    );
    rng.shuffle(&mut names);
    match (fault, &names[..]) {
        (Fault::FailRank, [name, ..]) => fail(world, name, [1, 137, 137, 137, 42][rng.usize(..5)], ""),
        (Fault::FailRankSlowly, [victim, culprit, ..]) => {
            fail(world, victim, 1, "[gloo] Connection closed by peer");
            let attempt = world.pods[culprit].supervisor.as_ref().map_or(0, |it| it.conduct.attempt());
            world.attempts.failed.push((culprit.clone(), attempt));
            for _ in 0..2 {
                (0..20).for_each(|_| _ = operators[0].step(world, rng, true));
                super::pass_time(world, operators, rng, 2500);
            }
            fail(world, culprit, 1, "ValueError");
        }
        (Fault::CutOffInMidRestart, [name, ..]) => {
            fail(world, name, 1, "ValueError");
            let attempt = world.job.status.attempt;
            while world.job.status.attempt == attempt
                && (supervisor::step(world, operators, rng) || operators[0].step(world, rng, false))
            {
            }
            world.attempts.is_operator_cut_off = true;
            (0..30).for_each(|_| super::pass_time(world, operators, rng, 6000));
            world.attempts.is_operator_cut_off = false;
        }
        (Fault::FinishRank, [name, ..]) => supervisor::finish(world, name),
        (Fault::Hang, [_, ..]) => world.attempts.hung.extend(world.job.status.attempt),
        (Fault::DropConnection | Fault::RepeatMessage, _) => disturb_link(fault, world, operators, rng),
        (Fault::CutOperatorOff, _) => world.attempts.is_operator_cut_off ^= true,
        (Fault::LongWait, _) => (0..12).for_each(|_| super::pass_time(world, operators, rng, 8000)),
        (Fault::Common(fault), _) => common::inject(fault, world, operators, rng),
        _ => {}
    }
}

fn fail(world: &mut World, name: &str, exit_code: i32, exception: &str) {
    let now = world.now;
    let Some(supervisor) = world.pods.get_mut(name).and_then(|pod| pod.supervisor.as_mut()) else { return };
    let (cause, age) = (Cause::of(exit_code, exception), supervisor.age(now));
    if supervisor.conduct.is_undisturbed()
        && supervisor.conduct.report(age).failure.is_none_or(|known| cause < known.cause)
    {
        supervisor.conduct.fail(
            ProcessFailure {
                cause,
                rank: Some(0),
                exit_code,
                exception: exception.into(),
                ..ProcessFailure::default()
            },
            age,
        );
        world.attempts.failed.push((name.into(), supervisor.conduct.attempt()));
        world.trace(|| format!("a rank of {name} fails: {cause:?}"));
    }
}

fn disturb_link(fault: Fault, world: &mut World, operators: &mut [Operator], rng: &mut Rng) {
    let clock = crate::operator::clock(world);
    let Some(pod) = rng.choice(world.pods.values_mut()) else { return };
    let (name, uid) = (pod.name().to_string(), pod.uid().to_string());
    let Some(supervisor) = &mut pod.supervisor else { return };
    let Some(link) = &mut supervisor.link else { return };
    if fault == Fault::RepeatMessage {
        link.reports.extend(link.reports.back().cloned());
        link.orders.push_front(match rng.choice(&supervisor.past_orders) {
            Some(order) => order.clone(),
            None => return,
        });
    } else {
        operators
            .get_mut(link.operator)
            .into_iter()
            .for_each(|operator| operator.hear(&name, &uid, None, clock));
        supervisor.link = None;
    }
}
