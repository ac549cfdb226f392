//! The resources that a gang needs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use crate::model::{Job, PodView, Resources, Role};
use crate::quantity::Amount;

pub(super) type Amounts = BTreeMap<String, Amount>;

/// The requests of the first `members` pods, taken by priority and then in the kind's order.
pub(super) fn of_gang(job: &Job, priorities: &HashMap<String, i32>, members: i32) -> Amounts {
    let mut roles: Vec<_> = job.roles.iter().filter(|role| !role.is_created_when_ready).collect();
    roles.sort_by_key(|role| Reverse(priorities.get(&role.pod.priority_class_name).copied().unwrap_or(0)));
    let mut left = u32::try_from(members).unwrap_or(0);
    of_pods(roles.into_iter().map(|role| {
        let count = role.replicas.min(left);
        left -= count;
        (role, count)
    }))
}

/// The requests of so many pods of each role.
pub(super) fn of_pods<'a>(counts: impl Iterator<Item = (&'a Role, u32)>) -> Amounts {
    let mut total = Amounts::new();
    for (role, count) in counts.filter(|(_, count)| *count > 0) {
        let requests = pod_requests(&role.pod).into_iter();
        add(&mut total, requests.map(|(name, amount)| (name, amount.times(count))).collect());
    }
    total
}

/// What the scheduler reserves: the larger of the init and running stages, plus overhead.
fn pod_requests(pod: &PodView) -> Amounts {
    let (mut running, mut peak) = (Amounts::new(), Amounts::new());
    for container in &pod.init_containers {
        let mut stage = running.clone();
        add(&mut stage, requests(&container.resources));
        if container.restart_policy == "Always" {
            running.clone_from(&stage);
        }
        raise(&mut peak, stage);
    }
    for container in &pod.containers {
        add(&mut running, requests(&container.resources));
    }
    raise(&mut peak, running);
    // Requests for the whole pod replace its containers'; limits stand in only where those have none.
    peak.extend(amounts(&pod.resources.requests));
    for (name, limit) in amounts(&pod.resources.limits) {
        peak.entry(name).or_insert(limit);
    }
    add(&mut peak, amounts(&pod.overhead));
    peak
}

/// A limit stands in for a missing request.
fn requests(resources: &Resources) -> Amounts {
    let mut requests = amounts(&resources.limits);
    requests.extend(amounts(&resources.requests));
    requests
}

fn amounts(quantities: &BTreeMap<String, Value>) -> Amounts {
    quantities
        .iter()
        .filter_map(|(name, quantity)| Some((name.clone(), Amount::from_json(quantity)?)))
        .collect()
}

fn add(total: &mut Amounts, more: Amounts) {
    for (name, amount) in more {
        let sum = total.entry(name).or_default();
        *sum = sum.plus(amount);
    }
}

fn raise(peak: &mut Amounts, other: Amounts) {
    for (name, amount) in other {
        let highest = peak.entry(name).or_insert(amount);
        if amount.nanos > highest.nanos {
            *highest = amount;
        }
    }
}
