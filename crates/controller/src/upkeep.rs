//! Keeps the metrics true between passes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::{Instant, sleep};
use training_api::Kind;
use training_api::resources::Resource;

use crate::api::Api;
use crate::context::Context;
use crate::metrics::{Load, TroubledJobs};

const GAUGE_INTERVAL: Duration = Duration::from_secs(1);
const NAMESPACE_INTERVAL: Duration = Duration::from_secs(15);
/// In intervals: about an hour.
const LONGEST_GAP: u32 = 256;

pub(crate) async fn update_gauges(context: Arc<Context>) {
    let mut troubled = TroubledJobs::default();
    loop {
        let mut loads: HashMap<Kind, Load> =
            context.config.kinds.iter().map(|kind| (*kind, Load::default())).collect();
        let now = Instant::now();
        for entry in context.index.lock().entries() {
            entry.job().inspect(|job| troubled.look_at(entry.key().kind, job));
            if entry.is_due(now) {
                loads.entry(entry.key().kind).or_default().due += 1;
            }
            if let Some(since) = entry.storing_since() {
                loads.entry(entry.key().kind).or_default().add_status_write(now - since);
            }
        }
        loads.into_iter().for_each(|(kind, load)| context.metrics.set_load(kind, load));
        troubled.publish(&context.metrics);
        sleep(GAUGE_INTERVAL).await;
    }
}

/// A namespace that has series and no jobs is asked about, less often the longer that lasts.
pub(crate) async fn forget_deleted_namespaces(context: Arc<Context>) {
    let mut intervals_empty: HashMap<Arc<str>, u32> = HashMap::new();
    loop {
        sleep(NAMESPACE_INTERVAL).await;
        let mut empty: HashSet<Arc<str>> = context.metrics.namespaces();
        for entry in context.index.lock().entries().filter(|entry| entry.job().is_some()) {
            empty.remove(&entry.key().namespace);
        }
        intervals_empty.retain(|namespace, _| empty.contains(namespace));
        for namespace in empty {
            let intervals = intervals_empty.entry(namespace.clone()).or_default();
            *intervals += 1;
            let is_due = intervals.is_power_of_two() || intervals.is_multiple_of(LONGEST_GAP);
            if is_due && is_deleted(&context.api, &namespace).await {
                context.metrics.forget_namespace(&namespace);
            }
        }
    }
}

/// Upstream's role may not read namespaces, but a dry run of an Event fails in one that is gone or going.
async fn is_deleted(api: &Api, namespace: &str) -> bool {
    let path = Resource::Event.collection(Some(namespace)) + "?dryRun=All";
    let event = json!({"metadata": {"generateName": "probe-"}, "involvedObject": {"namespace": namespace}});
    let reply = api.write(Method::POST, &path, event).await;
    reply.is_err_and(|error| error.code == 404 || error.is_namespace_terminating())
}
