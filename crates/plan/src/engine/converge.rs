//! Creates what a running job lacks and removes what it no longer wants.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;
use training_api::{Job, ServiceMode};

use super::pass::Pass;
use super::roster::{Roster, Slot};
use super::{Cluster, Event, cleanup, gang};
use crate::action::Source;
use crate::build::{Builder, Wanted};
use crate::job::{Policy, ValidJob};
use crate::{Action, Pod, Resource, Verb};

pub(super) fn remove(pass: &mut Pass, policy: &Policy, roster: &Roster) {
    let outdated: HashSet<String> = pass.tracking.outdated.iter().cloned().collect();
    for (_, pod) in &roster.leaving {
        // An outdated pod is spared if it has changed since, for it may have started.
        let version = outdated.contains(&*pod.uid).then(|| pod.version.clone());
        remove_pod(pass, policy, pod, version);
    }
}

pub(super) fn remove_pod(pass: &mut Pass, policy: &Policy, pod: &Pod, version: Option<Box<str>>) {
    let uid = pod.uid.clone();
    let Some(asked) = pod.deletion else { return pass.act_on_pod(pod, Verb::Delete { uid, version }) };
    let patience = policy.ours.failure_policy.as_ref().and_then(|policy| policy.force_delete_after_seconds);
    if !pod.node.is_empty() && patience.is_some_and(|seconds| pass.is_past(asked, seconds)) {
        pass.act_on_pod(pod, Verb::ForceDelete { uid, node: pod.node.clone() });
    }
}

/// Everything beyond pods and Services.
pub(crate) fn wanted_objects(
    job: &Job,
    cluster: &Cluster,
    builder: &Builder,
    roster: &Roster,
) -> Vec<Wanted> {
    let mut wanted = builder.job.framework.objects(builder, roster);
    wanted.extend(gang::pod_group(job, cluster, builder));
    wanted
}

pub(super) fn create(pass: &mut Pass, job: ValidJob, roster: &Roster) {
    let builder = Arc::new(Builder {
        job,
        settings: pass.cluster.settings.clone(),
        service_mode: pass.tracking.service_mode.unwrap_or(ServiceMode::PerReplica),
        epoch: pass.tracking.epoch,
        attempt: pass.status.attempt.unwrap_or(0),
    });
    let wanted = wanted_objects(pass.job, pass.cluster, &builder, roster);
    remove_unwanted_objects(pass, &builder, &wanted);
    let has_prerequisites = maintain(pass, wanted);
    let may_create_pods = has_prerequisites && gang::awaited(pass).is_none() && is_way_clear(pass, roster);
    if may_create_pods {
        create_pods(pass, &builder, roster);
    }
    for seat in builder.service_seats() {
        let name = builder.service_name(seat);
        if pass.observed.object(Resource::Service, &name).is_none() {
            pass.actions.push(Action::create(
                Resource::Service,
                name,
                Source::Service(builder.clone(), seat),
            ));
        }
    }
}

fn remove_unwanted_objects(pass: &mut Pass, builder: &Builder, wanted: &[Wanted]) {
    let job = &builder.job;
    let shared = builder.service_name(None);
    pass.delete_objects(|object| match (object.resource, builder.service_mode) {
        (Resource::Service, ServiceMode::Shared) => *object.name != shared,
        (Resource::Service, ServiceMode::PerReplica) => {
            !job.seat_of(&object.name).is_some_and(|seat| job.is_wanted(seat))
        }
        _ => {
            cleanup::serves_running_job(object)
                && !wanted.iter().any(|wanted| wanted.resource == object.resource)
        }
    });
}

