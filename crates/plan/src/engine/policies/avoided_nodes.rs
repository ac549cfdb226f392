//! `avoidNodes`: keeps new pods off the nodes that have failed the job.
//!
//! The avoided nodes follow from the recorded failures alone, so when a first cause is corrected, the blame moves
//! with it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use training_api::{AvoidNodes, AvoidedNode};

use super::diagnosis;
use crate::engine::facts::Facts;
use crate::engine::replicas::ReplicaTable;
use crate::model::{Failure, Reason};

/// Two failures on one node count together if they are no further apart.
const REPEAT_WITHIN: SignedDuration = SignedDuration::from_hours(24);
const AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(6);
/// This can be short, since Kubernetes itself keeps pods off a node while it is lost.
const LOST_NODE_AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(1);

pub(crate) struct Avoidance {
    pub(crate) nodes: Vec<AvoidedNode>,
    /// When each blamed node was found to have left the cluster.
    pub(crate) gone: BTreeMap<String, Timestamp>,
    /// The UIDs of unscheduled pods that still avoid a node which is no longer blamed.
    pub(crate) outdated_pods: Vec<String>,
}

pub(crate) fn review(facts: &Facts, replicas: &ReplicaTable) -> Avoidance {
    let mut gone = facts.state.gone_nodes.clone();
    gone.extend(facts.observed.gone_nodes.iter().cloned());
    gone.retain(|node, _| facts.state.failures.iter().any(|failure| failure.node == *node));
    let nodes = avoided(facts, &gone);
    nodes.iter().for_each(|node| facts.recheck_at(node.until));
    let is_freed = |old: &AvoidedNode| !nodes.iter().any(|node| node.name == old.name);
    // A pod's affinity cannot change, so a pending pod that it holds back is replaced. The freed node may be the only
    // one with room, and Karpenter launches no node for a pod that names one.
    let holds_pods_back = |old: &&AvoidedNode| {
        facts.job.policy.avoid_nodes() == AvoidNodes::Require || gone.contains_key(&old.name)
    };
    let must_replace = facts.state.avoided_nodes.iter().filter(holds_pods_back).any(is_freed);
    let pending = replicas.live().filter(|(_, pod)| must_replace && pod.node.is_empty());
    Avoidance { outdated_pods: pending.map(|(_, pod)| pod.uid.to_string()).collect(), nodes, gone }
}

pub(crate) fn newly_avoided(facts: &Facts) -> Vec<AvoidedNode> {
    avoided(facts, &facts.state.gone_nodes).into_iter().filter(|node| is_new(facts, node)).collect()
}

pub(crate) fn is_new(facts: &Facts, node: &AvoidedNode) -> bool {
    !facts.state.avoided_nodes.iter().any(|known| known.name == node.name)
}

fn avoided(facts: &Facts, gone: &BTreeMap<String, Timestamp>) -> Vec<AvoidedNode> {
    if facts.job.policy.avoid_nodes() == AvoidNodes::Never {
        return Vec::new();
    }
    let may_blame = |failure: &&Failure| {
        let has_gone_since = gone.get(&failure.node).is_some_and(|gone| failure.time <= Some(*gone));
        !(failure.node.is_empty() || failure.is_survived || has_gone_since)
            && (failure.reason.is_loss_of_node() || diagnosis::points_at_node(failure))
    };
    let (lost, strikes): (Vec<_>, Vec<_>) =
        facts.state.failures.iter().filter(may_blame).partition(|failure| failure.reason.is_loss_of_node());
    let programs_own = programs_own(&strikes);
    let strikes = Vec::from_iter(
        strikes.iter().copied().filter(|it| !programs_own.iter().any(|own| is_alike(it, own))),
    );
    let repeats = (0..strikes.len()).filter(|&position| is_repeat(&strikes, position));
    let blamed = (repeats.map(|position| (strikes[position], "RepeatedFailures".into(), AVOIDED_FOR))).chain(
        lost.into_iter().map(|failure| (failure, Reason::NodeLost.to_string(), LOST_NODE_AVOIDED_FOR)),
    );
    let entries = blamed.filter_map(|(failure, reason, span)| {
        let until = failure.time?.checked_add(span).ok().filter(|until| *until > facts.now)?;
        Some(AvoidedNode { name: failure.node.clone(), reason, until })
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

/// Failures that came on a second node after the first was blamed for the same thing. They follow the program.
fn programs_own<'a>(strikes: &[&'a Failure]) -> Vec<&'a Failure> {
    let has_followed = |&(position, this): &(usize, &&Failure)| {
        let is_blamed =
            |node: &str| (0..position).any(|at| strikes[at].node == node && is_repeat(strikes, at));
        strikes[..position].iter().any(|it| is_alike(it, this) && it.node != this.node && is_blamed(&it.node))
    };
    strikes.iter().enumerate().filter(has_followed).map(|(_, failure)| *failure).collect()
}
