//! `failurePolicy.spares`: keeps the spares, and has one give way to each replica that needs a node.
//!
//! ```text
//! a replica needs a node ──▶ a guard joins a spare ──▶ the spare goes ──▶ the replica is placed ──▶ the guard goes
//! ```
//!
//! Nothing of this is stored. Each step follows from the pods that exist.

use std::collections::BTreeSet;

use training_api::resources::Resource;
use training_api::{Maker, kueue};

use super::Writes;
use crate::action::{Action, Source, Verb};
use crate::build::{Builder, spare};
use crate::engine::facts::Facts;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::model::{Job, Reason, Replica};
use crate::observed::{Pod, Refusal, RefusalCause};

/// How long new pods wait for a spare to leave its node.
const HAND_OVER_SECONDS: i64 = 10;
/// A spare that a kubelet keeps turning away is tried again this often.
const RETRY_SECONDS: i64 = 30;

/// Why a job that asks for spares can have none, if it cannot.
pub(crate) fn why_impossible(facts: &Facts) -> Option<&'static str> {
    let job = facts.job;
    let position = job.role_of_spares().filter(|_| job.policy.spares() > 0)?;
    let (role, placement) = (&job.roles[position], facts.placement.as_ref().ok()?);
    let is_queued = job.label(kueue::QUEUE).is_some()
        || job.maker == Maker::AppWrapper
        || role.template_json().contains(kueue::PREFIX);
    if is_queued && !placement.is_from_admission() {
        Some(
            "the job has no spares, since the operator did not make its Workload and Kueue would not count them",
        )
    } else if placement.chooses_nodes(position) || !role.pod.node_name.is_empty() {
        Some("the job has no spares, since Kueue or its template chooses the node of each replica")
    } else {
        None
    }
}

fn wanted(facts: &Facts) -> u32 {
    if why_impossible(facts).is_some() { 0 } else { facts.job.policy.spares() }
}

fn guards<'a>(facts: &Facts<'a>) -> impl Iterator<Item = &'a Pod> + use<'a> {
    facts.spares().filter(|pod| spare::is_guard(&pod.name))
}

fn spares<'a>(facts: &Facts<'a>) -> impl Iterator<Item = &'a Pod> + use<'a> {
    facts.spares().filter(|pod| !spare::is_guard(&pod.name))
}

fn guard_of<'a>(facts: &Facts<'a>, pod: &Pod) -> Option<&'a Pod> {
    guards(facts).find(|guard| guard.node == pod.node && *guard.name == spare::name_of_guard(&pod.name))
}

/// A spare is of no use on a node that its replica would shun.
fn barred_nodes(facts: &Facts) -> Vec<String> {
    let avoided = facts.state.avoided_nodes.iter().map(|node| &*node.name);
    let unhealthy =
        facts.cluster.node_health.unhealthy().filter(|_| facts.job.policy.leaves_unhealthy_nodes());
    BTreeSet::from_iter(avoided.chain(unhealthy)).into_iter().map(String::from).collect()
}

fn holds_node(pod: &Pod, barred: &[String]) -> bool {
    !(pod.node.is_empty()
        || pod.is_finished()
        || pod.is_node_silent
        || barred.iter().any(|node| **node == *pod.node))
}

pub(crate) fn count_ready(facts: &Facts) -> Option<i32> {
    (facts.job.policy.spares() > 0).then(|| {
        let barred = barred_nodes(facts);
        spares(facts).filter(|pod| pod.is_running() && holds_node(pod, &barred)).count() as i32
    })
}

pub(crate) fn reserved_nodes(facts: &Facts) -> Vec<String> {
    guards(facts).filter(|guard| !guard.is_finished()).map(|guard| guard.node.to_string()).collect()
}

fn lacks_node(standing: &Standing) -> bool {
    match standing {
        Standing::NoPod | Standing::Leaving(_) => true,
        Standing::Live(pod) => pod.node.is_empty(),
        _ => false,
    }
}

/// Whether a replica that lacks a node cannot expect to get its last one back, or any other.
fn needs_spare(facts: &Facts, replicas: &ReplicaTable, replica: Replica, barred: &[String]) -> bool {
    let (name, standing) = (facts.job.pod_name(replica), replicas.standing(replica));
    let is_unschedulable = standing.pod().and_then(|pod| pod.condition("PodScheduled", "False"));
    let is_over_quota = |(of, _, refusal): (&str, _, Option<&Refusal>)| {
        of == name && refusal.is_some_and(|it| it.cause == RefusalCause::Quota)
    };
    let mut failures =
        facts.state.failures.iter().filter(|it| it.attempt.saturating_add(1) >= facts.state.attempt);
    let was_driven_off = failures.rfind(|it| it.pod == name).is_some_and(|failure| {
        barred.contains(&failure.node)
            || failure.reason.is_loss_of_node()
            || failure.reason.is_kubelets_disruption()
            || matches!(failure.reason, Reason::Drained | Reason::PreemptedByScheduler)
    });
    was_driven_off
        || is_unschedulable.is_some_and(|it| it.reason == "Unschedulable")
        || standing.pod().is_some_and(|pod| barred.iter().any(|node| **node == *pod.node))
        || facts.observed.ledger.of_names(Resource::Pod).any(is_over_quota)
}

