//! Refuses by name what a JobSet may ask for and this operator does not do.

use std::collections::BTreeMap;

use crate::model::job_set_spec::{FailurePolicy, ReplicatedJob, Spec};
use regex_syntax::ast::parse::Parser;
use serde_json::Value;
use training_api::limits::{MAX_PATTERN_LENGTH, MAX_RULES};
use training_api::{FailureAction, Job as StoredJob};

use crate::model::Policy;
use crate::review::Review;

const CURE: &str = "remove it, or leave the JobSet to its own controller by removing spec.managedBy";
const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";

fn refuse(path: String, review: &mut Review) {
    review.forbidden(path, format!("this operator does not support it; {CURE}"));
}

fn refuse_all(path: &str, fields: &BTreeMap<String, Value>, review: &mut Review) {
    // JobSet's own controller overwrites a group's `suspend`.
    for name in fields.keys().filter(|name| *name != "suspend") {
        refuse(format!("{path}.{name}"), review);
    }
}

pub(super) fn check(stored: &StoredJob, spec: &Spec, policy: &Policy, review: &mut Review) {
    if stored.metadata.annotation(EXCLUSIVE_TOPOLOGY).is_some() {
        refuse(format!("metadata.annotations[{EXCLUSIVE_TOPOLOGY}]"), review);
    }
    refuse_all("spec", &spec.unsupported, review);
    refuse_all("spec.network", &spec.network.unsupported, review);
    refuse_all("spec.successPolicy", &spec.success_policy.unsupported, review);
    for (position, claims) in spec.volume_claim_policies.iter().enumerate() {
        refuse_all(&format!("spec.volumeClaimPolicies[{position}]"), &claims.unsupported, review);
    }
    for (position, role) in spec.replicated_jobs.iter().enumerate() {
        check_role(&format!("spec.replicatedJobs[{position}]"), role, review);
    }
    spec.failure_policy.iter().for_each(|policy| check_failure_policy(policy, review));
    check_run_policy(policy, review);
}

fn check_role(path: &str, role: &ReplicatedJob, review: &mut Review) {
    refuse_all(path, &role.unsupported, review);
    if role.template.metadata.annotations.contains_key(EXCLUSIVE_TOPOLOGY) {
        refuse(format!("{path}.template.metadata.annotations[{EXCLUSIVE_TOPOLOGY}]"), review);
    }
    let (path, group) = (format!("{path}.template.spec"), &role.template.spec);
    refuse_all(&path, &group.unsupported, review);
    for (field, value, only) in [
        ("completionMode", &group.completion_mode, "Indexed"),
        ("podReplacementPolicy", &group.pod_replacement_policy, "Failed"),
    ] {
        if let Some(value) = value.as_ref().filter(|value| *value != only) {
            review.unsupported(format!("{path}.{field}"), value, &[only]);
        }
    }
    if let Some(completions) = group.completions.filter(|it| *it != group.parallelism.unwrap_or(1)) {
        let detail = "this operator runs all pods of a Job at once; set parallelism to the same number";
        review.invalid(format!("{path}.completions"), completions, detail);
    }
}

fn check_failure_policy(policy: &FailurePolicy, review: &mut Review) {
    refuse_all("spec.failurePolicy", &policy.unsupported, review);
    let patterns: usize = policy.rules.iter().map(|rule| rule.on_job_failure_message_patterns.len()).sum();
    if patterns > MAX_RULES {
        review.invalid(
            "spec.failurePolicy.rules",
            patterns,
            format!("they may have at most {MAX_RULES} patterns"),
        );
        return;
    }
    for (position, rule) in policy.rules.iter().enumerate() {
        let path = format!("spec.failurePolicy.rules[{position}]");
        refuse_all(&path, &rule.unsupported, review);
        for (position, pattern) in rule.on_job_failure_message_patterns.iter().enumerate() {
            if pattern.len() > MAX_PATTERN_LENGTH || Parser::new().parse(pattern).is_err() {
                let detail =
                    format!("write a regular expression of at most {MAX_PATTERN_LENGTH} bytes, without \\Q");
                review.invalid(format!("{path}.onJobFailureMessagePatterns[{position}]"), pattern, detail);
            }
        }
    }
}

/// A JobSet has fields of its own for these.
fn check_run_policy(policy: &Policy, review: &mut Review) {
    if policy.annotated.contains(&"serviceMode") {
        review.forbidden(policy.path_of("serviceMode"), "a JobSet has one Service; use spec.network");
    }
    if policy.chooses_deciders() {
        review.forbidden(
            policy.path_of("succeedWhen"),
            "of its fields a JobSet takes only judgeBy; use spec.successPolicy",
        );
    }
    let rules = policy.on_failure().into_iter().flat_map(|it| it.rules.iter().flatten()).enumerate();
    for (position, _) in rules.filter(|(_, rule)| rule.action == FailureAction::Ignore) {
        let path = format!("{}.rules[{position}].action", policy.path_of("failurePolicy"));
        review.unsupported(path, "Ignore", &["FailJob", "RestartJob", "RestartPod"]);
    }
}
