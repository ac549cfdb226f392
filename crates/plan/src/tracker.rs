//! All that the controller remembers about one job name: the job, what is observed, and what was sent and answered.
//!
//! The controller only moves bytes for it. The simulator drives this same type, so its invariants cover the
//! bookkeeping as well as the plans.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use training_api::jobset::Record;
use training_api::{Failure, Job, JobStatus, Kind};

use crate::action::{Action, Actions, Lane};
use crate::build::Cluster;
use crate::engine::{Requests, Summary};
use crate::observed::{Observed, Outcome, Ticket};
use crate::plan::{StatusChange, plan};
use crate::records::{self, Records};

/// A status that only counts pods is stored at most this often, and waits this long for the job's own writes.
const ROUTINE_INTERVAL: SignedDuration = SignedDuration::from_secs(1);
/// A new job's first status waits this long for its first write's turn, so that a burst of jobs gets pods first.
const WAIT_FOR_FIRST_TURN: SignedDuration = SignedDuration::from_secs(10);
/// What the program posts, and its steps, get a pass of their own at most this often.
const PROGRESS_INTERVAL: SignedDuration = SignedDuration::from_secs(30);

pub struct Tracker {
    kind: Kind,
    /// Absent while only objects with this name have been seen.
    job: Option<Box<Job>>,
    /// What the API server kept of our last status, if its CRD is older than we are and pruned some.
    pruned_status: Option<Box<JobStatus>>,
    records: Records,
    pub observed: Observed,
    unsent: Actions,
    in_flight: usize,
    has_had_a_turn: bool,
    /// The reasons of the notices that stand.
    notices: Vec<String>,
    last_stored: Option<Timestamp>,
    /// Since when the stored status has been out of date.
    stale_since: Option<Timestamp>,
    progress_stored: Timestamp,
}

/// What is left to do after a pass. Its other writes come from [`Tracker::next_write`].
#[derive(Default)]
pub struct PassResult {
    pub store: Option<Box<StatusWrite>>,
    /// Only with the notices that did not stand after the last pass.
    pub requests: Requests,
}

pub struct StatusWrite {
    pub uid: String,
    /// The resource version that the status was planned from.
    pub version: String,
    /// For a JobSet, the version of the record that it replaces, if there is one.
    pub record_version: Option<String>,
    pub change: StatusChange,
    /// They are sent only once the status is stored.
    held_actions: Option<Actions>,
    /// The UIDs of the departed pods that the status accounts for.
    departed: Vec<Box<str>>,
    carries_progress: bool,
}

impl StatusWrite {
    /// The ConfigMap to store, if the job is a JobSet of this name.
    pub fn as_record(&self, name: &str) -> Value {
        Record::config_map(
            (name, &self.uid, &self.version),
            self.record_version.as_deref(),
            &self.change.status,
        )
    }
}

/// The API server's reply to a [`StatusWrite`].
pub enum Stored {
    Job(Box<Job>),
    Record(Box<Record>),
}

impl From<Box<Job>> for Stored {
    fn from(job: Box<Job>) -> Stored {
        Stored::Job(job)
    }
}

fn is_newer(job: &Job, than: &Job) -> bool {
    records::is_newer(&job.metadata.resource_version, &than.metadata.resource_version)
}

impl Tracker {
    pub fn new(kind: Kind) -> Tracker {
        Tracker {
            kind,
            job: None,
            pruned_status: None,
            records: Records::default(),
            observed: Observed::default(),
            unsent: Actions::default(),
            in_flight: 0,
            has_had_a_turn: false,
            notices: Vec::new(),
            last_stored: None,
            stale_since: None,
            progress_stored: Timestamp::MIN,
        }
    }

    pub fn job(&self) -> Option<&Job> {
        self.job.as_deref()
    }

    /// Whether nothing is left to remember.
    pub fn is_empty(&self) -> bool {
        self.job.is_none() && self.observed.is_empty() && self.records.is_empty() && self.in_flight == 0
    }

    /// A job older than the reply to our last write is never planned from, unless `overrules` says that
    /// versions have gone back. Returns whether the job was taken.
    pub fn saw_job(&mut self, mut job: Box<Job>, overrules: bool, now: Timestamp) -> bool {
        if self.job().is_some_and(|known| !overrules && !is_newer(&job, known)) {
            return false;
        }
        self.records.complete(&mut job);
        match self.job.take().filter(|known| known.metadata.uid == job.metadata.uid) {
            None => self.lost_job(),
            Some(known) => {
                if known.metadata.generation != job.metadata.generation {
                    self.observed.ledger.retry_refused(now);
                }
                // A second operator may have recorded, by name alone, the loss of a pod that we saw go. That pod must
                // not be counted again here.
                let is_new = |failure: &&Failure| {
                    failure.node.is_empty()
                        && failure.exit_code.is_none()
                        && !known.status.failures.contains(failure)
                };
                job.status
                    .failures
                    .iter()
                    .filter(is_new)
                    .for_each(|new| self.observed.retire_departed(&new.pod));
                match self.pruned_status.as_deref() == Some(&job.status) {
                    true => job.status = known.status,
                    false => job.status.restore_additions(&known.status),
                }
            }
        }
        self.observed.mark_retired(job.status.tracking.as_ref().map_or(&[], |tracking| &tracking.retired));
        job.shrink_if_finished();
        self.job = Some(job);
        true
    }

