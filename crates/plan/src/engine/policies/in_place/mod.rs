//! `restartStrategy: InPlace`: a restart of the whole job that keeps its healthy pods.
//!
//! ```text
//! Training ──a failure──▶ Stopping ──all have stopped──▶ Starting ──new pods have addresses──▶ Training
//! ```
//!
//! Each step is stored before the supervisors hear of it. A new pod starts its program at once, so none is
//! created until every old process is known to have ended.

pub(crate) mod causes;
pub(crate) mod leftovers;
pub(crate) mod restart;
pub(crate) mod stopping;

use training_api::InPlaceStep;
use training_api::supervision::{Cause, Phase, Report};

use super::failures;
use crate::engine::decision::Wait;
use crate::engine::facts::Facts;
use crate::engine::incident;
use crate::engine::proposal::{Blame, Proposal};
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::engine::rules::Reaction;
use crate::model::{Failure, Reason};

/// Whether the job's failures are for this policy, as opposed to the rules for pods. Once the programs have
/// finished, their pods get a while to exit and to show that.
pub(crate) fn is_in_charge(facts: &Facts) -> bool {
    facts.job.policy.restarts_in_place()
        && (facts.state.epoch.in_place.step != InPlaceStep::Leaving
            || !stopping::has_waited(facts, stopping::LONGEST_WAIT_SECONDS))
}

/// Decides whether the incidents concern single pods, or end the attempt.
pub(crate) fn react(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    match facts.state.epoch.in_place.step {
        InPlaceStep::Leaving if !replicas.incidents.is_empty() => Proposal::Wait(Wait::PodsToExit),
        InPlaceStep::Leaving | InPlaceStep::Stopping => Proposal::Continue,
        // Another operator has ordered a stop, and its status was lost.
        _ if reports(replicas).any(|report| report.heard > facts.state.attempt) => Proposal::StopProcesses,
        _ if causes::awaits_real_cause(facts, &replicas.incidents) => Proposal::Wait(Wait::FirstCause),
        InPlaceStep::Training | InPlaceStep::Starting => match failures::assess(facts, &replicas.incidents) {
            reactions if reactions.iter().all(Reaction::is_for_one_pod) => {
                failures::propose(facts, replicas, reactions)
            }
            _ => Proposal::StopProcesses,
        },
    }
}

/// Once the attempt has stopped, applies the rules to the first cause that concerns the whole job.
pub(crate) fn restart_once_stopped(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    if facts.state.epoch.in_place.step != InPlaceStep::Stopping {
        return Proposal::Continue;
    }
    if !stopping::is_over(facts, replicas) {
        return Proposal::Wait(Wait::ProcessesToStop);
    }
    let incidents = &replicas.incidents;
    let causes = &incidents[..incidents.partition_point(|it| it.cause != Some(Cause::Stopped))];
    let assessed = Vec::from_iter(causes.iter().zip(failures::assess(facts, causes)));
    let blame = match assessed.iter().find(|(_, reaction)| !reaction.is_for_one_pod()).or(assessed.first()) {
        Some(&(cause, reaction)) if leftovers::are_suspected(facts, replicas, cause, &reaction) => {
            Blame::Leftovers(cause.clone())
        }
        Some(&(cause, Reaction::Fail(limit))) => {
            return Proposal::end(cause.verdict(limit), [cause.entry(false)]);
        }
        Some(&(cause, reaction)) => Blame::Incident(cause.clone(), reaction),
        None => {
            let pod = incidents.first().map(|it| it.failure.pod.clone());
            let pod = pod.or_else(|| Some(replicas.live().next()?.1.name.to_string())).unwrap_or_default();
            let message =
                "the supervisors stopped the program for a restart that the operator did not finish".into();
            Blame::Unknown(Failure { message, ..incident::failure(facts, &pod, Reason::OperatorUnreachable) })
        }
    };
    Proposal::RestartInPlace(Box::new(blame))
}

/// Whether some pod has yet to start the present attempt.
pub(crate) fn is_under_way(facts: &Facts, replicas: &ReplicaTable) -> bool {
    matches!(facts.state.epoch.in_place.step, InPlaceStep::Stopping | InPlaceStep::Starting)
        || reports(replicas).any(|report| report.attempt < facts.state.attempt)
}

/// The latest attempt that the state or any supervisor knows to have begun. Supervisors outlast an erased status.
pub(crate) fn latest_attempt(facts: &Facts, replicas: &ReplicaTable) -> i32 {
    let remembered = reports(replicas).map(|report| report.attempt.max(report.heard.saturating_sub(1)));
    remembered.fold(facts.state.attempt, i32::max)
}

fn reports<'a>(replicas: &ReplicaTable<'a>) -> impl Iterator<Item = &'a Report> {
    replicas.live().filter_map(|(_, pod)| pod.report())
}

/// Whether the programs that decide the job have exited 0. Their pods stay until then, since a pod that has
/// exited cannot restart.
pub(crate) fn has_finished(facts: &Facts, replicas: &ReplicaTable) -> bool {
    let is_finished =
        |report: &Report| report.phase == Phase::Finished && report.attempt == facts.state.attempt;
    reports(replicas).any(is_finished) && {
        let done = replicas.select(|standing| match standing {
            Standing::Live(pod) => pod.report().is_some_and(is_finished),
            other => matches!(other, Standing::Succeeded),
        });
        facts.job.success.is_met(&facts.job.roles, &done, &replicas.ignored())
    }
}
