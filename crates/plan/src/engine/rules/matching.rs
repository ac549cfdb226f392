//! Whether a rule covers a failure.

use training_api::{ExitCodeOperator, FailureRule, OnExitCodes, OnPodCondition};

use crate::engine::incident::{FailedContainer, Incident};
use crate::model::Job;

/// Of the run policy's rules, with its position.
pub(super) fn first_that_applies<'a>(job: &'a Job, incident: &Incident) -> Option<(usize, &'a FailureRule)> {
    let role = &job.roles[incident.replica.role];
    job.policy.on_failure()?.rules.iter().flatten().enumerate().find(|(_, rule)| {
        role.is_among(rule.replica_types.as_deref())
            && matches(
                rule.on_exit_codes.as_ref(),
                rule.on_pod_conditions.as_deref().unwrap_or_default(),
                incident,
            )
    })
}

/// A rule without a matcher matches every failure.
pub(super) fn matches(
    codes: Option<&OnExitCodes>,
    conditions: &[OnPodCondition],
    incident: &Incident,
) -> bool {
    codes.is_none_or(|codes| matching_exit(codes, incident).is_some())
        && (conditions.is_empty() || conditions.iter().any(|wanted| holds(wanted, incident)))
}

pub(super) fn holds(wanted: &OnPodCondition, incident: &Incident) -> bool {
    let status = wanted.status.map_or("True", |status| status.as_str());
    incident.conditions.iter().any(|held| held.kind == wanted.condition && held.status == status)
}

pub(super) fn matching_exit<'a>(codes: &OnExitCodes, incident: &'a Incident) -> Option<&'a FailedContainer> {
    incident.exits.iter().find(|exit| {
        let is_meant =
            codes.container_name.as_ref().map_or(exit.is_part_of_training, |name| *name == exit.name);
        is_meant && codes.values.contains(&exit.code) == (codes.operator == ExitCodeOperator::In)
    })
}
