//! What a supervisor knows of its ranks' steps.

use serde::{Deserialize, Serialize};

/// The steps of one run: one set of ranks, from their start until they stop.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StepReport {
    /// A random number, which is new for each run.
    pub run: u32,
    pub is_over: bool,
    /// How many steps it has made.
    pub count: u32,
    /// The step that it resumed from, and its last step.
    pub origin: u32,
    pub done: u32,
    /// Present if the program loaded a file and did not say which step that was of. Its steps are then numbered from
    /// 1, and this is the age of the file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loaded_age_millis: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub micros_per_step: Option<u64>,
    /// Of the last step, if it is known and finite.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss: Option<f32>,
    pub first_age_millis: u64,
    pub last_age_millis: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved: Option<SaveReport>,
    /// The time of the steps since the last save, or of all steps if there was none.
    pub unsaved_millis: u32,
    pub saving_millis: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SaveReport {
    pub step: u32,
    pub age_millis: u64,
}

impl StepReport {
    pub fn ages(&mut self) -> impl Iterator<Item = &mut u64> {
        let of_save = self.saved.as_mut().map(|saved| &mut saved.age_millis);
        [&mut self.first_age_millis, &mut self.last_age_millis]
            .into_iter()
            .chain(&mut self.loaded_age_millis)
            .chain(of_save)
    }
}

/// The parts of a step, in their order from one exchange of gradients to the next. Garbage collection can fall
/// anywhere, and comes first because it never hides a wait for a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum StepPhase {
    GarbageCollection = 0,
    Optimizer = 1,
    Data = 3,
    Forward = 4,
    Backward = 5,
    /// From the end of the rank's own backward pass until the optimizer's step, which is mostly a wait for its peers.
    Sync = 6,
    Saving = 7,
    /// From the optimizer's step until the next batch is asked for, as when the program logs or evaluates.
    #[serde(other)]
    Other = 2,
}

impl StepPhase {
    pub const ALL: [StepPhase; 8] = {
        use StepPhase::*;
        [GarbageCollection, Optimizer, Other, Data, Forward, Backward, Sync, Saving]
    };
    /// How many of the first phases are a rank's own work.
    pub const OF_WORK: usize = 6;

    pub fn name(self) -> &'static str {
        ["garbage collection", "optimizer", "other", "data", "forward", "backward", "sync", "saving"]
            [self as usize]
    }
}

/// Microseconds for each of [`StepPhase::ALL`].
pub type PhaseMicros = [u32; StepPhase::ALL.len()];

/// How one rank spends a typical step.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RankTiming {
    pub rank: i32,
    pub recent: StepWindow,
    /// Ten times as long, to find a slow rank among noisy ones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub longer: Option<StepWindow>,
    /// Of the rank's first window.
    pub at_first: PhaseMicros,
    /// For each phase of work, the standard deviation over steps of the time until its end.
    pub noise: [u32; StepPhase::OF_WORK],
    /// Its backward pass starts from a later stage's gradients.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_pipeline_stage: bool,
}

/// Some steps in a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StepWindow {
    pub steps: u32,
    pub median_micros: u32,
    /// Means, in which the longest few of each phase count no more than the next longest.
    pub phases: PhaseMicros,
}

/// Asks where these ranks spend one phase.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct ProfileOrder {
    pub phase: StepPhase,
    pub ranks: Vec<i32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Profile {
    pub rank: i32,
    pub phase: StepPhase,
    /// Lines of the program, as in `decode (data.py:88)`, each with its thousandths of the rank's whole time.
    pub lines: Vec<(String, u32)>,
}

/// A number that has stayed infinite or NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NotFinite {
    pub since_step: u32,
    pub quantity: Quantity,
    pub rank: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Quantity {
    GradientNorm = 1,
    #[serde(other)]
    Loss = 0,
}

/// What `supervisor agent steps` prints for the command line.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct PodSteps {
    pub ranks: Vec<RankSteps>,
    /// Of the pod's first rank through all its runs, oldest first. The longer they last, the further apart the points are.
    pub history: Vec<HistoryPoint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RankSteps {
    pub rank: i32,
    pub step: u32,
    pub last_age_millis: u64,
    pub micros_per_step: Option<u64>,
    /// What the last backward pass started from, as text since it may be NaN.
    pub loss: Option<String>,
    pub timing: Option<RankTiming>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HistoryPoint {
    pub step: u32,
    /// How long ago that step ended.
    pub age_millis: Option<u64>,
    pub micros_per_step: u64,
    pub phases: Option<PhaseMicros>,
    pub loss: Option<f32>,
}