    /// Like [`Self::saw_job`], for the record of a JobSet.
    pub fn saw_record(&mut self, record: Record, overrules: bool, now: Timestamp) -> bool {
        self.records.saw(record, overrules) && self.take_record(now)
    }

    /// `exists` is asked of each record's UID. Returns whether the job should be planned again.
    pub fn retain_records(&mut self, exists: impl Fn(&str) -> bool, now: Timestamp) -> bool {
        let is_any_gone = self.records.mark_deleted_unless(exists);
        self.records.forget_deleted_except_of(self.job.as_deref());
        is_any_gone && self.take_record(now)
    }

    fn take_record(&mut self, now: Timestamp) -> bool {
        let Some(mut job) = self.job.clone() else { return false };
        job.job_set.iter_mut().for_each(|parts| parts.has_record = false);
        self.saw_job(job, true, now)
    }

    /// Whether something newer has arrived than this status was planned from.
    pub fn has_moved_on_from(&self, write: &StatusWrite) -> bool {
        self.job().is_none_or(|job| {
            job.metadata.resource_version != write.version
                || self.records.version_of(job) != write.record_version.as_deref()
        })
    }

    /// Keeps the objects, which the next job of this name must wait for, and stops all work.
    pub fn lost_job(&mut self) {
        let observed = std::mem::take(&mut self.observed);
        let records = std::mem::take(&mut self.records);
        *self = Tracker { observed, records, in_flight: self.in_flight, ..Tracker::new(self.kind) };
        self.records.forget_deleted_except_of(None);
        self.observed.ledger.forget_refusals();
        self.observed.forget_departed(|_| true);
    }

    /// Applies a watch's news. Returns whether the job should be planned again.
    pub fn observe(&mut self, change: impl FnOnce(&mut Observed) -> bool) -> bool {
        let has_changed = change(&mut self.observed);
        if self.job.is_none() {
            self.observed.forget_departed(|_| true);
        }
        has_changed && self.job.is_some()
    }

    /// Whether writes of ours are unsent, unanswered, or not yet shown by a watch.
    pub fn is_writing(&self, now: Timestamp) -> bool {
        let mut creates = self.observed.ledger.pending_creates(now);
        !self.is_done_sending() || creates.any(|(resource, ..)| !resource.is_only_created())
    }

    pub fn is_done_sending(&self) -> bool {
        self.unsent.is_empty() && self.in_flight == 0
    }

    /// When the program's progress was last stored, if there is more and it may be stored now.
    pub fn progress_awaits_turn(&self, now: Timestamp) -> Option<Timestamp> {
        let is_waiting =
            self.observed.has_new_progress && !self.observed.is_progress_due && self.job.is_some();
        (is_waiting && now.duration_since(self.progress_stored) >= PROGRESS_INTERVAL)
            .then_some(self.progress_stored)
    }

    /// The next pass stores it.
    pub fn give_progress_its_turn(&mut self) {
        (self.observed.has_new_progress, self.observed.is_progress_due) = (false, true);
    }

