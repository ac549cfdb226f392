//! The failures of an attempt, from the supervisors and from the pods, with the first cause first.

use jiff::Timestamp;
use training_api::supervision::WAIT_FOR_CAUSE_SECONDS;

use crate::engine::incident::{self, Incident};
use crate::engine::pass::Pass;
use crate::engine::replicas::ReplicaTable;

/// Adds what the supervisors report to the table's incidents. They go by class, and within one by time.
pub(super) fn gather(pass: &Pass, replicas: &mut ReplicaTable) {
    let reported = Vec::from_iter(Incident::all_reported(pass, replicas));
    let incidents = &mut replicas.incidents;
    incidents.extend(reported);
    incidents.sort_by_key(|incident| (incident.cause, incident::causal_order(&incident.failure)));
    for Incident { failure, .. } in incidents {
        failure.time = failure.time.and_then(|time| Timestamp::from_second(time.as_second()).ok());
    }
}

/// While only symptoms are known, the other ranks are left to end by themselves, for one of them is the cause.
/// A supervisor that has exited with a symptom has done that waiting itself.
pub(super) fn awaits_real_cause(pass: &mut Pass, incidents: &[Incident]) -> bool {
    let has_only_symptoms = incidents.first().is_some_and(Incident::may_be_symptom);
    let since = incidents.iter().filter(|it| it.is_pod_alive).filter_map(|it| it.failure.time).min();
    has_only_symptoms && since.is_some_and(|since| !pass.is_past(since, WAIT_FOR_CAUSE_SECONDS as i64))
}
