//! The wait for every pod to end the processes of a failed attempt.

use training_api::InPlaceStep;
use training_api::supervision::Phase;

use crate::engine::facts::Facts;
use crate::engine::replicas::ReplicaTable;
use crate::model::Obstacle;
use crate::observed::Pod;

/// How long a connected supervisor gets to stop its processes.
pub(crate) const LONGEST_WAIT_SECONDS: i64 = 30;
/// How long a supervisor without a connection gets, and a kubelet to report why a pod ended.
const SHORT_WAIT_SECONDS: i64 = 5;

/// A report from before the order to stop proves nothing: the order to run may have been on its way.
pub(crate) fn has_stopped(facts: &Facts, pod: &Pod) -> bool {
    pod.report().is_some_and(|report| report.heard > facts.state.attempt && report.phase != Phase::Running)
}

/// Whether the present step has lasted this long, and supervisors have had time to reach this operator.
pub(crate) fn has_waited(facts: &Facts, seconds: i64) -> bool {
    let since = facts.state.epoch.in_place.since.unwrap_or(facts.stamp);
    facts.is_past(since, seconds) && facts.could_all_connect()
}

fn awaited<'a>(facts: &Facts, replicas: &ReplicaTable<'a>) -> impl Iterator<Item = &'a Pod> {
    let pods = replicas.live().map(|(_, pod)| pod);
    pods.filter(|pod| (pod.started || pod.report().is_some()) && !has_stopped(facts, pod))
}

/// Whether all that will be known of the attempt is known. Pods that have not stopped by then are replaced.
pub(crate) fn is_over(facts: &Facts, replicas: &ReplicaTable) -> bool {
    // A pod whose create is still in flight would start the failed attempt.
    let creates = facts.observed.ledger.pending_creates(facts.now);
    if let Some(until) = creates.filter(|(_, epoch, _)| epoch.is_some()).map(|(.., until)| until).max() {
        facts.recheck_at(until);
        return false;
    }
    let longest = LONGEST_WAIT_SECONDS + i64::from(facts.job.policy.stop_grace_seconds().unwrap_or(0));
    let wait_for = |pod: &Pod| match pod.is_supervisor_connected() && !pod.is_node_silent {
        true => longest,
        false => SHORT_WAIT_SECONDS,
    };
    let seconds = awaited(facts, replicas).map(wait_for).max();
    let since = facts.state.epoch.in_place.since.unwrap_or(facts.stamp);
    let is_provisional = replicas.incidents.iter().any(|incident| incident.is_provisional);
    seconds.is_none_or(|seconds| has_waited(facts, seconds))
        && (!is_provisional || facts.is_past(since, SHORT_WAIT_SECONDS))
}

pub(crate) fn explain(facts: &Facts, replicas: &ReplicaTable) -> Option<(Obstacle, String)> {
    let since = facts
        .state
        .epoch
        .in_place
        .since
        .filter(|_| facts.state.epoch.in_place.step == InPlaceStep::Stopping)?;
    let pod = awaited(facts, replicas).next()?;
    let message =
        format!("a restart waits for pod {} to stop its processes, and replaces it if it does not", pod.name);
    facts.is_past(since, SHORT_WAIT_SECONDS).then_some((Obstacle::WaitingForSupervisor, message))
}
