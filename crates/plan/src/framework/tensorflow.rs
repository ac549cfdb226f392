//! TFJob: `TF_CONFIG` and the success policies.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use training_api::options::TensorFlowOptions;
use training_api::{Kind, ServiceMode};

use super::Framework;
use crate::build::{Builder, Contents, EnvVar, shared_service_name};
use crate::model::{Description, Job, Needs, Replica, RestartPolicy, Role};
use crate::review::Review;

pub(super) struct TensorFlow(pub(super) TensorFlowOptions);

fn is_known(role: &Role) -> bool {
    Kind::TensorFlow.replica_types().contains(&role.name.as_str())
}

impl TensorFlow {
    fn is_dynamic(&self) -> bool {
        self.0.enable_dynamic_worker == Some(true)
    }
}

impl Framework for TensorFlow {
    fn description(&self) -> &'static Description {
        &Description {
            port: Some(("tfjob-port", 2222)),
            env_reaches_all_containers: false,
            allows_any_replica_type: true,
            ..Description::USUAL
        }
    }

    fn complete(&self, job: &mut Job) {
        for role in &mut job.roles {
            let is_replaced =
                role.restart_policy != RestartPolicy::Never || job.policy.on_failure().is_some();
            role.is_elastic = self.is_dynamic() && role.name == "Worker";
            role.is_expendable = !is_replaced && (role.is_elastic || !is_known(role));
        }
        match job.leader().map(|leader| leader.name.as_str()) {
            Some("Worker") if self.0.success_policy.as_deref() != Some("AllWorkers") => {
                job.success.needs = Needs::IndexZero;
            }
            Some(_) => {}
            None => {
                let known =
                    job.roles.iter().enumerate().filter(|(_, role)| is_known(role) && role.replicas > 0);
                job.success.roles = known.map(|(position, _)| position).collect();
            }
        }
    }

    fn check(&self, job: &Job, review: &mut Review) {
        check_types(job, review);
        let has_chief = job.leader().is_some_and(|leader| leader.name != "Worker");
        match self.0.success_policy.as_deref().unwrap_or_default() {
            "AllWorkers" if job.policy.chooses_deciders() => {
                let deciders = job.success.roles.iter().map(|position| &*job.roles[*position].name);
                if job.success.needs != Needs::Every || !deciders.eq(["Worker"]) {
                    review
                        .warn("spec.successPolicy", "says otherwise than succeedWhen, which wins; remove it");
                }
            }
            "AllWorkers" if has_chief => {
                review.warn("spec.successPolicy", "has no effect beside a Chief or Master")
            }
            "" | "AllWorkers" => {}
            other => review
                .warn("spec.successPolicy", format!("{other:?} has no effect; use AllWorkers or remove it")),
        }
    }
}

impl Contents for TensorFlow {
    fn env(&self, builder: &Builder, replica: Replica) -> Vec<EnvVar> {
        let roles = &builder.job.roles;
        let task =
            format!(r#""task":{{"type":{},"index":{}}}"#, json!(roles[replica.role].label), replica.index);
        let config = if self.is_dynamic() {
            format!(r#"{{"cluster":{},{task}}}"#, sparse_cluster(builder, replica))
        } else if roles.iter().filter(|role| is_known(role)).map(|role| role.replicas).sum::<u32>() == 1 {
            return Vec::new();
        } else {
            let cluster: BTreeMap<&str, Vec<String>> =
                roles.iter().map(|role| (role.label.as_str(), addresses(builder, role))).collect();
            format!(r#"{{"cluster":{},{task},"environment":"cloud"}}"#, json!(cluster))
        };
        vec![EnvVar::fixed("TF_CONFIG", config)]
    }
}

fn address(builder: &Builder, role: &Role, index: u32) -> String {
    let job = &builder.job;
    let mut host = job.replica_name(role, index);
    if builder.service_mode == ServiceMode::Shared {
        host = format!("{host}.{}", shared_service_name(&job.name));
    }
    match &builder.settings.tf_config_domain {
        Some(domain) => format!("{host}.{}.svc.{domain}:{}", job.namespace, job.port(role)),
        None => format!("{host}.{}.svc:{}", job.namespace, job.port(role)),
    }
}

fn addresses(builder: &Builder, role: &Role) -> Vec<String> {
    (0..role.replicas).map(|index| address(builder, role, index)).collect()
}

/// A task sees itself and every PS. The keys keep upstream's order.
fn sparse_cluster(builder: &Builder, replica: Replica) -> String {
    let role = &builder.job.roles[replica.role];
    let servers = builder.job.role("PS").map_or(Value::Null, |servers| addresses(builder, servers).into());
    let itself = json!({replica.index.to_string(): address(builder, role, replica.index)});
    match role.name.as_str() {
        "Worker" => format!(r#"{{"worker":{itself},"ps":{servers}}}"#),
        "PS" => format!(r#"{{"worker":{{}},"ps":{servers}}}"#),
        _ => {
            let servers = if servers.is_null() { json!([]) } else { servers };
            format!(r#"{{"worker":{{}},"ps":{servers},{}:{itself}}}"#, json!(role.label))
        }
    }
}

fn check_types(job: &Job, review: &mut Review) {
    let known = job.kind.replica_types();
    let has_known = job.roles.iter().any(is_known);
    for role in &job.roles {
        let path = || job.path_of(role);
        if role.key.is_empty() || !role.key.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-') {
            review.invalid(
                path(),
                &role.key,
                "may hold only letters, digits and '-', since Service names derive from it",
            );
        } else if !has_known {
            review.unsupported(path(), &role.key, known);
        } else if !is_known(role) {
            review.warn(
                path(),
                format!("these pods have no say in the job's outcome; the types are {}", known.join(", ")),
            );
        } else if matches!(&*role.name, "Chief" | "Master") && role.replicas > 1 {
            review.warn(format!("{}.replicas", path()), "TensorFlow expects one chief");
        }
    }
    if job.role("Chief").is_some() && job.role("Master").is_some() {
        review.forbidden(job.map_path(), "use a Chief or a Master, not both");
    }
    if has_known && job.leader().is_none() {
        review
            .warn(job.map_path(), "without a Chief, Master or Worker the job ends only when all its pods do");
    }
    if let (Some(_), Some(evaluator)) = (job.role("PS"), job.role("Evaluator")) {
        let text = "ParameterServerStrategy waits for a server on the evaluator; drop cluster.evaluator in the \
                    program, or start a tf.distribute.Server there";
        review.warn(job.path_of(evaluator), text);
    }
}
