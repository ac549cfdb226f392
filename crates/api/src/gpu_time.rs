//! `status.gpuTime`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Activity;
use crate::serialising::is_default;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuTime {
    /// The GPUs of the job's replicas that have a node and have not finished.
    pub held: i64,
    /// Those of its spares.
    #[serde(skip_serializing_if = "is_default")]
    pub held_by_spares: i64,
    /// The time up to which the seconds are counted.
    #[schemars(with = "Option<Time>")]
    pub since: Timestamp,
    /// The GPU-seconds of the activities that are over, and of the spares.
    pub seconds: GpuSeconds,
    /// The GPU-seconds of the present activity.
    #[serde(skip_serializing_if = "is_default")]
    pub present_seconds: i64,
    /// The first cause of the present stall or recovery.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub present_cause: String,
    /// The stalled, recovering, repeated and unsaved GPU-seconds by their first causes, such as NodeLost.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lost_by_cause: BTreeMap<String, i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct GpuSeconds {
    /// While the job waited for room for its other pods, or its pods left for a suspension.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting: i64,
    /// While it started.
    #[serde(skip_serializing_if = "is_default")]
    pub starting: i64,
    /// While it trained.
    #[serde(skip_serializing_if = "is_default")]
    pub training: i64,
    /// While it was stalled.
    #[serde(skip_serializing_if = "is_default")]
    pub stalled: i64,
    /// While it recovered.
    #[serde(skip_serializing_if = "is_default")]
    pub recovering: i64,
    /// Held by pods that outlived the job.
    #[serde(skip_serializing_if = "is_default")]
    pub leftover: i64,
    /// Held by spares.
    #[serde(skip_serializing_if = "is_default")]
    pub spare: i64,
    /// The part of training that went into steps which had to be made again.
    #[serde(skip_serializing_if = "is_default")]
    pub repeated: i64,
    /// The part of training in which saves held the program up.
    #[serde(skip_serializing_if = "is_default")]
    pub saving: i64,
    /// The part of training that came after the last save of a job that failed.
    #[serde(skip_serializing_if = "is_default")]
    pub unsaved: i64,
}

impl GpuSeconds {
    pub const USES: [&str; 7] =
        ["waiting", "starting", "training", "stalled", "recovering", "leftover", "spare"];
    pub const PARTS_OF_TRAINING: [&str; 3] = ["repeated", "saving", "unsaved"];

    /// In the order of [`Self::USES`]. They add up to all that was held.
    pub fn uses(&self) -> [i64; 7] {
        [self.waiting, self.starting, self.training, self.stalled, self.recovering, self.leftover, self.spare]
    }

    /// In the order of [`Self::PARTS_OF_TRAINING`].
    pub fn parts_of_training(&self) -> [i64; 3] {
        [self.repeated, self.saving, self.unsaved]
    }

    /// The training that is in none of its parts.
    pub fn kept(&self) -> i64 {
        self.parts_of_training().into_iter().fold(self.training, i64::saturating_sub).max(0)
    }
}

impl GpuTime {
    /// The cause under which further ones are added up, once there are [`Self::MOST_CAUSES`].
    const OTHER_CAUSES: &str = "Other";
    const MOST_CAUSES: usize = 12;

    /// Counts on until `now`, with the GPUs that are held.
    pub fn count_until(&mut self, now: Timestamp) {
        let seconds = now.as_second().saturating_sub(self.since.as_second()).max(0);
        self.present_seconds = self.present_seconds.saturating_add(self.held.saturating_mul(seconds));
        self.seconds.spare = self.seconds.spare.saturating_add(self.held_by_spares.saturating_mul(seconds));
        self.since = self.since.max(now);
    }

    /// Moves some of the present seconds to an activity. A job that has ended has none.
    pub fn book(&mut self, activity: Option<Activity>, seconds: i64) {
        self.present_seconds = self.present_seconds.saturating_sub(seconds);
        let total = match activity {
            Some(Activity::Queued) => &mut self.seconds.waiting,
            Some(Activity::Starting) => &mut self.seconds.starting,
            Some(Activity::Training) => &mut self.seconds.training,
            Some(Activity::Stalled) => &mut self.seconds.stalled,
            Some(Activity::Recovering) => &mut self.seconds.recovering,
            None => &mut self.seconds.leftover,
        };
        *total = total.saturating_add(seconds);
        if matches!(activity, Some(Activity::Stalled | Activity::Recovering)) {
            self.blame(&self.present_cause.clone(), seconds);
        }
    }

    pub fn blame(&mut self, cause: &str, seconds: i64) {
        let has_room = self.lost_by_cause.len() < Self::MOST_CAUSES || self.lost_by_cause.contains_key(cause);
        let cause = if has_room && !cause.is_empty() { cause } else { Self::OTHER_CAUSES };
        if seconds > 0 {
            let total = self.lost_by_cause.entry(cause.into()).or_default();
            *total = total.saturating_add(seconds);
        }
    }

    /// The account as if the job's present activity ended `now`.
    pub fn closed_at(&self, activity: Option<Activity>, now: Timestamp) -> GpuTime {
        let mut closed = self.clone();
        closed.count_until(now);
        closed.book(activity, closed.present_seconds);
        closed
    }
}
