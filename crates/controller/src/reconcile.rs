//! One kind's applier, which owns the queue and the timers, and the pass that it runs for each job.
//!
//! A pass waits for no request. It starts its status write and its other writes, and their answers wake the job.

use std::convert::Infallible;
use std::future::ready;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::controller::{Action, Config, applier};
use tokio::time::Instant;
use training_plan::Event;

use crate::context::Context;
use crate::index::{Entry, JobName, Queue};
use crate::job::JobKey;
use crate::{pod_events, status, writer};

const PASSES_AT_ONCE: u16 = 16;
/// The next pass waits this many times as long as the last one took, so that a large job's events share passes.
const PAUSE_FACTOR: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(60);
/// Timers follow a clock that does not jump; waking now and then corrects for one that does.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

pub(crate) async fn run(context: Arc<Context>, Queue { kind, names, mut wakes }: Queue) {
    let reconcile = move |job: Arc<JobName>, context: Arc<Context>| {
        let key = JobKey::new(kind, &job.namespace().unwrap_or_default(), &job.name_any());
        let next = reconcile(&context, &key).map_or_else(Action::await_change, Action::requeue);
        ready(Ok::<_, Infallible>(next))
    };
    let wakes = futures::stream::poll_fn(move |task| wakes.poll_recv(task)).map(Ok::<_, Infallible>);
    let config = Config::default().concurrency(PASSES_AT_ONCE);
    // The only error is a job that went while it was queued.
    let passes = applier(reconcile, |_, never, _| match *never {}, context, names, wakes, config);
    passes.for_each(|_| tokio::task::consume_budget()).await;
}

/// Returns the time until the job needs another pass, if nothing else changes.
fn reconcile(context: &Arc<Context>, key: &JobKey) -> Option<Duration> {
    let mut index = context.index.lock();
    let is_complete = index.is_complete(key.kind);
    let (entry, began) = (index.get(key)?, Instant::now());
    if entry.no_pass_before > began {
        return Some(entry.no_pass_before - began);
    }
    let waited = entry.woken_at.take().map(|woken| began - woken).unwrap_or_default();
    // From an incomplete list a pod would look lost. Both that and the write wake the job when they end.
    if !is_complete || entry.status_write.under_way_since.is_some() {
        return None;
    }
    let Ok(next) = catch_unwind(AssertUnwindSafe(|| pass(context, entry))) else {
        let message = "the operator cannot plan this job; please report this with its log";
        context.events.record(&entry.job_ref()?, Event::warning("InternalError", message));
        context.metrics.count_panic(key.kind);
        entry.no_pass_before = began + PAUSE_AFTER_PANIC;
        return Some(PAUSE_AFTER_PANIC);
    };
    let took = began.elapsed();
    entry.no_pass_before = began + (took * PAUSE_FACTOR).min(LONGEST_PAUSE);
    context.metrics.count_pass(key.kind, waited, took, next.is_some());
    next
}

fn pass(context: &Arc<Context>, entry: &mut Entry) -> Option<Duration> {
    let (job, now) = (entry.job_ref()?, context.now());
    let step = entry.tracker.pass(&context.cluster.lock(), now);
    entry.give_order(step.order);
    step.new_notices.into_iter().for_each(|notice| context.events.record(&job, notice));
    if let Some(pod_uid) = step.wants_events_of {
        pod_events::start_reading(context, entry, pod_uid);
    }
    match step.store {
        Some(write) => status::start_storing(context, entry, write),
        None => (entry.status_write.failures_in_a_row, entry.status_write.logs) = (0, None),
    }
    writer::start_sending(context, entry);
    step.wake_at
        .map(|time| Duration::try_from(time.duration_since(now)).unwrap_or_default().min(LONGEST_SLEEP))
}
