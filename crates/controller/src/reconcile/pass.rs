//! Plans one job, and stores its status: first if its actions depend on that, else merged with the next.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::time::Instant;
use training_api::{Job, Kind};
use training_plan::{Event, StatusChange, plan};

use super::index::{Entry, Key, is_newer, job_ref};
use super::patience::{self, Activity};
use super::{Reconciler, Reply};
use crate::api::{ApiError, JobRef};
use crate::write;

/// A job rests this many times as long as its pass took, up to a limit.
const REST_FACTOR: u32 = 20;
const LONGEST_REST: Duration = Duration::from_millis(100);
/// Timers follow a clock that does not jump; waking now and then corrects for one that does.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub(super) struct Stored {
    key: Key,
    job: Arc<JobRef>,
    change: StatusChange,
    /// The departed pods that the status accounts for.
    departed: usize,
    reply: Result<Job, ApiError>,
}

impl Reconciler {
    pub(super) fn pass(&mut self, key: &Key, due: Instant) {
        let Some(entry) = self.index.get(key).filter(|entry| !entry.is_storing) else { return };
        let Some(job) = entry.job.as_deref() else {
            if entry.observed.is_empty() {
                self.index.remove(key);
            }
            return;
        };
        let kind = entry.kind;
        if !self.ready.contains(&kind) {
            return;
        }
        let (began, now) = (Instant::now(), Timestamp::now());
        entry.observed.tidy(now);
        let planned = catch_unwind(AssertUnwindSafe(|| plan(kind, job, &entry.observed, &self.cluster, now)));
        let Ok(plan) = planned else {
            let message = "the operator cannot plan this job; please report this with its log";
            self.events.record(&job_ref(kind, &job.metadata), Event::warning("InternalError", message));
            self.metrics.count_panic(kind);
            entry.outbox = None;
            entry.rests_until = began + LONGEST_SLEEP / 10;
            return self.index.wake(key, began);
        };
        let took = began.elapsed();
        self.metrics.count_pass(kind, began.saturating_duration_since(due), took, plan.wake_at.is_some());
        entry.rests_until = began + (took * REST_FACTOR).min(LONGEST_REST);

        let standing = plan.notices.iter().map(|notice| notice.reason.clone()).collect();
        let reported = std::mem::replace(&mut entry.notices, standing);
        for notice in plan.notices.into_iter().filter(|notice| !reported.contains(&notice.reason)) {
            self.events.record(&job_ref(kind, &job.metadata), notice);
        }
        if let Some(time) = plan.wake_at {
            let wait = Duration::try_from(time.duration_since(now)).unwrap_or_default();
            self.index.wake(key, began + wait.min(LONGEST_SLEEP));
        }
        let is_held = plan.status.as_ref().is_some_and(|change| change.must_precede_actions);
        self.enqueue(key, plan.actions, is_held);

        let Some(entry) = self.index.get(key) else { return };
        let Some(change) = plan.status else {
            entry.stale_since = None;
            if !entry.observed.departed().is_empty() {
                entry.observed.forget_departed(usize::MAX);
                self.index.wake(key, began);
            }
            return;
        };
        // A status that comes with an Event has news, such as what blocks the job.
        let activity = activity(entry, self.backlog.lasts(began) && change.events.is_empty(), now);
        let time = patience::store_time(activity, *entry.stale_since.get_or_insert(began));
        if is_held || time <= began {
            return self.store(key, change);
        }
        if let (Activity::Yielding, Some(stores)) = (activity, self.stores.get_mut(&kind)) {
            stores.yielding.insert(key.clone());
        }
        self.index.wake(key, time);
    }

    /// Plans afresh the jobs that found no room for their status, while there is some.
    pub(super) fn admit_waiting(&mut self, now: Instant) {
        for kind in Kind::ALL {
            while let Some(stores) =
                self.stores.get_mut(&kind).filter(|stores| stores.in_flight.len() < self.threads)
                && let Some(key) = stores.next_in_line(self.backlog.lasts(now))
            {
                if let Some(entry) = self.index.get(&key) {
                    entry.awaits_room = false;
                    self.pass(&key, now);
                }
            }
        }
    }

    fn store(&mut self, key: &Key, change: StatusChange) {
        let Some(entry) = self.index.get(key) else { return };
        let Some((job, stores)) = entry.job.as_deref().zip(self.stores.get_mut(&entry.kind)) else { return };
        stores.yielding.remove(key);
        if stores.in_flight.len() >= self.threads {
            if !std::mem::replace(&mut entry.awaits_room, true) {
                stores.waiting.push_back(key.clone());
            }
            return;
        }
        stores.in_flight.push((key.clone(), Instant::now()));
        entry.is_storing = true;
        let (api, key, version) = (self.api.clone(), key.clone(), job.metadata.resource_version.clone());
        let (job, departed) = (job_ref(entry.kind, &job.metadata), entry.observed.departed().len());
        let request = async move {
            let reply = write::store(&api, &job, &version, &change).await;
            Reply::Status(Box::new(Stored { key, job, change, departed, reply }))
        };
        self.replies.push(request.boxed());
    }

    pub(super) fn status_answered(&mut self, Stored { key, job, change, departed, reply }: Stored) {
        let now = Instant::now();
        if let Some(stores) = self.stores.get_mut(&job.kind) {
            stores.in_flight.retain(|(storing, _)| *storing != key);
        }
        if reply.is_ok() {
            change.transitions.iter().for_each(|transition| self.metrics.count_transition(&job, *transition));
            change.events.into_iter().for_each(|event| self.events.record(&job, event));
        }
        let Some(entry) = self.index.get(&key) else { return };
        entry.is_storing = false;
        let Some(known) = entry.job.as_deref() else { return };
        match reply {
            Ok(stored) => {
                (entry.last_stored, entry.stale_since, entry.failed_stores) = (Some(now), None, 0);
                entry.observed.forget_departed(departed);
                let is_pruned = stored.status.tracking.is_none();
                let mut newest = if is_newer(known, &stored) { known.clone() } else { stored };
                // Upstream's CRDs have no room for our additions, so they live on in memory.
                if is_pruned {
                    newest.status.tracking = None;
                    newest.status.restore_additions(&change.status);
                }
                self.index.set_job(job.kind, Box::new(newest));
                self.release(&key);
            }
            Err(error) => {
                // After a conflict the watch brings the newer job, if it has not already.
                let is_conflict = matches!(error.code, 404 | 409);
                let is_first_conflict = is_conflict && entry.failed_stores == 0;
                let delay = (FIRST_RETRY * (1 << entry.failed_stores.min(8))).min(LONGEST_RETRY);
                entry.failed_stores += 1;
                if !is_conflict {
                    entry.rests_until = now + delay;
                    tracing::warn!(kind = job.kind.name(), namespace = job.namespace, job = job.name, %error, "cannot store the status");
                    self.metrics.count_error(job.kind);
                }
                self.index.wake(&key, if is_first_conflict { now } else { now + delay });
            }
        }
    }
}

fn activity(entry: &Entry, should_yield: bool, now: Timestamp) -> Activity {
    match (entry.outbox.as_ref().map(|outbox| outbox.first_sent), entry.last_answered) {
        (Some(None), _) => Activity::Queued,
        (Some(Some(since)), _) => Activity::Sending { since },
        (None, _) if should_yield => Activity::Yielding,
        (None, Some(since)) if entry.observed.awaits_creates(now) => Activity::Unseen { since },
        (None, _) => Activity::Idle { last_stored: entry.last_stored, pods: entry.observed.pods().len() },
    }
}
