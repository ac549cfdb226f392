//! The model of the scheduler and the kubelets.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};

use crate::job_set::INITIALIZER;
use crate::pod::{Ending, Exit, Pod};
use crate::world::World;
use crate::{hardware, in_place};

/// Within what a verdict waits for, less the second that its rounded times may lose.
const LATEST_REPORT: SignedDuration = SignedDuration::from_millis(3900);

/// The process ends, and nobody knows yet.
pub(crate) fn end(world: &mut World, name: &str, code: i32, ending: Ending) {
    let (exit, Some(pod)) = (Exit { code, time: world.now, ending }, world.pods.get_mut(name)) else {
        return;
    };
    pod.exit = Some(exit);
    world.history.pod_changed(pod);
    world.trace(|| format!("the process of {name} ends: {exit:?}"));
}

/// Moves one pod on, if any can move.
pub(crate) fn step(world: &mut World, rng: &mut Rng) -> bool {
    if !world.hardware.spares.is_empty() && rng.bool() && hardware::step(world) {
        return true;
    }
    let can_move = |pod: &&Pod| {
        let can_start = pod.is_pending() && (pod.is_bound() || !world.has_full_nodes);
        let must_end =
            pod.is_training() && (pod.is_stopping() || world.is_training_over || pod.name() == INITIALIZER);
        // Its supervisor decides when it ends.
        let is_supervised = pod.is_training() && pod.supervisor.is_some();
        !pod.is_node_lost
            && !is_supervised
            && (can_start || must_end || pod.deletion().is_some() || pod.unreported_exit().is_some())
    };
    let Some(pod) = rng.choice(Vec::from_iter(world.own_pods().filter(can_move))).cloned() else {
        return hardware::step(world);
    };
    let (name, now, container) = (pod.name(), world.now, world.spec.kind.framework());
    let is_told = pod.deletion().is_some() || pod.is_stopping();
    if pod.unreported_exit().is_some() {
        world.change_pod(name, |pod| pod.report_next(now));
    } else if pod.is_training() && is_told {
        // Some programs exit 0 when they are told to stop.
        end(world, name, [0, 143, 1][rng.usize(..3)], Ending::WhenTold);
    } else if pod.is_training() {
        end(world, name, 0, Ending::ByItself);
    } else if pod.deletion().is_some() {
        world.remove_pod(name);
    } else if pod.is_stopping() {
        world.change_pod(name, Pod::turn_away);
    } else if pod.is_bound() {
        world.change_pod(name, |pod| pod.start(container, now));
        pod.first_attempt.inspect(|attempt| in_place::checks::process_start(world, name, *attempt));
    } else {
        let skew = SignedDuration::from_secs(world.spec.node_skew_seconds * rng.i64(-1..=1));
        world.change_pod(name, |pod| pod.bind(now, skew));
    }
    true
}

/// Makes the reports that cannot wait until `time`.
pub(crate) fn report_before(world: &mut World, time: Timestamp) {
    let is_due = |pod: &&Pod| pod.unreported_exit().is_some_and(|exit| exit.time + LATEST_REPORT < time);
    while let Some(name) = world.pods.values().find(is_due).map(|pod| pod.name().to_string()) {
        let now = world.now;
        world.change_pod(&name, |pod| pod.report_next(now));
    }
}

/// Reports all that there is to say of a pod's exit.
pub(crate) fn report_fully(world: &mut World, name: &str) {
    while world.pods.get(name).is_some_and(|pod| pod.unreported_exit().is_some()) {
        let now = world.now;
        world.change_pod(name, |pod| pod.report_next(now));
    }
}
