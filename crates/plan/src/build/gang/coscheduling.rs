//! The coscheduling plugin of scheduler-plugins, which keeps a group's pods Pending until all fit.

use serde_json::Value;
use training_api::resources::Resource;

use super::Scheduler;
use crate::build::WantedObject;
use crate::json;
use crate::model::{Job, Role};

pub(super) struct Coscheduling;

impl Scheduler for Coscheduling {
    fn resource(&self) -> Option<Resource> {
        Some(Resource::CoschedulingPodGroup)
    }

    fn finish_group(&self, group: WantedObject, job: &Job, _is_partial: bool) -> WantedObject {
        let policy = job.policy.run.scheduling_policy.as_ref();
        group.field(&["spec", "scheduleTimeoutSeconds"], policy.and_then(|it| it.schedule_timeout_seconds))
    }

    fn mark_pod(&self, job: &Job, _role: &Role, metadata: &mut Value) {
        json::set(metadata, &["labels", "scheduling.x-k8s.io/pod-group"], job.name.as_str().into());
    }
}
