//! Reads a job's metadata and spec into the model.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;
use training_api::limits::{MAX_REPLICA_TYPES, MAX_REPLICAS};
use training_api::{
    CommonSpec, Job as StoredJob, Kind, PodTemplate, RESTART_POLICIES, ReplicaSpec, SuccessOperator, label,
};

use super::annotation;
use crate::dialect::Reading;
use crate::framework::{self, Framework};
use crate::model::{Job, Needs, Policy, RestartPolicy, Role, SuccessRule, TemplateView};
use crate::review::Review;
use crate::{fingerprint, json};

/// Fields of a kind that the operator acts on by itself, so that an edit of them applies at once.
const LIVE_OPTIONS: [&[&str]; 4] = [
    &["successPolicy"],
    &["elasticPolicy", "metrics"],
    &["elasticPolicy", "minReplicas"],
    &["elasticPolicy", "maxReplicas"],
];

pub(super) fn read(kind: Kind, stored: &StoredJob, defaults: &Value) -> Reading {
    let mut review = Review::default();
    let spec = CommonSpec::of(kind, stored);
    let mut policy = read_policy(stored, &spec, defaults, &mut review);
    let framework = framework::read(kind, stored.spec_json(), &mut review);
    let roles = read_roles(kind, &*framework, &spec, &mut review);
    policy.is_unreadable |= review.errors.iter().any(|error| error.path.ends_with("].restartPolicy"));
    let leader_position =
        roles.iter().position(|role| matches!(&*role.name, "Chief" | "Master" | "Launcher" | "Worker"));
    let mut job = Job {
        leader_position,
        success: SuccessRule { roles: leader_position.into_iter().collect(), needs: Needs::Every },
        ..Job::new(kind, framework.description(), &stored.metadata, policy, roles)
    };
    framework.complete(&mut job);
    choose_deciders(&mut job);
    Reading { job, framework, review }
}

/// A type that the job lacks makes it invalid. Until that is mended, the others alone must not make it succeed.
fn choose_deciders(job: &mut Job) {
    let Some(rule) = &job.policy.additions.succeed_when else { return };
    if let Some(types) = &rule.replica_types {
        let positions = types.iter().map(|name| job.roles.iter().position(|role| role.name == *name));
        job.success =
            SuccessRule { roles: positions.collect::<Option<_>>().unwrap_or_default(), needs: Needs::Every };
    }
    match rule.operator {
        Some(SuccessOperator::All) => job.success.needs = Needs::Every,
        Some(SuccessOperator::Any) => job.success.needs = Needs::Any,
        None => {}
    }
}

pub(crate) fn read_policy(
    stored: &StoredJob,
    spec: &CommonSpec,
    defaults: &Value,
    review: &mut Review,
) -> Policy {
    let run_policy = spec.run_policy.map_or("{}", RawValue::get);
    let mut policy = Policy {
        run: review.decode("spec.runPolicy", run_policy).unwrap_or_default(),
        additions: review.decode("spec.runPolicy", run_policy).unwrap_or_default(),
        older_clean_pods: spec
            .clean_pod_policy
            .and_then(|raw| review.decode("spec.cleanPodPolicy", raw.get())),
        ..Policy::default()
    };
    if let Some(text) = stored.metadata.annotation(label::RUN_POLICY) {
        annotation::merge(text, &mut policy, review);
    }
    if review.errors.is_empty() && !defaults.is_null() {
        let whole = super::defaults::in_force(stored, spec, defaults).to_string();
        policy.run = review.decode("spec.runPolicy", &whole).unwrap_or(policy.run);
        policy.additions = review.decode("spec.runPolicy", &whole).unwrap_or(policy.additions);
    }
    policy.is_unreadable = !review.errors.is_empty();
    policy
}

fn options_hash(spec: &CommonSpec) -> u64 {
    let read = |raw: &RawValue| serde_json::from_str::<Value>(raw.get()).ok();
    let mut options: Value =
        spec.options.iter().filter_map(|(name, raw)| Some((&**name, read((*raw)?)?))).collect();
    for path in LIVE_OPTIONS {
        json::set(&mut options, path, Value::Null);
    }
    fingerprint::of_value(options)
}

fn read_roles(kind: Kind, framework: &dyn Framework, spec: &CommonSpec, review: &mut Review) -> Vec<Role> {
    let path = format!("spec.{}", kind.replica_map());
    let known = kind.replica_types();
    let map = spec.replica_map.map_or("{}", RawValue::get);
    let Some(map) = review.decode::<BTreeMap<String, &RawValue>>(&path, map) else { return Vec::new() };
    if map.is_empty() {
        review.required(&path, format!("add replicas of these types: {}", known.join(", ")));
    }
    if map.len() > MAX_REPLICA_TYPES {
        review.invalid(&path, map.len(), format!("a job may have at most {MAX_REPLICA_TYPES} replica types"));
    }
    let options_hash = options_hash(spec);
    let mut roles: Vec<Role> = Vec::with_capacity(map.len().min(MAX_REPLICA_TYPES));
    for (key, json) in map.into_iter().take(MAX_REPLICA_TYPES) {
        let role = Role { options_hash, ..read_role(kind, framework, &key, json.get(), review) };
        if let Some(twin) = roles.iter().find(|twin| twin.label == role.label) {
            review.duplicate(
                format!("{path}[{key}]"),
                &key,
                format!("it differs from {} only by case", twin.key),
            );
            continue;
        }
        if !framework.description().allows_any_replica_type && !known.contains(&key.as_str()) {
            // A stored key in another case is read in its canonical spelling.
            review.unsupported(format!("{path}[{key}]"), &key, known).only_for_admission = role.name != key;
        }
        roles.push(role);
    }
    roles.sort_by_key(|role| known.iter().position(|name| *name == role.name).unwrap_or(known.len()));
    roles
}

fn read_role(kind: Kind, framework: &dyn Framework, key: &str, json: &str, review: &mut Review) -> Role {
    let errors_before = review.errors.len();
    let (map, description) = (kind.replica_map(), framework.description());
    let spec: ReplicaSpec = review.decode(format_args!("spec.{map}[{key}]"), json).unwrap_or_default();
    let template = spec.template.as_ref().map_or("{}", PodTemplate::json);
    let view: TemplateView =
        review.decode(format_args!("spec.{map}[{key}].template"), template).unwrap_or_default();
    let is_unreadable = review.errors.len() > errors_before;

    let name =
        kind.replica_types().iter().copied().find(|name| name.eq_ignore_ascii_case(key)).unwrap_or(key);
    let chosen_policy = match spec.restart_policy.as_deref().unwrap_or_default() {
        "" => None,
        "Always" => Some(RestartPolicy::Always),
        "OnFailure" => Some(RestartPolicy::OnFailure),
        "Never" => Some(RestartPolicy::Never),
        "ExitCode" => Some(RestartPolicy::ExitCode),
        unknown => {
            review.unsupported(format!("spec.{map}[{key}].restartPolicy"), unknown, &RESTART_POLICIES);
            None
        }
    };
    let declared = spec.replicas.unwrap_or(if name == "Worker" { description.default_workers } else { 1 });
    let main_name = framework.main_container().unwrap_or(kind.framework());
    Role {
        key: key.into(),
        declared,
        replicas: u32::try_from(declared).unwrap_or(0).min(MAX_REPLICAS),
        sets_replicas: spec.replicas.is_some(),
        restart_policy: chosen_policy.unwrap_or(description.default_restart_policy),
        sets_restart_policy: chosen_policy.is_some(),
        is_unreadable,
        ..Role::new(name, spec.template, view, main_name)
    }
}
