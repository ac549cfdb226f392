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
use kube::runtime::reflector::ObjectRef;
use tokio::time::Instant;
use tracing::{trace, trace_span};
use training_plan::{Event, PassResult};

use crate::context::Context;
use crate::entry::{Entry, PassTurn};
use crate::index::{JobName, Queue};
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
    let wakes = futures::stream::poll_fn(move |task| wakes.poll_recv(task));
    let wakes =
        wakes.map(|key| Ok::<_, Infallible>(ObjectRef::new_with(&key.name, key.kind).within(&key.namespace)));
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
    let waited = match entry.take_turn(is_complete, began) {
        PassTurn::Now(waited) => waited,
        PassTurn::After(pause) => return Some(pause),
        PassTurn::WhenWoken => return None,
    };
    let Ok(next) = catch_unwind(AssertUnwindSafe(|| pass(context, entry))) else {
        let message = "the operator cannot plan this job; please report this with its log";
        context.events.record(&entry.job_ref()?, Event::warning("InternalError", message));
        context.metrics.count_panic(key.kind);
        entry.pause_until(began + PAUSE_AFTER_PANIC);
        return Some(PAUSE_AFTER_PANIC);
    };
    let took = began.elapsed();
    entry.pause_until(began + (took * PAUSE_FACTOR).min(LONGEST_PAUSE));
    context.metrics.count_pass(key.kind, waited, took, next.is_some());
    next
}

fn pass(context: &Arc<Context>, entry: &mut Entry) -> Option<Duration> {
    let (job, now) = (entry.job_ref()?, context.now());
    let JobKey { kind, namespace, name } = &job.key;
    // Upstream's default level is debug, which must not cost a line for every pass.
    let _span = trace_span!("job", kind = kind.name(), namespace = &**namespace, job = &**name).entered();
    let PassResult { store, requests } = entry.pass(&context.cluster.lock(), now);
    let sleep = requests.wake_at.map(|time| Duration::try_from(time.duration_since(now)).unwrap_or_default());
    let sleep = sleep.map(|sleep| sleep.min(LONGEST_SLEEP));
    trace!(stores_status = store.is_some(), next_pass_in = ?sleep, "the pass {}", requests.summary);

    requests.notices.into_iter().for_each(|notice| context.events.record(&job, notice));
    if let Some(pod_uid) = requests.wants_events_of {
        pod_events::start_reading(context, entry, pod_uid);
    }
    if let Some(write) = store {
        status::start_storing(context, entry, write);
    }
    writer::start_sending(context, entry);
    sleep
}
