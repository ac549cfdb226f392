//! `status.timeSpent`.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::serialising::is_default;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TimeSpent {
    /// Suspended, or waiting for room before it has trained.
    pub queued_seconds: i64,
    /// From then until it trains.
    pub starting_seconds: i64,
    /// Making progress, as far as the operator can see.
    pub training_seconds: i64,
    /// From the last progress before a stall until the next, or until the restart.
    pub stalled_seconds: i64,
    /// From a failure until it trains again.
    pub recovering_seconds: i64,
    /// The part of trainingSeconds that went into steps which had to be made again.
    #[serde(skip_serializing_if = "is_default")]
    pub repeated_seconds: i64,
    /// The part of trainingSeconds in which saves held the program up.
    #[serde(skip_serializing_if = "is_default")]
    pub saving_seconds: i64,
    /// What the job does now: Queued, Starting, Training, Stalled or Recovering. Absent once it has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
    /// When that began. The five activities add up to the job's age at this time.
    #[schemars(with = "Option<Time>")]
    pub since: Timestamp,
    /// The operator cannot see the program's steps, so more time may have been lost than the figures say.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lower_bound: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Activity {
    Queued,
    Starting,
    Training,
    Stalled,
    Recovering,
}

impl Activity {
    pub const ALL: [Activity; 5] =
        [Activity::Queued, Activity::Starting, Activity::Training, Activity::Stalled, Activity::Recovering];

    pub fn name(self) -> &'static str {
        match self {
            Activity::Queued => "queued",
            Activity::Starting => "starting",
            Activity::Training => "training",
            Activity::Stalled => "stalled",
            Activity::Recovering => "recovering",
        }
    }
}

impl TimeSpent {
    /// Ends the present activity at `time`, or where it began if that is later.
    pub fn turn_to(&mut self, next: Option<Activity>, time: Timestamp) {
        let seconds = time.as_second().saturating_sub(self.since.as_second()).max(0);
        let total = match std::mem::replace(&mut self.activity, next) {
            None => return,
            Some(Activity::Queued) => &mut self.queued_seconds,
            Some(Activity::Starting) => &mut self.starting_seconds,
            Some(Activity::Training) => &mut self.training_seconds,
            Some(Activity::Stalled) => &mut self.stalled_seconds,
            Some(Activity::Recovering) => &mut self.recovering_seconds,
        };
        *total = total.saturating_add(seconds);
        self.since = Timestamp::from_second(self.since.as_second() + seconds).unwrap_or(time);
    }

    /// The seconds of each of [`Activity::ALL`], the present one included.
    pub fn totals(&self, now: Timestamp) -> [i64; 5] {
        let mut it = self.clone();
        it.turn_to(None, now);
        [
            it.queued_seconds,
            it.starting_seconds,
            it.training_seconds,
            it.stalled_seconds,
            it.recovering_seconds,
        ]
    }

    pub fn lost_seconds(&self, now: Timestamp) -> i64 {
        let [.., stalled, recovering] = self.totals(now);
        stalled.saturating_add(recovering).saturating_add(self.repeated_seconds)
    }
}
