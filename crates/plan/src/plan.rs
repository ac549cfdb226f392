//! One pass over a stored job: read it, check it, let the engine decide, and put the result in its dialect.

use std::sync::Arc;

use jiff::Timestamp;
use training_api::supervision::Symptom;
use training_api::{Job as StoredJob, JobStatus, Kind, condition, kueue};

use crate::action::Actions;
use crate::admission::defaults::{self, Applied};
use crate::build::Cluster;
use crate::dialect::{self, Dialect, Reading, Transition};
use crate::engine::{self, LogPlace, MissingPods, Requests, WantedLog};
use crate::model::{Event, OwnerId};
use crate::observed::Observed;
use crate::review::Review;
use crate::{admission, excerpt, kept_logs, text};

#[derive(Debug, Default)]
pub struct Plan {
    pub status: Option<StatusChange>,
    /// They replace any earlier actions that have not been sent.
    pub actions: Actions,
    pub requests: Requests,
}

#[derive(Debug)]
pub struct StatusChange {
    pub status: JobStatus,
    /// The actions are off unless this status is stored first. Otherwise it may wait and be merged with the next.
    pub must_precede_actions: bool,
    /// Ask the API server whether these are really gone before storing this.
    pub missing: Option<MissingPods>,
    /// Read these before storing this, and pass each to [`StatusChange::quote`].
    pub logs: Vec<LogRequest>,
    /// These and the transitions are reported once the status is stored.
    pub events: Vec<Event>,
    pub transitions: Vec<Transition>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogRequest {
    pub pod: String,
    pub container: String,
    /// The container's run before its last restart.
    pub previous: bool,
    /// The key to keep it under. Absent for a log that only `status.blocked` quotes.
    pub key: Option<String>,
    preface: Option<String>,
    last_words: String,
}

impl LogRequest {
    /// A key ends in a time, which may differ when the same failure is planned again.
    pub fn is_for_same_log(&self, other: &LogRequest) -> bool {
        let [own, others] = [self, other].map(|it| it.key.as_deref().and_then(|key| key.split('.').next()));
        (&self.pod, &self.container, self.previous, own)
            == (&other.pod, &other.container, other.previous, others)
    }
}

impl StatusChange {
    /// Puts the program's exception in place of the kubelet's excerpt, which ends in a launcher's footer.
    pub fn quote(&mut self, request: &LogRequest, log: &str) {
        let log = kept_logs::of_last_attempt(log);
        let is_quoted =
            |_: &&String| !log.trim().is_empty() && excerpt::is_from_log(&request.last_words, log);
        let Some(preface) = request.preface.as_ref().filter(is_quoted) else { return };
        let quoted = excerpt::after(preface, log);
        let message = match &request.key {
            Some(key) => {
                let failure =
                    self.status.failures.iter_mut().rfind(|failure| kept_logs::key(failure) == *key);
                // The ranks of a pod share its log, and a victim's traceback says nothing of the rank that failed.
                let failure = failure.filter(|it| it.rank.is_none() || Symptom::of(&quoted).is_none());
                failure.map(|failure| &mut failure.message)
            }
            None => self.status.blocked.as_mut().map(|blocked| &mut blocked.message),
        };
        if let Some(message) = message {
            *message = quoted;
        }
    }
}

pub fn plan(kind: Kind, stored: &StoredJob, observed: &Observed, cluster: &Cluster, now: Timestamp) -> Plan {
    let dialect = dialect::of(kind);
    let has_ended = stored.status.verdict().is_some();
    let offered = is_new(stored, observed)
        .then(|| defaults::offered(stored, &cluster.settings, &mut Review::default()));
    let in_force = offered.as_ref().unwrap_or(dialect::stored_defaults(stored));
    let Applied { reading: Reading { job, framework, mut review }, kept, skipped } = match has_ended {
        true => Applied { reading: dialect::read(kind, stored), kept: in_force.clone(), skipped: Vec::new() },
        false => defaults::apply(kind, stored, in_force, &cluster.settings),
    };
    if stored.metadata.deletion_timestamp.is_some() || job.policy.run.manager(kind) != kind.manager() {
        return Plan::default();
    }
    review.errors.retain(|error| !error.only_for_admission);
    let validity: engine::Validity =
        if review.errors.is_empty() { Ok(framework) } else { Err(review.message()) };

    let job = Arc::new(job);
    let mut decision =
        engine::decide(&job, validity, dialect.read_state(&stored.status), observed, cluster, now);
    let mut status = dialect.write_state(&job, decision.state, &stored.status);
    status.defaults = (!kept.is_null()).then(|| Box::new(kept));
    // Store the defaults before creating pods from them, so that a crash cannot change them.
    decision.must_record |= status.defaults != stored.status.defaults || !skipped.is_empty();
    let (mut events, transitions): (Vec<_>, _) = match has_ended {
        true => Default::default(),
        false => dialect.announce(&job, decision.news, &mut status, now),
    };
    events.extend(skipped.iter().map(|why| Event::warning("DefaultSkipped", text::head(why))));
    if decision.actions.creates_pods() {
        decision.requests.notices.extend(dialect.override_warnings(&job, &cluster.settings));
        // Kueue edits the spec when it admits a job, so generation 1 means that it has not.
        let unqueued = admission::why_unqueued(&job, &cluster.settings).filter(|_| job.generation == 1);
        decision.requests.notices.extend(unqueued.map(|why| Event::warning(kueue::NOT_QUEUED, why)));
    }
    let lacks_record = stored.job_set.as_ref().is_some_and(|it| !it.has_record && !it.published.has_ended());
    let change = (status != stored.status || lacks_record).then(|| StatusChange {
        must_precede_actions: decision.must_record || !history(&status).eq(history(&stored.status)),
        missing: decision.missing,
        logs: log_requests(dialect, decision.wanted_logs, &status),
        status,
        events,
        transitions,
    });
    // What is about to be stored is published by the pass that follows.
    let is_superseded = change.as_ref().is_some_and(|change| change.must_precede_actions);
    if let Some(publication) = dialect.publication(&job, stored, now).filter(|_| !is_superseded) {
        let wake_at = &mut decision.requests.wake_at;
        match observed.ledger.held_until(&publication, now) {
            Some(until) => {
                *wake_at = Some(until.min(wake_at.unwrap_or(until))).filter(|it| *it < Timestamp::MAX)
            }
            None => decision.actions.put_first(publication),
        }
    }
    Plan { status: change, actions: decision.actions, requests: decision.requests }
}

/// A job that is restored from a backup has no status either, but has its pods.
fn is_new(stored: &StoredJob, observed: &Observed) -> bool {
    let is_anothers = |owner: OwnerId| owner != OwnerId::of(&stored.metadata.uid);
    stored.status.conditions.is_empty()
        && observed.pods().iter().all(|pod| pod.owner.is_some_and(is_anothers))
}

fn history(status: &JobStatus) -> impl Iterator<Item = (&str, bool)> {
    let entries = status.conditions.iter().filter(|entry| entry.kind != condition::CREATED);
    entries.map(|entry| (entry.kind.as_str(), entry.is_true()))
}

/// Of a thousand failures at once, only those whose logs will be kept are read.
fn log_requests(dialect: &dyn Dialect, wanted: Vec<WantedLog>, status: &JobStatus) -> Vec<LogRequest> {
    let kept: Vec<String> = kept_logs::keys(status).collect();
    let requests =
        wanted.into_iter().map(|WantedLog { pod, container, previous, place, preface, last_words }| {
            let key = match place {
                LogPlace::Failure(failure) => Some(kept_logs::key(&dialect.write_failure(failure))),
                LogPlace::Blocked => None,
            };
            LogRequest { pod, container, previous, key, preface, last_words }
        });
    requests.filter(|request| request.key.as_ref().is_none_or(|key| kept.contains(key))).collect()
}
