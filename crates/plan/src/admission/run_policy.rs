//! Rules on `runPolicy`.

use training_api::limits::MAX_RULES;
use training_api::{
    CLEAN_POD_POLICIES, ExitCodeOperator, FailureAction, FailurePolicy, FailureRule, Kind,
    MANAGED_BY_MULTIKUEUE,
};

use crate::build::spare;
use crate::model::{Job, Policy, RestartPolicy, Role};
use crate::review::Review;

pub(super) fn check(job: &Job, review: &mut Review) {
    let policy = &job.policy;
    let run = &policy.run;
    let managers = [job.kind.manager(), MANAGED_BY_MULTIKUEUE];
    if !managers.contains(&run.manager(job.kind)) {
        review.unsupported("spec.runPolicy.managedBy", run.manager(job.kind), &managers);
    }
    for (path, value) in [
        ("spec.runPolicy.cleanPodPolicy", &run.clean_pod_policy),
        ("spec.cleanPodPolicy", &policy.older_clean_pods),
    ] {
        if let Some(value) = value.as_deref().filter(|value| !CLEAN_POD_POLICIES.contains(value)) {
            review.unsupported(path, value, &CLEAN_POD_POLICIES).only_for_admission();
        }
    }
    if run
        .clean_pod_policy
        .as_ref()
        .zip(policy.older_clean_pods.as_ref())
        .is_some_and(|(new, old)| new != old)
    {
        review
            .warn("spec.cleanPodPolicy", "differs from spec.runPolicy.cleanPodPolicy, which wins; remove it");
    }
    review.at_least("spec.runPolicy.backoffLimit", run.backoff_limit, 0);
    review.at_least("spec.runPolicy.activeDeadlineSeconds", run.active_deadline_seconds, 1);
    if run.ttl_seconds_after_finished.is_some_and(|ttl| ttl < 0) {
        review.warn(
            "spec.runPolicy.ttlSecondsAfterFinished",
            "a negative value deletes the job as soon as it ends",
        );
    }
    if let Some(failure_policy) = &policy.additions.failure_policy {
        check_failure_policy(job, failure_policy, review);
    }
}

fn check_failure_policy(job: &Job, failure_policy: &FailurePolicy, review: &mut Review) {
    for role in job
        .roles
        .iter()
        .filter(|role| role.sets_restart_policy && role.restart_policy != RestartPolicy::Never)
    {
        let path = format!("{}.restartPolicy", job.path_of(role));
        review.warn(path, "has no effect, since failurePolicy decides every failure; remove it");
    }
    check_nodes(job, failure_policy, review);
    let mut rules = failure_policy.rules.iter().flatten();
    if failure_policy.max_ignored_failures.is_some()
        && !rules.any(|rule| rule.action == FailureAction::Ignore)
    {
        let path = format!("{}.maxIgnoredFailures", job.policy.path_of("failurePolicy"));
        review.warn(path, "has no effect without a rule whose action is Ignore");
    }
    job.roles.iter().for_each(|role| check_container_restarts(job, role, review));
    // The schema refuses more rules, and each costs a look at every container.
    for (position, rule) in failure_policy.rules.iter().flatten().take(MAX_RULES).enumerate() {
        let path = format!("{}.rules[{position}]", job.policy.path_of("failurePolicy"));
        if rule.on_exit_codes.is_some() && rule.on_pod_conditions.as_ref().is_some_and(|all| !all.is_empty())
        {
            review.forbidden(&path, "set onExitCodes or onPodConditions, not both");
        }
        for (position, name) in rule.replica_types.iter().flatten().enumerate() {
            let path = format!("{path}.replicaTypes[{position}]");
            let is_in_job = job.roles.iter().any(|role| role.name.eq_ignore_ascii_case(name));
            let own = Vec::from_iter(job.roles.iter().map(|role| &*role.name));
            let known = if job.set.is_some() { &own } else { job.kind.replica_types() };
            // A TFJob may have types of its own, in any case.
            let is_own_type = job.description.allows_any_replica_type && is_in_job;
            if !is_own_type && !known.contains(&name.as_str()) {
                review.unsupported(path, name, known);
            } else if !is_in_job {
                review.warn(path, format!("the job has no {name}"));
            }
        }
        let Some(codes) = &rule.on_exit_codes else { continue };
        if codes.operator == ExitCodeOperator::In && codes.values.contains(&0) {
            review.invalid(format!("{path}.onExitCodes.values"), 0, "remove it: it is no failure");
        }
        warn_of_hidden_codes(job, rule, &path, review);
        let pods = job.roles.iter().map(|role| &role.pod);
        let mut names: Vec<&str> = pods
            .flat_map(|pod| pod.containers.iter().chain(&pod.init_containers))
            .map(|c| c.name.as_str())
            .collect();
        names.sort_unstable();
        names.dedup();
        if let Some(name) = codes.container_name.as_deref().filter(|name| !names.contains(name)) {
            review
                .unsupported(format!("{path}.onExitCodes.containerName"), name, &names)
                .only_for_admission();
        }
    }
}