    /// Plans the job. No other pass may come before the result's status is stored or given up.
    pub fn pass(&mut self, cluster: &Cluster, now: Timestamp) -> PassResult {
        self.unsent = Actions::default();
        self.observed.tidy(now);
        let Some(job) = self.job.as_deref() else { return PassResult::default() };
        // Another operator has planned from a later version of the JobSet, which the watch will show.
        let is_ahead = |it: &Record| {
            !it.job_version.is_empty() && records::is_newer(&it.job_version, &job.metadata.resource_version)
        };
        if self.records.of(job).is_some_and(|known| is_ahead(&known.record)) {
            return PassResult::default();
        }
        let record_version = self.records.version_of(job).map(String::from);
        let plan = plan(self.kind, job, &self.observed, cluster, now);
        let (uid, version) = (job.metadata.uid.clone(), job.metadata.resource_version.clone());
        let mut result = PassResult { store: None, requests: plan.requests };
        let notices = &mut result.requests.notices;
        let standing = notices.iter().map(|notice| notice.reason.clone()).collect();
        let reported = std::mem::replace(&mut self.notices, standing);
        notices.retain(|notice| !reported.contains(&notice.reason));

        let mut held_actions = None;
        match plan.status.as_ref().is_some_and(|change| change.must_precede_actions) {
            true => held_actions = Some(plan.actions),
            false => self.unsent = plan.actions,
        }
        // A pass that waits has not accounted for the departed pods, so the next must see them again.
        let is_waiting = matches!(result.requests.summary, Summary::Waiting(_));
        let departed = self.observed.departed().iter().filter(|_| !is_waiting);
        let departed: Vec<_> = departed.map(|pod| pod.uid.clone()).collect();
        let Some(change) = plan.status else {
            (self.stale_since, self.observed.is_progress_due) = (None, false);
            if !departed.is_empty() {
                // Once the departed pods are forgotten, another pass drops their UIDs from `status.tracking`.
                self.observed.forget_departed(|_| true);
                result.requests.wake_at = Some(now);
            }
            return result;
        };
        let due = self.routine_status_due(now);
        if change.must_precede_actions || !change.events.is_empty() || due <= now {
            let carries_progress = self.observed.is_progress_due;
            result.store = Some(Box::new(StatusWrite {
                uid,
                version,
                record_version,
                change,
                held_actions,
                departed,
                carries_progress,
            }));
        } else {
            result.requests.wake_at = Some(result.requests.wake_at.map_or(due, |time| time.min(due)));
        }
        result
    }

    fn routine_status_due(&mut self, now: Timestamp) -> Timestamp {
        let stale_since = *self.stale_since.get_or_insert(now);
        let is_new = self.job().is_some_and(|job| job.status.conditions.is_empty());
        if is_new && !self.has_had_a_turn && !self.unsent.is_empty() {
            return stale_since.min(now).checked_add(WAIT_FOR_FIRST_TURN).unwrap_or(now);
        }
        let waits_from = self.last_stored.max(self.is_writing(now).then_some(stale_since));
        waits_from.and_then(|time| time.min(now).checked_add(ROUTINE_INTERVAL).ok()).unwrap_or(now)
    }

    pub fn stored(&mut self, write: &mut StatusWrite, reply: impl Into<Stored>, now: Timestamp) {
        if self.job().is_none_or(|known| known.metadata.uid != write.uid) {
            return;
        }
        (self.last_stored, self.stale_since) = (Some(now), None);
        if write.carries_progress {
            (self.progress_stored, self.observed.is_progress_due) = (now, false);
        }
        let departed: HashSet<_> = write.departed.iter().collect();
        self.observed.forget_departed(|pod| departed.contains(&pod.uid));
        match reply.into() {
            Stored::Job(job) => self.take_reply(write, job, now),
            Stored::Record(record) => _ = self.saw_record(*record, false, now),
        }
        if let Some(actions) = write.held_actions.take() {
            self.unsent = actions;
        }
    }

    /// An older CRD prunes our fields from the status, so they are kept in memory.
    fn take_reply(&mut self, write: &StatusWrite, reply: Box<Job>, now: Timestamp) {
        self.pruned_status = (reply.status != write.change.status).then(|| Box::new(reply.status.clone()));
        let is_current = self.job().is_some_and(|known| !is_newer(known, &reply));
        if is_current {
            self.saw_job(reply, true, now);
        }
        if let Some(known) = self.job.as_mut().filter(|_| self.pruned_status.is_some()) {
            match is_current || known.status.conditions == write.change.status.conditions {
                true => known.status = write.change.status.clone(),
                false => known.status.restore_additions(&write.change.status),
            }
            known.shrink_if_finished();
        }
    }

    pub fn unsent_writes(&self, lane: Lane) -> usize {
        self.unsent.count_in(lane)
    }

    /// The next write that is still worth sending. Each must be [answered](Tracker::answered).
    pub fn next_write(&mut self, lane: Lane, now: Timestamp) -> Option<(Action, Ticket)> {
        let observed = &mut self.observed;
        self.unsent
            .retain_batches(|batch| observed.ledger.role_held_until(batch.resource, batch.role) <= Some(now));
        let action = std::iter::from_fn(|| self.unsent.next_in(lane)).find(|action| {
            let exists = action.is_create() && observed.uid_of(action.resource, &action.name).is_some();
            !exists && observed.ledger.held_until(action, now).is_none()
        })?;
        self.in_flight += 1;
        if !std::mem::replace(&mut self.has_had_a_turn, true) {
            self.stale_since = None;
        }
        let ticket = observed.ledger.sent(&action);
        Some((action, ticket))
    }

    /// Returns whether the outcome is a refusal that has not been reported yet.
    pub fn answered(&mut self, action: &Action, ticket: Ticket, outcome: Outcome, now: Timestamp) -> bool {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.observed.ledger.answered(action, ticket, outcome, now)
    }
}
