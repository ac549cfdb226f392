//! Between a stored job and the model. An API is a dialect, and what its pods run is a framework.

mod jobset;
mod v1;
mod v2beta1;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use training_api::{Job as StoredJob, JobStatus, Kind};

use crate::action::Action;
use crate::build::Settings;
use crate::engine::News;
use crate::framework::Framework;
use crate::model::{Event, Failure, Job, RestartCause, State};
use crate::review::Review;

pub(crate) fn of(kind: Kind) -> &'static dyn Dialect {
    match kind {
        Kind::MpiV2 => &v1::Kubeflow { own_failure_reason: v2beta1::failure_reason },
        Kind::JobSet => &jobset::JobSet,
        _ => &v1::Kubeflow { own_failure_reason: |_| None },
    }
}

/// Reads a job with the defaults that it first got.
pub(crate) fn read(kind: Kind, stored: &StoredJob) -> Reading {
    of(kind).read_job(kind, stored, stored_defaults(stored))
}

pub(crate) fn stored_defaults(stored: &StoredJob) -> &Value {
    stored.status.defaults.as_deref().unwrap_or(&Value::Null)
}

pub(crate) trait Dialect {
    /// `defaults` is a run policy that fills in what the job does not set.
    fn read_job(&self, kind: Kind, stored: &StoredJob, defaults: &Value) -> Reading;

    fn read_state(&self, status: &JobStatus) -> State;

    /// `stored` with all but its conditions brought up to date.
    fn write_state(&self, job: &Job, state: State, stored: &JobStatus) -> JobStatus;

    fn write_failure(&self, failure: Failure) -> training_api::Failure;

    /// Updates the conditions of a job that had not ended. Returns what to report once they are stored.
    fn announce(
        &self,
        job: &Job,
        news: Vec<News>,
        status: &mut JobStatus,
        now: Timestamp,
    ) -> (Vec<Event>, Vec<Transition>);

    /// The write that shows the stored status to the API's clients, if they do not read it where it is stored.
    fn publication(&self, _job: &Job, _stored: &StoredJob, _now: Timestamp) -> Option<Action> {
        None
    }

    /// Fields of a template that new pods will not obey.
    fn override_warnings(&self, job: &Job, settings: &Settings) -> Vec<Event>;

    /// The run policy in force, and where each field comes from.
    fn describe_policy(&self, kind: Kind, stored: &StoredJob, defaults: &Value) -> Vec<PolicyEntry>;
}

pub(crate) struct Reading {
    pub(crate) job: Job,
    pub(crate) framework: Arc<dyn Framework>,
    /// What could not be read.
    pub(crate) review: Review,
}

/// One field of the run policy in force.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct PolicyEntry {
    /// As in `failurePolicy.rules[0]`.
    pub field: String,
    pub value: Value,
    /// Where the value comes from, for people.
    pub source: &'static str,
}

/// What the metrics count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Created,
    Succeeded,
    Failed,
    Restarted {
        cause: RestartCause,
    },
    /// All replicas have started, this long after the job did.
    AllStarted(SignedDuration),
    /// The job runs again, this long after it began to restart.
    Recovered(SignedDuration),
}
