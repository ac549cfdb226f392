//! `jobset.x-k8s.io/v1alpha2`. The state is stored in a record, which has the shape of v1's status. The JobSet's own
//! status is derived from the stored record, so a crash between the two writes only delays it.

mod publish;
mod spec;
mod unsupported;

use jiff::Timestamp;
use serde_json::Value;
use training_api::{Job as StoredJob, JobStatus, Kind};

use super::v1::Kubeflow;
use super::{Dialect, PolicyEntry, Reading, Transition};
use crate::action::Action;
use crate::build::Settings;
use crate::engine::{Limit, News, Verdict};
use crate::model::{Event, Failure, Job, State};

pub(super) struct JobSet;

const RECORD: Kubeflow = Kubeflow { own_failure_reason };

fn own_failure_reason(verdict: &Verdict) -> Option<&'static str> {
    Some(match verdict {
        Verdict::Succeeded | Verdict::Invalid(_) => return None,
        Verdict::PodFailed { limit: Some(Limit::MaxRestarts(..)), .. } => "ReachedMaxRestarts",
        Verdict::PodFailed { limit: Some(Limit::JobSetRule(..)), .. } => "FailJobSetFailurePolicyAction",
        Verdict::DeadlinePassed(_) => "DeadlineExceeded",
        _ => "FailedJobs",
    })
}

impl Dialect for JobSet {
    fn read_job(&self, _: Kind, stored: &StoredJob, defaults: &Value) -> Reading {
        spec::read(stored, defaults)
    }

    fn read_state(&self, status: &JobStatus) -> State {
        RECORD.read_state(status)
    }

    fn write_state(&self, job: &Job, state: State, stored: &JobStatus) -> JobStatus {
        RECORD.write_state(job, state, stored)
    }

    fn write_failure(&self, failure: Failure) -> training_api::Failure {
        RECORD.write_failure(failure)
    }

    fn announce(
        &self,
        job: &Job,
        news: Vec<News>,
        status: &mut JobStatus,
        now: Timestamp,
    ) -> (Vec<Event>, Vec<Transition>) {
        RECORD.announce(job, news, status, now)
    }

    fn publication(&self, job: &Job, stored: &StoredJob, now: Timestamp) -> Option<Action> {
        publish::if_outdated(job, stored, now)
    }

    fn override_warnings(&self, job: &Job, _: &Settings) -> Vec<Event> {
        let why = job.set.as_ref().and_then(|set| set.why_not_in_place.clone());
        Vec::from_iter(why.map(|why| Event::warning("RestartsInNewPods", why)))
    }

    fn describe_policy(&self, _: Kind, stored: &StoredJob, defaults: &Value) -> Vec<PolicyEntry> {
        spec::describe_policy(stored, defaults)
    }
}