/// Returns whether all that pods need exists.
fn maintain(pass: &mut Pass, wanted: Vec<Wanted>) -> bool {
    let observed = pass.observed;
    let mut is_ready = true;
    for wanted in wanted {
        let (resource, name, is_needed) = (wanted.resource, wanted.name.clone(), wanted.comes_before_pods);
        // Binding a Role that is not ours would hand its rights to the launcher.
        if wanted.prerequisite.is_some_and(|first| observed.object(first, &name).is_none()) {
            is_ready &= !is_needed;
        } else if let Some(object) = observed.object(resource, &name) {
            is_ready &= !(is_needed && object.is_terminating);
            let stored = object.body.as_deref().and_then(|body| serde_json::from_str::<Value>(body).ok());
            if let Some(body) = stored.and_then(|stored| wanted.into_update(stored)) {
                pass.actions.push(Action { resource, name, verb: Verb::Update(Box::new(body)) });
            }
        } else {
            let action = Action::create(resource, name, Source::Ready(Box::new(wanted.into_new())));
            // No watch shows ServiceAccounts, so the answer to the create has to do.
            let is_there = resource == Resource::ServiceAccount && observed.ledger.is_done(&action, pass.now);
            is_ready &= !is_needed || is_there;
            pass.actions.push(action);
        }
    }
    is_ready
}

/// No two epochs overlap, and a repeated restart waits its turn.
fn is_way_clear(pass: &mut Pass, roster: &Roster) -> bool {
    let epoch = pass.tracking.epoch;
    let pending = pass.observed.ledger.pending_creates(pass.now);
    let straggler =
        pending.filter(|(_, of, _)| of.is_some_and(|of| of < epoch)).map(|(.., until)| until).max();
    straggler.inspect(|until| pass.wake_by(*until));
    let is_due = pass.tracking.restart_time.is_none_or(|time| pass.is_past(time, 0));
    is_due && straggler.is_none() && !roster.has_predecessors
}

fn create_pods(pass: &mut Pass, builder: &Arc<Builder>, roster: &Roster) {
    let job = &builder.job;
    let empty = job.seats().filter(|seat| matches!(roster.slot(*seat), Slot::Empty));
    let (last, first): (Vec<_>, Vec<_>) =
        empty.partition(|seat| job.framework.is_created_last(&job.roles[seat.role]));
    if !(first.is_empty() && last.is_empty()) {
        warn_of_overrides(pass, builder);
    }
    let create =
        |seat| Action::create(Resource::Pod, job.seat_name(seat), Source::Pod(builder.clone(), seat));
    pass.actions.extend(first.into_iter().map(create));

    // Nothing that is refused may hold back a pod, for a gang needs them all.
    let ledger = &pass.observed.ledger;
    let is_awaited = |action: &Action| match action.verb {
        Verb::Create(_) => action.resource == Resource::Pod && !ledger.is_refused(action),
        Verb::Update(_) => {
            action.resource == Resource::Role
                && !ledger.is_refused(action)
                && !ledger.is_done(action, pass.now)
        }
        _ => false,
    };
    if !last.is_empty() && !pass.actions.iter().any(is_awaited) {
        pass.actions.extend(last.into_iter().map(create));
    }
}

fn warn_of_overrides(pass: &mut Pass, builder: &Builder) {
    let job = &builder.job;
    // MPIJob has always spelt these reasons differently.
    let set = if job.kind == training_api::Kind::Mpi { "Setted" } else { "Set" };
    if let Some(role) = job.roles.iter().find(|role| !role.pod.restart_policy.is_empty()) {
        let message =
            format!("{0}.template.spec.restartPolicy is ignored; use {0}.restartPolicy", job.path_of(role));
        pass.notices.push(Event::warning(format!("{set}PodTemplateRestartPolicy"), message));
    }
    let Some(gang) = builder.settings.gang.as_ref().map(|gang| gang.scheduler_name()) else { return };
    if let Some(role) = job.roles.iter().find(|role| !["", gang].contains(&role.pod.scheduler_name.as_str()))
    {
        let message = format!(
            "{} names a scheduler other than {gang}, so its pods may not start as a gang",
            job.path_of(role)
        );
        pass.notices.push(Event::warning(format!("{set}PodTemplateSchedulerName"), message));
    }
}
