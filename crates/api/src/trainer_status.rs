//! `status.trainerStatus`: what the program says of itself, in the form of Kubeflow Trainer's protocol.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// With these, the metrics fit into a supervisor's report however JSON escapes them.
const METRICS_KEPT: usize = 32;
const METRIC_CHARACTERS: usize = 64;
const METRICS_BYTES: usize = 4096;
const METRICS_IN_A_SUMMARY: usize = 2;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TrainerStatus {
    /// From 0 to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress_percentage: Option<i32>,
    /// The program's own estimate, as of lastUpdatedTime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_remaining_seconds: Option<i64>,
    /// Up to 32 of its latest metrics.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<Metric>,
    /// When the program reported this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<Time>")]
    pub last_updated_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Metric {
    /// As in loss.
    pub name: String,
    /// As in 0.31.
    pub value: String,
}

impl TrainerStatus {
    /// What is kept of a report, which is untrusted text. Losses come first.
    pub fn bounded(mut self) -> TrainerStatus {
        let plain = |text: &str| text.chars().filter(|c| !c.is_control()).take(METRIC_CHARACTERS).collect();
        self.metrics.sort_by_key(|metric| !metric.name.contains("loss"));
        self.metrics.truncate(METRICS_KEPT);
        let mut bytes = 0;
        self.metrics.retain_mut(|metric| {
            *metric = Metric { name: plain(&metric.name), value: plain(&metric.value) };
            bytes += serde_json::to_vec(metric).map_or(0, |json| json.len());
            bytes <= METRICS_BYTES
        });
        self.progress_percentage = self.progress_percentage.map(|percentage| percentage.clamp(0, 100));
        self.estimated_remaining_seconds = self.estimated_remaining_seconds.map(|seconds| seconds.max(0));
        self
    }

    /// As in `40%, 1h30m left, loss 0.31`.
    pub fn summary(&self) -> String {
        self.describe(METRICS_IN_A_SUMMARY)
    }

    pub fn describe(&self, metrics: usize) -> String {
        let parts = [
            self.progress_percentage.map(|percentage| format!("{percentage}%")),
            self.estimated_remaining_seconds.map(|seconds| format!("{} left", brief_duration(seconds))),
        ];
        let metrics =
            self.metrics.iter().take(metrics).map(|it| format!("{} {}", it.name, rounded(&it.value)));
        Vec::from_iter(parts.into_iter().flatten().chain(metrics)).join(", ")
    }
}

/// Python prints 17 digits, and four are enough for a person.
fn rounded(value: &str) -> String {
    let number = value.parse::<f64>().ok().filter(|_| value.contains('.'));
    match number.and_then(|number| format!("{number:.3e}").parse::<f64>().ok()) {
        Some(number) if number == 0.0 || (1e-3..1e6).contains(&number.abs()) => number.to_string(),
        Some(number) => format!("{number:e}"),
        None => value.into(),
    }
}

/// In its two largest units.
pub fn brief_duration(seconds: i64) -> String {
    match seconds.max(0) {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m{}s", s / 60, s % 60),
        s @ ..86400 => format!("{}h{}m", s / 3600, s % 3600 / 60),
        s => format!("{}d{}h", s / 86400, s % 86400 / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_metrics(metrics: &[(&str, &str)]) -> TrainerStatus {
        let metrics =
            metrics.iter().map(|(name, value)| Metric { name: name.to_string(), value: value.to_string() });
        TrainerStatus { metrics: metrics.collect(), ..TrainerStatus::default() }
    }

    #[test]
    fn a_summary_is_short_and_has_the_loss() {
        let metrics = [("rate", "4.9999999e-05"), ("step", "123456"), ("loss", "0.312345678")];
        let status = TrainerStatus {
            progress_percentage: Some(140),
            estimated_remaining_seconds: Some(5400),
            ..with_metrics(&metrics)
        };
        assert_eq!(status.clone().bounded().summary(), "100%, 1h30m left, loss 0.3123, rate 5e-5");
        assert!(status.describe(3).contains("step 123456"));
    }

    #[test]
    fn any_metrics_are_kept_small_and_plain() {
        let long = "\u{1b}\"𝄞".repeat(500);
        let json = serde_json::to_string(&with_metrics(&[(&*long, &*long); 256]).bounded()).unwrap();
        assert!((METRICS_BYTES / 2..METRICS_BYTES + 100).contains(&json.len()) && !json.contains("001b"));
    }
}
