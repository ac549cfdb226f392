//! What the job's policies say about one failure.

use training_api::{ExitCodeOperator, FailureAction, FailureRule, RestartScope};

use super::cause::{self, Incident};
use crate::job::{ParsedJob, RestartPolicy, Role};

#[derive(Clone, Copy)]
pub(super) enum Reaction {
    Tolerate,
    /// With the position of the rule that says so.
    Fail(Option<usize>),
    Restart {
        scope: RestartScope,
        is_counted: bool,
    },
}

pub(super) fn react(job: &ParsedJob, incident: &Incident) -> Reaction {
    let role = &job.roles[incident.seat.role];
    let restart = |scope| Reaction::Restart { scope, is_counted: true };
    let Some(policy) = &job.policy.ours.failure_policy else {
        let is_permanent =
            !incident.is_disruption && incident.failure.exit_code.is_some_and(|code| code < 128);
        return match role.restart_policy {
            RestartPolicy::Never if job.framework.tolerates_failure(role) => Reaction::Tolerate,
            RestartPolicy::Never => Reaction::Fail(None),
            RestartPolicy::ExitCode if is_permanent => Reaction::Fail(None),
            _ => restart(RestartScope::Pod),
        };
    };
    let mut rules = policy.rules.iter().flatten().enumerate();
    let Some((position, rule)) = rules.find(|(_, rule)| applies(rule, role, incident)) else {
        return restart(job.policy.restart_scope());
    };
    let is_counted = rule.ignore_backoff_limit != Some(true);
    match rule.action {
        FailureAction::FailJob => Reaction::Fail(Some(position)),
        FailureAction::RestartJob => Reaction::Restart { scope: RestartScope::Job, is_counted },
        FailureAction::RestartPod => Reaction::Restart { scope: RestartScope::Pod, is_counted },
    }
}

/// A rule without a matcher applies to every failure of its replica types.
fn applies(rule: &FailureRule, role: &Role, incident: &Incident) -> bool {
    let types = rule.replica_types.as_deref().unwrap_or_default();
    let conditions = rule.on_pod_conditions.as_deref().unwrap_or_default();
    let has_condition = || {
        let holds = |wanted: &training_api::OnPodCondition| {
            let status = wanted.status.map_or("True", |status| status.as_str());
            incident.pod.is_some_and(|pod| pod.condition(&wanted.condition, status).is_some())
        };
        conditions.iter().any(holds)
    };
    let has_code = rule.on_exit_codes.as_ref().is_none_or(|codes| {
        incident.pod.into_iter().flat_map(|pod| pod.containers()).any(|container| {
            let is_meant = codes
                .container_name
                .as_ref()
                .map_or(cause::counts(role, container), |name| *name == container.name);
            let is_listed = container.exit.as_ref().map(|exit| codes.values.contains(&exit.code));
            is_meant && is_listed == Some(codes.operator == ExitCodeOperator::In)
        })
    });
    (types.is_empty() || types.iter().any(|name| name.eq_ignore_ascii_case(&role.name)))
        && (conditions.is_empty() || has_condition())
        && has_code
}
