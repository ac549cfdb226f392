//! Reads a JobSet into the model. What is left out means what the defaults of JobSet's webhook say.

use std::sync::Arc;

use crate::model::job_set_spec::{Awaited, ReplicatedJob, Spec, StartupOrder};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use training_api::limits::{MAX_REPLICA_TYPES, MAX_REPLICAS};
use training_api::{
    CommonSpec, Job as StoredJob, Kind, PodTemplate, RestartScope, RestartStrategy, SuccessOperator,
    condition,
};

use super::unsupported;
use crate::dialect::{PolicyEntry, Reading, v1};
use crate::framework::{self, Framework};
use crate::model::groups::{Grouping, JobSet};
use crate::model::{Job, Needs, Policy, RestartPolicy, Role, SuccessRule, TemplateView};
use crate::review::Review;

/// Trainer marks the role that trains, and its initializers, with this label.
const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
const MAIN_CONTAINER: &str = "node";
/// Trainer gives this volume to the launcher of an MPI runtime.
const HOSTFILE_VOLUME: &str = "mpi-hostfile";
const DEFAULT_BACKOFF_LIMIT: i32 = 6;

pub(super) fn read(stored: &StoredJob, defaults: &Value) -> Reading {
    let mut review = Review::default();
    let mut spec: Spec = review.decode("spec", stored.spec_json()).unwrap_or_default();
    let is_readable = review.errors.is_empty();
    let mut policy = read_policy(stored, defaults, &mut review);
    if is_readable {
        unsupported::check(stored, &spec, &policy, &mut review);
    }
    // The groups have the limits, and the cluster's default only stands in for theirs.
    let backoff_limit = policy.run.backoff_limit.take().unwrap_or(DEFAULT_BACKOFF_LIMIT);
    let roles = read_roles(&mut spec, backoff_limit, &mut review);
    let success = read_success(&spec, &roles, &mut review);
    let launcher = roles.iter().position(|role| role.pod.volumes.iter().any(|it| it.name == HOSTFILE_VOLUME));
    let subdomain =
        if spec.network.subdomain.is_empty() { &stored.metadata.name } else { &spec.network.subdomain };
    let set = JobSet {
        subdomain: (spec.network.enable_dns_hostnames != Some(false)).then(|| subdomain.clone()),
        failure_policy: spec.failure_policy.take(),
        starts_in_order: spec.startup_policy.startup_policy_order == StartupOrder::InOrder,
        why_not_in_place: restart_in_new_pods_if_needed(&roles, launcher, &mut policy),
    };
    let framework = framework::JobSet { spec, launcher };
    let mut job = Job {
        success,
        set: Some(set),
        ..Job::new(Kind::JobSet, framework.description(), &stored.metadata, policy, roles)
    };
    framework.complete(&mut job);
    Reading { job, framework: Arc::new(framework), review }
}

/// The fields of the spec that the other kinds have in `runPolicy`.
fn own_run_policy(stored: &StoredJob) -> Option<Box<RawValue>> {
    let fields = CommonSpec::of(Kind::JobSet, stored).options;
    let own = ["suspend", "managedBy", "ttlSecondsAfterFinished"].into_iter();
    let own = own.filter_map(|name| Some((name, json!((*fields.get(name)?)?))));
    to_raw_value(&Value::from_iter(own)).ok()
}

fn with_run_policy(run_policy: Option<&RawValue>) -> CommonSpec<'_> {
    CommonSpec { run_policy, replica_map: None, clean_pod_policy: None, options: Default::default() }
}

pub(super) fn describe_policy(stored: &StoredJob, defaults: &Value) -> Vec<PolicyEntry> {
    let mut entries =
        v1::describe_policy(stored, &with_run_policy(own_run_policy(stored).as_deref()), defaults);
    entries.retain(|entry| entry.field != "managedBy");
    entries
}

fn read_policy(stored: &StoredJob, defaults: &Value, review: &mut Review) -> Policy {
    let mut policy =
        v1::read_policy(stored, &with_run_policy(own_run_policy(stored).as_deref()), defaults, review);
    policy.run.managed_by.get_or_insert_default();
    // A JobSet goes only after its clients could see how it ended.
    let is_end_published = stored.job_set.as_ref().is_some_and(|it| it.published.has_ended());
    policy.run.ttl_seconds_after_finished.take_if(|_| !is_end_published);
    // Pods that run on are deleted after a success. After a failure they are stopped, and keep their logs.
    if stored.status.holds(condition::SUCCEEDED).is_some()
        && policy.run.clean_pod_policy.as_deref() != Some("All")
    {
        policy.run.clean_pod_policy = Some("Running".into());
    }
    policy.additions.stop_pods_after_seconds.get_or_insert(0);
    policy
}

fn read_roles(spec: &mut Spec, backoff_limit: i32, review: &mut Review) -> Vec<Role> {
    let path = "spec.replicatedJobs";
    if spec.replicated_jobs.len() > MAX_REPLICA_TYPES {
        review.invalid(
            path,
            spec.replicated_jobs.len(),
            format!("a job may have at most {MAX_REPLICA_TYPES}"),
        );
        spec.replicated_jobs.truncate(MAX_REPLICA_TYPES);
    }
    let is_trainer =
        |it: &ReplicatedJob| it.template.metadata.labels.get(STEP).is_some_and(|it| it == "trainer");
    let names_trainer = spec.replicated_jobs.iter().any(is_trainer);
    let mut roles = Vec::<Role>::new();
    for (position, written) in spec.replicated_jobs.iter_mut().enumerate() {
        let path = format!("{path}[{position}]");
        if roles.iter().any(|earlier| earlier.name == written.name) {
            review.duplicate(format!("{path}.name"), &written.name, "give each a name of its own");
        }
        let mut awaits = awaited_roles(&path, written, &roles, review);
        if spec.startup_policy.startup_policy_order == StartupOrder::InOrder {
            awaits.extend((0..position).map(|earlier| (earlier, Awaited::Ready)));
        }
        for (earlier, awaited) in &awaits {
            roles[*earlier].prepares |= *awaited == Awaited::Complete;
        }
        let role = read_role(&path, written, awaits, backoff_limit, review);
        let is_initializer =
            written.template.metadata.labels.get(STEP).is_some_and(|it| it.ends_with("-initializer"));
        roles.push(Role { key: position.to_string(), prepares: is_initializer, ..role });
    }
    for (role, written) in roles.iter_mut().zip(&spec.replicated_jobs) {
        let trains = if names_trainer { is_trainer(written) } else { !role.prepares };
        role.can_be_supervised = trains && role.main_container().is_some_and(|main| !main.command.is_empty());
    }
    roles
}

