//! The KAI scheduler, which makes a group of its own for each job that it knows.

use serde_json::Value;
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
    }
}
