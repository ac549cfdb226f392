//! From an attempt that has stopped to the next: the rules, the pods to replace, and the start.

use training_api::InPlaceStep;
use training_api::supervision::{Cause, Evidence};

use super::{leftovers, step, stopping, take_step};
use crate::engine::incident::{self, Incident, OPERATOR_UNREACHABLE};
use crate::engine::pass::Pass;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::engine::rules::Reaction;
use crate::engine::{Verdict, backoff, failures, nodes, progress};
use crate::model::{Event, Failure, Replica};
use crate::observed::Pod;

/// After this many attempts in a row without progress, something in the pods may be the cause.
const IDLE_ATTEMPTS_BEFORE_RECREATING: i32 = 3;

/// Applies the rules once, to the first cause that concerns the whole job.
pub(super) fn decide<'a>(pass: &mut Pass<'a>, replicas: &mut ReplicaTable<'a>) -> Option<Verdict> {
    let incidents = std::mem::take(&mut replicas.incidents);
    let causes = &incidents[..incidents.partition_point(|it| it.cause != Some(Cause::Stopped))];
    let assessed = Vec::from_iter(causes.iter().zip(failures::assess(pass, causes)));
    let first = assessed.iter().find(|(_, reaction)| !reaction.is_for_one_pod()).or(assessed.first());
    let is_launchers = first.is_some_and(|(cause, _)| cause.is_launchers_to_restart);
    let mut likeness = Some(first.map_or(0, |(cause, _)| cause.likeness()));
    let (failure, category) = match first {
        Some((cause, reaction)) if leftovers::are_suspected(pass, replicas, cause, reaction) => {
            leftovers::blame(pass, cause);
            likeness = None;
            (cause.failure.clone(), cause.category())
        }
        Some((cause, Reaction::Fail(limit))) => {
            failures::record_incident(pass, cause, false);
            return Some(Verdict::PodFailed {
                failure: cause.failure.clone(),
                role: cause.replica.role,
                limit: *limit,
            });
        }
        Some((cause, reaction)) => {
            failures::record_incident(
                pass,
                cause,
                matches!(reaction, Reaction::Restart(it) if it.spends_budget),
            );
            (cause.failure.clone(), cause.category())
        }
        // What led to the stop is on record already, or is lost.
        None => {
            let pod = incidents.first().map(|it| it.failure.pod.clone());
            let pod = pod.or_else(|| Some(replicas.live().next()?.1.name.to_string())).unwrap_or_default();
            let message =
                "the supervisors stopped the program for a restart that the operator did not finish".into();
            let failure = Failure { message, ..incident::failure(pass, &pod, OPERATOR_UNREACHABLE) };
            failures::record(pass, failure.clone());
            (failure, "Disruption")
        }
    };

    let unfit = unfit_replicas(pass, replicas, &incidents);
    let evidence = progress::of_attempt(pass, replicas).map(|(pulse, _)| pulse.evidence).max();
    likeness.inspect(|likeness| leftovers::remember(pass, *likeness));
    pass.state.launcher_restarts =
        if is_launchers { pass.state.launcher_restarts.saturating_add(1) } else { 0 };
    if is_launchers {
        // torchrun restarts at once, however often.
        pass.state.backoff.quick_restarts = 0;
    }
    failures::begin_attempt(pass, replicas);
    if keeps_failing_idle(pass, evidence) || must_recreate(pass, replicas, unfit.len()) {
        failures::recreate_pods(pass, replicas, &failure, category);
        return None;
    }
    incidents.iter().filter(|incident| !incident.is_pod_alive).for_each(|dead| replicas.replace(pass, dead));
    pass.state.epoch.in_place.newcomers = Default::default();
    unfit.into_iter().for_each(|replica| renew(pass, replicas, replica));
    take_step(pass, InPlaceStep::Starting);
    failures::announce_restart(pass, "the whole job in place", &failure, Some(category));
    start_when_ready(pass, replicas);
    None
}

