//! The changes to a Workload's status that Kueue leaves to the controller of the job. Each gives the whole Workload.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::stored::{ADMITTED, EVICTED, FINISHED, PODS_READY, QUOTA_RESERVED, Workload};
use crate::json::{self, text};

const NOT_READY: &str = "Not every pod is ready";

fn set(body: &mut Value, kind: &str, is_true: bool, reason: &str, message: &str, now: Timestamp) {
    let (status, generation) =
        (if is_true { "True" } else { "False" }, body["metadata"]["generation"].as_i64());
    let conditions = json::list(body, &["status", "conditions"]);
    let old = conditions.iter().position(|it| it["type"] == kind).map(|position| conditions.remove(position));
    let since =
        old.filter(|old| old["status"] == status).map_or(json!(now), |old| old["lastTransitionTime"].clone());
    conditions.push(json!({
        "type": kind, "status": status, "reason": reason, "message": message,
        "lastTransitionTime": since, "observedGeneration": generation.unwrap_or(0),
    }));
}

/// Nothing, if Kueue knows it already.
pub(crate) fn readiness(workload: &Workload, is_ready: bool, now: Timestamp) -> Option<Value> {
    let known = workload.condition(PODS_READY);
    if !known.is_null() && workload.is(PODS_READY) == is_ready {
        return None;
    }
    let (reason, message) = match (is_ready, known["reason"] == "WaitForRecovery") {
        (true, true) => ("Recovered", "Every pod is ready again"),
        (true, false) => ("Started", "Every pod is ready"),
        (false, _) if workload.is(PODS_READY) => ("WaitForRecovery", NOT_READY),
        (false, _) => ("WaitForStart", NOT_READY),
    };
    let mut body = workload.body.clone();
    set(&mut body, PODS_READY, is_ready, reason, message, now);
    Some(body)
}

/// Gives back the quota of an evicted Workload.
pub(crate) fn release(workload: &Workload, now: Timestamp) -> Value {
    let (mut body, eviction) = (workload.body.clone(), workload.condition(EVICTED));
    let (reason, message) = (text(&eviction["reason"]), text(&eviction["message"]));
    json::set(&mut body, &["status", "admission"], Value::Null);
    set(&mut body, QUOTA_RESERVED, false, "PendingEvaluation", message, now);
    set(&mut body, ADMITTED, false, "NoReservation", "The job has given its quota back", now);
    // After any other eviction, Kueue decides when the Workload may queue again.
    set(&mut body, "Requeued", matches!(reason, "Preempted" | "NodeFailures"), reason, message, now);
    set(&mut body, PODS_READY, false, "WaitForStart", NOT_READY, now);
    if workload.is(ADMITTED) {
        json::set(
            &mut body,
            &["status", "accumulatedPastExecutionTimeSeconds"],
            workload.admitted_seconds(now).into(),
        );
    }
    body
}

pub(crate) fn finish(workload: &Workload, has_succeeded: bool, now: Timestamp) -> Value {
    let (reason, mut body) = (if has_succeeded { "Succeeded" } else { "Failed" }, workload.body.clone());
    set(&mut body, FINISHED, true, reason, "The job has ended, and none of its pods runs", now);
    body
}
