//! Creates what a running job lacks and removes what it no longer wants.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::Value;
use training_api::ServiceMode;
use training_api::resources::Resource;

use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::{backoff, checkpoint};
use crate::action::{Action, Batch, Source, Verb};
use crate::build::identity::repair_patch;
use crate::build::{Builder, Contents, WantedObject};
use crate::model::{IndexSet, Replica};
use crate::observed::{Pod, Refusal, RefusalCause};

pub(super) fn remove_and_repair(pass: &mut Pass, replicas: &ReplicaTable) {
    let outdated: HashSet<String> = pass.state.epoch.outdated.iter().cloned().collect();
    for (_, pod) in &replicas.leaving {
        // An outdated pod is spared if it has changed since, for it may have started.
        let version = outdated.contains(&*pod.uid).then(|| pod.version.clone());
        remove_pod(pass, pod, version);
    }
    let is_leaving = |pod: &Pod| replicas.leaving.iter().any(|(_, leaving)| leaving.uid == pod.uid);
    let damaged = pass.pods.iter().copied().filter(|pod| pod.owner.is_none() || !pod.is_labelled);
    for pod in Vec::from_iter(damaged.filter(|pod| !is_leaving(pod))) {
        if let Some(replica) = pass.job.replica_of(&pod.name) {
            pass.act_on_pod(pod, Verb::Repair(Box::new(repair_patch(pass.job, replica, &pod.version))));
        }
    }
}

pub(super) fn remove_pod(pass: &mut Pass, pod: &Pod, version: Option<Box<str>>) {
    let uid = pod.uid.clone();
    let Some(asked) = pod.deletion else {
        if !checkpoint::spares(pass, pod) {
            pass.act_on_pod(pod, Verb::Delete { uid, version });
        }
        return;
    };
    let limit = pass.job.policy.force_delete_after_seconds(pod.is_fenced);
    if !pod.node.is_empty() && limit.is_some_and(|seconds| pass.is_past(asked, seconds)) {
        pass.act_on_pod(pod, Verb::ForceDelete { uid, node: pod.node.clone() });
    }
}

pub(super) fn create(pass: &mut Pass, contents: Arc<dyn Contents>, replicas: &ReplicaTable) {
    let Ok(placement) = pass.placement.clone() else { return };
    let builder = Arc::new(Builder {
        job: pass.job.clone(),
        contents,
        settings: pass.cluster.settings.clone(),
        service_mode: pass.state.service_mode.unwrap_or(ServiceMode::PerReplica),
        epoch: pass.state.epoch.number,
        rendezvous: pass.state.epoch.rendezvous,
        attempt: pass.state.attempt,
        operator_certificate: pass
            .cluster
            .listener
            .as_ref()
            .map(|it| it.certificate.clone())
            .unwrap_or_default(),
        avoided_nodes: pass.state.avoided_nodes.iter().map(|node| node.name.clone()).collect(),
        is_inherited: pass.state.epoch.is_inherited,
        placement,
    });
    let is_queued = pass.why_queued().is_some();
    let wanted =
        builder.other_objects(pass.cluster, is_queued, &|replica| replicas.standing(replica).presence());
    remove_unwanted_objects(pass, &builder, &wanted);
    let has_prerequisites = maintain(pass, wanted);
    if is_way_clear(pass, replicas) && has_prerequisites && !is_queued {
        create_pods(pass, &builder, replicas);
    }
    create_services(pass, &builder);
}

