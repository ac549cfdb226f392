//! `leaveUnhealthyNodes`: takes pods off a node that reports a fault.

use training_api::kueue::TOPOLOGY_GATE;
use training_api::supervision::Phase;

use super::completion;
use super::facts::Facts;
use super::incident::{Incident, disruption_target};
use crate::model::{Event, Failure, Reason, Replica};
use crate::observed::Pod;

/// Why the pod must leave its node, if it must. One whose node is chosen for it would only come back.
pub(super) fn reason_to_leave(facts: &Facts, pod: &Pod) -> Option<String> {
    let job = facts.job;
    let sign = facts
        .cluster
        .node_health
        .believed_fault(&pod.node)
        .filter(|_| job.policy.leaves_unhealthy_nodes())?;
    let role = job.replica_of(&pod.name)?.role;
    let is_tied = !job.roles[role].pod.node_name.is_empty()
        || facts.placement.as_ref().is_ok_and(|placement| placement.chooses_nodes(role))
        || job.roles[role].template_json().contains(TOPOLOGY_GATE);
    (!is_tied && !job.roles[role].prepares).then(|| format!("node {} has {sign}", pod.node))
}

/// A pod whose program has finished has nothing left to lose there.
pub(super) fn is_exposed(facts: &Facts, pod: &Pod) -> bool {
    let has_finished =
        pod.report().is_some_and(|it| it.phase == Phase::Finished && it.attempt == facts.state.attempt);
    reason_to_leave(facts, pod).is_some() && !has_finished && !completion::has_succeeded(facts.job, pod)
}

/// A notice, if a pod that has yet to start must make way for one on another node. That is no failure.
pub(super) fn stranding(facts: &Facts, pod: &Pod) -> Option<Event> {
    let why = reason_to_leave(facts, pod).filter(|_| !pod.started)?;
    Some(Event::warning(
        Reason::NodeUnhealthy.to_string(),
        format!("pod {} is replaced before it has started: {why}", pod.name),
    ))
}

/// `own` is what has befallen the pod otherwise. That stands, unless it is only the exit after the save for this move.
pub(super) fn leave(facts: &Facts, replica: Replica, pod: &Pod, own: Option<Incident>) -> Option<Incident> {
    let saving = facts.current_save();
    let is_due = pod.started
        && is_exposed(facts, pod)
        && own.as_ref().is_none_or(|it| saving.is_some() && !it.is_disruption);
    let Some(message) = reason_to_leave(facts, pod).filter(|_| is_due) else { return own };
    let mut incident = Incident::lost(facts, replica, &pod.name);
    (incident.pod_uid, incident.conditions) = (Some(pod.uid.clone()), vec![disruption_target()]);
    incident.failure = Failure {
        time: saving.map(|it| it.since).or(Some(facts.stamp)),
        node: pod.node.to_string(),
        reason: Reason::NodeUnhealthy,
        message,
        ..incident.failure
    };
    Some(incident)
}
