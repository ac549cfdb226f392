//! What the supervisors of a job are told, and whom they trust.

use training_api::InPlaceStep;
use training_api::supervision::{Newcomer, Order, Phase, ProfileOrder, Report, Savers, Step};

use super::Writes;
use crate::action::Verb;
use crate::build::supervisor::trust_patch;
use crate::engine::facts::Facts;
use crate::engine::policies::{divergence, stall};
use crate::engine::replicas::ReplicaTable;
use crate::fingerprint;
use crate::model::Stage;
use crate::observed::Pod;

/// Each supervisor waits until these new pods' names resolve, so the list is short. Leaders come first in it.
const NEWCOMERS_NAMED: usize = 16;

/// For the state as it is stored, before the pass changes it.
pub(crate) fn order(facts: &Facts) -> Option<Order> {
    let (job, state) = (facts.job, &facts.state);
    if !facts.pods.iter().any(|pod| pod.supervision.is_some()) {
        return None;
    }
    let may_restart = (job.policy.restarts_in_place() || job.policy.is_unreadable)
        && !matches!(state.stage, Stage::Ended(_));
    let (step, attempt) = match state.epoch.in_place.step {
        _ if !may_restart => (Step::Leave, state.attempt),
        InPlaceStep::Leaving => (Step::Leave, state.attempt),
        InPlaceStep::Stopping => (Step::Prepare, state.attempt.saturating_add(1)),
        InPlaceStep::Starting => (Step::Prepare, state.attempt),
        InPlaceStep::Training => (Step::Run, state.attempt),
    };
    let names = job.roles.iter().filter(|_| step == Step::Run).flat_map(|role| {
        let indexes = state.epoch.in_place.newcomers.of(&role.name).below(role.replicas);
        indexes.map(move |index| job.replica_name(role, index))
    });
    let newcomers = names.take(NEWCOMERS_NAMED).filter_map(|name| {
        let address = facts.observed.pod(&name)?.supervision.as_ref()?.address?;
        Some(Newcomer { name: job.host_name(name)?, address })
    });
    Some(Order {
        epoch: state.epoch.number,
        attempt,
        step,
        newcomers: newcomers.collect(),
        quiet_seconds: stall::quiet_seconds(&job.policy).try_into().ok(),
        examine: false,
        profile: facts
            .observed
            .slowdown
            .map(|it| it.subject())
            .map(|(phase, ranks)| ProfileOrder { phase, ranks }),
        all_finished: job.policy.snapshots().is_some() && have_all_finished(facts),
        on_divergence: divergence::order(facts),
        launcher_restarts: state.launcher_restarts,
        code: state.code.running.clone(),
        save: state.saving.as_ref().map(|saving| Savers { epoch: saving.epoch, attempt: saving.attempt }),
    })
}

/// Until then a failure in any pod could still restart the job, which would need its snapshots.
fn have_all_finished(facts: &Facts) -> bool {
    let state = &facts.state;
    let has_ended_well = |report: &Report| {
        (report.attempt, report.heard) == (state.attempt, state.attempt)
            && report.phase != Phase::Running
            && report.failure.is_none()
            && !report.is_terminating
    };
    let has_finished = |pod: &&Pod| pod.has_succeeded() || pod.report().is_some_and(has_ended_well);
    match &state.stage {
        Stage::Ended(ending) => ending.has_succeeded,
        Stage::Running => {
            state.saving.is_none() && facts.departed.is_empty() && facts.pods.iter().all(has_finished)
        }
        _ => false,
    }
}

/// Gives the operator's certificate to pods that were made before it, or that have lost it.
pub(crate) fn renew_trust(facts: &Facts, replicas: &ReplicaTable, writes: &mut Writes) {
    let Some(listener) = facts.cluster.listener.as_ref().filter(|_| facts.job.policy.has_supervisor()) else {
        return;
    };
    let (job, hash) = (facts.job, fingerprint::of_text(&listener.certificate));
    for (_, pod) in replicas.live().filter(|(role, _)| job.supervises(*role)) {
        // A pod that is being repaired has its write for this pass.
        if pod.owner.is_some()
            && pod.is_labelled
            && !pod.supervision.as_ref().is_some_and(|it| it.trusts(hash))
        {
            writes
                .act_on_pod(pod, Verb::Annotate(Box::new(trust_patch(&pod.version, &listener.certificate))));
        }
    }
}
