//! What the job's policies say about one failure.

mod groups;
mod matching;
mod reaction;

use matching::first_that_applies;
pub(super) use reaction::{Reaction, Restart};
use training_api::jobset::Groups;
use training_api::supervision::Cause;
use training_api::{FailureAction, RestartScope};

use super::decision::Limit;
use super::incident::Incident;
use crate::model::{Job, Reason, RestartPolicy};

/// `restarts` is how much of the backoff limit is spent, and `groups` the same for the limits of a JobSet.
pub(super) fn react(job: &Job, incident: &Incident, restarts: i32, groups: &Groups) -> Reaction {
    let role = &job.roles[incident.replica.role];
    let restart = |scope, spends_budget| match job.policy.spent_limit(restarts).filter(|_| spends_budget) {
        Some(limit) => Reaction::Fail(Some(Limit::Backoff(limit))),
        None if incident.stops_all_ranks => Reaction::restart(RestartScope::Job, spends_budget),
        None => Reaction::restart(scope, spends_budget),
    };
    let was_only_stopped = job.policy.restarts_in_place() && incident.cause == Some(Cause::Stopped);
    if was_only_stopped || incident.is_launchers_to_restart || incident.failure.reason == Reason::SavedInVain
    {
        return restart(RestartScope::Job, false);
    }
    if incident.fails_new_code() {
        return restart(RestartScope::Job, false);
    }
    if incident.failure.reason == Reason::NodeUnhealthy {
        // The peers of a pod that left alone would crash for it, and spend the limit.
        return restart(if role.is_elastic { job.policy.restart_scope() } else { RestartScope::Job }, false);
    }
    if let Some(grouping) = &role.grouping {
        return groups::react(job, grouping, incident, groups);
    }
    if job.policy.on_failure().is_none() {
        let is_permanent =
            !incident.is_disruption && incident.failure.exit_code.is_some_and(|code| code < 128);
        return match role.restart_policy {
            _ if incident.failure.reason == Reason::Stalled => restart(RestartScope::Job, true),
            _ if job.description.retries_leader && job.leader_position == Some(incident.replica.role) => {
                restart(RestartScope::Pod, true)
            }
            _ if job.description.fails_on_eviction && incident.failure.reason == Reason::Evicted => {
                Reaction::Fail(None)
            }
            _ if role.is_expendable && incident.stops_all_ranks => restart(RestartScope::Job, true),
            _ if role.is_expendable => Reaction::Tolerate,
            RestartPolicy::Never => Reaction::Fail(None),
            RestartPolicy::ExitCode if is_permanent => Reaction::Fail(None),
            _ => restart(RestartScope::Pod, true),
        };
    }
    let Some((position, rule)) = first_that_applies(job, incident) else {
        return restart(job.policy.restart_scope(), true);
    };
    let spends_budget = rule.ignore_backoff_limit != Some(true);
    match rule.action {
        FailureAction::FailJob => Reaction::Fail(Some(Limit::Rule(position))),
        FailureAction::RestartJob => restart(RestartScope::Job, spends_budget),
        // No rank is left to go on.
        FailureAction::Ignore if incident.stops_all_ranks => restart(RestartScope::Job, spends_budget),
        FailureAction::Ignore => Reaction::Ignore,
        FailureAction::RestartPod => restart(RestartScope::Pod, spends_budget),
    }
}

/// A tolerated failure stays in the table, pass after pass, while the job trains on.
pub(super) fn is_tolerated(job: &Job, incident: &Incident) -> bool {
    job.set.is_none() && matches!(react(job, incident, 0, &Groups::default()), Reaction::Tolerate)
}
