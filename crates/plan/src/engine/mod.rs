//! One pass over one job: [`plan`] says what to store, what to do and when to look again.

mod blocked;
mod cause;
mod cleanup;
mod conditions;
mod converge;
mod counts;
mod deadline;
mod gang;
mod pass;
mod reaction;
mod retry;
mod roster;
mod suspend;
mod verdict;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use converge::wanted_objects;
use jiff::{SignedDuration, Timestamp};
use pass::Pass;
pub(crate) use roster::{Roster, Slot};
use training_api::{CommonSpec, Job, JobStatus, Kind, MANAGED_BY_US};
use verdict::Verdict;

use crate::admission::{self, Review};
use crate::job::{ParsedJob, Policy, ValidJob};
use crate::{Action, Observed, Settings};

/// What all jobs share.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub settings: Arc<Settings>,
    /// The value of each PriorityClass that could be read.
    pub priorities: HashMap<String, i32>,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub status: Option<StatusChange>,
    /// They replace any earlier actions that have not been sent.
    pub actions: Vec<Action>,
    /// Troubles that stand now. Each is worth an Event when it first appears.
    pub notices: Vec<Event>,
    pub wake_at: Option<Timestamp>,
}

#[derive(Debug)]
pub struct StatusChange {
    pub status: JobStatus,
    /// The actions are off unless this status is stored first. Otherwise it may wait and be merged with the next.
    pub must_precede_actions: bool,
    /// Pods taken for lost although no watch showed them go. Ask the API server before storing this.
    pub assumes_absent: Vec<String>,
    /// These and the transitions are reported once the status is stored.
    pub events: Vec<Event>,
    pub transitions: Vec<Transition>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: String,
    pub message: String,
}

impl Event {
    pub fn normal(reason: impl Into<String>, message: impl Into<String>) -> Event {
        Event { is_warning: false, reason: reason.into(), message: message.into() }
    }

    pub fn warning(reason: impl Into<String>, message: impl Into<String>) -> Event {
        Event { is_warning: true, ..Event::normal(reason, message) }
    }
}

/// What the metrics count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Created,
    Succeeded,
    Failed,
    /// `cause` is one of [`Transition::RESTART_CAUSES`].
    Restarted {
        cause: &'static str,
    },
    /// All replicas have started, this long after the job did.
    AllStarted(SignedDuration),
    /// The job runs again, this long after it began to restart.
    Recovered(SignedDuration),
}

impl Transition {
    pub const RESTART_CAUSES: [&str; 5] =
        ["Error", "OOMKilled", "PodDeleted", "Disruption", "StartupDeadlineExceeded"];
}

pub fn plan(kind: Kind, job: &Job, observed: &Observed, cluster: &Cluster, now: Timestamp) -> Plan {
    let mut review = Review::default();
    let spec = CommonSpec::of(kind, job);
    let policy = Policy::read(job, &spec, &mut review);
    if job.metadata.deletion_timestamp.is_some() || policy.run.manager() != MANAGED_BY_US {
        return Plan::default();
    }
    let mut pass = Pass::new(kind, job, observed, cluster, now);
    if job.status.verdict().is_some() {
        cleanup::after_the_end(&mut pass, &policy);
        return pass.into_plan();
    }

    let parsed = Arc::new(ParsedJob::read(kind, job, &spec, policy, &mut review));
    pass.begin(&parsed);
    if parsed.policy.run.suspend == Some(true) {
        suspend::tear_down(&mut pass, &parsed);
    } else {
        suspend::resume(&mut pass);
        admission::check(&parsed, &mut review);
        run(&mut pass, &parsed, review);
    }
    pass.into_plan()
}

/// An invalid job that has had pods keeps them and may still end, but gets no new ones.
fn run(pass: &mut Pass, job: &Arc<ParsedJob>, mut review: Review) {
    let valid = ValidJob::new(job, &review);
    review.errors.retain(|error| !error.only_for_admission);
    let invalidity = valid.is_none().then(|| review.message());
    let mut roster = Roster::take(pass, job, valid.is_some());
    if let Some(message) = &invalidity
        && pass.job.status.start_time.is_none()
        && pass.observed.pods().is_empty()
    {
        return verdict::end(pass, job, &roster, Verdict::Invalid(message.clone()));
    }

    let waits_for_gang = gang::awaited(pass).is_some();
    if !waits_for_gang || !pass.observed.pods().is_empty() {
        pass.status.start_time.get_or_insert(pass.stamp);
    }
    if let Some(verdict) = verdict::judge(pass, job, &mut roster) {
        return verdict::end(pass, job, &roster, verdict);
    }
    counts::record(pass, job, &roster);
    conditions::follow(pass, job, &roster);
    converge::remove(pass, &job.policy, &roster);
    if let Some(valid) = valid {
        converge::create(pass, valid, &roster);
    }
    blocked::explain(pass, job, &roster, invalidity);
}
