//! Volcano, which admits a group to its queue before any pod exists.

use serde_json::{Value, json};
use training_api::SchedulingPolicy;
use training_api::resources::Resource;

use super::Scheduler;
use crate::build::WantedObject;
use crate::json;
use crate::model::{Job, Role};

pub(super) struct Volcano;

impl Scheduler for Volcano {
    fn resource(&self) -> Option<Resource> {
        Some(Resource::VolcanoPodGroup)
    }

    /// An administrator may move the group to another queue, and set what the job does not.
    fn finish_group(&self, group: WantedObject, job: &Job, is_partial: bool) -> WantedObject {
        let unset = SchedulingPolicy::default();
        let policy = job.policy.run.scheduling_policy.as_ref().unwrap_or(&unset);
        let text = |value: &Option<String>| value.clone().filter(|value| !value.is_empty());
        let (mut queue, mut priority) = (text(&policy.queue), text(&policy.priority_class));
        if job.description.has_mpi_operators_gangs {
            let of_pods =
                job.roles.iter().map(|role| &role.pod.priority_class_name).find(|it| !it.is_empty());
            queue = queue.or(text(&job.annotation("scheduling.volcano.sh/queue-name").map(String::from)));
            priority = priority.or(of_pods.cloned());
        }
        let mut group = group
            .initially(&["spec", "queue"], queue.unwrap_or("default".into()))
            .field(&["spec", "priorityClassName"], priority);
        if let Some(topology) = &policy.network_topology {
            let mut wanted = json!(topology);
            wanted["mode"] = json!(topology.mode.unwrap_or_default());
            json::drop_nulls(&mut wanted);
            group = group.field(&["spec", "networkTopology"], wanted);
        }
        // Workers alone could make up the minimum, and would hold their GPUs while they wait for the leader.
        let leader = job
            .leader()
            .filter(|role| role.name != "Worker" && role.replicas > 0 && !role.is_created_when_ready);
        match leader.filter(|_| is_partial) {
            Some(leader) => group.field(&["spec", "minTaskMember"], json!({&leader.label: 1})),
            None => group,
        }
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
