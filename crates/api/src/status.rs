//! `status`: upstream's fields, and our additions.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::serialising::is_default;
use crate::{Activity, GpuTime, Steps, TimeSpent, Tracking, TrainerStatus};

/// The condition types. We add none: some clients fail on one that they do not know.
pub mod condition {
    pub const CREATED: &str = "Created";
    pub const RUNNING: &str = "Running";
    pub const RESTARTING: &str = "Restarting";
    pub const SUSPENDED: &str = "Suspended";
    pub const SUCCEEDED: &str = "Succeeded";
    pub const FAILED: &str = "Failed";
}

/// What the operator last observed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct JobStatus {
    /// The job's history, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The pods of each replica type.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replica_statuses: BTreeMap<String, Box<ReplicaStatus>>,
    /// When the job started or last resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub start_time: Option<Timestamp>,
    /// When the job ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub completion_time: Option<Timestamp>,
    /// Kept for compatibility; never written.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub last_reconcile_time: Option<Timestamp>,
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready pods out of those wanted, as in 3/4.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
    /// Restarts of the whole job so far. Pods of a job with a failurePolicy get it as TRAINING_ATTEMPT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<i32>,
    /// Restarts of a pod or of the whole job that count towards backoffLimit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restarts: Option<i32>,
    /// How often the kubelet has restarted containers of the present pods, sidecars aside.
    #[serde(skip_serializing_if = "is_default")]
    pub container_restarts: i32,
    /// Present while the spec differs from what runs or ran. It says how, and what to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unapplied_edit: Option<String>,
    /// What holds the job up, while that lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked: Option<Box<Blocked>>,
    /// Troubles that do not hold the job up, while they last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Warning>,
    /// The first cause of each of the last 10 restarts or failures, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<Failure>,
    /// The nodes that new pods keep away from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub avoided_nodes: Vec<AvoidedNode>,
    /// The spares that hold a node now. Absent unless the job runs and asks for some.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_spares: Option<i32>,
    /// What the program last reported of its progress. It is written at most every 30 seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trainer_status: Option<Box<TrainerStatus>>,
    /// That in one line, as in 40%, 1h30m left, loss 0.31. Without it, the step and the pace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<String>,
    /// How far the program has come, by its own steps. It is written about every 30 seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<Box<Steps>>,
    /// Where the job's time has gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_spent: Option<Box<TimeSpent>>,
    /// Where the time of its GPUs, and of other accelerators, has gone. Absent until it has held one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_time: Option<Box<GpuTime>>,
    /// The defaults that the job got when it was first seen. They apply where its own runPolicy sets nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<BTreeMap<String, String>>")]
    pub defaults: Option<Box<serde_json::Value>>,
    /// The operator's own notes, which let it carry on after a restart. Not for clients.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracking: Option<Box<Tracking>>,
}

impl JobStatus {
    /// The condition of this type, if it is true.
    pub fn holds(&self, condition: &str) -> Option<&Condition> {
        self.conditions.iter().find(|entry| entry.kind == condition && entry.is_true())
    }

    /// The condition that ended the job. Upstream could store both; then the first counts.
    pub fn verdict(&self) -> Option<&Condition> {
        let ends = |kind: &str| kind == condition::SUCCEEDED || kind == condition::FAILED;
        self.conditions.iter().find(|entry| ends(&entry.kind) && entry.is_true())
    }

