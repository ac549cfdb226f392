//! The ConfigMap in which a job keeps the logs of its latest first causes, since a restart deletes the pods'.

use serde_json::{Map, Value, json};
use training_api::supervision::ATTEMPT_MARK;
use training_api::{Failure, JobStatus, Kind, label};

/// The end of each log that is kept.
pub const BYTES: usize = 64 * 1024;
pub const FAILURES: usize = 3;

/// With a part of the UID, it never meets a user's ConfigMap or that of an earlier job of this name.
pub fn config_map_name(job: &str, uid: &str) -> String {
    format!("{job}-logs-{uid:.8}")
}

pub fn key(failure: &Failure) -> String {
    let time = failure.time.unwrap_or_default().strftime("%Y%m%dT%H%M%SZ");
    format!("attempt-{}.{}.{time}", failure.attempt, failure.pod)
}

/// A container that restarts in place has one log for all its attempts.
pub fn of_last_attempt(log: &str) -> &str {
    let after_mark = log.rfind(ATTEMPT_MARK).and_then(|mark| log[mark..].split_once('\n'));
    after_mark.map_or(log, |(_, rest)| rest)
}

/// The failures whose logs are kept: the latest first causes, oldest first, and the last save if it failed.
pub fn failures(status: &JobStatus) -> impl Iterator<Item = &Failure> {
    let failed_save = status.tracking.as_ref().and_then(|tracking| tracking.failed_save.as_deref());
    status.failures[status.failures.len().saturating_sub(FAILURES)..].iter().chain(failed_save)
}

pub fn keys(status: &JobStatus) -> impl Iterator<Item = String> {
    failures(status).map(key)
}

/// `stored` or a new ConfigMap, with `logs` added and all that `wanted` lacks removed.
pub fn config_map(
    (kind, job, uid): (Kind, &str, &str),
    stored: Option<Value>,
    wanted: &[String],
    logs: &[(String, String)],
) -> Value {
    // It is not the controller's, so no watch of ours takes it in.
    let owner = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": job, "uid": uid});
    let metadata = json!({"name": config_map_name(job, uid), "labels": {label::JOB_NAME: job}, "ownerReferences": [owner]});
    let mut map = stored.unwrap_or_else(|| json!({"metadata": metadata}));
    let mut data: Map<String, Value> = map["data"].as_object().cloned().unwrap_or_default();
    data.extend(logs.iter().map(|(key, log)| (key.clone(), log.as_str().into())));
    data.retain(|key, _| wanted.contains(key));
    crate::json::set(&mut map, &["data"], data.into());
    map
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_three_logs_stay() {
        let (mut status, mut stored) = (JobStatus::default(), None);
        for attempt in 0..5 {
            status.failures.push(Failure { attempt, pod: "j-worker-0".into(), ..Failure::default() });
            let wanted: Vec<String> = keys(&status).collect();
            stored = Some(config_map(
                (Kind::Jax, "j", "0123456789"),
                stored,
                &wanted,
                &[(wanted[wanted.len() - 1].clone(), "log".into())],
            ));
        }
        let stored = stored.unwrap();
        let kept = [2, 3, 4].map(|attempt| (format!("attempt-{attempt}.j-worker-0.19700101T000000Z"), "log"));
        assert_eq!(
            (&stored["metadata"]["name"], &stored["data"]),
            (&json!("j-logs-01234567"), &Value::from_iter(kept))
        );
    }
}
