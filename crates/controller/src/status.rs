//! Stores a job's status, after the lookups that it depends on, and then lets the writes go that waited for it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::{FutureExt, StreamExt, TryStreamExt};
use serde_json::json;
use training_api::Kind;
use training_api::jobset::Record;
use training_api::resources::Resource;
use training_plan::nodes::Lesson;
use training_plan::{Event, MissingPods, PodLookup, StatusWrite, Stored};

use crate::api::{Api, ApiError, Header};
use crate::context::Context;
use crate::entry::{Entry, Logs};
use crate::job::{JobKey, JobRef};
use crate::repair::repair_pod;
use crate::{logs, nodes, writer};

/// A passing fault is over by then, and needs no Event.
const FAILURES_BEFORE_EVENT: u32 = 3;
const LOOKUPS_AT_ONCE: usize = 8;

pub(crate) fn start_storing(context: &Arc<Context>, entry: &mut Entry, mut write: Box<StatusWrite>) {
    let (shared, job) = (context.clone(), entry.key().with_uid(&write.uid));
    // The watch may show the new status before the reply comes, so the old one is kept from now.
    let before =
        entry.job().filter(|_| !write.change.status.failures.is_empty()).map(|job| job.status.clone());
    let mut logs = entry.take_logs().filter(|_| !write.change.logs.is_empty());
    context.spawn(async move {
        let reply = AssertUnwindSafe(store(&shared, &job, &mut write, &mut logs)).catch_unwind().await;
        let reply = reply.unwrap_or_else(|_| Err(ApiError::other(anyhow::anyhow!("the operator panicked"))));
        if let Some(before) = before.filter(|_| reply.is_ok()) {
            let JobKey { kind, namespace, name } = &job.key;
            nodes::memory::learn(
                &shared,
                Lesson::of_write(*kind, (namespace, name), &before, &write.change.status),
            );
        }
        shared.index.lock().update_job(&job.key, |entry| match reply {
            Ok(stored) => succeeded(&shared, entry, &job, write, stored, logs.unwrap_or_default()),
            Err(error) => {
                let failures = entry.status_failed(&write, error.is_outdated(), error.retry_after, logs);
                report_failure(&shared, &job, &error, failures);
            }
        });
    });
}

/// Each of `logs` is read only once, however often the status has to be planned again.
async fn store(
    context: &Context,
    job: &JobRef,
    write: &mut StatusWrite,
    logs: &mut Option<Logs>,
) -> Result<Stored, ApiError> {
    let (key, requests) = (&job.key, std::mem::take(&mut write.change.logs));
    if !requests.is_empty() {
        let read = Box::pin(logs::read(context, key, requests, &logs.take().unwrap_or_default())).await;
        read.iter().for_each(|(request, log)| write.change.quote(request, log));
        *logs = Some(read);
    }
    let _slot = context.status_slots[&key.kind].take(&key.namespace).await;
    if let Some(missing) = &write.change.missing {
        Box::pin(confirm_gone(&context.api, job, missing)).await?;
    }
    if key.kind == Kind::JobSet {
        return Box::pin(store_record(&context.api, job, write)).await;
    }
    let body = json!({
        "apiVersion": key.kind.api_version(),
        "kind": key.kind.name(),
        "metadata": {"name": key.name, "namespace": key.namespace, "uid": job.uid, "resourceVersion": write.version},
        "status": write.change.status,
    });
    let path = key.path(Resource::Job, &key.name) + "/status";
    Box::pin(context.api.exchange(http::Method::PUT, &path, body)).await.map(Stored::Job)
}

async fn store_record(api: &Api, job: &JobRef, write: &StatusWrite) -> Result<Stored, ApiError> {
    let (method, path) = match write.record_version {
        Some(_) => {
            (http::Method::PUT, job.key.path(Resource::Record, &Record::name_for(&job.key.name, &job.uid)))
        }
        None => (http::Method::POST, job.key.collection(Resource::Record)),
    };
    let stored = api.exchange(method, &path, write.as_record(&job.key.name)).await?;
    Ok(Stored::Record(Box::new(Record::read(&stored))))
}

/// A pod that the watch does not show may only have lost its labels, or be another operator's new one.
async fn confirm_gone(api: &Api, job: &JobRef, missing: &MissingPods) -> Result<(), ApiError> {
    let is_there = |name: String| async move {
        let found = match api.get::<Header>(&job.key.path(Resource::Pod, &name)).await {
            Err(error) if error.code == 404 => return Ok(false),
            found => missing.examine(&found?.metadata),
        };
        if let PodLookup::Unlabelled(patch) = &found {
            repair_pod(api, job, &name, patch).await?;
        }
        Ok::<_, ApiError>(found != PodLookup::Another)
    };
    let names: Vec<String> = missing.names().map(String::from).collect();
    let lookups = futures::stream::iter(names).map(is_there).buffer_unordered(LOOKUPS_AT_ONCE);
    match lookups.try_fold(false, |any, is_there| async move { Ok(any || is_there) }).await? {
        true => Err(ApiError::outdated("the watch has yet to show a pod")),
        false => Ok(()),
    }
}

fn succeeded(
    context: &Arc<Context>,
    entry: &mut Entry,
    job: &JobRef,
    mut write: Box<StatusWrite>,
    stored: Stored,
    logs: Logs,
) {
    entry.status_stored(&mut write, stored, context.now());
    write
        .change
        .transitions
        .iter()
        .for_each(|transition| context.metrics.count_transition(&job.key, *transition));
    write.change.events.into_iter().for_each(|event| context.events.record(job, event));
    writer::start_sending(context, entry);
    logs::start_keeping(context, job, logs);
}

fn report_failure(context: &Context, job: &JobRef, error: &ApiError, failures: u32) {
    if error.is_outdated() {
        return;
    }
    let JobKey { kind, namespace, name } = &job.key;
    tracing::warn!(kind = kind.name(), namespace = &**namespace, job = &**name, %error, "cannot store the status");
    context.metrics.count_error(*kind);
    if failures == FAILURES_BEFORE_EVENT {
        let message = format!(
            "Cannot store the job's status, so it is out of date and no failure is acted on: {error}"
        );
        context.events.record(job, Event::warning("FailedUpdateStatus", message));
    }
}
