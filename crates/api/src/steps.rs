//! `status.steps`, and the operator's notes behind it.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Steps {
    /// The number of the last step. It goes back when the program resumes from a checkpoint.
    pub done: i64,
    /// The number of the final step, if the program knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub total: Option<i64>,
    /// The mean time of the recent steps without their saves, as in 1.9.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_per_step: Option<String>,
    /// The steps that had to be made again, because they came after the checkpoint that the program resumed from.
    pub repeated: i64,
    /// The last checkpoint that was finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_saved: Option<SavedStep>,
    /// The last 10 times that steps had to be made again, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repeats: Vec<Repeat>,
    /// Up to 40 points from the job's whole life, between commas. Each has the Unix time, the step, the seconds per step and the loss, with - for what is not known.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub curve: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Repeat {
    /// When the last of the lost steps ended.
    #[schemars(with = "Option<Time>")]
    pub time: Timestamp,
    /// The number of that step.
    pub reached: i64,
    /// The step that the program resumed from.
    pub resumed_from: i64,
    /// The time that the lost steps had taken.
    pub seconds: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct SavedStep {
    /// The last step that it holds.
    pub step: i64,
    /// When it was finished.
    #[schemars(with = "Option<Time>")]
    pub time: Timestamp,
}

impl Steps {
    /// As in `step 4120/10000, 1.9 s each`.
    pub fn summary(&self) -> String {
        let total = self.total.map(|total| format!("/{total}")).unwrap_or_default();
        let pace = self.seconds_per_step.as_ref().map(|pace| format!(", {pace} s each")).unwrap_or_default();
        format!("step {}{total}{pace}", self.done)
    }
}

/// To three significant digits, as in `0.0213`.
pub fn seconds_of_micros(micros: u64) -> String {
    let unit = 10_u64.pow(micros.max(1).ilog10().saturating_sub(2));
    ((micros.saturating_add(unit / 2) / unit * unit) as f64 / 1e6).to_string()
}

/// The steps that one set of ranks has made, from their start until they stop.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct StepRun {
    /// The number that the first supervisor to report this run gave it.
    pub id: i64,
    /// The epoch of its pods.
    pub epoch: i32,
    /// The attempt that it is part of.
    pub attempt: i32,
    /// When its first step ended.
    #[schemars(with = "Option<Time>")]
    pub first_step: Timestamp,
    /// When its latest step ended.
    #[schemars(with = "Option<Time>")]
    pub last_step: Timestamp,
    /// How many steps it has made.
    pub count: i64,
    /// What is added to its step numbers, if the program resumed and did not say from where.
    pub offset: i64,
    /// The step of its last save, or else the step that it resumed from.
    pub safe_step: i64,
    /// The time of the steps since that one.
    pub unsaved_millis: i64,
    /// How long its saves have held it up.
    pub saving_millis: i64,
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pace_has_three_digits() {
        for (micros, text) in
            [(0, "0"), (87, "0.000087"), (21_349, "0.0213"), (1_899_600, "1.9"), (754_500_001, "755")]
        {
            assert_eq!(super::seconds_of_micros(micros), text);
        }
    }
}
