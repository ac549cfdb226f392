//! `kubeflow.org/v1`: its spec and annotation, its status and conditions, and its spelling of Events.

mod annotation;
mod announce;
mod conditions;
mod defaults;
mod spec;
mod status;

pub(super) use defaults::describe as describe_policy;
use jiff::Timestamp;
use serde_json::Value;
pub(super) use spec::read_policy;
use training_api::{CommonSpec, Job as StoredJob, JobStatus, Kind};

use super::{Dialect, PolicyEntry, Reading, Transition};
use crate::build::Settings;
use crate::engine::{News, Verdict};
use crate::model::{Event, Failure, Job, State};

/// Kubeflow's job APIs, whose specs and statuses have one shape.
pub(super) struct Kubeflow {
    /// The reason of the Failed condition, where the API has another than `<Kind>Failed`.
    pub(super) own_failure_reason: fn(&Verdict) -> Option<&'static str>,
}

impl Dialect for Kubeflow {
    fn read_job(&self, kind: Kind, stored: &StoredJob, defaults: &Value) -> Reading {
        spec::read(kind, stored, defaults)
    }

    fn read_state(&self, status: &JobStatus) -> State {
        status::read_state(status)
    }

    fn write_state(&self, job: &Job, state: State, stored: &JobStatus) -> JobStatus {
        status::write_state(job, state, stored)
    }

    fn write_failure(&self, failure: Failure) -> training_api::Failure {
        status::write_failure(failure)
    }

    fn announce(
        &self,
        job: &Job,
        news: Vec<News>,
        status: &mut JobStatus,
        now: Timestamp,
    ) -> (Vec<Event>, Vec<Transition>) {
        announce::announce(self, job, news, &mut status.conditions, now)
    }

    fn override_warnings(&self, job: &Job, settings: &Settings) -> Vec<Event> {
        announce::override_warnings(job, settings).collect()
    }

    fn describe_policy(&self, kind: Kind, stored: &StoredJob, defaults: &Value) -> Vec<PolicyEntry> {
        describe_policy(stored, &CommonSpec::of(kind, stored), defaults)
    }
}
