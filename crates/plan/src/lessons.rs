//! What a job's new status tells the cluster's memory of nodes.

use training_api::{JobStatus, Kind, TimeSpent};

use crate::dialect;
use crate::engine::failures_that_blame_nodes;
use crate::model::{FAILURES_KEPT, Failure, Reason};
use crate::nodes::{Change, Evidence, Lesson};

impl Lesson {
    /// For a job whose `old` status the operator has just replaced with `new`.
    pub fn of_write(
        kind: Kind,
        (namespace, job): (&str, &str),
        old: &JobStatus,
        new: &JobStatus,
    ) -> Vec<Lesson> {
        if new.failures.is_empty() || (old.failures == new.failures && old.time_spent == new.time_spent) {
            return Vec::new();
        }
        let [before, after] = [old, new].map(|status| dialect::of(kind).read_state(status).failures);
        let [blamed_before, blamed] = [&before, &after].map(|failures| blaming_once_an_attempt(failures));
        let is_among = |all: &[&Failure], one: &Failure| {
            all.iter().any(|it| (it.time, &it.node) == (one.time, &one.node))
        };
        let lesson = |failure: &Failure, change, lost_seconds| Lesson {
            node: failure.node.clone(),
            evidence: Evidence {
                time: failure.time.unwrap_or_default(),
                namespace: namespace.into(),
                kind: kind.name().into(),
                job: job.into(),
                reason: failure.reason.to_string(),
                exit_code: failure.exit_code,
                from_cluster: failure.reason.is_loss_of_node() || failure.reason == Reason::NodeUnhealthy,
                lost_seconds,
            },
            change,
        };
        let added =
            blamed.iter().filter(|it| !is_among(&blamed_before, it)).map(|it| lesson(it, Change::Add, 0));
        // Status keeps only the last failures, and one that drops out for its age still happened.
        let is_withdrawn = |it: &&&Failure| {
            !is_among(&blamed, it) && (before.len() < FAILURES_KEPT || it.time >= after[0].time)
        };
        let withdrawn = blamed_before.iter().filter(is_withdrawn).map(|it| lesson(it, Change::Withdraw, 0));

        let latest = after.iter().rfind(|it| !it.is_survived);
        let latest = latest
            .filter(|it| is_among(&blamed, it) && new.attempt.unwrap_or(0) <= it.attempt.saturating_add(1));
        let cost = latest.and_then(|failure| {
            // Only the stall that ended in this failure is its cost.
            let is_new = !is_among(&blamed_before, failure);
            let lost = |it: &TimeSpent| {
                it.recovering_seconds + it.repeated_seconds + i64::from(is_new) * it.stalled_seconds
            };
            let seconds = lost(new.time_spent.as_ref()?) - lost(old.time_spent.as_ref()?);
            (seconds > 0).then(|| lesson(failure, Change::AddCost, seconds))
        });
        withdrawn.chain(added).chain(cost).collect()
    }
}

/// Pods that fail side by side on one node are one event.
fn blaming_once_an_attempt(failures: &[Failure]) -> Vec<&Failure> {
    let mut blaming = failures_that_blame_nodes(failures);
    blaming.sort_by_key(|it| (&it.node, it.attempt));
    blaming.dedup_by(|later, first| {
        (&later.node, later.attempt) == (&first.node, first.attempt) && later.pod != first.pod
    });
    blaming
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, json};

    use super::*;
    use crate::nodes::NodeMemory;

    /// Each status is its failures, as a node and an exit code, and its seconds of recovery.
    fn after(statuses: &[(&[(&str, i32)], i64)]) -> Vec<(String, i64)> {
        let (mut memory, mut old) =
            (NodeMemory::default(), JobStatus { time_spent: Some(Box::default()), ..JobStatus::default() });
        for (failures, recovering) in statuses {
            let failures = (0..).zip(*failures).map(|(attempt, (node, code))| {
            json!({"time": Timestamp::constant(attempt, 0), "attempt": attempt, "node": node, "exitCode": code, "reason": "Error"})
        });
            let status = json!({"failures": Value::from_iter(failures), "timeSpent": {"recoveringSeconds": recovering}});
            let status = serde_json::from_value(status).unwrap();
            Lesson::of_write(Kind::Jax, ("a", "j"), &old, &status)
                .iter()
                .for_each(|lesson| memory.learn(lesson));
            old = status;
        }
        memory
            .nodes(Timestamp::UNIX_EPOCH)
            .flat_map(|(node, all, _)| all.iter().map(move |it| (node.into(), it.lost_seconds)))
            .collect()
    }

    #[test]
    fn evidence_and_its_cost_follow_the_status() {
        let (crash, exception) = (("n", 139), ("n", 1));
        assert_eq!(after(&[(&[crash], 0), (&[crash], 7), (&[crash], 7)]), [("n".into(), 7)]);
        assert_eq!(after(&[(&[crash], 7), (&[crash, exception], 9)]), [("n".into(), 7)]);
        assert_eq!(after(&[(&[crash], 0), (&[("m", 139)], 3)]), [("m".into(), 3)]);
        assert_eq!(after(&[(&[crash, crash], 0), (&[crash, crash, ("m", 139)], 0)]), []);
    }
}
