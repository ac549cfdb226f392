//! `spec.runPolicy.supervisor`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::limits::{MAX_PATTERN_LENGTH, MAX_PRELOADED};

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Supervisor {
    /// Python modules that stay imported for the next attempt, as in torch and torch._dynamo.
    #[schemars(length(max = MAX_PRELOADED), inner(length(max = 200)))]
    pub preload: Option<Vec<String>>,
    /// Learns the modules to preload from the first attempt, and imports them in the background. A preload list wins.
    pub auto_preload: Option<bool>,
    /// A folder on a volume that outlives the pods. Each replica keeps the last 16 to 32 MiB of its output there.
    #[schemars(length(max = 1000))]
    pub log_folder: Option<String>,
    /// When a job that makes no progress counts as stalled, and what happens then.
    pub stall: Option<StallPolicy>,
    /// Has every rank save before a suspension, an eviction or the deadline. An empty object turns it on.
    pub checkpoint: Option<CheckpointPolicy>,
    /// Takes checkpoints in the background and before a stop, and resumes from them, with no change to the program.
    pub snapshots: Option<SnapshotPolicy>,
    /// What happens when the loss or the gradient norm stays infinite or NaN.
    pub divergence: Option<DivergencePolicy>,
    /// How long processes get between SIGTERM and SIGKILL when the supervisor ends an attempt. Defaults to 2.
    #[schemars(range(min = 0, max = 3600))]
    pub stop_grace_seconds: Option<i32>,
    /// Folders on the volume with the checkpoints. A mark in the first writable one stops an attempt that was cut off.
    #[schemars(length(max = 4), inner(length(max = 1000)))]
    pub fence_folders: Option<Vec<String>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StallPolicy {
    /// The longest time without progress. Defaults to 600, or five times the longest gap so far if that is more.
    #[schemars(range(min = 1))]
    pub after_seconds: Option<i32>,
    /// The longest time until an attempt's first progress. Defaults to 1800.
    #[schemars(range(min = 1))]
    pub startup_seconds: Option<i32>,
    /// A regular expression for the lines of output that count as progress. By default any output does. Its first group may capture the number of the step.
    #[schemars(length(min = 1, max = MAX_PATTERN_LENGTH))]
    pub progress_pattern: Option<String>,
    /// Report (default) names the stall in status.blocked. Restart makes it a failure with the reason Stalled.
    pub action: Option<StallAction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum StallAction {
    Report,
    Restart,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotPolicy {
    /// A folder that all pods share. It is required, unless the job's defaults give it.
    #[schemars(length(min = 1, max = 1000))]
    pub path: Option<String>,
    /// The share of the training time that snapshots may block. Defaults to 1.
    #[schemars(range(min = 1, max = 50))]
    pub overhead_percent: Option<i32>,
    /// A fixed interval in place of that budget.
    #[schemars(range(min = 1))]
    pub every_seconds: Option<i32>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct DivergencePolicy {
    /// Report (default) gives the warning NotFinite. Fail ends the job before it saves another checkpoint.
    pub action: Option<DivergenceAction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum DivergenceAction {
    Report,
    Fail,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CheckpointPolicy {
    /// The signal on which the program saves and exits. Defaults to SIGTERM.
    pub signal: Option<CheckpointSignal>,
    /// How long the ranks may take for that. Defaults to 120.
    #[schemars(range(min = 1))]
    pub timeout_seconds: Option<i32>,
    /// How long before activeDeadlineSeconds they are asked. Defaults to timeoutSeconds, at most half the deadline.
    #[schemars(range(min = 0))]
    pub before_deadline_seconds: Option<i32>,
}

impl CheckpointPolicy {
    pub fn timeout(&self) -> i64 {
        self.timeout_seconds.unwrap_or(120).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum CheckpointSignal {
    SIGTERM,
    SIGINT,
    SIGHUP,
    SIGQUIT,
    SIGUSR1,
    SIGUSR2,
}
