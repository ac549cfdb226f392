//! `nodeLostAfterSeconds` and `avoidNodes`.
//!
//! The avoided nodes follow from the recorded failures alone, so a first cause that is corrected takes its blame
//! with it.

use jiff::{SignedDuration, Timestamp};
use training_api::{AvoidNodes, AvoidedNode};

use super::incident::{Incident, NODE_LOST, disruption_target};
use super::pass::Pass;
use super::replicas::ReplicaTable;
use super::{News, diagnosis};
use crate::model::{Event, Failure, Replica};
use crate::observed::Pod;

const LOST: [&str; 3] = [NODE_LOST, "DeletionByTaintManager", "DeletionByPodGC"];
/// When an outage of the control plane ends, Kubernetes may taint a node a moment before that is back too.
const SECONDS_AFTER_TAINT: i64 = 10;
/// A pod that has made progress within this time is not lost, whatever has become of its kubelet.
const TRAINS_ON: SignedDuration = SignedDuration::from_secs(120);
/// Two failures on one node count together if they are no further apart.
const REPEAT_WITHIN: SignedDuration = SignedDuration::from_hours(24);
const AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(6);
/// Kubernetes keeps pods off it for as long as it is away.
const LOST_NODE_AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(1);

/// If the pod's node has been silent for longer than the job allows: since when, and a message that says so.
fn loss(pass: &Pass, pod: &Pod) -> Option<(Timestamp, String)> {
    let seconds = pass.job.policy.on_failure()?.node_lost_after_seconds?;
    let since = pod.node_silent_since?;
    // The node may have come back since it was read.
    let (read_at, abandoned) = pod.history.node_read_at.zip(pod.history.node_abandoned_since)?;
    let last_progress = pod.pulse().map(|(_, times)| times.silent_since).filter(|time| *time > since);
    let is_over = read_at.duration_since(since).as_secs() >= seconds
        && read_at.duration_since(abandoned).as_secs() >= seconds.min(SECONDS_AFTER_TAINT)
        && last_progress.is_none_or(|time| pass.now.duration_since(time) > TRAINS_ON);
    is_over.then(|| (since, format!("node {} has not been ready for {seconds} s", pod.node)))
}

/// Whether a pod that has yet to start must make way for one on another node. That is no failure.
pub(super) fn is_stranded(pass: &mut Pass, pod: &Pod) -> bool {
    let Some((_, why)) = loss(pass, pod).filter(|_| !pod.started) else { return false };
    pass.notices.push(Event::warning(
        NODE_LOST,
        format!("pod {} is replaced before it has started: {why}", pod.name),
    ));
    true
}

/// Rules see such a pod as they see one that Kubernetes evicts from a lost node.
pub(super) fn give_up(pass: &mut Pass, replica: Replica, pod: &Pod) -> Option<Incident> {
    let (since, message) = loss(pass, pod)?;
    let mut incident = Incident::lost(pass, replica, &pod.name);
    incident.pod_uid = Some(pod.uid.clone());
    incident.conditions = vec![disruption_target()];
    incident.failure = Failure {
        time: Some(since),
        node: pod.node.to_string(),
        reason: NODE_LOST.into(),
        message,
        ..incident.failure
    };
    Some(incident)
}

pub(super) fn follow(pass: &mut Pass, replicas: &ReplicaTable) {
    let state = &mut pass.state;
    state.gone_nodes.extend(pass.observed.gone_nodes.iter().cloned());
    state.gone_nodes.retain(|node, _| state.failures.iter().any(|failure| failure.node == *node));
    let avoided = avoided(pass);
    let newly = Vec::from_iter(avoided.iter().filter(|node| is_new(pass, node)).cloned());
    pass.news.extend(newly.into_iter().map(News::Avoiding));
    avoided.iter().for_each(|node| pass.wake_by(node.until));
    let is_freed = |old: &AvoidedNode| !avoided.iter().any(|node| node.name == old.name);
    // A pod's affinity cannot change. The freed node may be the only one with room, and Karpenter launches no node for
    // a pod that names one.
    let held_back = |old: &&AvoidedNode| {
        pass.job.policy.avoid_nodes() == AvoidNodes::Require || pass.state.gone_nodes.contains_key(&old.name)
    };
    if pass.state.avoided_nodes.iter().filter(held_back).any(is_freed) {
        let waiting = replicas.live().filter(|(_, pod)| pod.node.is_empty());
        pass.state.epoch.outdated.extend(waiting.map(|(_, pod)| pod.uid.to_string()));
    }
    pass.must_record |= pass.state.avoided_nodes != avoided;
    pass.state.avoided_nodes = avoided;
}

