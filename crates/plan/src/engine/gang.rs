//! The PodGroup of Volcano or scheduler-plugins.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::Value;
use training_api::Job;

use super::Cluster;
use super::pass::Pass;
use crate::build::{Builder, Wanted};
use crate::job::{ParsedJob, PodView, Resources};
use crate::quantity::Amount;
use crate::{GangScheduler, Resource, text};

type Amounts = BTreeMap<String, Amount>;

pub(super) fn pod_group(job: &Job, cluster: &Cluster, builder: &Builder) -> Option<Wanted> {
    let gang = cluster.settings.gang.as_ref()?;
    let spec = &builder.job;
    let policy = spec.policy.run.scheduling_policy.as_ref();
    // scheduler-plugins refuses an empty gang.
    let members =
        policy.and_then(|policy| policy.min_available).unwrap_or(spec.total_replicas().max(1) as i32);
    let resources: Value = match policy.and_then(|policy| policy.min_resources.as_ref()) {
        // PodGroups take no fractions as numbers.
        Some(given) => given
            .iter()
            .filter_map(|(name, amount)| Some((name.clone(), Amount::from_json(&amount.0)?.to_string())))
            .collect(),
        None => gang_requests(spec, cluster, members)
            .into_iter()
            .map(|(name, amount)| (name, amount.to_string()))
            .collect(),
    };
    let annotations: Value = job.metadata.annotations.iter().cloned().collect();
    let group = Wanted::new(builder, Resource::PodGroup, &spec.name)
        .before_pods()
        .initially(&["metadata", "annotations"], annotations)
        .field(&["spec", "minMember"], members)
        .field(&["spec", "minResources"], resources);
    let text = |value: Option<&String>| value.filter(|value| !value.is_empty()).cloned();
    Some(match gang {
        // An administrator may move the group to another queue.
        GangScheduler::Volcano => group
            .initially(
                &["spec", "queue"],
                text(policy.and_then(|policy| policy.queue.as_ref())).unwrap_or("default".into()),
            )
            .field(
                &["spec", "priorityClassName"],
                text(policy.and_then(|policy| policy.priority_class.as_ref())),
            ),
        GangScheduler::SchedulerPlugins { .. } => group.field(
            &["spec", "scheduleTimeoutSeconds"],
            policy.and_then(|policy| policy.schedule_timeout_seconds),
        ),
    })
}

/// Why Volcano has not let the job's pods go yet, if it has not.
pub(super) fn awaited(pass: &Pass) -> Option<String> {
    if pass.cluster.settings.gang != Some(GangScheduler::Volcano) {
        return None;
    }
    let name = &pass.job.metadata.name;
    let body = pass.observed.object(Resource::PodGroup, name).and_then(|group| group.body.as_deref());
    let group: Value = body.and_then(|body| serde_json::from_str(body).ok()).unwrap_or_default();
    let status = &group["status"];
    if !matches!(status["phase"].as_str(), None | Some("" | "Pending")) {
        return None;
    }
    let newest = status["conditions"].as_array().and_then(|conditions| conditions.last());
    let why = newest.and_then(|condition| condition["message"].as_str()).map(|why| format!(": {why}"));
    Some(text::head(&format!("Volcano has not admitted PodGroup {name}{}", why.unwrap_or_default())))
}

/// The requests of the first `members` pods, taken by priority and then in the kind's order.
fn gang_requests(job: &ParsedJob, cluster: &Cluster, members: i32) -> Amounts {
    let mut roles: Vec<_> = job.roles.iter().collect();
    roles.sort_by_key(|role| {
        Reverse(cluster.priorities.get(&role.pod.priority_class_name).copied().unwrap_or(0))
    });
    let mut left = u32::try_from(members).unwrap_or(0);
    let mut total = Amounts::new();
    for role in roles {
        let count = role.replicas.min(left);
        left -= count;
        if count > 0 {
            add(
                &mut total,
                pod_requests(&role.pod)
                    .into_iter()
                    .map(|(name, amount)| (name, amount.times(count)))
                    .collect(),
            );
        }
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
