//! What is known of the nodes of pods that are not ready.
//!
//! Kubernetes marks a silent node's pods by making them unready. One that was unready before, such as a pod that
//! has yet to start, shows no change. So the nodes of those pods are read, and also the marked ones: only a taint on
//! the node says that Kubernetes blames the node, and not its own control plane.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use training_api::AvoidedNode;

use super::pod_object::Condition;
use super::{Observed, Pod};
use crate::model::metadata::time_or_none;

/// Most pods are ready sooner, and cost no request.
const DOUBT_AFTER: SignedDuration = SignedDuration::from_secs(20);

const TAINTS_OF_LOSS: [&str; 3] =
    ["node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready", "node.kubernetes.io/out-of-service"];

/// A node as the API server sends it, with only the fields that we read.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct NodeObject {
    spec: Spec,
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Taint {
    key: String,
    effect: String,
    #[serde(deserialize_with = "time_or_none")]
    time_added: Option<Timestamp>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug)]
pub struct NodeReading {
    pub silent_since: Option<Timestamp>,
    /// Since when Kubernetes has meant to evict its pods. It holds that back while many nodes are silent.
    pub abandoned_since: Option<Timestamp>,
    pub is_gone: bool,
    pub read_at: Timestamp,
}

impl NodeReading {
    /// For a node that is gone or may not be read. Only the marks on its pods are left to go by.
    pub fn of_unknown_node(is_gone: bool, read_at: Timestamp) -> NodeReading {
        NodeReading { silent_since: None, abandoned_since: Some(Timestamp::UNIX_EPOCH), is_gone, read_at }
    }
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
        let taints = self
            .spec
            .taints
            .iter()
            .filter(|it| it.effect == "NoExecute" && TAINTS_OF_LOSS.contains(&&*it.key));
        NodeReading {
            silent_since: silence.and_then(|ready| ready.last_transition_time),
            abandoned_since: silence
                .and(taints.map(|it| it.time_added.unwrap_or(Timestamp::UNIX_EPOCH)).min()),
            is_gone: false,
            read_at,
        }
    }
}

impl Pod {
    fn is_node_in_doubt(&self, now: Timestamp) -> bool {
        (self.is_node_silent && !self.is_finished())
            || self.unready_since.is_some_and(|since| now.duration_since(since) >= DOUBT_AFTER)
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
            if pod.unready_since.is_some() {
                (pod.is_node_silent, pod.node_silent_since) =
                    (reading.silent_since.or(pod.cut_off_since()).is_some(), reading.silent_since);
            }
            (pod.history.node_read_at, pod.history.node_abandoned_since) =
                (Some(reading.read_at), reading.abandoned_since);
        }
        matters
    }

    /// The nodes of supervisors that have lost their connection.
    pub fn nodes_of_disconnected(&self) -> impl Iterator<Item = &str> {
        self.pods.iter().filter(|pod| pod.disconnected_since().is_some()).map(|pod| &*pod.node)
    }

    /// `renewals` has for some nodes the last time at which each may have been heard, as known at `read_at`. Returns
    /// whether a plan could now come out differently.
    pub fn saw_leases(
        &mut self,
        renewals: &HashMap<Box<str>, Timestamp>,
        allowed_seconds: i64,
        read_at: Timestamp,
    ) -> bool {
        let mut matters = false;
        for pod in &mut self.pods {
            let Some((lost, renewed)) = pod.disconnected_since().zip(renewals.get(&pod.node)) else {
                continue;
            };
            let since = Some(lost.max(*renewed))
                .filter(|it| read_at.duration_since(*it).as_secs() >= allowed_seconds);
            if since.is_some() != pod.cut_off_since().is_some() {
                pod.supervision.get_or_insert_default().cut_off_since = since;
                pod.is_node_silent = since.or(pod.node_silent_since).is_some();
                matters = true;
            }
        }
        matters
    }

    /// Whether a plan could depend on the health of these nodes.
    pub fn is_concerned_with(&self, nodes: &HashSet<Box<str>>) -> bool {
        !self.spares.is_empty() || self.pods.iter().any(|pod| nodes.contains(&pod.node))
    }

    /// For the nodes that the job avoids. Returns whether a plan could now come out differently.
    pub fn saw_avoided_nodes(
        &mut self,
        avoided: &[AvoidedNode],
        readings: &HashMap<Box<str>, NodeReading>,
    ) -> bool {
        let gone = avoided.iter().filter_map(|node| {
            Some((node.name.clone(), readings.get(&*node.name).filter(|it| it.is_gone)?.read_at))
        });
        self.gone_nodes = gone.collect();
        !self.gone_nodes.is_empty()
    }
}
