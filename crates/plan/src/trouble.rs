//! Which jobs need a person, and so get a metric's series of their own.

use training_api::{Activity, JobStatus};

use crate::model::Obstacle;

/// The job holds GPUs while it waits for room for its other pods, or after its end.
const IDLE_GPUS: &str = "IdleGpus";
/// Waiting for its turn is no trouble of a job's.
const WAITS: [Obstacle; 3] = [Obstacle::Queued, Obstacle::Unschedulable, Obstacle::WaitingForPodGroup];

/// Each as `blocked` or `warning`, and its reason.
pub fn troubles(status: &JobStatus) -> impl Iterator<Item = [&str; 2]> {
    let blocked = status.blocked.iter().map(|blocked| &*blocked.reason);
    let blocked = blocked.filter(|reason| !WAITS.contains(&Obstacle::from(*reason)));
    let warned = status.warnings.iter().filter(|_| status.verdict().is_none()).map(|it| &*it.reason);
    let holds_gpus = status.gpu_time.as_ref().is_some_and(|account| account.held > 0);
    let is_idle = holds_gpus && matches!(status.activity(), None | Some(Activity::Queued));
    let warned = warned.chain(is_idle.then_some(IDLE_GPUS));
    blocked.map(|reason| ["blocked", reason]).chain(warned.map(|reason| ["warning", reason]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_wait_is_a_trouble_only_if_it_holds_gpus() {
        let (warnings, ended) =
            (json!([{"reason": "NotFinite"}]), json!([{"type": "Failed", "status": "True"}]));
        let waits = |held: i32| json!({"blocked": {"reason": "Unschedulable"}, "timeSpent": {"activity": "Queued"}, "gpuTime": {"held": held}});
        for (status, expected) in [
            (json!({"timeSpent": {"activity": "Training"}, "gpuTime": {"held": 8}}), ""),
            (waits(0), ""),
            (waits(8), "warning IdleGpus"),
            (
                json!({"blocked": {"reason": "Stalled"}, "warnings": warnings}),
                "blocked Stalled warning NotFinite",
            ),
            (json!({"conditions": ended, "warnings": warnings}), ""),
            (json!({"conditions": ended, "gpuTime": {"held": 1}}), "warning IdleGpus"),
        ] {
            let status = serde_json::from_value(status).unwrap();
            assert_eq!(Vec::from_iter(super::troubles(&status).flatten()).join(" "), expected);
        }
    }
}