/// Those whose pods are dead, have run out of memory, cannot listen again yet, are on a node that is to be avoided,
/// or are not known to have stopped.
fn unfit_replicas(pass: &mut Pass, replicas: &ReplicaTable, incidents: &[Incident]) -> Vec<Replica> {
    if let Some((_, pod)) = replicas.live().find(|(_, pod)| pod.started && pod.report().is_none()) {
        let message = format!(
            "pod {} is replaced, because its supervisor has not reached the operator; the doctor subcommand may say why",
            pod.name
        );
        pass.notices.push(Event::warning("SupervisorUnreachable", message));
    }
    let out_of_memory = Vec::from_iter(incidents.iter().filter(|it| it.cause == Some(Cause::OutOfMemory)));
    let blamed = nodes::newly_avoided(pass);
    let can_run_again = |pod: &Pod| {
        stopping::has_stopped(pass, pod)
            && pod.report().is_some_and(|it| !it.port_lingers)
            && !blamed.iter().any(|node| *node.name == *pod.node)
    };
    let is_fit = |replica: &Replica| {
        matches!(replicas.standing(*replica), Standing::Live(pod) if can_run_again(pod))
            && !out_of_memory.iter().any(|incident| incident.replica == *replica)
    };
    pass.job.replicas().filter(|replica| !is_fit(replica)).collect()
}

fn must_recreate(pass: &Pass, replicas: &ReplicaTable, unfit: usize) -> bool {
    unfit == pass.job.total_replicas() as usize
        || pass.state.leftover_failure.is_some()
        || replicas.all().any(|standing| matches!(standing, Standing::Succeeded))
        // Old pods and new ones would run different programs, or disagree on the job's size.
        || pass.state.epoch.in_place.spec_hash != Some(pass.job.spec_hash())
}

/// Mere output may be a launcher's greeting, so an attempt that has only that is judged by how soon it failed.
fn keeps_failing_idle(pass: &mut Pass, evidence: Option<Evidence>) -> bool {
    let needed = if progress::expects_steps(pass) { Evidence::Steps } else { Evidence::Output };
    let idle = &mut pass.state.epoch.in_place.idle_attempts;
    *idle = if evidence.is_some_and(|it| it < needed) { idle.saturating_add(1) } else { 0 };
    let quick = if evidence == Some(Evidence::Steps) { 0 } else { pass.state.backoff.quick_restarts };
    quick.max(*idle) >= IDLE_ATTEMPTS_BEFORE_RECREATING
}

/// Gives a replica a new pod for this attempt.
fn renew<'a>(pass: &mut Pass<'a>, replicas: &mut ReplicaTable<'a>, replica: Replica) {
    match replicas.standing(replica) {
        Standing::Live(pod) => {
            pass.retire(pod);
            replicas.dismiss(pod);
        }
        Standing::Ignored => replicas.revive(replica),
        _ => {}
    }
    pass.state.epoch.in_place.newcomers.insert(&pass.job.roles[replica.role].name, replica.index);
    pass.state.epoch.all_started = false;
}

/// A pod that is lost between two attempts ran nothing, so its loss is part of the restart under way.
pub(super) fn replace_lost_survivors<'a>(pass: &mut Pass<'a>, replicas: &mut ReplicaTable<'a>) {
    let (newcomers, roles) = (&pass.state.epoch.in_place.newcomers, &pass.job.roles);
    let is_survivor =
        |it: &mut Incident| !newcomers.of(&roles[it.replica.role].name).contains(it.replica.index);
    for lost in Vec::from_iter(replicas.incidents.extract_if(.., is_survivor)) {
        replicas.replace(pass, &lost);
        renew(pass, replicas, lost.replica);
    }
}

/// The survivors start once the old pods are gone and the new ones can be found.
pub(super) fn start_when_ready(pass: &mut Pass, replicas: &mut ReplicaTable) {
    if step(pass) != InPlaceStep::Starting {
        return;
    }
    replicas.has_old_pods |= !replicas.leaving.is_empty();
    let job = pass.job;
    let is_ready = |replica: Replica| match replicas.standing(replica) {
        // An elastic job trains with those that have come, and meets at its first.
        _ if job.roles[replica.role].is_elastic && replica.index > 0 => true,
        Standing::Live(pod) => pod.started || pod.supervision.as_ref().is_some_and(|it| it.address.is_some()),
        other => matches!(other, Standing::Succeeded | Standing::Ignored),
    };
    if !replicas.has_old_pods && job.replicas().all(is_ready) && backoff::is_over(pass) {
        take_step(pass, InPlaceStep::Training);
    }
}
