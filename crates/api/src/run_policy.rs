//! `spec.runPolicy`: upstream's fields, and our additions.

use std::collections::BTreeMap;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::{MAX_EXIT_CODES, MAX_RULES, MAX_SPARES, MIN_NODE_SILENT_SECONDS};
use crate::{Kind, Quantity, Supervisor};

pub const MANAGED_BY_MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";
pub const CLEAN_POD_POLICIES: [&str; 3] = ["None", "Running", "All"];
pub const RESTART_POLICIES: [&str; 4] = ["Always", "OnFailure", "Never", "ExitCode"];

// Choices are strings here because upstream stored any value.
/// How the job is run, retried and cleaned up.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunPolicy {
    /// The pods to delete when the job ends: None (default), Running or All.
    pub clean_pod_policy: Option<String>,
    /// Deletes the job this long after it ends.
    pub ttl_seconds_after_finished: Option<i32>,
    /// Fails the job this long after it started or last resumed.
    pub active_deadline_seconds: Option<i64>,
    /// The restarts allowed before the job fails. Unlimited by default, or 6 with a failurePolicy.
    pub backoff_limit: Option<i32>,
    /// Settings for the gang scheduler, if the operator uses one.
    pub scheduling_policy: Option<SchedulingPolicy>,
    /// Deletes the job's pods and creates none until it is false again.
    #[schemars(extend("default" = false))]
    pub suspend: Option<bool>,
    /// The controller that runs the job: kubeflow.org/training-operator (default; in v2beta1
    /// kubeflow.org/mpi-operator) or kueue.x-k8s.io/multikueue. Immutable.
    pub managed_by: Option<String>,
}

