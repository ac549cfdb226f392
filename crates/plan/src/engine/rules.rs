//! What the job's policies say about one failure.

use training_api::supervision::Cause;
use training_api::{ExitCodeOperator, FailureAction, FailureRule, OnPodCondition, RestartScope};

use super::decision::Limit;
use super::incident::Incident;
use crate::model::{Job, Reason, RestartPolicy, Role};

#[derive(Clone, Copy)]
pub(super) enum Reaction {
    /// The pod stays as it is, and nothing is recorded.
    Tolerate,
    Ignore,
    /// With the limit that is reached, if the failure alone would not have ended the job.
    Fail(Option<Limit>),
    Restart(Restart),
}

impl Reaction {
    pub(super) fn spends_budget(&self) -> bool {
        matches!(self, Reaction::Restart(restart) if restart.spends_budget)
    }

    pub(super) fn is_for_one_pod(&self) -> bool {
        matches!(
            self,
            Reaction::Tolerate
                | Reaction::Ignore
                | Reaction::Restart(Restart { scope: RestartScope::Pod, .. })
        )
    }
}

#[derive(Clone, Copy)]
pub(super) struct Restart {
    pub(super) scope: RestartScope,
    /// It counts towards the backoff limit.
    pub(super) spends_budget: bool,
}

/// `restarts` is how much of the backoff limit is spent.
pub(super) fn react(job: &Job, incident: &Incident, restarts: i32) -> Reaction {
    let role = &job.roles[incident.replica.role];
    let restart = |scope, spends_budget| match job.policy.spent_limit(restarts).filter(|_| spends_budget) {
        Some(limit) => Reaction::Fail(Some(Limit::Backoff(limit))),
        None if incident.stops_all_ranks => {
            Reaction::Restart(Restart { scope: RestartScope::Job, spends_budget })
        }
        None => Reaction::Restart(Restart { scope, spends_budget }),
    };
    let was_only_stopped = job.policy.restarts_in_place() && incident.cause == Some(Cause::Stopped);
    if was_only_stopped || incident.is_launchers_to_restart || incident.failure.reason == Reason::SavedInVain
    {
        return restart(RestartScope::Job, false);
    }
    let Some(policy) = job.policy.on_failure() else {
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
    };
    let mut rules = policy.rules.iter().flatten().enumerate();
    let Some((position, rule)) = rules.find(|(_, rule)| applies(rule, role, incident)) else {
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
    matches!(react(job, incident, 0), Reaction::Tolerate)
}

/// A rule without a matcher applies to every failure of its replica types.
fn applies(rule: &FailureRule, role: &Role, incident: &Incident) -> bool {
    let conditions = rule.on_pod_conditions.as_deref().unwrap_or_default();
    let holds = |wanted: &OnPodCondition| {
        let status = wanted.status.map_or("True", |status| status.as_str());
        incident.conditions.iter().any(|held| held.kind == wanted.condition && held.status == status)
    };
    let has_code = rule.on_exit_codes.as_ref().is_none_or(|codes| {
        incident.exits.iter().any(|exit| {
            let is_meant =
                codes.container_name.as_ref().map_or(exit.is_part_of_training, |name| *name == exit.name);
            is_meant && codes.values.contains(&exit.code) == (codes.operator == ExitCodeOperator::In)
        })
    });
    role.is_among(rule.replica_types.as_deref())
        && (conditions.is_empty() || conditions.iter().any(holds))
        && has_code
}
