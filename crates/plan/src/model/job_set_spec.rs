//! The spec of a JobSet. What the operator does not know ends up in `unsupported`, so that it can be refused by name.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use training_api::{OnExitCodes, OnPodCondition, PodTemplate, SuccessOperator};

pub(crate) type Unsupported = BTreeMap<String, Value>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Spec {
    pub(crate) replicated_jobs: Vec<ReplicatedJob>,
    pub(crate) network: Network,
    pub(crate) success_policy: SuccessPolicy,
    pub(crate) failure_policy: Option<FailurePolicy>,
    pub(crate) startup_policy: StartupPolicy,
    pub(crate) suspend: Option<bool>,
    pub(crate) coordinator: Option<Coordinator>,
    pub(crate) managed_by: Option<String>,
    pub(crate) ttl_seconds_after_finished: Option<i32>,
    pub(crate) volume_claim_policies: Vec<ClaimPolicy>,
    #[serde(flatten)]
    pub(crate) unsupported: Unsupported,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ReplicatedJob {
    pub(crate) name: String,
    pub(crate) group_name: Option<String>,
    pub(crate) replicas: Option<i32>,
    pub(crate) depends_on: Vec<DependsOn>,
    pub(crate) template: GroupTemplate,
    #[serde(flatten)]
    pub(crate) unsupported: Unsupported,
}

#[derive(Debug, Deserialize)]
pub(crate) struct DependsOn {
    pub(crate) name: String,
    pub(crate) status: Awaited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum Awaited {
    Ready,
    Complete,
}

/// The template of a batch Job.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct GroupTemplate {
    pub(crate) metadata: Marks,
    pub(crate) spec: GroupSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Marks {
    pub(crate) name: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GroupSpec {
    pub(crate) parallelism: Option<i32>,
    pub(crate) completions: Option<i32>,
    pub(crate) completion_mode: Option<String>,
    pub(crate) backoff_limit: Option<i32>,
    pub(crate) active_deadline_seconds: Option<i64>,
    pub(crate) pod_failure_policy: PodFailurePolicy,
    pub(crate) pod_replacement_policy: Option<String>,
    pub(crate) template: Option<PodTemplate>,
    #[serde(flatten)]
    pub(crate) unsupported: Unsupported,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodFailurePolicy {
    pub(crate) rules: Vec<PodFailureRule>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PodFailureRule {
    pub(crate) action: PodFailureAction,
    pub(crate) on_exit_codes: Option<OnExitCodes>,
    #[serde(default)]
    pub(crate) on_pod_conditions: Vec<OnPodCondition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum PodFailureAction {
    FailJob,
    Ignore,
    Count,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Network {
    #[serde(rename = "enableDNSHostnames")]
    pub(crate) enable_dns_hostnames: Option<bool>,
    pub(crate) subdomain: String,
    pub(crate) publish_not_ready_addresses: Option<bool>,
    #[serde(flatten)]
    pub(crate) unsupported: Unsupported,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SuccessPolicy {
    pub(crate) operator: Option<SuccessOperator>,
    pub(crate) target_replicated_jobs: Vec<String>,
    #[serde(flatten)]
    pub(crate) unsupported: Unsupported,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FailurePolicy {
    pub(crate) max_restarts: i32,
    pub(crate) restart_strategy: Option<RestartStrategy>,
    pub(crate) rules: Vec<FailureRule>,
    #[serde(flatten)]
    pub(crate) unsupported: Unsupported,
}

/// The operator always waits for the old pods to go, so the two mean the same.
#[derive(Clone, Copy, Debug, Deserialize)]
pub(crate) enum RestartStrategy {
    Recreate,
    BlockingRecreate,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FailureRule {
    #[serde(default)]
    pub(crate) name: String,
    pub(crate) action: FailureAction,
    #[serde(default)]
    pub(crate) on_job_failure_reasons: Vec<String>,
    #[serde(default)]
    pub(crate) on_job_failure_message_patterns: Vec<String>,
    #[serde(default)]
    pub(crate) target_replicated_jobs: Vec<String>,
    #[serde(flatten)]
    pub(crate) unsupported: Unsupported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum FailureAction {
    FailJobSet,
    RestartJobSet,
    RestartJobSetAndIgnoreMaxRestarts,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StartupPolicy {
    pub(crate) startup_policy_order: StartupOrder,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum StartupOrder {
    #[default]
    AnyOrder,
    InOrder,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Coordinator {
    pub(crate) replicated_job: String,
    pub(crate) job_index: u32,
    pub(crate) pod_index: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ClaimPolicy {
    pub(crate) templates: Vec<ClaimTemplate>,
    pub(crate) retention_policy: Retention,
    #[serde(flatten)]
    pub(crate) unsupported: Unsupported,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ClaimTemplate {
    pub(crate) metadata: Marks,
    pub(crate) spec: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Retention {
    pub(crate) when_deleted: WhenDeleted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum WhenDeleted {
    #[default]
    Delete,
    Retain,
}
