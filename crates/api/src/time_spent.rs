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
    /// The last 40 activities before the present one, oldest first. The last of them ends at since.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub periods: Vec<Period>,
}

const PERIODS_KEPT: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Period {
    /// Queued, Starting, Training, Stalled or Recovering.
    pub activity: Activity,
    /// How long it lasted.
    pub seconds: i64,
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
    fn seconds_until(&self, time: Timestamp) -> i64 {
        time.as_second().saturating_sub(self.since.as_second()).max(0)
    }

    /// Ends the present activity at `time`, or where it began if that is later.
    pub fn turn_to(&mut self, next: Option<Activity>, time: Timestamp) {
        let seconds = self.seconds_until(time);
        let Some(activity) = std::mem::replace(&mut self.activity, next) else { return };
        let total = match activity {
            Activity::Queued => &mut self.queued_seconds,
            Activity::Starting => &mut self.starting_seconds,
            Activity::Training => &mut self.training_seconds,
            Activity::Stalled => &mut self.stalled_seconds,
            Activity::Recovering => &mut self.recovering_seconds,
        };
        *total = total.saturating_add(seconds);
        self.since = Timestamp::from_second(self.since.as_second() + seconds).unwrap_or(time);
        match self.periods.last_mut() {
            Some(last) if last.activity == activity => last.seconds = last.seconds.saturating_add(seconds),
            _ => self.periods.extend((seconds > 0).then_some(Period { activity, seconds })),
        }
        self.periods.drain(..self.periods.len().saturating_sub(PERIODS_KEPT));
    }

    /// The seconds of each of [`Activity::ALL`], the present one included.
    pub fn totals(&self, now: Timestamp) -> [i64; 5] {
        let mut totals = [
            self.queued_seconds,
            self.starting_seconds,
            self.training_seconds,
            self.stalled_seconds,
            self.recovering_seconds,
        ];
        if let Some(present) = self.activity {
            totals[present as usize] = totals[present as usize].saturating_add(self.seconds_until(now));
        }
        totals
    }

    /// Each of the periods with its start and its end, newest first.
    pub fn dated_periods(&self) -> impl Iterator<Item = (Activity, Timestamp, Timestamp)> {
        self.periods.iter().rev().scan(self.since, |end, period| {
            let start = Timestamp::from_second(end.as_second().saturating_sub(period.seconds.max(0))).ok()?;
            Some((period.activity, start, std::mem::replace(end, start)))
        })
    }

    pub fn lost_seconds(&self, now: Timestamp) -> i64 {
        let [.., stalled, recovering] = self.totals(now);
        stalled.saturating_add(recovering).saturating_add(self.repeated_seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_join_up_and_only_the_last_are_kept() {
        let at = |second| Timestamp::constant(second, 0);
        let mut spent = TimeSpent { activity: Some(Activity::Starting), ..TimeSpent::default() };
        // A recovery within the second leaves no period.
        for (activity, second) in
            [(Activity::Training, 5), (Activity::Recovering, 60), (Activity::Training, 60)]
        {
            spent.turn_to(Some(activity), at(second));
        }
        spent.turn_to(Some(Activity::Stalled), at(90));
        let expected = [(Activity::Training, at(5), at(90)), (Activity::Starting, at(0), at(5))];
        assert_eq!(Vec::from_iter(spent.dated_periods()), expected);

        (1..=100).for_each(|turn| spent.turn_to(Some(Activity::ALL[turn % 2]), at(90 + turn as i64)));
        assert_eq!(spent.dated_periods().last().map(|(_, start, _)| start), Some(at(150)));
    }
}
