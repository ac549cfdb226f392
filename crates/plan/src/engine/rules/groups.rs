//! What a JobSet's policies say about one failure. It counts towards its group's limit or fails the group, as in a
//! batch Job, and a failed group then meets the JobSet's failure policy.

use crate::model::job_set_spec::{FailureAction as SetAction, FailureRule, PodFailureAction, PodFailureRule};
use regex::RegexBuilder;
use training_api::jobset::Groups;
use training_api::limits::MAX_PATTERN_BYTES;
use training_api::{FailureAction, RestartScope};

use super::matching;
use super::reaction::{Reaction, Restart, SetRule};
use crate::engine::decision::{GroupFailure, Limit};
use crate::engine::incident::Incident;
use crate::model::Job;
use crate::model::groups::{Grouping, group_of_pod};

pub(super) fn react(job: &Job, grouping: &Grouping, incident: &Incident, spent: &Groups) -> Reaction {
    let role = &job.roles[incident.replica.role];
    let fail_group = |failure| react_to_failed_group(job, grouping, incident, failure, spent);
    let failures = spent.failures.get(group_of_pod(&incident.failure.pod)).copied().unwrap_or(0);
    let restart = |scope, spends_budget| match spends_budget && failures >= grouping.backoff_limit {
        true => fail_group(GroupFailure::BackoffLimit(grouping.backoff_limit)),
        false if incident.stops_all_ranks => Reaction::restart(RestartScope::Job, spends_budget),
        // An initializer has no peers that must start again with it.
        false if role.prepares && !role.can_be_supervised => {
            Reaction::restart(RestartScope::Pod, spends_budget)
        }
        false => Reaction::restart(scope, spends_budget),
    };
    if let Some(failure) = incident.group_failure {
        return fail_group(failure);
    }
    if let Some((position, rule)) = matching::first_that_applies(job, incident) {
        let spends_budget = rule.ignore_backoff_limit != Some(true);
        return match rule.action {
            FailureAction::FailJob => Reaction::Fail(Some(Limit::Rule(position))),
            FailureAction::RestartJob => restart(RestartScope::Job, spends_budget),
            FailureAction::RestartPod | FailureAction::Ignore => restart(RestartScope::Pod, spends_budget),
        };
    }
    let applies = |rule: &PodFailureRule| {
        matching::matches(rule.on_exit_codes.as_ref(), &rule.on_pod_conditions, incident)
    };
    match grouping
        .pod_rules
        .iter()
        .enumerate()
        .find(|(_, rule)| applies(rule))
        .map(|(at, it)| (at, it.action))
    {
        Some((position, PodFailureAction::FailJob)) => fail_group(GroupFailure::PodRule(position)),
        Some((_, PodFailureAction::Ignore)) => restart(job.policy.restart_scope(), false),
        Some((_, PodFailureAction::Count)) | None => restart(job.policy.restart_scope(), true),
    }
}

fn react_to_failed_group(
    job: &Job,
    grouping: &Grouping,
    incident: &Incident,
    failure: GroupFailure,
    spent: &Groups,
) -> Reaction {
    let Some(policy) = job.set.as_ref().and_then(|set| set.failure_policy.as_ref()) else {
        return Reaction::Fail(Some(Limit::Group(failure)));
    };
    let (reason, message) = in_a_batch_jobs_words(job, grouping, incident, failure);
    let role = &job.roles[incident.replica.role].name;
    let position = policy.rules.iter().position(|rule| applies(rule, role, reason, &message));
    let restart = |spends_budget| {
        let set_rule = Some(position.map_or(SetRule::Default, SetRule::At));
        Reaction::Restart(Restart { scope: RestartScope::Job, spends_budget, set_rule })
    };
    match position.map(|position| (position, policy.rules[position].action)) {
        Some((position, SetAction::FailJobSet)) => Reaction::Fail(Some(Limit::JobSetRule(failure, position))),
        Some((_, SetAction::RestartJobSetAndIgnoreMaxRestarts)) => restart(false),
        _ if spent.counted_restarts >= policy.max_restarts => {
            Reaction::Fail(Some(Limit::MaxRestarts(failure, policy.max_restarts)))
        }
        _ => restart(true),
    }
}

fn applies(rule: &FailureRule, role: &str, reason: &str, message: &str) -> bool {
    let is_among = |list: &[String], wanted: &str| list.is_empty() || list.iter().any(|it| it == wanted);
    let finds = |pattern: &String| {
        RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build().is_ok_and(|it| it.is_match(message))
    };
    let patterns = &rule.on_job_failure_message_patterns;
    is_among(&rule.target_replicated_jobs, role)
        && is_among(&rule.on_job_failure_reasons, reason)
        && (patterns.is_empty() || patterns.iter().any(finds))
}

/// The reason and the message of a batch Job that failed so. Users' rules are written to match them.
fn in_a_batch_jobs_words(
    job: &Job,
    grouping: &Grouping,
    incident: &Incident,
    failure: GroupFailure,
) -> (&'static str, String) {
    let position = match failure {
        GroupFailure::BackoffLimit(_) => {
            return ("BackoffLimitExceeded", "Job has reached the specified backoff limit".into());
        }
        GroupFailure::Deadline => {
            return ("DeadlineExceeded", "Job was active longer than specified deadline".into());
        }
        GroupFailure::PodRule(position) => position,
    };
    let (rule, pod) = (&grouping.pod_rules[position], format!("{}/{}", job.namespace, incident.failure.pod));
    let what = match rule.on_exit_codes.as_ref().and_then(|codes| matching::matching_exit(codes, incident)) {
        Some(exit) => format!("Container {} for pod {pod} failed with exit code {}", exit.name, exit.code),
        None => {
            let held = rule.on_pod_conditions.iter().find(|it| matching::holds(it, incident));
            format!("Pod {pod} has condition {}", held.map_or("", |it| &it.condition))
        }
    };
    ("PodFailurePolicy", format!("{what} matching FailJob rule at index {position}"))
}
