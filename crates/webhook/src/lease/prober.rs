//! Sends a dry-run create through the API server, to see whether the webhook's answer comes back.

use std::time::{Duration, Instant};

use http::header::{CONTENT_TYPE, WARNING};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::core::Status;
use tokio::sync::watch;
use tokio::time::sleep;
use training_api::installation::{self, PROBE_ANSWER};
use training_api::retry::Delays;

use super::announce::Announcer;
use super::cause::{Cause, ProbeFailure};
use super::{Health, PROOF};
use crate::metrics::{Metrics, State};
use crate::watch_one::Seen;
use crate::{Config, Configuration, describe, entries};

const LONGEST_PERIOD: Duration = Duration::from_secs(10);
const PERIOD_WHILE_PROVING: Duration = Duration::from_millis(100);
const PERIOD_WHILE_STARTING: Duration = Duration::from_millis(500);
const PERIOD_WHILE_UNREACHABLE: Duration = Duration::from_secs(2);
/// A new pod is not yet behind its Service, so failures are no news for this long.
const START_UP_GRACE: Duration = Duration::from_secs(15);

pub(crate) struct Prober<'a> {
    client: kube::Client,
    config: &'a Config,
    metrics: &'a Metrics,
}

impl<'a> Prober<'a> {
    pub(crate) fn new(client: kube::Client, config: &'a Config, metrics: &'a Metrics) -> Self {
        for cause in Cause::ALL {
            metrics.probe_failures.with_label_values(&[cause.label()]);
        }
        Prober { client, config, metrics }
    }

    pub(crate) async fn run(
        self,
        mut configuration: watch::Receiver<Seen<Configuration>>,
        health: &watch::Sender<Health>,
    ) {
        let is_managed =
            |seen: &Seen<Configuration>| seen.object().is_some_and(|found| entries::has_ours(&found));
        loop {
            health.send_replace(Health::Unknown);
            self.metrics.set_state(State::Unmanaged);
            if configuration.wait_for(is_managed).await.is_err() {
                return;
            }
            let registered = configuration.clone();
            let withdrawn = async { drop(configuration.wait_for(|seen| !is_managed(seen)).await) };
            tokio::select! {
                () = self.keep_probing(&registered, health) => {}
                () = withdrawn => {}
            }
        }
    }

    async fn keep_probing(
        &self,
        configuration: &watch::Receiver<Seen<Configuration>>,
        health: &watch::Sender<Health>,
    ) {
        let mut announcer = Announcer::new(self.client.clone(), self.config);
        let began = Instant::now();
        let (mut state, mut in_a_row) = (State::Starting, 0u32);
        self.metrics.set_state(state);
        loop {
            let outcome = self.probe().await;
            in_a_row = if outcome.is_ok() { in_a_row.saturating_add(1) } else { 0 };
            let latest = match &outcome {
                Ok(server_time) => {
                    Health::Answered { in_a_row, server_time: *server_time, received: Instant::now() }
                }
                Err(failure) if failure.is_ours => Health::Broken,
                Err(_) => Health::Unknown,
            };
            health.send_replace(latest);
            state = next_state(state, latest, began.elapsed());
            // Answers alone do not make it active: the rules may be impossible to write.
            let enforcement = configuration.borrow().object().map(|found| entries::enforcement(&found));
            let is_enforced =
                enforcement.zip(latest.server_time()).is_some_and(|(rules, now)| rules.holds_at(now));
            self.metrics.set_state(if state == State::Active && !is_enforced {
                State::Starting
            } else {
                state
            });
            if let Err(failure) = &outcome {
                self.metrics.probe_failures.with_label_values(&[failure.cause.label()]).inc();
            }
            match (&outcome, state) {
                (Err(failure), State::Unreachable) => announcer.unreachable(failure),
                (Ok(_), State::Active) => announcer.reachable(),
                _ => {}
            }
            sleep(period(state, latest, self.config.lease)).await;
        }
    }