fn check_nodes(job: &Job, failure_policy: &FailurePolicy, review: &mut Review) {
    let path = |field: &str| format!("{}.{field}", job.policy.path_of("failurePolicy"));
    let is_fenced = !job.policy.fence_folders().is_empty();
    if job.policy.force_delete_after_seconds(is_fenced, false).is_none() {
        let waits = [
            ("nodeLostAfterSeconds", failure_policy.node_lost_after_seconds),
            ("nodeSilentSeconds", failure_policy.node_silent_seconds),
        ];
        if let Some((field, _)) = waits.into_iter().find(|(_, seconds)| seconds.is_some()) {
            let cure = "set supervisor.fenceFolders or forceDeleteAfterSeconds too";
            review.warn(path(field), format!("a pod on a lost node stays until that node answers; {cure}"));
        }
    }
    if failure_policy.node_silent_seconds.is_some() && !job.policy.has_supervisor() {
        review.warn(
            path("nodeSilentSeconds"),
            "has no effect without a supervisor; set runPolicy.supervisor to {}",
        );
    }
    if job.policy.spares() > 0 && job.roles.iter().any(|role| role.label == spare::ROLE) {
        review.forbidden(
            path("spares"),
            "the spares would get the names of the replica type spare; rename that",
        );
    }
}

/// A container that the kubelet restarts by rules of its own would hide its failures from the policy.
fn check_container_restarts(job: &Job, role: &Role, review: &mut Review) {
    for (list, containers) in
        [("initContainers", &role.pod.init_containers), ("containers", &role.pod.containers)]
    {
        for (position, container) in containers.iter().enumerate() {
            let is_sidecar = list == "initContainers" && container.restart_policy == "Always";
            let field = match &*container.restart_policy {
                _ if !container.restart_policy_rules.is_empty() => "restartPolicyRules",
                "Always" | "OnFailure" if !is_sidecar => "restartPolicy",
                _ => continue,
            };
            let path = format!("{}.template.spec.{list}[{position}].{field}", job.path_of(role));
            let detail = "the kubelet would restart what failurePolicy must judge; remove one of the two";
            review.forbidden(path, detail).only_for_admission();
        }
    }
}

/// These exit 1 whatever the code of the rank that failed.
const LAUNCHERS_THAT_HIDE_CODES: [&str; 4] =
    ["torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate launch"];

fn warn_of_hidden_codes(job: &Job, rule: &FailureRule, path: &str, review: &mut Review) {
    let Some(codes) = rule.on_exit_codes.as_ref().filter(|_| !job.policy.has_supervisor()) else { return };
    // From 126 on, a code comes from the shell or from a signal to the launcher itself.
    let Some(code) = codes.values.iter().find(|code| (2..126).contains(*code)) else { return };
    let mains = job.roles.iter().filter(|role| role.is_among(rule.replica_types.as_deref()));
    let meant = mains
        .filter_map(Role::main_container)
        .filter(|main| codes.container_name.as_ref().is_none_or(|name| *name == main.name));
    for main in meant {
        let line = [&main.command[..], &main.args].concat().join(" ");
        let sets_own_code = line.split(|c: char| !c.is_alphanumeric() && c != '-').any(|word| word == "exit");
        if let Some(launcher) =
            LAUNCHERS_THAT_HIDE_CODES.iter().find(|name| line.contains(*name) && !sets_own_code)
        {
            let text = format!(
                "{launcher} exits 1 whatever its ranks exit with, so this rule never sees {code}; \
                 set runPolicy.supervisor to {{}}, start the program without it, or have a shell around it set the code"
            );
            return review.warn(format!("{path}.onExitCodes.values"), text);
        }
    }
}

pub(super) fn check_update(kind: Kind, old: &Policy, new: &Policy, review: &mut Review) {
    if old.run.manager(kind) != new.run.manager(kind) {
        review.invalid(
            "spec.runPolicy.managedBy",
            new.run.manager(kind),
            "field is immutable; create a new job",
        );
    }
    if let Some(mode) = new.additions.service_mode.filter(|mode| old.additions.service_mode != Some(*mode)) {
        review.invalid(
            new.path_of("serviceMode"),
            format!("{mode:?}"),
            "field is immutable; create a new job",
        );
    }
    let queue = |policy: &Policy| policy.run.scheduling_policy.as_ref()?.queue.clone();
    if let Some((_, queue)) = queue(old).zip(queue(new)).filter(|(old, new)| old != new) {
        review.invalid(
            "spec.runPolicy.schedulingPolicy.queue",
            queue,
            "field is immutable; create a new job",
        );
    }
}