fn remove(pod: &Pod, writes: &mut Writes) {
    let uid = pod.uid.clone();
    let verb = match pod.deletion {
        None => Verb::Delete { uid, version: None },
        // It runs nothing, so it need not wait for its kubelet.
        Some(_) if pod.is_node_silent => Verb::ForceDelete { uid, node: pod.node.clone(), is_cut_off: false },
        Some(_) => return,
    };
    writes.optional.push(Action { resource: Resource::Pod, name: pod.name.to_string(), verb });
}

pub(crate) fn remove_all(facts: &Facts, writes: &mut Writes) {
    facts.spares().for_each(|pod| remove(pod, writes));
}

fn is_wanted_name(job: &Job, count: u32, name: &str) -> bool {
    (0..count).any(|index| spare::name(job, index) == name)
}

/// Returns whether new pods should wait a moment, because a node is about to be freed for them.
pub(crate) fn keep(facts: &Facts, builder: &Builder, replicas: &ReplicaTable, writes: &mut Writes) -> bool {
    let (job, count) = (facts.job, wanted(facts));
    let Some(role) = job.role_of_spares().filter(|_| count > 0) else {
        remove_all(facts, writes);
        return false;
    };
    let barred = barred_nodes(facts);
    let homeless = Vec::from_iter(job.replicas().filter(|it| lacks_node(&replicas.standing(*it))));
    let is_due =
        |pod: &Pod| pod.spare_since.as_deref().is_some_and(|since| facts.is_past(*since, RETRY_SECONDS));
    let must_go = |pod: &Pod| match () {
        () if !is_wanted_name(job, count, &pod.name) || pod.owner.is_none() => true,
        () if pod.template_hash != Some(job.roles[role].template_hash) => true,
        () if pod.is_finished() => is_due(pod),
        // It must not take the room that a replica needs, and its affinity cannot change.
        () if pod.node.is_empty() => {
            !homeless.is_empty() || pod.spec_hash != Some(spare::hash_of_nodes(&barred))
        }
        () => !holds_node(pod, &barred) || guard_of(facts, pod).is_some(),
    };
    let (going, staying): (Vec<_>, Vec<_>) =
        spares(facts).partition(|pod| pod.deletion.is_some() || must_go(pod));
    going.iter().for_each(|pod| remove(pod, writes));

    let training = || homeless.iter().filter(|replica| job.trains(replica.role));
    if training().next().is_some() {
        let needed =
            training().filter(|it| needs_spare(facts, replicas, **it, &barred)).take(count as usize).count();
        return give_way(facts, builder, role, needed, (&going, &staying), writes);
    }
    guards(facts).for_each(|guard| remove(guard, writes));
    // Replicas come first, and a spare may take no quota that one of them needs.
    let have_all_begun = homeless.is_empty() && !replicas.is_deferred(role) && facts.wait.is_none();
    if have_all_begun && guards(facts).next().is_none() {
        let names = (0..count).map(|index| spare::name(job, index));
        for name in names.filter(|name| facts.observed.uid_of(Resource::Pod, name).is_none()) {
            let pod = builder.spare(&name, role, &barred);
            writes.optional.push(Action::create(Resource::Pod, name, Source::Ready(Box::new(pod))));
        }
    }
    false
}

/// Frees nodes until there is one for each of the `needed`. Returns whether any is yet to be free.
fn give_way(
    facts: &Facts,
    builder: &Builder,
    role: usize,
    needed: usize,
    (going, staying): (&[&Pod], &[&Pod]),
    writes: &mut Writes,
) -> bool {
    let barred = barred_nodes(facts);
    let freeing = Vec::from_iter(going.iter().filter(|pod| holds_node(pod, &barred)));
    let is_taken = |guard: &Pod| {
        let has_come_since =
            |pod: &&Pod| pod.node == guard.node && pod.deletion.is_none() && !pod.is_finished();
        facts.pods.iter().any(has_come_since) && !freeing.iter().any(|pod| pod.node == guard.node)
    };
    let is_free = |guard: &&Pod| {
        holds_node(guard, &barred) && !is_taken(guard) && !freeing.iter().any(|it| it.node == guard.node)
    };
    let under_way = freeing.len() + guards(facts).filter(is_free).count();
    let mut candidates = Vec::from_iter(staying.iter().filter(|pod| holds_node(pod, &barred)));
    candidates.sort_by_key(|pod| (!pod.is_running(), &pod.name));
    let mut is_guard_coming = false;
    for pod in candidates.into_iter().take(needed.saturating_sub(under_way)) {
        let name = spare::name_of_guard(&pod.name);
        let guard = Source::Ready(Box::new(builder.guard(&name, role, &pod.node)));
        let is_name_taken = facts.observed.uid_of(Resource::Pod, &name).is_some();
        let action = Action::create(Resource::Pod, name, guard);
        // A quota or a policy may forbid the guard. The replica then has to compete for the node.
        if is_name_taken || facts.observed.ledger.refusal(&action).is_some() {
            remove(pod, writes);
        } else {
            writes.optional.push(action);
            is_guard_coming = true;
        }
    }
    let is_awaited = |pod: &&&Pod| {
        let asked = guard_of(facts, pod).and_then(|guard| guard.spare_since.as_deref().copied());
        asked.is_some_and(|asked| !facts.is_past(asked, HAND_OVER_SECONDS))
    };
    is_guard_coming || freeing.iter().any(is_awaited)
}
