//! `restartStrategy: InPlace`: a restart of the whole job that keeps its healthy pods.
//!
//! ```text
//! Training ──a failure──▶ Stopping ──all have stopped──▶ Starting ──new pods have addresses──▶ Training
//! ```
//!
//! Each step is stored before the supervisors hear of it. A new pod starts its program at once, so none is
//! created until every old process is known to have ended.

mod causes;
pub(super) mod leftovers;
mod restart;
mod stopping;

use training_api::InPlaceStep;
use training_api::supervision::{Phase, Report};

use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::rules::Reaction;
use super::{Verdict, failures, late_reports};
use crate::model::InPlace;
pub(super) use stopping::explain;

/// Whether failures are for [`follow`] to deal with, as opposed to the rules for pods.
pub(super) fn is_in_charge(pass: &mut Pass) -> bool {
    let state = &mut pass.state.epoch.in_place;
    if !pass.job.policy.restarts_in_place() {
        *state = InPlace::default();
        return false;
    }
    // The pods that finished need a moment to exit and to show that.
    state.step != InPlaceStep::Leaving || !stopping::has_waited(pass, stopping::LONGEST_WAIT_SECONDS)
}

pub(super) fn follow<'a>(pass: &mut Pass<'a>, replicas: &mut ReplicaTable<'a>) -> Option<Verdict> {
    // The supervisors remember the attempt when status has lost it.
    let remembered = reports(replicas).map(|report| report.attempt.max(report.heard.saturating_sub(1)));
    pass.state.attempt = remembered.fold(pass.state.attempt, i32::max);
    // A new job's pods may have started before its first status is stored.
    let is_unedited = pass.job.generation == 1 && pass.state.epoch.in_place.spec_hash.is_none();
    if is_unedited || !replicas.all().any(Standing::has_started) {
        pass.state.epoch.in_place.spec_hash = Some(pass.job.spec_hash());
    }
    if step(pass) != InPlaceStep::Leaving && has_finished(pass, replicas) {
        take_step(pass, InPlaceStep::Leaving);
    }
    match step(pass) {
        InPlaceStep::Leaving => {
            pass.is_undecided |= !replicas.incidents.is_empty();
            return None;
        }
        InPlaceStep::Starting => restart::replace_lost_survivors(pass, replicas),
        InPlaceStep::Training | InPlaceStep::Stopping => {}
    }
    causes::gather(pass, replicas);
    if step(pass) != InPlaceStep::Stopping {
        let were_told_to_stop = reports(replicas).any(|report| report.heard > pass.state.attempt);
        if !were_told_to_stop && causes::awaits_real_cause(pass, &replicas.incidents) {
            pass.is_undecided = true;
            return None;
        }
        let reactions = failures::assess(pass, &replicas.incidents);
        if !were_told_to_stop && reactions.iter().all(Reaction::is_for_one_pod) {
            if !late_reports::are_awaited(pass, replicas, &reactions) {
                replicas.incidents.clone().iter().for_each(|incident| replicas.mark_failed(incident.replica));
                failures::handle(pass, replicas, &reactions);
                restart::start_when_ready(pass, replicas);
            }
            return None;
        }
        take_step(pass, InPlaceStep::Stopping);
    }
    if !stopping::is_over(pass, replicas) {
        pass.is_undecided = true;
        return None;
    }
    restart::decide(pass, replicas)
}

/// Whether some pod has yet to start the present attempt.
pub(super) fn is_under_way(pass: &Pass, replicas: &ReplicaTable) -> bool {
    matches!(step(pass), InPlaceStep::Stopping | InPlaceStep::Starting)
        || reports(replicas).any(|report| report.attempt < pass.state.attempt)
}

fn step(pass: &Pass) -> InPlaceStep {
    pass.state.epoch.in_place.step
}

fn take_step(pass: &mut Pass, step: InPlaceStep) {
    let state = &mut pass.state.epoch;
    (state.in_place.step, state.in_place.since, state.awaiting_reports_since) =
        (step, Some(pass.stamp), None);
    pass.must_record = true;
}

fn reports<'a>(replicas: &ReplicaTable<'a>) -> impl Iterator<Item = &'a Report> {
    replicas.live().filter_map(|(_, pod)| pod.report())
}

/// Whether the programs that decide the job have exited 0. Their pods stay until then, since one that has
/// exited cannot restart.
fn has_finished(pass: &Pass, replicas: &ReplicaTable) -> bool {
    let is_finished =
        |report: &Report| report.phase == Phase::Finished && report.attempt == pass.state.attempt;
    reports(replicas).any(is_finished) && {
        let done = replicas.select(|standing| match standing {
            Standing::Live(pod) => pod.report().is_some_and(is_finished),
            other => matches!(other, Standing::Succeeded),
        });
        pass.job.success.is_met(&pass.job.roles, &done, &replicas.ignored())
    }
}
