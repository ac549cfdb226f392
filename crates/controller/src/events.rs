//! Writes core Events in the background, so that they never hold up a job and no job's crowd out another's.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use http::Method;
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus::IntCounter;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use training_api::resources::Resource;
use training_plan::Event;

use crate::api::Api;
use crate::job::{JobKey, JobRef};
use crate::metrics::Metrics;
use crate::slots::Slots;

/// Few, so that Events take little of the API server from pods that wait to be made.
const SLOTS: usize = 4;
/// Beyond this many of one job and reason that wait to be written, further ones are summed up with the last.
const UNSUMMED: usize = 8;
/// Only an API server that takes no Events at all lets so many jobs wait.
const MOST_JOBS: usize = 20_000;

struct Waiting {
    event: Event,
    time: Timestamp,
    count: u32,
}

#[derive(Clone)]
pub(crate) struct Recorder(Arc<Inner>);

struct Inner {
    api: Api,
    slots: Slots,
    /// A job is here for as long as a task writes its Events.
    waiting: Mutex<HashMap<JobRef, VecDeque<Waiting>>>,
    dropped: IntCounter,
    stop: CancellationToken,
}

impl Recorder {
    pub(crate) fn new(api: Api, metrics: &Metrics, stop: CancellationToken) -> Recorder {
        let dropped = metrics.events_dropped.clone();
        Recorder(Arc::new(Inner { api, slots: Slots::new(SLOTS), waiting: Mutex::default(), dropped, stop }))
    }

    /// Each Event is a line in the log as well.
    pub(crate) fn record(&self, job: &JobRef, event: Event) {
        let (kind, namespace, name) = (job.key.kind.name(), &*job.key.namespace, &*job.key.name);
        match event.is_warning {
            true => tracing::warn!(kind, namespace, job = name, reason = event.reason, "{}", event.message),
            false => tracing::info!(kind, namespace, job = name, reason = event.reason, "{}", event.message),
        }
        let mut waiting = self.0.waiting.lock();
        if !waiting.contains_key(job) {
            if waiting.len() >= MOST_JOBS {
                return self.0.dropped.inc();
            }
            tokio::spawn(
                self.0.stop.clone().run_until_cancelled_owned(self.0.clone().write_all(job.clone())),
            );
        }
        add(waiting.entry(job.clone()).or_default(), event, self.0.api.0.now());
    }

    /// Events of nodes are few, and Kubernetes keeps them in the namespace `default`.
    pub(crate) fn record_for_node(&self, node: &str, event: Event) {
        tracing::warn!(node, reason = event.reason, "{}", event.message);
        // `kubectl describe` finds them by the node's name in place of its UID, as a kubelet writes them.
        let subject = json!({"apiVersion": "v1", "kind": "Node", "name": node, "uid": node});
        let body = body(subject, "training-operator", &Waiting { event, time: self.0.api.0.now(), count: 1 });
        let inner = self.0.clone();
        tokio::spawn(self.0.stop.clone().run_until_cancelled_owned(async move {
            let _slot = inner.slots.take(&"default".into()).await;
            if inner
                .api
                .write(Method::POST, &Resource::Event.collection(Some("default")), body)
                .await
                .is_err()
            {
                inner.dropped.inc();
            }
        }));
    }
}

fn add(queue: &mut VecDeque<Waiting>, event: Event, time: Timestamp) {
    match queue.iter_mut().filter(|waiting| waiting.event.reason == event.reason).nth(UNSUMMED - 1) {
        Some(last) => last.count = last.count.saturating_add(1),
        None => queue.push_back(Waiting { event, time, count: 1 }),
    }
}

impl Inner {
    async fn write_all(self: Arc<Self>, job: JobRef) {
        let JobKey { namespace, name, .. } = &job.key;
        loop {
            let _slot = self.slots.take(namespace).await;
            let next = self.waiting.lock().get_mut(&job).and_then(VecDeque::pop_front);
            if let Some(next) = next {
                let (path, body) = (
                    job.key.collection(Resource::Event),
                    body(subject(&job), job.key.kind.controller(), &next),
                );
                if let Err(error) = Box::pin(self.api.write(Method::POST, &path, body)).await {
                    tracing::debug!(namespace = &**namespace, job = &**name, %error, "could not write an Event");
                    self.dropped.inc();
                }
            }
            let mut waiting = self.waiting.lock();
            if waiting.get(&job).is_none_or(VecDeque::is_empty) {
                waiting.remove(&job);
                return;
            }
        }
    }
}

fn subject(JobRef { key: JobKey { kind, namespace, name }, uid }: &JobRef) -> Value {
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "namespace": namespace, "name": name, "uid": uid})
}

fn body(subject: Value, component: &str, Waiting { event, time, count }: &Waiting) -> Value {
    let name = subject["name"].as_str().unwrap_or_default();
    let second = Timestamp::from_second(time.as_second()).unwrap_or(*time);
    let prefix = name[..name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    let more = if *count > 1 { format!(" (and {} more like this)", count - 1) } else { String::new() };
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{prefix}.{:x}", time.as_nanosecond())},
        "involvedObject": subject,
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": format!("{}{more}", event.message),
        "source": {"component": component},
        "reportingComponent": component,
        "firstTimestamp": second,
        "lastTimestamp": second,
        "count": count,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_of_failures_are_summed_up_and_the_verdict_is_not() {
        let mut queue = VecDeque::new();
        for reason in std::iter::repeat_n("ExitedWithCode", 4900).chain(["JAXJobFailed"]) {
            add(&mut queue, Event::warning(reason, "text"), Timestamp::UNIX_EPOCH);
        }
        assert_eq!(Vec::from_iter(queue.iter().map(|it| it.count)), [1, 1, 1, 1, 1, 1, 1, 4893, 1]);
    }
}