    /// The API server's time, if the webhook answered.
    async fn probe(&self) -> Result<Timestamp, ProbeFailure> {
        let other = |detail: String| ProbeFailure::not_ours(Cause::Other, detail);
        let (collection, lease) = installation::probe(&self.config.namespace);
        let request = http::Request::post(format!("{collection}?dryRun=All"))
            .header(CONTENT_TYPE, "application/json")
            .body(lease.to_string().into_bytes().into())
            .map_err(|error| other(error.to_string()))?;
        let (head, body) =
            self.client.send(request).await.map_err(|error| other(describe(error)))?.into_parts();
        let body = body.collect_bytes().await.map_err(|error| other(describe(error)))?;
        if !head.status.is_success() {
            let message = serde_json::from_slice::<Status>(&body)
                .map_or(head.status.to_string(), |status| status.message);
            return Err(ProbeFailure::from_status(head.status.as_u16(), message));
        }
        let mut warnings = head.headers.get_all(WARNING).into_iter().filter_map(|value| value.to_str().ok());
        if !warnings.any(|warning| warning.contains(PROBE_ANSWER)) {
            return Err(ProbeFailure::not_ours(
                Cause::NotCalled,
                "the probe was admitted without the webhook's answer",
            ));
        }
        let created =
            serde_json::from_slice::<Lease>(&body).ok().and_then(|lease| lease.metadata.creation_timestamp);
        created.map(|time| time.0).ok_or_else(|| other("the reply has no creationTimestamp".into()))
    }
}

fn next_state(state: State, health: Health, running_for: Duration) -> State {
    match health {
        _ if health.is_proven() => State::Active,
        Health::Answered { .. } => state,
        _ if state == State::Starting && running_for < START_UP_GRACE => state,
        _ => State::Unreachable,
    }
}

/// Three probes fit into the second half of a lease, so that one may be lost.
fn period(state: State, health: Health, lease: Option<Duration>) -> Duration {
    let usual = lease.map_or(LONGEST_PERIOD, |lease| LONGEST_PERIOD.min(lease / 6));
    match health {
        // Slowing down by degrees soon exposes a proof that was luck.
        Health::Answered { in_a_row, .. } => {
            Delays::doubling(PERIOD_WHILE_PROVING, usual).after(in_a_row.saturating_sub(PROOF))
        }
        _ if state == State::Starting => PERIOD_WHILE_STARTING,
        _ => usual.min(PERIOD_WHILE_UNREACHABLE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answered(in_a_row: u32) -> Health {
        Health::Answered { in_a_row, server_time: Timestamp::MIN, received: Instant::now() }
    }

    #[test]
    fn probes_slow_down_as_answers_add_up_but_keep_pace_with_the_lease() {
        let millis = |in_a_row, lease| {
            period(State::Active, answered(in_a_row), Some(Duration::from_secs(lease))).as_millis()
        };
        assert_eq!([1, PROOF, PROOF + 3, u32::MAX].map(|count| millis(count, 120)), [100, 100, 800, 10_000]);
        assert_eq!(millis(u32::MAX, 6), 1000);
    }

    #[test]
    fn failures_are_news_except_just_after_the_start() {
        for (state, health, seconds, expected) in [
            (State::Starting, Health::Broken, 14, State::Starting),
            (State::Starting, Health::Broken, 15, State::Unreachable),
            (State::Starting, Health::Unknown, 15, State::Unreachable),
            (State::Starting, answered(PROOF), 1, State::Active),
            (State::Active, Health::Broken, 2, State::Unreachable),
            (State::Unreachable, answered(PROOF - 1), 60, State::Unreachable),
            (State::Unreachable, answered(PROOF), 60, State::Active),
        ] {
            assert_eq!(
                next_state(state, health, Duration::from_secs(seconds)),
                expected,
                "{state:?} {health:?}"
            );
        }
    }
}
