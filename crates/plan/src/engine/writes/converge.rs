//! Creates what a running job lacks and removes what it no longer wants.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::Value;
use training_api::ServiceMode;
use training_api::resources::Resource;

use super::{Writes, spares};
use crate::action::{Action, Batch, Source, Verb};
use crate::build::identity::repair_patch;
use crate::build::{Builder, Contents, NodeChoice, WantedObject};
use crate::engine::facts::Facts;
use crate::engine::policies::{avoided_nodes, backoff, checkpoint};
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::model::{IndexSet, Replica};
use crate::observed::{Pod, Refusal, RefusalCause};

pub(crate) fn remove_and_repair(facts: &Facts, replicas: &ReplicaTable, writes: &mut Writes) {
    let outdated: HashSet<String> = facts.state.epoch.outdated.iter().cloned().collect();
    for (_, pod) in &replicas.leaving {
        // An outdated pod is spared if it has changed since, for it may have started.
        let version = outdated.contains(&*pod.uid).then(|| pod.version.clone());
        remove_pod(facts, pod, version, writes);
    }
    let is_leaving = |pod: &Pod| replicas.leaving.iter().any(|(_, leaving)| leaving.uid == pod.uid);
    let damaged = facts.pods.iter().copied().filter(|pod| pod.owner.is_none() || !pod.is_labelled);
    for pod in Vec::from_iter(damaged.filter(|pod| !is_leaving(pod))) {
        if let Some(replica) = facts.job.replica_of(&pod.name) {
            writes.act_on_pod(pod, Verb::Repair(Box::new(repair_patch(facts.job, replica, &pod.version))));
        }
    }
}

/// For a job that is suspended or held. Its Services stay while its ranks save.
pub(crate) fn remove_everything(facts: &Facts, writes: &mut Writes) {
    facts.pods.iter().for_each(|pod| remove_pod(facts, pod, None, writes));
    spares::remove_all(facts, writes);
    if !facts.is_saving {
        writes.delete_objects(facts, |object| {
            object.resource == Resource::Service || object.resource.facts().lasts_only_while_running
        });
    }
}

pub(crate) fn remove_pod(facts: &Facts, pod: &Pod, version: Option<Box<str>>, writes: &mut Writes) {
    let uid = pod.uid.clone();
    let Some(asked) = pod.deletion else {
        if !checkpoint::delays_deletion(facts, pod) {
            writes.act_on_pod(pod, Verb::Delete { uid, version });
        }
        return;
    };
    let is_cut_off = pod.cut_off_since().is_some();
    let limit = facts.job.policy.force_delete_after_seconds(pod.is_fenced, is_cut_off);
    if !pod.node.is_empty() && limit.is_some_and(|seconds| facts.is_past(asked, seconds)) {
        writes.act_on_pod(pod, Verb::ForceDelete { uid, node: pod.node.clone(), is_cut_off });
    }
}

pub(crate) fn create(
    facts: &Facts,
    contents: Arc<dyn Contents>,
    replicas: &ReplicaTable,
    writes: &mut Writes,
) {
    let Ok(placement) = facts.placement.clone() else { return };
    let builder = Arc::new(Builder {
        job: facts.job.clone(),
        contents,
        settings: facts.cluster.settings.clone(),
        service_mode: facts.state.service_mode.unwrap_or(ServiceMode::PerReplica),
        epoch: facts.state.epoch.number,
        rendezvous: facts.state.epoch.rendezvous,
        attempt: facts.state.attempt,
        code: facts.state.code.running.clone(),
        operator_certificate: facts
            .cluster
            .listener
            .as_ref()
            .map(|it| it.certificate.clone())
            .unwrap_or_default(),
        nodes: choose_nodes(facts, replicas),
        is_inherited: facts.state.epoch.is_inherited,
        placement,
    });
    let is_queued = facts.why_gang_waits().is_some();
    let wanted =
        builder.other_objects(facts.cluster, is_queued, &|replica| replicas.standing(replica).presence());
    remove_unwanted_objects(facts, &builder, &wanted, writes);
    let has_prerequisites = maintain(facts, wanted, writes);
    let awaits_spare = spares::keep(facts, &builder, replicas, writes);
    if is_way_clear(facts, replicas) && has_prerequisites && !is_queued && !awaits_spare {
        create_pods(facts, &builder, replicas, writes);
    }
    create_services(facts, &builder, writes);
}

