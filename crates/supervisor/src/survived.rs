//! The failures that the program got over by itself, for as long as the operator may not know of them. It is pure.

use std::time::Duration;

use training_api::supervision::{ProcessFailure, Survived};

const KEPT: usize = 4;
/// How long a survived failure stays in the reports. A connected operator has stored it long before.
const REPORTED_FOR: Duration = Duration::from_secs(60);

struct Remembered {
    failure: ProcessFailure,
    at: Duration,
    started: Duration,
    /// Since when an operator has been connected without a break.
    reported_since: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct SurvivedFailures(Vec<Remembered>);

impl SurvivedFailures {
    /// `at` is when the ranks failed, and `started` when they had been started.
    pub(crate) fn add(&mut self, failure: ProcessFailure, at: Duration, started: Duration) {
        self.0.push(Remembered { failure, at, started, reported_since: None });
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }

    pub(crate) fn report(&mut self, is_connected: bool, now: Duration) -> Vec<Survived> {
        self.0.retain_mut(|entry| {
            entry.reported_since = is_connected.then(|| entry.reported_since.unwrap_or(now));
            entry.reported_since.is_none_or(|since| now < since + REPORTED_FOR)
        });
        let age = |time: Duration| now.saturating_sub(time).as_millis() as u64;
        let report = |it: &Remembered| Survived {
            failure: it.failure.clone(),
            age_millis: age(it.at),
            start_age_millis: age(it.started),
        };
        self.0.iter().map(report).collect()
    }
}
