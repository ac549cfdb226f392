//! `nodeLostAfterSeconds` and `nodeSilentSeconds`: gives up the pods on a node that has fallen silent.

use jiff::{SignedDuration, Timestamp};

use super::facts::Facts;
use super::incident::{Incident, disruption_target};
use crate::model::{Event, Failure, Reason, Replica};
use crate::observed::Pod;

/// Nodes enter and leave an outage of the control plane seconds apart. Kubernetes may taint the first to fall silent
/// and the last to return, and mostly takes that back.
const SECONDS_AFTER_TAINT: i64 = 10;
/// A pod that has made progress within this time is not lost, whatever has become of its kubelet.
const TRAINS_ON: SignedDuration = SignedDuration::from_secs(120);

/// If the pod's node has been silent for longer than the job allows: since when, and a message that says so.
fn loss(facts: &Facts, pod: &Pod) -> Option<(Timestamp, String)> {
    if let Some((seconds, since)) = facts.job.policy.node_silent_seconds().zip(pod.cut_off_since()) {
        let message =
            format!("neither node {} nor the pod's supervisor has been heard for {seconds} s", pod.node);
        return Some((Timestamp::from_second(since.as_second()).ok()?, message));
    }
    let seconds = facts.job.policy.on_failure()?.node_lost_after_seconds?;
    let since = pod.node_silent_since?;
    // The node may have come back since it was read.
    let (read_at, abandoned) = pod.history.node_read_at.zip(pod.history.node_abandoned_since)?;
    let last_progress = pod.pulse().map(|(_, times)| times.silent_since).filter(|time| *time > since);
    let is_over = read_at.duration_since(since).as_secs() >= seconds
        && read_at.duration_since(abandoned).as_secs() >= SECONDS_AFTER_TAINT
        && last_progress.is_none_or(|time| facts.now.duration_since(time) > TRAINS_ON);
    is_over.then(|| (since, format!("node {} has not been ready for {seconds} s", pod.node)))
}

/// A notice, if a pod that has yet to start must make way for one on another node. That is no failure.
pub(super) fn stranding(facts: &Facts, pod: &Pod) -> Option<Event> {
    let (_, why) = loss(facts, pod).filter(|_| !pod.started)?;
    Some(Event::warning(
        Reason::NodeLost.to_string(),
        format!("pod {} is replaced before it has started: {why}", pod.name),
    ))
}

/// Rules see such a pod as they see one that Kubernetes evicts from a lost node.
pub(super) fn give_up(facts: &Facts, replica: Replica, pod: &Pod) -> Option<Incident> {
    let (since, message) = loss(facts, pod)?;
    let mut incident = Incident::lost(facts, replica, &pod.name);
    incident.pod_uid = Some(pod.uid.clone());
    incident.conditions = vec![disruption_target()];
    incident.failure = Failure {
        time: Some(since),
        node: pod.node.to_string(),
        reason: Reason::NodeLost,
        message,
        ..incident.failure
    };
    Some(incident)
}
