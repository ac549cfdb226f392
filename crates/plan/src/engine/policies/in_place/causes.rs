//! The failures of an attempt, from the supervisors and from the pods, with the first cause first.

use jiff::Timestamp;
use training_api::supervision::WAIT_FOR_CAUSE_SECONDS;

use crate::engine::facts::Facts;
use crate::engine::incident::{self, Incident};
use crate::engine::replicas::ReplicaTable;

/// Supervisors whose ranks have failed do not wait for an order for ever.
const LONGEST_WAIT_FOR_LEASE_SECONDS: i64 = 25;
const LEASE_READING_SECONDS: i64 = 3;

/// The table's incidents with those that the supervisors report. They go by class, and within a class by time.
pub(crate) fn in_order(facts: &Facts, replicas: &ReplicaTable) -> Vec<Incident> {
    let mut incidents =
        Vec::from_iter(replicas.incidents.iter().cloned().chain(replicas.reported_incidents(facts)));
    incidents.sort_by_key(|incident| (incident.cause, incident::causal_order(&incident.failure)));
    for Incident { failure, .. } in &mut incidents {
        failure.time = failure.time.and_then(|time| Timestamp::from_second(time.as_second()).ok());
    }
    incidents
}

/// While only symptoms are known, the other ranks are left to end by themselves, for one of them is the cause.
/// A supervisor that has exited with a symptom has done that waiting itself.
pub(crate) fn awaits_real_cause(facts: &Facts, incidents: &[Incident]) -> bool {
    let has_only_symptoms = incidents.first().is_some_and(Incident::may_be_symptom);
    let since = incidents.iter().filter(|it| it.is_pod_alive).filter_map(|it| it.failure.time).min();
    has_only_symptoms
        && since.is_some_and(|since| {
            !facts.is_past(since, WAIT_FOR_CAUSE_SECONDS as i64) || may_have_lost_node(facts)
        })
}

/// A supervisor has gone silent, and its node's Lease has yet to show whether the node has too.
fn may_have_lost_node(facts: &Facts) -> bool {
    let Some(allowed) = facts.job.policy.node_silent_seconds() else { return false };
    let longest = allowed.min(LONGEST_WAIT_FOR_LEASE_SECONDS) + LEASE_READING_SECONDS;
    facts.pods.iter().filter_map(|pod| pod.disconnected_since()).any(|since| !facts.is_past(since, longest))
}
