//! Writes core Events from a bounded queue, so that they never hold up a job.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use http::Method;
use jiff::Timestamp;
use prometheus::IntCounter;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use training_api::API_VERSION;
use training_plan::Event;

use crate::Metrics;
use crate::api::{Api, BRIEF, JobRef};

const QUEUED: usize = 4096;
const IN_FLIGHT: usize = 4;

type Record = (Arc<JobRef>, Event, Timestamp);

pub(crate) struct Recorder {
    /// Normal Events, with the time of each, until [`Recorder::release`].
    held: VecDeque<(Instant, Record)>,
    queue: mpsc::Sender<Record>,
    dropped: IntCounter,
}

impl Recorder {
    pub(crate) fn start(api: Api, metrics: &Metrics, tasks: &mut JoinSet<()>) -> Recorder {
        let (queue, mut queued) = mpsc::channel::<Record>(QUEUED);
        let dropped = metrics.events_dropped.clone();
        tasks.spawn(async move {
            let (api, dropped) = (&api, &dropped);
            let events = futures::stream::poll_fn(|context| queued.poll_recv(context));
            let write = |(job, event, time): Record| async move {
                let uri = format!("/api/v1/namespaces/{}/events?fieldValidation=Ignore", job.namespace);
                if let Err(error) = api.send(Method::POST, &uri, BRIEF, body(&job, &event, time)).await {
                    tracing::debug!(namespace = job.namespace, job = job.name, %error, "could not write an Event");
                    dropped.inc();
                }
            };
            events.for_each_concurrent(IN_FLIGHT, write).await;
        });
        Recorder { held: VecDeque::new(), queue, dropped: metrics.events_dropped.clone() }
    }

    /// Each Event is a line in the log as well.
    pub(crate) fn record(&mut self, job: &Arc<JobRef>, event: Event) {
        let (kind, reason) = (job.kind.name(), &event.reason);
        match event.is_warning {
            true => {
                tracing::warn!(kind, namespace = job.namespace, job = job.name, reason, "{}", event.message)
            }
            false => {
                tracing::info!(kind, namespace = job.namespace, job = job.name, reason, "{}", event.message)
            }
        }
        let record = (job.clone(), event, Timestamp::now());
        match record.1.is_warning {
            true => self.send(record),
            false => self.held.push_back((Instant::now(), record)),
        }
    }

    /// Sends the Normal Events that have waited for `wait`, and any that are too many to hold.
    pub(crate) fn release(&mut self, wait: Duration) {
        while let Some((since, _)) = self.held.front()
            && (self.held.len() > QUEUED / 2 || since.elapsed() >= wait)
            && let Some((_, record)) = self.held.pop_front()
        {
            self.send(record);
        }
        if self.held.is_empty() {
            self.held.shrink_to(IN_FLIGHT);
        }
    }

    fn send(&self, record: Record) {
        if self.queue.try_send(record).is_err() {
            self.dropped.inc();
        }
    }
}

fn body(job: &JobRef, event: &Event, time: Timestamp) -> serde_json::Value {
    let second = Timestamp::from_second(time.as_second()).unwrap_or(time);
    let prefix = job.name[..job.name.floor_char_boundary(200)].trim_end_matches(['-', '.']);
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{prefix}.{:x}", time.as_nanosecond())},
        "involvedObject": {
            "apiVersion": API_VERSION,
            "kind": job.kind.name(),
            "namespace": job.namespace,
            "name": job.name,
            "uid": job.uid,
        },
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": event.reason,
        "message": event.message,
        "source": {"component": job.kind.controller()},
        "reportingComponent": job.kind.controller(),
        "firstTimestamp": second,
        "lastTimestamp": second,
        "count": 1,
    })
}