/// Most passes make no pod, and need not go through the cluster's suspects.
fn choose_nodes(facts: &Facts, replicas: &ReplicaTable) -> NodeChoice {
    let lacks_spare = facts.spares().count() < facts.job.policy.spares() as usize;
    match lacks_spare || replicas.all().any(|standing| matches!(standing, Standing::NoPod)) {
        true => NodeChoice { reserved: spares::reserved_nodes(facts), ..avoided_nodes::choice(facts) },
        false => NodeChoice::default(),
    }
}

fn remove_unwanted_objects(facts: &Facts, builder: &Builder, wanted: &[WantedObject], writes: &mut Writes) {
    let shared = builder.service_name(None);
    writes.delete_objects(facts, |object| match (object.resource, builder.service_mode) {
        (Resource::Service, _)
            if wanted.iter().any(|it| it.resource == Resource::Service && *it.name == *object.name) =>
        {
            false
        }
        (Resource::Service, ServiceMode::Shared) => *object.name != shared,
        (Resource::Service, ServiceMode::PerReplica) => builder.job.wanted_replica(&object.name).is_none(),
        (resource, _) => {
            resource.facts().lasts_only_while_running
                && !wanted.iter().any(|wanted| wanted.resource == resource)
        }
    });
}

/// Returns whether all that pods need exists.
fn maintain(facts: &Facts, wanted: Vec<WantedObject>, writes: &mut Writes) -> bool {
    let mut is_ready = true;
    for wanted in wanted {
        let (resource, name, is_needed) = (wanted.resource, wanted.name.clone(), wanted.comes_before_pods);
        // Binding a Role that is not ours would hand its rights to the launcher.
        if wanted.prerequisite.is_some_and(|first| facts.object(first, &name).is_none()) {
            is_ready &= !is_needed;
        } else if let Some(object) = facts.object(resource, &name) {
            is_ready &= !(is_needed && object.is_terminating);
            let stored = object.body.as_deref().and_then(|body| serde_json::from_str::<Value>(body).ok());
            if let Some(body) = stored.and_then(|stored| wanted.into_update(stored)) {
                writes.single.push(Action { resource, name, verb: Verb::Update(Box::new(body)) });
            }
        } else if facts.observed.object(resource, &name).is_some() {
            is_ready &= !is_needed;
            if is_needed {
                note_taken_name(resource, name, true, writes);
            }
        } else {
            let action = Action::create(resource, name, Source::Ready(Box::new(wanted.into_new())));
            let is_there = resource.is_only_created() && facts.observed.ledger.is_done(&action, facts.now);
            is_ready &= !is_needed || is_there;
            writes.single.push(action);
        }
    }
    is_ready
}

/// No two epochs overlap, a repeated restart waits its turn, and no pod is made for a job that may be about to end.
fn is_way_clear(facts: &Facts, replicas: &ReplicaTable) -> bool {
    let epoch = facts.state.epoch.number;
    let pending = facts.observed.ledger.pending_creates(facts.now);
    let straggler =
        pending.filter(|(_, of, _)| of.is_some_and(|of| of < epoch)).map(|(.., until)| until).max();
    straggler.inspect(|until| facts.recheck_at(*until));
    backoff::is_over(facts) && straggler.is_none() && !replicas.has_old_pods && facts.wait.is_none()
}

fn create_pods(facts: &Facts, builder: &Arc<Builder>, replicas: &ReplicaTable, writes: &mut Writes) {
    let job = facts.job;
    let mut missing: Vec<Vec<bool>> = (0..job.roles.len())
        .map(|role| replicas.of_role(role).iter().map(|it| matches!(it, Standing::NoPod)).collect())
        .collect();
    // If a replica has no pod and yet its name is taken, the pod is not this job's. Its deletion wakes the job.
    if facts.pods.len() < facts.observed.pods().len() {
        for pod in facts.observed.pods() {
            if let Some(Replica { role, index }) = job.wanted_replica(&pod.name)
                && std::mem::take(&mut missing[role][index as usize])
            {
                note_taken_name(Resource::Pod, pod.name.to_string(), pod.owner.is_some(), writes);
            }
        }
    }
    let (last, first): (Vec<_>, Vec<_>) =
        (0..job.roles.len()).partition(|role| job.roles[*role].awaits_others.is_some());
    let mut is_under_way = false;
    for role in first {
        is_under_way |= add_batch(facts, builder, Resource::Pod, role, &mut missing[role], writes);
    }
    // A launcher is made after its Workers and after the Role that names them. A refused write does not hold it
    // back, because a gang starts only when all its pods exist.
    let ledger = &facts.observed.ledger;
    let is_role_update =
        |action: &&Action| action.resource == Resource::Role && matches!(action.verb, Verb::Update(_));
    let mut role_updates = writes.single.iter().filter(is_role_update);
    if !is_under_way
        && role_updates.all(|action| ledger.refusal(action).is_some() || ledger.is_done(action, facts.now))
    {
        let is_ready =
            |standing: &Standing| matches!(standing, Standing::Live(pod) if pod.is_running() && pod.ready);
        let are_others_ready =
            |own| (0..job.roles.len()).all(|role| role == own || replicas.of_role(role).iter().all(is_ready));
        for role in
            last.into_iter().filter(|&role| !job.roles[role].is_created_when_ready || are_others_ready(role))
        {
            add_batch(facts, builder, Resource::Pod, role, &mut missing[role], writes);
        }
    }
}