impl RunPolicy {
    pub fn manager(&self, kind: Kind) -> &str {
        self.managed_by.as_deref().unwrap_or(kind.manager())
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SchedulingPolicy {
    /// The pods that must fit before any starts. Defaults to all.
    pub min_available: Option<i32>,
    /// The queue of Volcano or of the KAI scheduler. Immutable.
    pub queue: Option<String>,
    /// The resources that must be free before any pod starts. Defaults to the requests of minAvailable pods.
    pub min_resources: Option<BTreeMap<String, Quantity>>,
    /// The PriorityClass of the Volcano PodGroup.
    pub priority_class: Option<String>,
    /// How long scheduler-plugins waits for the whole gang.
    pub schedule_timeout_seconds: Option<i32>,
    /// Has Volcano keep the pods close together in the network.
    pub network_topology: Option<NetworkTopology>,
}

#[derive(Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkTopology {
    /// With hard (default) the pods wait until they fit within the tier. With soft they may spread further.
    pub mode: Option<TopologyMode>,
    /// The highest tier of HyperNodes that the pods may span, by its number.
    #[schemars(range(min = 0))]
    pub highest_tier_allowed: Option<i32>,
    /// That tier by its name.
    pub highest_tier_name: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TopologyMode {
    #[default]
    Hard,
    Soft,
}

/// The fields that we add to `runPolicy`. The run-policy annotation may carry them instead.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunPolicyAdditions {
    /// Decides what a failed pod does to the job, in place of each replica's restartPolicy.
    pub failure_policy: Option<FailurePolicy>,
    /// Fails an attempt whose replicas have not all started after this long.
    #[schemars(range(min = 1))]
    pub startup_deadline_seconds: Option<i64>,
    /// When the job counts as Running: once its Leader runs (default), or once AllReplicas do.
    pub running_when: Option<RunningWhen>,
    /// Stops the pods that still run this long after the job ends, and keeps their logs.
    #[schemars(range(min = 0))]
    pub stop_pods_after_seconds: Option<i64>,
    /// One headless Service PerReplica, or one Shared by the job. Defaults to the operator's setting. Immutable.
    pub service_mode: Option<ServiceMode>,
    /// Runs the program under the supervisor, which sees each rank. An empty object turns it on.
    pub supervisor: Option<Supervisor>,
    /// Decides when the job has succeeded, in place of its kind's own rule.
    pub succeed_when: Option<SucceedWhen>,
    /// With false, the job gets none of the cluster's default run policy.
    pub use_defaults: Option<bool>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SucceedWhen {
    /// The replica types that decide. Defaults to those that decide for the kind.
    #[schemars(length(min = 1, max = MAX_RULES), inner(length(max = 63)))]
    pub replica_types: Option<Vec<String>>,
    /// Whether All their replicas must succeed, or Any one. Defaults to All if replicaTypes is given.
    pub operator: Option<SuccessOperator>,
    /// Whether a replica has succeeded when its whole Pod has (default), or its MainContainer.
    pub judge_by: Option<JudgeBy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum SuccessOperator {
    All,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum JudgeBy {
    Pod,
    MainContainer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum RunningWhen {
    Leader,
    AllReplicas,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ServiceMode {
    PerReplica,
    Shared,
}

impl FromStr for ServiceMode {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "PerReplica" => Ok(ServiceMode::PerReplica),
            "Shared" => Ok(ServiceMode::Shared),
            _ => Err("use PerReplica or Shared".into()),
        }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailurePolicy {
    /// What restarts after a failure that no rule matches: the Pod, or the whole Job. Defaults to Pod, or to Job
    /// with restartStrategy InPlace.
    pub restart_scope: Option<RestartScope>,
    /// How the whole job restarts: Recreate (default) replaces every pod, and InPlace restarts the program in
    /// the pods that are healthy. InPlace turns the supervisor on.
    pub restart_strategy: Option<RestartStrategy>,
    /// The first rule that matches a failure decides it.
    #[schemars(length(max = MAX_RULES))]
    pub rules: Option<Vec<FailureRule>>,
    /// The most replicas that the job goes on without under Ignore rules. One more fails it. Unlimited by default.
    #[schemars(range(min = 0))]
    pub max_ignored_failures: Option<i32>,
    /// Fails a job that has not trained yet when the same mistake, such as a typo or a missing module, ends it twice.
    pub fail_on_repeated_mistake: Option<bool>,
    /// Removes a pod by force this long after its deletion was asked for, if its node is gone or not ready. Defaults
    /// to 30 with supervisor.fenceFolders and restartScope Job, and otherwise to never.
    #[schemars(range(min = 0))]
    pub force_delete_after_seconds: Option<i64>,
    /// Gives up a pod this long after Kubernetes has marked its node as not ready, unless many nodes are.
    #[schemars(range(min = 0))]
    pub node_lost_after_seconds: Option<i64>,
    /// Gives up a supervised pod when its supervisor and its node's Lease have both been silent this long.
    #[schemars(range(min = MIN_NODE_SILENT_SECONDS))]
    pub node_silent_seconds: Option<i64>,
    /// Saves and moves, at no cost to backoffLimit, when a node of the job reports a fault.
    pub leave_unhealthy_nodes: Option<bool>,
    /// The number of extra pods that each hold a node for a replica which must leave its own.
    #[schemars(range(min = 0, max = MAX_SPARES))]
    pub spares: Option<i32>,
    /// Whether new pods Prefer (default) or Require other nodes than those in status.avoidedNodes, or Never do.
    pub avoid_nodes: Option<AvoidNodes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum AvoidNodes {
    Prefer,
    Require,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum RestartScope {
    Pod,
    Job,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum RestartStrategy {
    Recreate,
    InPlace,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FailureRule {
    /// FailJob, RestartJob, RestartPod, or Ignore to go on without the replica.
    pub action: FailureAction,
    /// Limits the rule to these replica types.
    #[schemars(length(max = MAX_RULES), inner(length(max = 63)))]
    pub replica_types: Option<Vec<String>>,
    /// Keeps the restart from counting towards backoffLimit.
    pub ignore_backoff_limit: Option<bool>,
    /// Matches on a container's exit code. Not together with onPodConditions.
    pub on_exit_codes: Option<OnExitCodes>,
    /// Matches a pod that has any of these conditions. Not together with onExitCodes.
    #[schemars(length(max = MAX_RULES))]
    pub on_pod_conditions: Option<Vec<OnPodCondition>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum FailureAction {
    FailJob,
    RestartJob,
    RestartPod,
    Ignore,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OnExitCodes {
    /// Looks at this container alone. By default all but sidecars count.
    pub container_name: Option<String>,
    /// In or NotIn. An exit code of 0 never matches.
    pub operator: ExitCodeOperator,
    /// The exit codes.
    #[schemars(length(min = 1, max = MAX_EXIT_CODES))]
    pub values: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum ExitCodeOperator {
    In,
    NotIn,
}

#[derive(Debug, Deserialize, JsonSchema)]
pub struct OnPodCondition {
    /// The condition's type, such as DisruptionTarget.
    #[serde(rename = "type")]
    #[schemars(length(min = 1))]
    pub condition: String,
    /// True (default), False or Unknown.
    pub status: Option<ConditionStatus>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    // JobSet's webhook stores a status that is left out as an empty one.
    #[serde(alias = "")]
    True,
    False,
    Unknown,
}

impl ConditionStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            ConditionStatus::True => "True",
            ConditionStatus::False => "False",
            ConditionStatus::Unknown => "Unknown",
        }
    }
}
