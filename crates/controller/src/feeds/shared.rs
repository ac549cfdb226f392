//! Keeps the objects that jobs refer to by name: priority classes, and Kueue's flavors, queues and namespaces.

use serde_json::Value;
use training_api::resources::Resource;
use training_plan::Metadata;

use super::watched::RawObject;
use crate::context::Context;

/// Every LocalQueue that is watched has the same name.
pub(super) fn key(resource: Resource, metadata: &Metadata) -> &String {
    if resource == Resource::LocalQueue { &metadata.namespace } else { &metadata.name }
}

pub(super) fn take_in(context: &Context, resource: Resource, object: &RawObject, is_deleted: bool) {
    let name = key(resource, &object.metadata);
    let Some(mut body) = serde_json::from_str::<Value>(object.json.get()).ok().filter(|_| !is_deleted) else {
        return retain(context, resource, |known| known != name);
    };
    let value = body["value"].as_i64().and_then(|value| value.try_into().ok()).unwrap_or(0);
    let mut cluster = context.cluster.lock();
    match resource {
        // The status of a queue changes with each of its jobs.
        Resource::LocalQueue if !cluster.queues.with_default_queue.insert(name.clone()) => return,
        Resource::Namespace if !cluster.queues.selected_namespaces.insert(name.clone()) => return,
        Resource::LocalQueue | Resource::Namespace => {}
        Resource::ResourceFlavor => _ = cluster.queues.flavors.insert(name.clone(), body["spec"].take()),
        Resource::WorkloadPriorityClass => _ = cluster.queues.priorities.insert(name.clone(), value),
        _ => {
            cluster.priorities.insert(name.clone(), value);
            cluster.queues.default_priorities.remove(name);
            cluster
                .queues
                .default_priorities
                .extend((body["globalDefault"] == true).then(|| (name.clone(), value)));
        }
    }
    drop(cluster);
    wake(context, resource);
}

/// Wakes the jobs that one of these objects may concern.
fn wake(context: &Context, resource: Resource) {
    match resource {
        Resource::LocalQueue | Resource::Namespace => context.index.lock().wake_unfinished(),
        _ if context.config.settings.makes_workloads => context.index.lock().wake_queued(),
        _ => {}
    }
}

pub(super) fn retain(context: &Context, resource: Resource, keep: impl Fn(&str) -> bool) {
    let mut cluster = context.cluster.lock();
    match resource {
        Resource::LocalQueue => cluster.queues.with_default_queue.retain(|name| keep(name)),
        Resource::Namespace => cluster.queues.selected_namespaces.retain(|name| keep(name)),
        Resource::ResourceFlavor => cluster.queues.flavors.retain(|name, _| keep(name)),
        Resource::WorkloadPriorityClass => cluster.queues.priorities.retain(|name, _| keep(name)),
        _ => {
            cluster.priorities.retain(|name, _| keep(name));
            cluster.queues.default_priorities.retain(|name, _| keep(name));
        }
    }
    drop(cluster);
    wake(context, resource);
}
