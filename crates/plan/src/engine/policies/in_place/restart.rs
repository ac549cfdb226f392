//! Which pods can run the next attempt, and when it may start.

use training_api::supervision::{Ability, Cause, Evidence};

use super::stopping;
use crate::engine::facts::Facts;
use crate::engine::incident::Incident;
use crate::engine::policies::{avoided_nodes, progress};
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::engine::unhealthy_nodes;
use crate::model::{Event, Replica};
use crate::observed::Pod;

/// After this many attempts in a row without progress, something in the pods may be the cause.
const IDLE_ATTEMPTS_BEFORE_RECREATING: i32 = 3;

/// The replicas whose pods are dead, have run out of memory, cannot listen on their port again yet, are on a node that
/// is to be avoided, are not known to have stopped, or have a supervisor that would run the old code.
pub(crate) fn unfit_replicas(
    facts: &Facts,
    replicas: &ReplicaTable,
    incidents: &[Incident],
    changes_code: bool,
) -> Vec<Replica> {
    let out_of_memory = Vec::from_iter(incidents.iter().filter(|it| it.cause == Some(Cause::OutOfMemory)));
    let blamed = avoided_nodes::newly_avoided(facts);
    let can_run_again = |pod: &Pod| {
        stopping::has_stopped(facts, pod)
            && pod.report().is_some_and(|it| {
                !it.port_lingers && (!changes_code || it.abilities.contains(&Ability::UpdatesCode))
            })
            && !blamed.iter().any(|node| *node.name == *pod.node)
            && unhealthy_nodes::reason_to_leave(facts, pod).is_none()
    };
    let is_fit = |replica: &Replica| {
        matches!(replicas.standing(*replica), Standing::Live(pod) if can_run_again(pod))
            && !out_of_memory.iter().any(|incident| incident.replica == *replica)
    };
    facts.job.replicas().filter(|replica| takes_part(facts, replicas, *replica) && !is_fit(replica)).collect()
}

/// An initializer that has completed does not run again, and a role whose turn has not come has nothing to restart.
fn takes_part(facts: &Facts, replicas: &ReplicaTable, replica: Replica) -> bool {
    match replicas.standing(replica) {
        Standing::Succeeded => !facts.job.roles[replica.role].prepares,
        standing => !matches!(standing, Standing::Deferred),
    }
}

pub(crate) fn unreachable_notice(facts: &Facts, replicas: &ReplicaTable) -> Option<Event> {
    let mut supervised = replicas.live().filter(|(role, _)| facts.job.supervises(*role));
    let (_, pod) = supervised.find(|(_, pod)| pod.started && pod.report().is_none())?;
    let message = format!(
        "pod {} is replaced, because its supervisor has not reached the operator; the doctor subcommand may say why",
        pod.name
    );
    Some(Event::warning("SupervisorUnreachable", message))
}

/// The attempts in a row without progress, with the one that has just ended, whose best sign of it was `evidence`.
pub(crate) fn idle_attempts(facts: &Facts, evidence: Option<Evidence>) -> i32 {
    let needed = if progress::expects_steps(facts) { Evidence::Steps } else { Evidence::Output };
    let before = facts.state.epoch.in_place.idle_attempts;
    if evidence.is_some_and(|it| it < needed) { before.saturating_add(1) } else { 0 }
}

/// Whether the next attempt needs new pods for all replicas, and not only for the `unfit` ones.
pub(crate) fn must_recreate(
    facts: &Facts,
    replicas: &ReplicaTable,
    unfit: usize,
    evidence: Option<Evidence>,
) -> bool {
    let in_place = &facts.state.epoch.in_place;
    let taking_part = || facts.job.replicas().filter(|replica| takes_part(facts, replicas, *replica));
    // Mere output may be a launcher's greeting, so attempts without a step are also judged by how soon they failed.
    let quick_restarts =
        if evidence == Some(Evidence::Steps) { 0 } else { facts.state.backoff.quick_restarts };
    quick_restarts.max(in_place.idle_attempts) >= IDLE_ATTEMPTS_BEFORE_RECREATING
        || unfit == taking_part().count()
        || facts.state.leftover_failure.is_some()
        || taking_part().any(|replica| matches!(replicas.standing(replica), Standing::Succeeded))
        // Old pods and new ones would run different programs, or disagree on the job's size.
        || in_place.spec_hash != Some(facts.job.spec_hash())
}

/// Whether the old pods are gone and the new ones have addresses, so that the survivors will find their peers.
pub(crate) fn are_peers_ready(facts: &Facts, replicas: &ReplicaTable) -> bool {
    let job = facts.job;
    let is_ready = |replica: Replica| match replicas.standing(replica) {
        // An elastic job trains with the pods that have come, and needs only the first, which hosts the rendezvous.
        _ if job.roles[replica.role].is_elastic && replica.index > 0 => true,
        Standing::Live(pod) => pod.started || pod.supervision.as_ref().is_some_and(|it| it.address.is_some()),
        other => matches!(other, Standing::Succeeded | Standing::Ignored | Standing::Deferred),
    };
    !replicas.has_old_pods && job.replicas().all(is_ready)
}
