//! Stores what the jobs' failures say about nodes, and reads it back, since an administrator may have cleared a node.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;
use training_api::resources::Resource;
use training_plan::nodes::{Lesson, NodeMemory};
use training_plan::{Event, Metadata};

use crate::api::ApiError;
use crate::context::Context;

const PAUSE: Duration = Duration::from_secs(5);
/// While the ConfigMap cannot be written, older lessons than these are known only until the next read.
const MOST_UNSTORED: usize = 5000;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    metadata: Metadata,
    data: BTreeMap<String, String>,
}

/// New pods heed the lessons at once, before they are stored.
pub(crate) fn learn(context: &Context, lessons: Vec<Lesson>) {
    if lessons.is_empty() {
        return;
    }
    let memory = &mut context.cluster.lock().node_memory;
    lessons.iter().for_each(|lesson| memory.learn(lesson));
    let mut unstored = context.unstored_lessons.lock();
    unstored.extend(lessons);
    let excess = unstored.len().saturating_sub(MOST_UNSTORED);
    unstored.drain(..excess);
}

/// For a new leader, so that its first pods keep off the known nodes.
pub(crate) async fn load(context: &Context) -> bool {
    timeout(PAUSE, synchronise(context)).await.is_ok_and(|outcome| outcome.is_ok())
}

pub(crate) async fn keep_storing(context: Arc<Context>, mut is_in_step: bool) {
    let (mut announced, mut has_warned) = (suspects(&context).into_keys().collect::<HashSet<_>>(), false);
    loop {
        let is_idle =
            context.cluster.lock().node_memory.is_empty() && context.unstored_lessons.lock().is_empty();
        if !(is_idle && is_in_step) {
            let outcome = synchronise(&context).await;
            // Not every installation may have the ConfigMap.
            is_in_step = outcome.as_ref().err().is_none_or(|error| error.code == 403);
            match outcome {
                Err(error) if !error.is_outdated() && !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!(%error, "cannot store the suspect nodes, so a restart of the operator forgets them");
                }
                _ => {}
            }
        }
        let suspects = suspects(&context);
        announced.retain(|node| suspects.contains_key(node));
        for ((node, is_everywhere), message) in &suspects {
            if announced.insert((node.clone(), *is_everywhere)) {
                context.events.record_for_node(node, Event::warning("SuspectedByTrainingJobs", message));
            }
        }
        context.metrics.set_suspect_nodes(suspects.keys());
        tokio::time::sleep(PAUSE).await;
    }
}

/// The message of an Event for each suspect node, by its name and by whether all namespaces avoid it.
fn suspects(context: &Context) -> BTreeMap<(String, bool), String> {
    let (cluster, now) = (&mut *context.cluster.lock(), context.now());
    cluster.node_memory.forget_old(|node| cluster.node_health.is_gone(node), now);
    let described = cluster.node_memory.nodes(now).filter_map(|(node, evidence, suspicion)| {
        let is_everywhere = suspicion.everywhere_until.is_some();
        let message = format!(
            "The failures of training jobs point at this node ({} in the last day), so jobs of {} avoid it until {}; \
             `kubectl train nodes` has the evidence",
            evidence.len(),
            if is_everywhere { "all namespaces" } else { "the namespaces that it hit" },
            suspicion.until()?,
        );
        Some(((node.to_string(), is_everywhere), message))
    });
    described.collect()
}

async fn synchronise(context: &Context) -> Result<(), ApiError> {
    let (namespace, name) = (&context.config.own_namespace, &context.config.node_memory);
    let collection = Resource::ConfigMap.collection(Some(namespace));
    let path = format!("{collection}/{name}");
    let stored = match context.api.get::<ConfigMap>(&path).await {
        Err(error) if error.code == 404 => ConfigMap::default(),
        stored => stored?,
    };
    let (mut memory, lessons) =
        (NodeMemory::from_data(&stored.data), context.unstored_lessons.lock().clone());
    lessons.iter().for_each(|lesson| memory.learn(lesson));
    memory.forget_old(|node| context.cluster.lock().node_health.is_gone(node), context.now());
    let (data, version) = (memory.to_data(), stored.metadata.resource_version);
    if data != stored.data {
        let (method, path) =
            if version.is_empty() { (Method::POST, collection) } else { (Method::PUT, path) };
        let metadata = json!({"name": name, "resourceVersion": version});
        let body = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        context.api.write(method, &path, body).await?;
    }
    let mut cluster = context.cluster.lock();
    let mut unstored = context.unstored_lessons.lock();
    let done = lessons.len().min(unstored.len());
    unstored.drain(..done);
    unstored.iter().for_each(|lesson| memory.learn(lesson));
    cluster.node_memory = memory;
    Ok(())
}
