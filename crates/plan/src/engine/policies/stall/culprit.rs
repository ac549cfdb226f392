//! Names the ranks that hold a job up, from where all its ranks are.

use std::collections::BTreeMap;

use jiff::Timestamp;
use training_api::supervision::{Examination, Suspicion};

use crate::engine::facts::Facts;
use crate::engine::incident;
use crate::model::{Failure, Reason};
use crate::observed::Pod;
use crate::text;

const PLACES_NAMED: usize = 4;
const MEMBERS_NAMED: u32 = 4;

/// The stall as it is recorded. `waiting` are ranks that are known to have waited for others, wherever they are.
pub(crate) fn describe(
    facts: &Facts,
    found: &[(&Pod, &Examination)],
    waiting: &[i32],
    since: Timestamp,
    headline: &str,
) -> Option<Failure> {
    let groups = group(found, waiting);
    let culprit = match &groups[..] {
        [first, second, ..] if first.oddness() == second.oddness() => None,
        // Of ranks that all wait, only one that lags behind can be blamed.
        [first, second, ..] if first.suspicion == Suspicion::Waiting => {
            (first.steps < second.steps).then_some(first)
        }
        [only] if only.suspicion != Suspicion::Stopped && facts.job.total_replicas() > 1 => None,
        groups => groups.first().filter(|first| first.suspicion != Suspicion::Waiting),
    };
    let pod = culprit.map(|group| group.pods[0]).or(found.first().map(|(pod, _)| *pod))?;
    let is_on_one_node = culprit.is_some_and(|group| group.pods.iter().all(|other| other.node == pod.node));
    let places = Vec::from_iter(groups.iter().take(PLACES_NAMED).map(Group::describe)).join("; ");
    Some(Failure {
        time: Timestamp::from_second(since.as_second()).ok(),
        node: if is_on_one_node { pod.node.to_string() } else { String::new() },
        rank: culprit.and_then(|group| group.ranks.first().copied()),
        message: text::head(&format!("{headline}: {places}")),
        ..incident::failure(facts, &pod.name, Reason::Stalled)
    })
}

/// The processes of the whole job that are at one place.
struct Group<'a> {
    place: &'a str,
    suspicion: Suspicion,
    /// The fewest steps that any of these processes has made.
    steps: Option<u64>,
    count: u32,
    ranks: Vec<i32>,
    pods: Vec<&'a Pod>,
}

/// The likeliest to hold the others up comes first.
fn group<'a>(found: &[(&'a Pod, &'a Examination)], waiting: &[i32]) -> Vec<Group<'a>> {
    let mut groups = BTreeMap::new();
    for (pod, place) in found.iter().flat_map(|(pod, it)| it.places.iter().map(move |place| (*pod, place))) {
        let group = groups.entry(&place.text).or_insert(Group {
            place: &place.text,
            suspicion: place.suspicion,
            steps: place.steps,
            count: 0,
            ranks: Vec::new(),
            pods: Vec::new(),
        });
        group.count = group.count.saturating_add(place.count);
        group.steps = group.steps.min(place.steps);
        if place.ranks.iter().any(|rank| waiting.contains(rank)) {
            group.suspicion = Suspicion::Waiting;
        }
        group.ranks.extend(&place.ranks);
        group.pods.push(pod);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    if groups.iter().any(|group| group.steps.is_none()) {
        groups.iter_mut().for_each(|group| group.steps = None);
    }
    groups.sort_by_key(Group::oddness);
    groups
}

impl Group<'_> {
    /// Lower is likelier to be the culprit. Steps count because, on GPUs, waiting ranks are often a step ahead.
    fn oddness(&self) -> (Suspicion, Option<u64>, u32) {
        (self.suspicion, self.steps, self.count)
    }

    fn describe(&self) -> String {
        let (noun, mut names) = match self.ranks.is_empty() {
            true => ("pod", Vec::from_iter(self.pods.iter().map(|pod| pod.name.to_string()))),
            false => ("rank", self.ranks.iter().map(i32::to_string).collect()),
        };
        let count = if self.ranks.is_empty() { names.len() as u32 } else { self.count };
        names.sort_by_key(|name| (name.len(), name.clone()));
        match count {
            1 => format!("{noun} {} is {}", names[0], self.place),
            ..=MEMBERS_NAMED => format!("{noun}s {} are {}", names.join(", "), self.place),
            _ => format!("{count} {noun}s are {}", self.place),
        }
    }
}