fn remove_unwanted_objects(pass: &mut Pass, builder: &Builder, wanted: &[WantedObject]) {
    let shared = builder.service_name(None);
    pass.delete_objects(|object| match (object.resource, builder.service_mode) {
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
fn maintain(pass: &mut Pass, wanted: Vec<WantedObject>) -> bool {
    let mut is_ready = true;
    for wanted in wanted {
        let (resource, name, is_needed) = (wanted.resource, wanted.name.clone(), wanted.comes_before_pods);
        // Binding a Role that is not ours would hand its rights to the launcher.
        if wanted.prerequisite.is_some_and(|first| pass.object(first, &name).is_none()) {
            is_ready &= !is_needed;
        } else if let Some(object) = pass.object(resource, &name) {
            is_ready &= !(is_needed && object.is_terminating);
            let stored = object.body.as_deref().and_then(|body| serde_json::from_str::<Value>(body).ok());
            if let Some(body) = stored.and_then(|stored| wanted.into_update(stored)) {
                pass.actions.push(Action { resource, name, verb: Verb::Update(Box::new(body)) });
            }
        } else if pass.observed.object(resource, &name).is_some() {
            is_ready &= !is_needed;
            if is_needed {
                note_taken_name(pass, resource, name, true);
            }
        } else {
            let action = Action::create(resource, name, Source::Ready(Box::new(wanted.into_new())));
            let is_there = resource.is_only_created() && pass.observed.ledger.is_done(&action, pass.now);
            is_ready &= !is_needed || is_there;
            pass.actions.push(action);
        }
    }
    is_ready
}

/// No two epochs overlap, a repeated restart waits its turn, and no pod is made for a job that may be about to end.
fn is_way_clear(pass: &mut Pass, replicas: &ReplicaTable) -> bool {
    let epoch = pass.state.epoch.number;
    let pending = pass.observed.ledger.pending_creates(pass.now);
    let straggler =
        pending.filter(|(_, of, _)| of.is_some_and(|of| of < epoch)).map(|(.., until)| until).max();
    straggler.inspect(|until| pass.wake_by(*until));
    backoff::is_over(pass) && straggler.is_none() && !replicas.has_old_pods && !pass.is_undecided
}

fn create_pods(pass: &mut Pass, builder: &Arc<Builder>, replicas: &ReplicaTable) {
    let job = pass.job;
    let mut missing: Vec<Vec<bool>> = (0..job.roles.len())
        .map(|role| replicas.of_role(role).iter().map(|it| matches!(it, Standing::NoPod)).collect())
        .collect();
    // A pod that holds the name of a replica without one is somebody else's. Its going wakes the job.
    if pass.pods.len() < pass.observed.pods().len() {
        for pod in pass.observed.pods() {
            if let Some(Replica { role, index }) = job.wanted_replica(&pod.name)
                && std::mem::take(&mut missing[role][index as usize])
            {
                note_taken_name(pass, Resource::Pod, pod.name.to_string(), pod.owner.is_some());
            }
        }
    }
    let (last, first): (Vec<_>, Vec<_>) =
        (0..job.roles.len()).partition(|role| job.roles[*role].awaits_others.is_some());
    let mut is_under_way = false;
    for role in first {
        is_under_way |= add_batch(pass, builder, Resource::Pod, role, &mut missing[role]);
    }
    // Nothing that is refused may hold back a pod, for a gang needs them all.
    let ledger = &pass.observed.ledger;
    let is_role_update =
        |action: &&Action| action.resource == Resource::Role && matches!(action.verb, Verb::Update(_));
    let mut role_updates = pass.actions.iter().filter(is_role_update);
    if !is_under_way
        && role_updates.all(|action| ledger.refusal(action).is_some() || ledger.is_done(action, pass.now))
    {
        let is_ready =
            |standing: &Standing| matches!(standing, Standing::Live(pod) if pod.is_running() && pod.ready);
        let are_others_ready =
            |own| (0..job.roles.len()).all(|role| role == own || replicas.of_role(role).iter().all(is_ready));
        for role in
            last.into_iter().filter(|&role| !job.roles[role].is_created_when_ready || are_others_ready(role))
        {
            add_batch(pass, builder, Resource::Pod, role, &mut missing[role]);
        }
    }
}

/// A Service without an owner serves as well as our own, as after a restore from a backup.
fn create_services(pass: &mut Pass, builder: &Arc<Builder>) {
    let job = pass.job;
    if job.description.port.is_none() {
        return;
    }
    let is_shared = builder.service_mode == ServiceMode::Shared;
    let shared = builder.service_name(None);
    let mut missing: Vec<_> = job.roles.iter().map(|role| vec![!is_shared; role.replicas as usize]).collect();
    for service in pass.observed.objects().iter().filter(|object| object.resource == Resource::Service) {
        let replica = job.wanted_replica(&service.name);
        let is_wanted = replica.is_some_and(|it| std::mem::take(&mut missing[it.role][it.index as usize]))
            || (is_shared && *service.name == shared);
        if is_wanted && service.owner.is_some_and(|owner| owner != pass.owner_id) {
            note_taken_name(pass, Resource::Service, service.name.to_string(), true);
        }
    }
    if is_shared && pass.observed.object(Resource::Service, &shared).is_none() {
        pass.actions.push(Action::create(Resource::Service, shared, Source::Service(builder.clone(), None)));
    }
    for (role, missing) in missing.iter_mut().enumerate() {
        add_batch(pass, builder, Resource::Service, role, missing);
    }
}

/// Adds the creates of one role's `missing` indexes, less those that must wait for an earlier write.
/// Returns whether any is on its way, as opposed to refused.
fn add_batch(
    pass: &mut Pass,
    builder: &Arc<Builder>,
    resource: Resource,
    role: usize,
    missing: &mut [bool],
) -> bool {
    if !missing.contains(&true) {
        return false;
    }
    let ledger = &pass.observed.ledger;
    let mut hopeful = missing.iter().filter(|is_missing| **is_missing).count();
    for (name, until, refusal) in ledger.of_names(resource) {
        let replica =
            pass.job.wanted_replica(name).filter(|it| it.role == role && missing[it.index as usize]);
        let Some(replica) = replica else { continue };
        if let Some(refusal) = refusal {
            hopeful -= 1;
            if refusal.cause != RefusalCause::Unknown {
                pass.refused_create.get_or_insert_with(|| (resource, name.into(), refusal.clone()));
            }
        }
        if until > pass.now {
            missing[replica.index as usize] = false;
            pass.wake_by(until);
        }
    }
    let held_until = ledger.role_held_until(resource, role);
    match held_until.filter(|until| *until > pass.now) {
        Some(until) => pass.wake_by(until),
        None => {
            let indexes: IndexSet =
                (0..).zip(&*missing).filter(|(_, it)| **it).map(|(index, _)| index).collect();
            pass.batches.push(Batch { builder: builder.clone(), resource, role, indexes });
        }
    }
    hopeful > 0 && held_until.is_none()
}

fn note_taken_name(pass: &mut Pass, resource: Resource, name: String, has_owner: bool) {
    pass.refused_create.get_or_insert_with(|| {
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
