//! The wait for every pod to end the processes of a failed attempt.

use training_api::InPlaceStep;
use training_api::supervision::Phase;

use super::step;
use crate::engine::pass::Pass;
use crate::engine::replicas::ReplicaTable;
use crate::observed::Pod;

/// For a supervisor that is connected.
pub(super) const LONGEST_WAIT_SECONDS: i64 = 30;
/// For a supervisor that is not connected, and for a kubelet to say why.
const SHORT_WAIT_SECONDS: i64 = 5;

/// A report from before the order to stop proves nothing: the order to run may have been on its way.
pub(super) fn has_stopped(pass: &Pass, pod: &Pod) -> bool {
    pod.report().is_some_and(|report| report.heard > pass.state.attempt && report.phase != Phase::Running)
}

/// Whether the present step has lasted this long, and supervisors have had time to reach this operator.
pub(super) fn has_waited(pass: &mut Pass, seconds: i64) -> bool {
    let since = pass.state.epoch.in_place.since.unwrap_or(pass.stamp);
    pass.is_past(since, seconds) && pass.could_all_connect()
}

fn awaited<'a>(pass: &Pass, replicas: &ReplicaTable<'a>) -> impl Iterator<Item = &'a Pod> {
    let pods = replicas.live().map(|(_, pod)| pod);
    pods.filter(|pod| (pod.started || pod.report().is_some()) && !has_stopped(pass, pod))
}

/// Whether all that will be known of the attempt is known. Pods that have not stopped by then are replaced.
pub(super) fn is_over(pass: &mut Pass, replicas: &ReplicaTable) -> bool {
    // A pod that is on its way would start the failed attempt.
    let creates = pass.observed.ledger.pending_creates(pass.now);
    if let Some(until) = creates.filter(|(_, epoch, _)| epoch.is_some()).map(|(.., until)| until).max() {
        pass.wake_by(until);
        return false;
    }
    let longest = LONGEST_WAIT_SECONDS + i64::from(pass.job.policy.stop_grace_seconds().unwrap_or(0));
    let wait_for = |pod: &Pod| match pod.is_supervisor_connected() && !pod.is_node_silent {
        true => longest,
        false => SHORT_WAIT_SECONDS,
    };
    let seconds = awaited(pass, replicas).map(wait_for).max();
    let since = pass.state.epoch.in_place.since.unwrap_or(pass.stamp);
    let is_provisional = replicas.incidents.iter().any(|incident| incident.is_provisional);
    seconds.is_none_or(|seconds| has_waited(pass, seconds))
        && (!is_provisional || pass.is_past(since, SHORT_WAIT_SECONDS))
}

pub(in crate::engine) fn explain(pass: &mut Pass, replicas: &ReplicaTable) -> Option<(&'static str, String)> {
    let since = pass.state.epoch.in_place.since.filter(|_| step(pass) == InPlaceStep::Stopping)?;
    let pod = awaited(pass, replicas).next()?;
    let message =
        format!("a restart waits for pod {} to stop its processes, and replaces it if it does not", pod.name);
    pass.is_past(since, SHORT_WAIT_SECONDS).then_some(("WaitingForSupervisor", message))
}
