//! `avoidNodes`: keeps new pods off the nodes that have failed the job.
//!
//! The avoided nodes follow from the recorded failures, so when a first cause is corrected, the blame moves with it.
//! A node that a pod has found unhealthy is among them until it reports no fault.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use training_api::{AvoidNodes, AvoidedNode};

use super::diagnosis;
use crate::build::NodeChoice;
use crate::engine::facts::Facts;
use crate::engine::replicas::ReplicaTable;
use crate::engine::unhealthy_nodes;
use crate::model::{Failure, Reason};

/// Two failures on one node count together if they are no further apart.
const REPEAT_WITHIN: SignedDuration = SignedDuration::from_hours(24);
const AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(6);
/// This can be short, since Kubernetes itself keeps pods off a node while it is lost.
const LOST_NODE_AVOIDED_FOR: SignedDuration = SignedDuration::from_hours(1);

/// From the time at which it fell silent. Kubernetes has marked it by then; until it has, it looks like free room.
const SILENT_NODE_BARRED_FOR: SignedDuration = SignedDuration::from_mins(2);
/// An entry must have an end. It is made again if a pod then comes to the node.
const UNHEALTHY_NODE_BARRED_FOR: SignedDuration = SignedDuration::from_hours(24);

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
    let mut nodes = unhealthy(facts);
    nodes.extend(avoided(facts, &gone));
    nodes.sort_by(|a, b| a.name.cmp(&b.name));
    nodes.dedup_by(|later, first| later.name == first.name);
    nodes.iter().for_each(|node| facts.recheck_at(node.until));
    let is_freed =
        |old: &AvoidedNode| !nodes.iter().any(|node| node.name == old.name && node.barred >= old.barred);
    // A pod's affinity cannot change, so a pending pod that it holds back is replaced. The freed node may be the only
    // one with room, and Karpenter launches no node for a pod that names one.
    let holds_pods_back = |old: &&AvoidedNode| {
        old.barred || facts.job.policy.avoid_nodes() == AvoidNodes::Require || gone.contains_key(&old.name)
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

/// Where the job's new pods should and should not go.
pub(crate) fn choice(facts: &Facts) -> NodeChoice {
    let (policy, cluster) = (&facts.job.policy, facts.cluster);
    let mut choice = NodeChoice::default();
    for node in &facts.state.avoided_nodes {
        let is_barred = node.barred || policy.avoid_nodes() == AvoidNodes::Require;
        if is_barred { &mut choice.barred } else { &mut choice.avoided }.push(node.name.clone());
    }
    let mut suspect = BTreeSet::new();
    if policy.avoid_nodes() != AvoidNodes::Never {
        suspect.extend(cluster.node_memory.suspects_for(&facts.job.namespace, facts.now));
    }
    if policy.leaves_unhealthy_nodes() {
        suspect.extend(cluster.node_health.unhealthy());
    }
    let is_own = |node: &&str| facts.state.avoided_nodes.iter().any(|own| own.name == *node);
    choice.suspect = suspect
        .into_iter()
        .filter(|node| !is_own(node) && !cluster.node_health.is_gone(node))
        .map(String::from)
        .collect();
    choice
}

fn unhealthy(facts: &Facts) -> Vec<AvoidedNode> {
    if !facts.job.policy.leaves_unhealthy_nodes() {
        return Vec::new();
    }
    let reason = Reason::NodeUnhealthy.to_string();
    let stands = |node: &&AvoidedNode| {
        node.reason == reason && node.until > facts.now && !facts.cluster.node_health.is_cleared(&node.name)
    };
    let until = facts.stamp.checked_add(UNHEALTHY_NODE_BARRED_FOR).unwrap_or(facts.stamp);
    let met = facts.present_and_departed_pods().filter(|pod| unhealthy_nodes::is_exposed(facts, pod));
    let met = met.map(|pod| AvoidedNode {
        name: pod.node.to_string(),
        reason: reason.clone(),
        until,
        barred: true,
    });
    facts.state.avoided_nodes.iter().filter(stands).cloned().chain(met).collect()
}

/// The failures that are evidence against their nodes.
pub(crate) fn failures_that_blame_nodes(failures: &[Failure]) -> Vec<&Failure> {
    let (mut all, strikes) = losses_and_strikes(failures.iter());
    all.extend(strikes);
    all.extend(failures.iter().filter(|failure| failure.reason == Reason::NodeUnhealthy));
    all
}

fn losses_and_strikes<'a>(
    failures: impl Iterator<Item = &'a Failure>,
) -> (Vec<&'a Failure>, Vec<&'a Failure>) {
    let may_blame = |failure: &&Failure| {
        !(failure.node.is_empty() || failure.is_survived)
            && (failure.reason.is_loss_of_node() || diagnosis::points_at_node(failure))
    };
    let (lost, mut strikes): (Vec<_>, Vec<_>) =
        failures.filter(may_blame).partition(|it| it.reason.is_loss_of_node());
    let programs_own = programs_own(&strikes);
    strikes.retain(|it| !programs_own.iter().any(|own| is_alike(it, own)));
    (lost, strikes)
}

/// Whether a lost node may still look ready to the scheduler.
fn is_barred_for_silence(facts: &Facts, failure: &Failure) -> bool {
    facts.job.policy.node_silent_seconds().is_some()
        && failure.reason == Reason::NodeLost
        && failure.time.is_some_and(|since| !facts.is_past(since, SILENT_NODE_BARRED_FOR.as_secs()))
}

fn avoided(facts: &Facts, gone: &BTreeMap<String, Timestamp>) -> Vec<AvoidedNode> {
    let has_gone_since =
        |failure: &Failure| gone.get(&failure.node).is_some_and(|gone| failure.time <= Some(*gone));
    let is_meant = |failure: &&Failure| {
        !has_gone_since(failure)
            && (facts.job.policy.avoid_nodes() != AvoidNodes::Never || is_barred_for_silence(facts, failure))
    };
    let (lost, strikes) = losses_and_strikes(facts.state.failures.iter().filter(is_meant));
    let repeats = (0..strikes.len()).filter(|&position| is_repeat(&strikes, position));
    let blamed = (repeats.map(|position| (strikes[position], "RepeatedFailures".into(), AVOIDED_FOR))).chain(
        lost.into_iter().map(|failure| (failure, Reason::NodeLost.to_string(), LOST_NODE_AVOIDED_FOR)),
    );
    let entries = blamed.filter_map(|(failure, reason, span)| {
        let until = failure.time?.checked_add(span).ok().filter(|until| *until > facts.now)?;
        Some(AvoidedNode {
            name: failure.node.clone(),
            reason,
            until,
            barred: is_barred_for_silence(facts, failure),
        })
    });
    let mut entries = Vec::from_iter(entries);
    entries.sort_by(|a, b| (&a.name, b.barred, b.until).cmp(&(&b.name, a.barred, a.until)));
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
