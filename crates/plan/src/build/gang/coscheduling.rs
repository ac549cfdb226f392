//! The coscheduling plugin of scheduler-plugins, which keeps a group's pods Pending until all fit.

use serde_json::Value;
use training_api::SchedulingPolicy;
use training_api::resources::Resource;

use super::Scheduler;
use crate::build::WantedObject;
use crate::json;
use crate::model::{Job, Role};

pub(super) struct Coscheduling;

impl Scheduler for Coscheduling {
    fn resource(&self) -> Resource {
        Resource::CoschedulingPodGroup
    }

    fn finish_group(&self, group: WantedObject, policy: &SchedulingPolicy) -> WantedObject {
        group.field(&["spec", "scheduleTimeoutSeconds"], policy.schedule_timeout_seconds)
    }

    fn mark_pod(&self, job: &Job, _role: &Role, metadata: &mut Value) {
        json::set(metadata, &["labels", "scheduling.x-k8s.io/pod-group"], job.name.as_str().into());
    }
}