fn awaited_roles(
    path: &str,
    written: &ReplicatedJob,
    earlier: &[Role],
    review: &mut Review,
) -> Vec<(usize, Awaited)> {
    let mut awaits = Vec::new();
    for (position, wanted) in written.depends_on.iter().enumerate() {
        match earlier.iter().position(|role| role.name == wanted.name) {
            Some(role) => awaits.push((role, wanted.status)),
            None => {
                let path = format!("{path}.dependsOn[{position}].name");
                review.invalid(path, &wanted.name, "name a replicated job that comes before this one");
            }
        }
    }
    awaits
}

fn read_role(
    path: &str,
    written: &mut ReplicatedJob,
    awaits: Vec<(usize, Awaited)>,
    backoff_limit: i32,
    review: &mut Review,
) -> Role {
    let (errors_before, group) = (review.errors.len(), &mut written.template.spec);
    let template = group.template.take();
    let text = template.as_ref().map_or("{}", PodTemplate::json);
    let view: TemplateView =
        review.decode(format!("{path}.template.spec.template"), text).unwrap_or_default();
    let is_unreadable = review.errors.len() > errors_before;
    let restart_policy = match &*view.spec.restart_policy {
        "Never" => RestartPolicy::Never,
        "" | "OnFailure" => RestartPolicy::OnFailure,
        other => {
            review.unsupported(
                format!("{path}.template.spec.template.spec.restartPolicy"),
                other,
                &["OnFailure", "Never"],
            );
            RestartPolicy::Never
        }
    };
    let (count, size) = (written.replicas.unwrap_or(1), group.parallelism.unwrap_or(1));
    review.at_least(&format!("{path}.replicas"), Some(count), 0);
    review.at_least(&format!("{path}.template.spec.parallelism"), Some(size), (count > 0).into());
    let declared = count.max(0).saturating_mul(size.max(0));
    let grouping = Grouping {
        count: if declared > 0 { count.unsigned_abs().min(MAX_REPLICAS) } else { 0 },
        awaits,
        backoff_limit: group.backoff_limit.unwrap_or(backoff_limit),
        deadline_seconds: group.active_deadline_seconds,
        pod_rules: std::mem::take(&mut group.pod_failure_policy.rules),
    };
    Role {
        declared,
        replicas: declared.unsigned_abs().min(MAX_REPLICAS),
        restart_policy,
        grouping: Some(Box::new(grouping)),
        is_unreadable,
        ..Role::new(&written.name, template, view, MAIN_CONTAINER)
    }
}

fn read_success(spec: &Spec, roles: &[Role], review: &mut Review) -> SuccessRule {
    let targets = &spec.success_policy.target_replicated_jobs;
    let names = Vec::from_iter(roles.iter().map(|role| &*role.name));
    for (position, name) in targets.iter().enumerate().filter(|(_, name)| !names.contains(&name.as_str())) {
        review.unsupported(format!("spec.successPolicy.targetReplicatedJobs[{position}]"), name, &names);
    }
    let decides = |role: &Role| role.replicas > 0 && (targets.is_empty() || targets.contains(&role.name));
    let roles = Vec::from_iter((0..roles.len()).filter(|position| decides(&roles[*position])));
    if roles.is_empty() && review.errors.is_empty() {
        review.required("spec.replicatedJobs", "add one with pods whose success completes the JobSet");
    }
    let needs_one = spec.success_policy.operator == Some(SuccessOperator::Any);
    SuccessRule { roles, needs: if needs_one { Needs::AnyGroup } else { Needs::Every } }
}

/// One runtime serves many jobs, so a job that cannot restart in place still runs. Returns why it cannot.
fn restart_in_new_pods_if_needed(
    roles: &[Role],
    launcher: Option<usize>,
    policy: &mut Policy,
) -> Option<String> {
    let unfit = roles.iter().find(|role| role.replicas > 0 && role.prepares == role.can_be_supervised);
    let why = match unfit {
        _ if !policy.restarts_in_place() => return None,
        _ if launcher.is_some() => "its launcher starts the processes of the other pods".into(),
        Some(role) if role.prepares => format!("others wait for the pods of {} to exit", role.name),
        Some(role) if role.main_container().is_some_and(|main| main.command.is_empty()) => {
            format!("{} has no command, and the supervisor cannot see an image's entry point", role.name)
        }
        Some(role) => format!("{} lacks the label {STEP}=trainer, and so has no supervisor", role.name),
        None => return None,
    };
    let on_failure = policy.additions.failure_policy.as_mut()?;
    on_failure.restart_strategy = Some(RestartStrategy::Recreate);
    on_failure.restart_scope.get_or_insert(RestartScope::Job);
    policy.additions.supervisor.get_or_insert_default().preload = None;
    Some(format!("the job restarts in new pods and not in place, because {why}"))
}
