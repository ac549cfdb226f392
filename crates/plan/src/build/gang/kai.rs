//! The KAI scheduler, which makes a group of its own for each job that it knows.

use serde_json::{Value, json};
use training_api::FailureAction;
use training_api::resources::Resource;

use super::Scheduler;
use crate::json;
use crate::model::{Job, Role};

pub(super) const NAME: &str = "kai-scheduler";

pub(super) struct Kai;

impl Scheduler for Kai {
    fn resource(&self) -> Option<Resource> {
        None
    }

    fn mark_pod(&self, job: &Job, _role: &Role, metadata: &mut Value) {
        let policy = job.policy.run.scheduling_policy.as_ref();
        if let Some(queue) = policy.and_then(|it| it.queue.as_deref()).filter(|queue| !queue.is_empty()) {
            json::set(metadata, &["labels", "kai.scheduler/queue"], queue.into());
        }
        // KAI evicts a gang that stays below its minimum for a minute. The operator ends a job that cannot go on.
        let mut rules = job.policy.on_failure().into_iter().flat_map(|it| it.rules.iter().flatten());
        if rules.any(|rule| rule.action == FailureAction::Ignore) {
            json::fill(metadata, &json!({"annotations": {"kai.scheduler/staleness-grace-period": "-1s"}}));
        }
    }
}
