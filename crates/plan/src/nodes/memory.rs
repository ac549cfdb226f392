//! What the failures of all jobs say about nodes. It is stored as a ConfigMap with one key for each node.
//!
//! A program can fake any failure of its own, so such evidence counts in its namespace alone until others agree.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::MOST_NAMED;

const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);
const SUSPECT_FOR: SignedDuration = SignedDuration::from_hours(6);
const SUSPECT_AFTER_ONE_LOSS: SignedDuration = SignedDuration::from_hours(1);
/// The jobs on a node notice its loss at different times.
const ONE_LOSS: SignedDuration = SignedDuration::from_mins(10);
/// So that the ConfigMap stays below its limit of 1 MiB, even with the longest names.
const MOST_EVIDENCE: usize = 1500;

/// One failure that points at a node.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Evidence {
    pub time: Timestamp,
    pub namespace: String,
    pub kind: String,
    pub job: String,
    pub reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// Kubernetes or the node itself told of it, so no tenant can have faked it.
    pub from_cluster: bool,
    /// What the job lost to the stall, the recovery and repeated steps.
    pub lost_seconds: i64,
}

impl Evidence {
    fn is_of_same_failure(&self, other: &Evidence) -> bool {
        (self.time, &self.namespace, &self.kind, &self.job)
            == (other.time, &other.namespace, &other.kind, &other.job)
    }
}

/// What one write of a job's status changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Lesson {
    pub(crate) node: String,
    pub(crate) evidence: Evidence,
    pub(crate) change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    Add,
    /// The job has found another cause, or the failure has followed the program to another node.
    Withdraw,
    AddCost,
}

/// Whose jobs avoid a node, and until when.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Suspicion {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub everywhere_until: Option<Timestamp>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub namespaces: BTreeMap<String, Timestamp>,
}

impl Suspicion {
    pub fn until(&self) -> Option<Timestamp> {
        self.namespaces.values().copied().max().max(self.everywhere_until)
    }

    fn of(evidence: &[Evidence], now: Timestamp) -> Suspicion {
        let end = |time: Timestamp, span| time.checked_add(span).ok().filter(|end| *end > now);
        let mut told = BTreeMap::<&str, Vec<Timestamp>>::new();
        for it in evidence.iter().filter(|it| !it.from_cluster) {
            told.entry(&it.namespace).or_default().push(it.time);
        }
        let latest = |times: &Vec<Timestamp>| times.iter().copied().max();
        let accusers = || told.iter().filter(|(_, times)| times.len() >= 2);
        // The second latest namespace dates an agreement, so that one alone cannot keep it alive.
        let mut latest_of_each = Vec::from_iter(told.values().filter_map(latest));
        latest_of_each.sort();
        let agreed = latest_of_each.iter().nth_back(1).filter(|_| accusers().count() >= 2 || told.len() >= 3);

        let losses = || evidence.iter().filter(|it| it.from_cluster).map(|it| it.time);
        let lost = losses().min().zip(losses().max()).and_then(|(first, last)| {
            end(
                last,
                if last.duration_since(first) > ONE_LOSS { SUSPECT_FOR } else { SUSPECT_AFTER_ONE_LOSS },
            )
        });
        Suspicion {
            everywhere_until: lost.max(agreed.and_then(|time| end(*time, SUSPECT_FOR))),
            namespaces: accusers()
                .filter_map(|(namespace, times)| {
                    Some((namespace.to_string(), end(latest(times)?, SUSPECT_FOR)?))
                })
                .collect(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeMemory(BTreeMap<String, Vec<Evidence>>);

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct StoredNode {
    evidence: Vec<Evidence>,
}

impl NodeMemory {
    /// A value that cannot be read counts as cleared.
    pub fn from_data(data: &BTreeMap<String, String>) -> NodeMemory {
        let read = |text| serde_json::from_str::<StoredNode>(text).ok().filter(|it| !it.evidence.is_empty());
        NodeMemory(
            data.iter().filter_map(|(node, text)| Some((node.clone(), read(text)?.evidence))).collect(),
        )
    }

    pub fn to_data(&self) -> BTreeMap<String, String> {
        let write =
            |evidence: &Vec<Evidence>| serde_json::to_string(&StoredNode { evidence: evidence.clone() });
        self.0.iter().filter_map(|(node, evidence)| Some((node.clone(), write(evidence).ok()?))).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn nodes(&self, now: Timestamp) -> impl Iterator<Item = (&str, &[Evidence], Suspicion)> {
        self.0.iter().map(move |(node, evidence)| (&**node, &**evidence, Suspicion::of(evidence, now)))
    }

    /// What jobs of this namespace avoid. A namespace's own suspects cannot crowd out those of the cluster.
    pub(crate) fn suspects_for(&self, namespace: &str, now: Timestamp) -> Vec<&str> {
        let ranked = self
            .nodes(now)
            .map(|(node, _, it)| ((it.everywhere_until, it.namespaces.get(namespace).copied()), node));
        let mut ranked = Vec::from_iter(ranked.filter(|(rank, _)| *rank != (None, None)));
        ranked.sort();
        ranked.into_iter().rev().take(MOST_NAMED).map(|(_, node)| node).collect()
    }

    pub fn learn(&mut self, Lesson { node, evidence, change }: &Lesson) {
        let known = self.0.entry(node.clone()).or_default();
        match (change, known.iter().position(|it| it.is_of_same_failure(evidence))) {
            (Change::Add, None) => known.push(evidence.clone()),
            (Change::Withdraw, Some(position)) => _ = known.remove(position),
            (Change::AddCost, Some(at)) => {
                known[at].lost_seconds = known[at].lost_seconds.saturating_add(evidence.lost_seconds)
            }
            _ => {}
        }
        self.0.retain(|_, evidence| !evidence.is_empty());
        if self.0.values().map(Vec::len).sum::<usize>() > MOST_EVIDENCE {
            self.make_room();
        }
    }

    /// The namespace with the most evidence loses its oldest, so that none can push out another's.
    fn make_room(&mut self) {
        let mut counts = HashMap::<&str, usize>::new();
        self.0.values().flatten().for_each(|it| *counts.entry(&it.namespace).or_default() += 1);
        let all = self.0.iter().flat_map(|(node, evidence)| evidence.iter().map(move |it| (node, it)));
        if let Some((node, oldest)) =
            all.max_by_key(|(_, it)| (counts[&*it.namespace], std::cmp::Reverse(it.time)))
        {
            self.learn(&Lesson { node: node.clone(), evidence: oldest.clone(), change: Change::Withdraw });
        }
    }

    /// A new node may come under the name of one that has gone.
    pub fn forget_old(&mut self, is_gone: impl Fn(&str) -> bool, now: Timestamp) {
        self.0.retain(|node, evidence| {
            evidence.retain(|it| now.duration_since(it.time) < KEPT_FOR);
            !evidence.is_empty() && !is_gone(node)
        });
    }
}

#[cfg(test)]
mod tests;
