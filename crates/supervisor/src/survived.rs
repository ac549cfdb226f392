//! The failures that the program got over by itself, for as long as the operator may not know of them. It is pure.

use std::time::Duration;

use training_api::supervision::{ProcessFailure, Survived};

const KEPT: usize = 4;
/// An operator has stored a failure long before this.
const REPORTED_FOR: Duration = Duration::from_secs(60);

struct Entry {
    failure: ProcessFailure,
    at: Duration,
    started: Duration,
    /// Since when an operator has been connected without a break.
    reported_since: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct SurvivedFailures(Vec<Entry>);

impl SurvivedFailures {
    /// The ranks that failed `at` had been `started` then.
    pub(crate) fn add(&mut self, failure: ProcessFailure, at: Duration, started: Duration) {
        self.0.push(Entry { failure, at, started, reported_since: None });
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }

    pub(crate) fn report(&mut self, is_connected: bool, now: Duration) -> Vec<Survived> {
        self.0.retain_mut(|entry| {
            entry.reported_since = is_connected.then(|| entry.reported_since.unwrap_or(now));
            entry.reported_since.is_none_or(|since| now < since + REPORTED_FOR)
        });
        let age = |time: Duration| now.saturating_sub(time).as_millis() as u64;
        let report = |it: &Entry| Survived {
            failure: it.failure.clone(),
            age_millis: age(it.at),
            start_age_millis: age(it.started),
        };
        self.0.iter().map(report).collect()
    }
}
