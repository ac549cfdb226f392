//! `status.tracking`: the operator's own notes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::code::CodeVersions;
use crate::groups::Groups;
use crate::serialising::is_default;
use crate::{Failure, ServiceMode, StepRun};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Tracking {
    /// Advances on suspension and when all pods are recreated. Pods of earlier epochs are removed.
    pub epoch: i32,
    /// The number in the default rendezvous id of this epoch's pods.
    #[serde(skip_serializing_if = "is_default")]
    pub rendezvous: i32,
    /// The epoch of pods that carry none, which upstream's operator made.
    #[serde(skip_serializing_if = "is_default")]
    pub unstamped_epoch: i32,
    /// The Service mode that the job started with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_mode: Option<ServiceMode>,
    /// For each replica type, the indexes that have a pod. One that is missing has been lost.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub created: BTreeMap<String, String>,
    /// For each replica type, the indexes that the job goes on without.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub ignored: BTreeMap<String, String>,
    /// A hash of the last request for a restart that has been dealt with.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub restart_request: String,
    /// The UIDs of pods that are accounted for and are being removed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<String>,
    /// The UIDs of pods that are being replaced for a changed template, unless they start first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outdated: Vec<String>,
    /// When the latest restart of the whole job began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub attempt_start_time: Option<Timestamp>,
    /// Whether every replica of this epoch has started.
    #[serde(skip_serializing_if = "is_default")]
    pub all_started: bool,
    /// Whether the MPI Operator made the first pods of this epoch.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: bool,
    /// The number of the Workload that the job has, or is to get. One with a lower number is removed.
    #[serde(skip_serializing_if = "is_default")]
    pub workload: i32,
    /// How long the job's earlier Workloads were admitted.
    #[serde(skip_serializing_if = "is_default")]
    pub admitted_seconds: i64,
    /// For each node that was avoided and has left the cluster, when that was noticed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Time>")]
    pub gone_nodes: BTreeMap<String, Timestamp>,
    /// No pod is created before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub restart_time: Option<Timestamp>,
    /// Restarts in quick succession, which lengthen the delay.
    #[serde(skip_serializing_if = "is_default")]
    pub quick_restarts: i32,
    /// For each replica type, the indexes that were replaced since the delay last changed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replaced: BTreeMap<String, String>,
    /// How restarts in place stand in this epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_place: Option<InPlace>,
    /// The stall that stands, as it would be recorded if it ended the attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stall: Option<Box<Failure>>,
    /// Present from when the ranks are asked to save until their attempt is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saving: Option<Saving>,
    /// The last save, if it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_save: Option<Box<Failure>>,
    /// When the last failure happened that the program's own launcher or shell went on after.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub last_survived: Option<Timestamp>,
    /// How many of torchrun's own restarts have been made in its place, since the last restart that was not.
    #[serde(skip_serializing_if = "is_default")]
    pub launcher_restarts: u32,
    /// A hash of a failure that reused pods may have caused. While it is set, every restart is in new pods.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub leftover_failure: String,
    /// How updates of the job's code stand.
    #[serde(skip_serializing_if = "is_default")]
    pub code: Option<Box<CodeVersions>>,
    /// The latest run of steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_run: Option<Box<StepRun>>,
    /// How the epoch before this one ended, while its pods can still report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_epoch: Option<PreviousEpoch>,
    /// Since when a failure has waited for reports that could change its outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub awaiting_reports_since: Option<Timestamp>,
    /// Since when the deadlines have stood still.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub paused_since: Option<Timestamp>,
    /// How long they stood still before that, since startTime.
    #[serde(skip_serializing_if = "is_default")]
    pub paused_seconds: i64,
    /// Whether the job ended in a way that stops its pods.
    #[serde(skip_serializing_if = "is_default")]
    pub stop_pods: bool,
    /// The replica type whose pods go unless they have started, once an elastic job has succeeded.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub remove_unstarted: String,
    /// A hash of what ran, once the job has ended.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub spec_hash: String,
    /// Only in the record of a JobSet.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub groups: Option<Box<Groups>>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct PreviousEpoch {
    /// For each replica type, the indexes that succeeded in it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub succeeded: BTreeMap<String, String>,
    /// Whether the last entry of failures ended it, as opposed to a suspension.
    pub failed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InPlace {
    /// What the supervisors are to do.
    pub step: InPlaceStep,
    /// When that step began.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub since: Option<Timestamp>,
    /// For each replica type, the indexes that got a new pod for this attempt.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub newcomers: BTreeMap<String, String>,
    /// The attempts in a row that have ended without any progress.
    #[serde(skip_serializing_if = "is_default")]
    pub idle_attempts: i32,
    /// A hash of the failure that ended this epoch's first attempt.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub first_failure: String,
    /// A hash of the failure that ended its latest.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_failure: String,
    /// A hash of the spec that this epoch's pods started from.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub spec_hash: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum InPlaceStep {
    #[default]
    Training,
    Stopping,
    Starting,
    Leaving,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Saving {
    /// The epoch of the pods that were asked.
    pub epoch: i32,
    /// The attempt that they ran.
    pub attempt: i32,
    /// When they were asked.
    #[schemars(with = "Option<Time>")]
    pub since: Timestamp,
}
