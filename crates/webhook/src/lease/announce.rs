//! Tells people that the webhook is out of reach: in the log, and in an Event on the operator's pod.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Api, ObjectMeta, PostParams};
use tracing::{debug, error, info};

use super::cause::{Cause, ProbeFailure};
use crate::{Config, describe};

/// Events expire after an hour, so a lasting fault is announced again.
const REMINDER_PERIOD: Duration = Duration::from_secs(600);
/// A new cause is news, but one that alternates with another must not flood the log.
const NEW_CAUSE_PERIOD: Duration = Duration::from_secs(10);

pub(super) struct Announcer<'a> {
    client: kube::Client,
    config: &'a Config,
    announced: Option<(Cause, Instant)>,
}

impl<'a> Announcer<'a> {
    pub(super) fn new(client: kube::Client, config: &'a Config) -> Self {
        Announcer { client, config, announced: None }
    }

    pub(super) fn unreachable(&mut self, failure: &ProbeFailure) {
        let period = |cause| if cause == failure.cause { REMINDER_PERIOD } else { NEW_CAUSE_PERIOD };
        if self.announced.is_some_and(|(cause, at)| at.elapsed() < period(cause)) {
            return;
        }
        self.announced = Some((failure.cause, Instant::now()));
        let effect = match self.config.lease {
            Some(_) => "Jobs are still admitted, checked by the CRDs and the controller.",
            None => "With --webhook-lease-seconds=0, new jobs may be refused until this is cured.",
        };
        let message = format!(
            "The API server does not reach the webhook: {}. {effect} Run `training-operator doctor`.",
            failure.cause.explanation()
        );
        error!(cause = failure.cause.label(), error = failure.detail, "{message}");
        self.publish("Warning", "WebhookUnreachable", format!("{message} The error was: {}", failure.detail));
    }

    pub(super) fn reachable(&mut self) {
        if self.announced.take().is_some() {
            let message = "The API server reaches the webhook again.";
            info!("{message}");
            self.publish("Normal", "WebhookRestored", message.into());
        }
    }

    /// In the background, so that no probe waits for it.
    fn publish(&self, severity: &str, reason: &str, message: String) {
        let Config { namespace, pod, .. } = self.config;
        let now = Some(Time(Timestamp::now()));
        let mut event = Event {
            metadata: ObjectMeta { generate_name: Some(format!("{pod}.")), ..ObjectMeta::default() },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace: Some(namespace.clone()),
                name: Some(pod.clone()),
                ..ObjectReference::default()
            },
            type_: Some(severity.into()),
            reason: Some(reason.into()),
            message: Some(message),
            source: Some(EventSource { component: Some("training-operator".into()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        let pods = Api::<Pod>::namespaced(self.client.clone(), namespace);
        let events = Api::<Event>::namespaced(self.client.clone(), namespace);
        let pod = pod.clone();
        tokio::spawn(async move {
            // `kubectl describe` finds a pod's Events by its UID.
            event.involved_object.uid = pods.get_metadata(&pod).await.ok().and_then(|pod| pod.metadata.uid);
            if let Err(error) = events.create(&PostParams::default(), &event).await {
                debug!(error = describe(error), "cannot write an Event about the webhook");
            }
        });
    }
}