/// A Service without an owner serves as well as our own, as after a restore from a backup.
fn create_services(facts: &Facts, builder: &Arc<Builder>, writes: &mut Writes) {
    let job = facts.job;
    if job.description.port.is_none() {
        return;
    }
    let is_shared = builder.service_mode == ServiceMode::Shared;
    let shared = builder.service_name(None);
    let mut missing: Vec<_> = job.roles.iter().map(|role| vec![!is_shared; role.replicas as usize]).collect();
    for service in facts.observed.objects().iter().filter(|object| object.resource == Resource::Service) {
        let replica = job.wanted_replica(&service.name);
        let is_wanted = replica.is_some_and(|it| std::mem::take(&mut missing[it.role][it.index as usize]))
            || (is_shared && *service.name == shared);
        if is_wanted && service.owner.is_some_and(|owner| owner != facts.owner_id) {
            note_taken_name(Resource::Service, service.name.to_string(), true, writes);
        }
    }
    if is_shared && facts.observed.object(Resource::Service, &shared).is_none() {
        writes.single.push(Action::create(Resource::Service, shared, Source::Service(builder.clone(), None)));
    }
    for (role, missing) in missing.iter_mut().enumerate() {
        add_batch(facts, builder, Resource::Service, role, missing, writes);
    }
}

/// Adds the creates of one role's `missing` indexes, less those that must wait for an earlier write.
/// Returns whether any is on its way, as opposed to refused.
fn add_batch(
    facts: &Facts,
    builder: &Arc<Builder>,
    resource: Resource,
    role: usize,
    missing: &mut [bool],
    writes: &mut Writes,
) -> bool {
    if !missing.contains(&true) {
        return false;
    }
    let ledger = &facts.observed.ledger;
    let mut hopeful = missing.iter().filter(|is_missing| **is_missing).count();
    for (name, until, refusal) in ledger.of_names(resource) {
        let replica =
            facts.job.wanted_replica(name).filter(|it| it.role == role && missing[it.index as usize]);
        let Some(replica) = replica else { continue };
        if let Some(refusal) = refusal {
            hopeful -= 1;
            if refusal.cause != RefusalCause::Unknown {
                writes.refused_create.get_or_insert_with(|| (resource, name.into(), refusal.clone()));
            }
        }
        if until > facts.now {
            missing[replica.index as usize] = false;
            facts.recheck_at(until);
        }
    }
    let held_until = ledger.role_held_until(resource, role);
    match held_until.filter(|until| *until > facts.now) {
        Some(until) => facts.recheck_at(until),
        None => {
            let indexes: IndexSet =
                (0..).zip(&*missing).filter(|(_, it)| **it).map(|(index, _)| index).collect();
            writes.batches.push(Batch { builder: builder.clone(), resource, role, indexes });
        }
    }
    hopeful > 0 && held_until.is_none()
}

fn note_taken_name(resource: Resource, name: String, has_owner: bool, writes: &mut Writes) {
    writes.refused_create.get_or_insert_with(|| {
        let message = match has_owner {
            true => "the name is taken by an object of an earlier job of this name, which has yet to go",
            false => "the name is taken by an object that belongs to no job; delete that, or rename this job",
        };
        let refusal = Refusal {
            cause: RefusalCause::NameTaken,
            message: message.into(),
            retry_after: SignedDuration::ZERO,
        };
        (resource, name, refusal)
    });
}
