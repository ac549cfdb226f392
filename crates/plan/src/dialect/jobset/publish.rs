//! Derives the JobSet's own status from its stored record, with the reasons that JobSet's controller gives.

use jiff::Timestamp;
use serde_json::json;
use training_api::jobset::condition::{
    COMPLETED, FAILED, RESTARTING, STARTED_IN_ORDER, STARTING_IN_ORDER, SUSPENDED,
};
use training_api::jobset::{RoleStatus, Status};
use training_api::resources::Resource;
use training_api::{Condition, Job as StoredJob, JobStatus, condition as recorded};

use crate::action::{Action, Verb};
use crate::model::Job;

/// The end is published once, and stays.
pub(super) fn if_outdated(job: &Job, stored: &StoredJob, now: Timestamp) -> Option<Action> {
    let old = &stored.job_set.as_ref().filter(|it| it.has_record && !it.published.has_ended())?.published;
    let status = derive(job, &stored.status, old, Timestamp::from_second(now.as_second()).ok()?)?;
    (status != *old).then(|| {
        let body = json!({
            "apiVersion": job.kind.api_version(),
            "kind": job.kind.name(),
            "metadata": {"name": job.name, "namespace": job.namespace, "uid": job.uid, "resourceVersion": job.version},
            "status": status,
        });
        Action { resource: Resource::Job, name: job.name.clone(), verb: Verb::UpdateStatus(Box::new(body)) }
    })
}

fn derive(job: &Job, record: &JobStatus, old: &Status, now: Timestamp) -> Option<Status> {
    let groups = record.tracking.as_ref()?.groups.as_ref()?;
    let mut conditions = Conditions { list: old.conditions.clone(), now };
    let state = record.state();
    match state {
        recorded::SUSPENDED => conditions.set(SUSPENDED, true, "SuspendedJobs", "jobset is suspended"),
        _ => conditions.set(SUSPENDED, false, "ResumeJobs", "jobset is resumed"),
    }
    let is_starting_in_order = job.set.as_ref().is_some_and(|set| set.starts_in_order)
        && state != recorded::SUSPENDED
        && record.verdict().is_none();
    if is_starting_in_order {
        conditions.set_startup(have_all_started(job, &groups.counts));
    }
    conditions.set_restarting(record);
    let terminal_state = record.verdict().map_or("", |verdict| conditions.set_verdict(verdict, record));
    Some(Status {
        conditions: conditions.list,
        restarts: record.attempt.unwrap_or(0),
        restarts_count_towards_max: groups.counted_restarts,
        terminal_state: terminal_state.into(),
        replicated_jobs_status: groups.counts.clone(),
    })
}

fn have_all_started(job: &Job, counts: &[RoleStatus]) -> bool {
    let wanted: u32 = job.roles.iter().flat_map(|role| &role.grouping).map(|it| it.count).sum();
    counts.iter().map(|it| i64::from(it.ready + it.succeeded)).sum::<i64>() >= wanted.into()
}

struct Conditions {
    list: Vec<Condition>,
    now: Timestamp,
}

impl Conditions {
    /// A condition that was never true stays absent.
    fn set(&mut self, kind: &str, is_true: bool, reason: &str, message: &str) {
        let position = self.list.iter().position(|old| old.kind == kind);
        let unchanged = position.map(|it| &self.list[it]).filter(|old| old.is_true() == is_true);
        let new = Condition {
            kind: kind.into(),
            status: if is_true { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            last_update_time: None,
            last_transition_time: unchanged.and_then(|old| old.last_transition_time).or(Some(self.now)),
        };
        match position {
            Some(position) => self.list[position] = new,
            None => self.list.extend(is_true.then_some(new)),
        }
    }

    fn set_startup(&mut self, is_done: bool) {
        let in_progress = "in order startup policy is in progress";
        self.set(STARTING_IN_ORDER, !is_done, "InOrderStartupPolicyInProgress", in_progress);
        self.set(
            STARTED_IN_ORDER,
            is_done,
            "InOrderStartupPolicyCompleted",
            "in order startup policy has completed",
        );
    }

    /// Only for a restart of the whole job.
    fn set_restarting(&mut self, record: &JobStatus) {
        let cause = record.failures.iter().rfind(|it| !it.survived);
        let restart = record
            .holds(recorded::RESTARTING)
            .filter(|_| cause.is_none_or(|it| Some(it.attempt) < record.attempt));
        let (reason, message) = match (restart, record.state()) {
            (Some(restart), _) => {
                let rule = cause.and_then(|it| it.job_set_rule.as_ref()).filter(|name| !name.is_empty());
                let reason =
                    rule.map_or("DefaultFailurePolicy".into(), |name| format!("FailurePolicy_{name}"));
                return self.set(RESTARTING, true, &reason, &restart.message);
            }
            (_, recorded::FAILED) => ("JobSetFailed", "jobset failed"),
            (_, recorded::SUCCEEDED) => ("JobSetCompleted", "jobset completed successfully"),
            (_, recorded::SUSPENDED) => ("JobSetSuspended", "jobset is suspended"),
            _ => ("JobsReady", "all jobs are ready"),
        };
        self.set(RESTARTING, false, reason, message);
    }

    /// Returns the terminal state. Trainer copies the message, so it has the program's own last words.
    fn set_verdict(&mut self, verdict: &Condition, record: &JobStatus) -> &'static str {
        if verdict.kind == recorded::SUCCEEDED {
            self.set(COMPLETED, true, "AllJobsCompleted", "jobset completed successfully");
            return COMPLETED;
        }
        let cause =
            record.failures.iter().rfind(|it| !it.survived).filter(|it| verdict.message.contains(&it.pod));
        let detail =
            cause.map(|it| &*it.message).filter(|it| !verdict.message.contains(it)).unwrap_or_default();
        self.set(FAILED, true, &verdict.reason, format!("{}\n{detail}", verdict.message).trim_end());
        FAILED
    }
}
