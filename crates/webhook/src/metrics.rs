//! controller-runtime's webhook families, and our own.

use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Active,
    Starting,
    Unreachable,
    /// No configuration has our entries.
    Unmanaged,
    Off,
}

const STATES: [(State, &str); 5] = [
    (State::Active, "active"),
    (State::Starting, "starting"),
    (State::Unreachable, "unreachable"),
    (State::Unmanaged, "unmanaged"),
    (State::Off, "off"),
];

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) requests: IntCounterVec,
    pub(crate) in_flight: IntGaugeVec,
    pub(crate) latency: HistogramVec,
    pub(crate) probe_failures: IntCounterVec,
    pub(crate) expiry: IntGaugeVec,
    state: IntGaugeVec,
}

impl Metrics {
    pub(crate) fn register(registry: &Registry) -> prometheus::Result<Metrics> {
        let counter = |name, help, labels| add(registry, IntCounterVec::new(Opts::new(name, help), labels)?);
        let gauge = |name, help, labels| add(registry, IntGaugeVec::new(Opts::new(name, help), labels)?);
        let buckets = [&[0.0005, 0.001, 0.0025], &prometheus::DEFAULT_BUCKETS[..]].concat();
        let latency = HistogramOpts::new(
            "controller_runtime_webhook_latency_seconds",
            "Time to answer an admission request, by path.",
        );
        Ok(Metrics {
            requests: counter(
                "controller_runtime_webhook_requests_total",
                "Admission requests, by path and HTTP status code.",
                &["webhook", "code"],
            )?,
            in_flight: gauge(
                "controller_runtime_webhook_requests_in_flight",
                "Admission requests being answered, by path.",
                &["webhook"],
            )?,
            latency: add(registry, HistogramVec::new(latency.buckets(buckets), &["webhook"])?)?,
            probe_failures: counter(
                "training_operator_webhook_probe_failures_total",
                "Probes through the API server that did not bring back the webhook's answer, by likely cause.",
                &["cause"],
            )?,
            expiry: gauge(
                "training_operator_webhook_certificate_expiry_timestamp_seconds",
                "When the serving certificate and its CA expire.",
                &["certificate"],
            )?,
            state: gauge(
                "training_operator_webhook_state",
                "1 for the webhook's current state, else 0. Only the leader exports it.",
                &["state"],
            )?,
        })
    }

    pub(crate) fn set_state(&self, current: State) {
        for (state, label) in STATES {
            self.state.with_label_values(&[label]).set((state == current).into());
        }
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> prometheus::Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}