    /// The one condition type that best says where the job stands.
    pub fn state(&self) -> &'static str {
        use condition::*;
        let verdict = self.verdict().map(|verdict| verdict.kind.as_str());
        let ended = [SUCCEEDED, FAILED].into_iter().find(|kind| verdict == Some(kind));
        let live = || [SUSPENDED, RESTARTING, RUNNING].into_iter().find(|kind| self.holds(kind).is_some());
        ended.or_else(live).unwrap_or(CREATED)
    }

    /// What the job does now. One that has ended does nothing.
    pub fn activity(&self) -> Option<Activity> {
        self.time_spent.as_ref()?.activity
    }

    /// The account of its GPUs with the present activity included.
    pub fn gpu_time_at(&self, now: Timestamp) -> Option<GpuTime> {
        Some(self.gpu_time.as_ref()?.closed_at(self.activity(), now))
    }

    /// Puts back our additions where upstream's CRD pruned them or upstream's operator erased them.
    pub fn restore_additions(&mut self, known: &JobStatus) {
        if self.tracking.is_some() || known.tracking.is_none() {
            return;
        }
        for (name, counts) in &mut self.replica_statuses {
            if let Some(known) = known.replica_statuses.get(name) {
                (counts.ready, counts.pending, counts.terminating) =
                    (known.ready, known.pending, known.terminating);
                counts.succeeded_indexes.clone_from(&known.succeeded_indexes);
            }
        }
        self.observed_generation = known.observed_generation;
        (self.attempt, self.restarts) = (known.attempt, known.restarts);
        self.container_restarts = known.container_restarts;
        self.unapplied_edit.clone_from(&known.unapplied_edit);
        self.ready.clone_from(&known.ready);
        self.blocked.clone_from(&known.blocked);
        self.warnings.clone_from(&known.warnings);
        self.failures.clone_from(&known.failures);
        self.avoided_nodes.clone_from(&known.avoided_nodes);
        self.ready_spares = known.ready_spares;
        self.trainer_status.clone_from(&known.trainer_status);
        self.progress.clone_from(&known.progress);
        self.steps.clone_from(&known.steps);
        self.time_spent.clone_from(&known.time_spent);
        self.gpu_time.clone_from(&known.gpu_time);
        self.defaults.clone_from(&known.defaults);
        self.tracking.clone_from(&known.tracking);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// Created, Running, Restarting, Suspended, Succeeded or Failed.
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False.
    pub status: String,
    /// The cause, for programs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When this entry was last written.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub last_update_time: Option<Timestamp>,
    /// When its status last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub last_transition_time: Option<Timestamp>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaStatus {
    /// Pods that are running.
    #[serde(skip_serializing_if = "is_default")]
    pub active: i32,
    /// Pods that succeeded. Once the job succeeds, this includes those that were still running.
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded: i32,
    /// Pods that failed and have not been replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: i32,
    /// Running pods that are ready.
    #[serde(skip_serializing_if = "is_default")]
    pub ready: i32,
    /// Pods that exist and have not started.
    #[serde(skip_serializing_if = "is_default")]
    pub pending: i32,
    /// Pods that are on their way out.
    #[serde(skip_serializing_if = "is_default")]
    pub terminating: i32,
    /// The indexes that succeeded in this attempt and will not run again, as in 0,4-6.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub succeeded_indexes: String,
    /// The label selector of these pods, for the scale subresource.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub selector: String,
    /// Deprecated: use selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<Box<LabelSelector>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Blocked {
    /// The cause in a word, such as QuotaExceeded, ImagePull, Unschedulable, CrashLoop or Stalled.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// Names the pod and quotes the cause.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When this reason began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Warning {
    /// The trouble in a word: SlowRank, WaitingForData, NotFinite, SnapshotsOff, SaveFailed or NotConnected. No two entries have the same.
    pub reason: String,
    /// Names the pod and says what happened.
    pub message: String,
    /// When it began.
    #[schemars(with = "Option<Time>")]
    pub since: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Failure {
    /// When it happened.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub time: Option<Timestamp>,
    /// The attempt that it happened in, from 0.
    pub attempt: i32,
    /// The pod that failed first.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub pod: String,
    /// That pod's node.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// The container that failed, if one did.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub container: String,
    /// The rank of the process that failed, if a supervisor knew it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    /// That rank's exit code, or else that container's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The cause in a word, such as Error, OOMKilled, Evicted, NodeLost or Stalled.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The cause in full: the program's exception, or else the end of its log.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Whether it spent one of the restarts that backoffLimit allows.
    #[serde(skip_serializing_if = "is_default")]
    pub counted: bool,
    /// Whether the program's own launcher or shell went on after it, so that the operator restarted nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub survived: bool,
    /// Present if it failed a group of a JobSet, which then restarted: the rule's name, or empty if none matched.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub job_set_rule: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct AvoidedNode {
    /// The node's name.
    pub name: String,
    /// NodeLost, NodeUnhealthy or RepeatedFailures.
    pub reason: String,
    /// When it is no longer avoided.
    #[schemars(with = "Option<Time>")]
    pub until: Timestamp,
    /// Whether new pods may not go there even if no other node has room, whatever avoidNodes says.
    #[serde(skip_serializing_if = "is_default")]
    pub barred: bool,
}
