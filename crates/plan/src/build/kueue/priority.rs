//! A Workload's priority, which whoever makes the Workload has to look up.

use serde_json::{Value, json};
use training_api::kueue;
use training_api::resources::Resource;

use crate::build::Cluster;
use crate::model::Job;

pub(crate) struct Priority {
    /// Null without a class.
    pub(crate) class: Value,
    pub(crate) value: i32,
}

impl Priority {
    /// From the job's label or Kueue's default class, or else from the class of its gang or of its first pod that has one.
    pub(crate) fn of(job: &Job, cluster: &Cluster) -> Result<Priority, String> {
        let of_gang = job.policy.run.scheduling_policy.as_ref().and_then(|it| it.priority_class.as_deref());
        let of_pods = job.roles.iter().map(|role| role.pod.priority_class_name.as_str());
        let defaults = cluster.queues.default_priorities.iter();
        let default = defaults.min_by_key(|(name, value)| (*value, *name)).map(|(name, _)| name.as_str());
        let mut for_pods = of_gang.into_iter().chain(of_pods).chain(default);
        let usual = cluster.queues.priorities.contains_key(kueue::DEFAULT).then_some(kueue::DEFAULT);
        let (resource, values, name) = match job.label(kueue::PRIORITY_CLASS).or(usual) {
            Some(name) => (Resource::WorkloadPriorityClass, &cluster.queues.priorities, name),
            None => match for_pods.find(|name| !name.is_empty()) {
                Some(name) => (Resource::PriorityClass, &cluster.priorities, name),
                None => return Ok(Priority { class: Value::Null, value: 0 }),
            },
        };
        let kind = resource.kind();
        let value = *values
            .get(name)
            .ok_or_else(|| format!("there is no {kind} {name}; create it, or name another"))?;
        Ok(Priority { class: json!({"group": resource.facts().group, "kind": kind, "name": name}), value })
    }
}
