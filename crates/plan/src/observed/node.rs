//! What is known of the nodes of pods that are not ready.
//!
//! Kubernetes marks a silent node's pods by making them unready. One that was unready before, such as a pod that
//! has yet to start, shows no change. So the nodes of those pods are read.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::pod_object::Condition;
use super::{Observed, Pod};

/// Most pods are ready sooner, and cost no request.
const DOUBT_AFTER: SignedDuration = SignedDuration::from_secs(20);

/// A node as the API server sends it, with only the fields that we read.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeObject {
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug)]
pub struct NodeReading {
    pub silent_since: Option<Timestamp>,
    pub read_at: Timestamp,
}

impl NodeObject {
    fn readiness(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.kind == "Ready")
    }

    pub fn is_ready(&self) -> bool {
        self.readiness().is_some_and(|ready| ready.status == "True")
    }

    pub fn reading(&self, read_at: Timestamp) -> NodeReading {
        let silence = self.readiness().filter(|_| !self.is_ready());
        NodeReading { silent_since: silence.and_then(|ready| ready.last_transition_time), read_at }
    }
}

impl Pod {
    fn is_node_in_doubt(&self, now: Timestamp) -> bool {
        self.unready_since.is_some_and(|since| now.duration_since(since) >= DOUBT_AFTER)
    }

    /// Its node may be silent without our knowing.
    pub(crate) fn is_node_unread(&self) -> bool {
        self.unready_since.is_some() && self.history.node_read_at.is_none()
    }
}

impl Observed {
    /// The nodes that are worth reading, once for each pod, and when they were last read for it.
    pub fn nodes_in_doubt(&self, now: Timestamp) -> impl Iterator<Item = (&str, Option<Timestamp>)> {
        let pods = self.pods.iter().filter(move |pod| pod.is_node_in_doubt(now));
        pods.map(|pod| (&*pod.node, pod.history.node_read_at))
    }

    /// Returns whether a plan could now come out differently.
    pub fn saw_nodes(&mut self, readings: &HashMap<Box<str>, NodeReading>) -> bool {
        let mut matters = false;
        for pod in &mut self.pods {
            let Some(reading) = readings.get(&pod.node).filter(|it| pod.is_node_in_doubt(it.read_at)) else {
                continue;
            };
            matters |= pod.is_node_unread() || pod.is_node_silent || reading.silent_since.is_some();
            pod.is_node_silent = reading.silent_since.is_some();
            pod.node_silent_since = reading.silent_since;
            pod.history.node_read_at = Some(reading.read_at);
        }
        matters
    }
}
