//! Keeps the objects that jobs refer to by name: priority classes and Kueue's flavors.

use serde_json::Value;
use training_api::resources::Resource;

use super::watched::RawObject;
use crate::context::Context;

pub(super) fn take_in(context: &Context, resource: Resource, object: &RawObject, is_deleted: bool) {
    let name = &object.metadata.name;
    retain(context, resource, |known| known != name);
    let Some(mut body) = serde_json::from_str::<Value>(object.json.get()).ok().filter(|_| !is_deleted) else {
        return;
    };
    let value = body["value"].as_i64().and_then(|value| value.try_into().ok()).unwrap_or(0);
    let cluster = &mut *context.cluster.lock();
    match resource {
        Resource::ResourceFlavor => _ = cluster.queues.flavors.insert(name.clone(), body["spec"].take()),
        Resource::WorkloadPriorityClass => _ = cluster.queues.priorities.insert(name.clone(), value),
        _ => {
            cluster.priorities.insert(name.clone(), value);
            cluster
                .queues
                .default_priorities
                .extend((body["globalDefault"] == true).then(|| (name.clone(), value)));
        }
    }
}

/// Also wakes the jobs that may wait for one of these objects.
pub(super) fn retain(context: &Context, resource: Resource, keep: impl Fn(&str) -> bool) {
    if context.config.settings.makes_workloads {
        context.index.lock().wake_queued();
    }
    let cluster = &mut *context.cluster.lock();
    match resource {
        Resource::ResourceFlavor => cluster.queues.flavors.retain(|name, _| keep(name)),
        Resource::WorkloadPriorityClass => cluster.queues.priorities.retain(|name, _| keep(name)),
        _ => {
            cluster.priorities.retain(|name, _| keep(name));
            cluster.queues.default_priorities.retain(|name, _| keep(name));
        }
    }
}