pub(super) fn newly_avoided(pass: &Pass) -> Vec<AvoidedNode> {
    avoided(pass).into_iter().filter(|node| is_new(pass, node)).collect()
}

fn is_new(pass: &Pass, node: &AvoidedNode) -> bool {
    !pass.state.avoided_nodes.iter().any(|known| known.name == node.name)
}

fn avoided(pass: &Pass) -> Vec<AvoidedNode> {
    if pass.job.policy.avoid_nodes() == AvoidNodes::Never {
        return Vec::new();
    }
    let may_blame = |failure: &&Failure| {
        let has_gone_since =
            pass.state.gone_nodes.get(&failure.node).is_some_and(|gone| failure.time <= Some(*gone));
        !(failure.node.is_empty() || failure.is_survived || has_gone_since)
            && (LOST.contains(&&*failure.reason) || diagnosis::points_at_node(failure))
    };
    let (lost, strikes): (Vec<_>, Vec<_>) =
        pass.state.failures.iter().filter(may_blame).partition(|failure| LOST.contains(&&*failure.reason));
    let programs_own = programs_own(&strikes);
    let strikes = Vec::from_iter(
        strikes.iter().copied().filter(|it| !programs_own.iter().any(|own| is_alike(it, own))),
    );
    let repeats = (0..strikes.len()).filter(|&position| is_repeat(&strikes, position));
    let blamed = (repeats.map(|position| (strikes[position], "RepeatedFailures", AVOIDED_FOR)))
        .chain(lost.into_iter().map(|failure| (failure, NODE_LOST, LOST_NODE_AVOIDED_FOR)));
    let entries = blamed.filter_map(|(failure, reason, span)| {
        let until = failure.time?.checked_add(span).ok().filter(|until| *until > pass.now)?;
        Some(AvoidedNode { name: failure.node.clone(), reason: reason.into(), until })
    });
    let mut entries = Vec::from_iter(entries);
    entries.sort_by(|a, b| (&a.name, b.until).cmp(&(&b.name, a.until)));
    entries.dedup_by(|later, first| later.name == first.name);
    entries
}

fn is_repeat(strikes: &[&Failure], position: usize) -> bool {
    let time = |failure: &Failure| failure.time.unwrap_or(Timestamp::UNIX_EPOCH);
    let this = strikes[position];
    // Pods that fail side by side are one event.
    let is_earlier = |it: &&Failure| it.attempt < this.attempt || it.pod == this.pod;
    let mut before = strikes[..position].iter().filter(|it| it.node == this.node && is_earlier(it));
    before.any(|earlier| time(this).duration_since(time(earlier)) <= REPEAT_WITHIN)
}

fn is_alike(one: &Failure, other: &Failure) -> bool {
    (&one.reason, one.exit_code) == (&other.reason, other.exit_code)
}

/// The errors that came on another node after one had been blamed for their like.
fn programs_own<'a>(strikes: &[&'a Failure]) -> Vec<&'a Failure> {
    let has_followed = |&(position, this): &(usize, &&Failure)| {
        let is_blamed =
            |node: &str| (0..position).any(|at| strikes[at].node == node && is_repeat(strikes, at));
        strikes[..position].iter().any(|it| is_alike(it, this) && it.node != this.node && is_blamed(&it.node))
    };
    strikes.iter().enumerate().filter(has_followed).map(|(_, failure)| *failure).collect()
}
