//! Volcano, which admits a group to its queue before any pod exists.

use serde_json::Value;
use training_api::SchedulingPolicy;
use training_api::resources::Resource;

use super::Scheduler;
use crate::build::WantedObject;
use crate::json;
use crate::model::{Job, Role};

pub(super) struct Volcano;

impl Scheduler for Volcano {
    fn resource(&self) -> Resource {
        Resource::VolcanoPodGroup
    }

    /// An administrator may move the group to another queue.
    fn finish_group(&self, group: WantedObject, policy: &SchedulingPolicy) -> WantedObject {
        let text = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        group
            .initially(&["spec", "queue"], text(&policy.queue).unwrap_or("default".into()))
            .field(&["spec", "priorityClassName"], text(&policy.priority_class))
    }

    fn mark_pod(&self, job: &Job, role: &Role, metadata: &mut Value) {
        json::set(metadata, &["annotations", "scheduling.k8s.io/group-name"], job.name.as_str().into());
        json::set(metadata, &["annotations", "volcano.sh/task-spec"], role.label.as_str().into());
    }

    fn why_queued(&self, job: &Job, group: &Value) -> Option<String> {
        let status = &group["status"];
        if !matches!(status["phase"].as_str(), None | Some("" | "Pending")) {
            return None;
        }
        let newest = status["conditions"].as_array().and_then(|conditions| conditions.last());
        let why = newest.and_then(|condition| condition["message"].as_str()).map(|why| format!(": {why}"));
        Some(format!("Volcano has not admitted PodGroup {}{}", job.name, why.unwrap_or_default()))
    }
}
