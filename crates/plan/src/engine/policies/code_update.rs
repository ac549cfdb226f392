//! New code for a running job: the ranks save, and the next attempt runs it. Until its first step it is on trial, and
//! a failure then brings the earlier code back at no cost.

use training_api::code::{self, CodeVersions};
use training_api::supervision::Evidence;
use training_api::{InPlaceStep, label};

use super::{checkpoint, progress};
use crate::engine::facts::Facts;
use crate::engine::proposal::Proposal;
use crate::engine::replicas::ReplicaTable;
use crate::model::Stage;

/// For a program whose steps cannot be seen.
const TRIAL_SECONDS: i64 = 300;

/// The version that the job's annotation asks for, if that has not been dealt with.
pub(crate) fn pending<'a>(facts: &Facts<'a>) -> Option<&'a str> {
    let asked = facts.job.annotation(label::CODE)?;
    (asked != facts.state.code.asked && code::config_maps(asked).is_some()).then_some(asked)
}

/// For an attempt that begins now. A version that has yet to prove itself is nothing to go back to.
pub(crate) fn adopted(facts: &Facts) -> CodeVersions {
    let known = &facts.state.code;
    let Some(asked) = pending(facts) else { return known.clone() };
    let fallback = known.fallback.clone().or_else(|| Some(known.running.clone()));
    CodeVersions { asked: asked.into(), running: asked.into(), fallback, taken_back: None }
}

pub(crate) fn has_passed_trial(facts: &Facts) -> bool {
    let state = &facts.state;
    if state.code.fallback.is_none() || state.stage == Stage::Suspended {
        return false;
    }
    let pods = facts.present_and_departed_pods().filter(|pod| !facts.is_of_earlier_epoch(pod));
    let mut reports = pods.filter_map(|pod| pod.report()).filter(|report| report.attempt == state.attempt);
    let seconds =
        if progress::expects_steps(facts) { facts.job.policy.startup_seconds() } else { TRIAL_SECONDS };
    reports.any(|report| report.pulse.evidence == Evidence::Steps)
        || state
            .timing
            .attempt_start
            .or(state.timing.start)
            .is_some_and(|start| facts.is_past(start, seconds))
}

pub(crate) fn check(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    match facts.state.epoch.in_place.step {
        _ if pending(facts).is_none() => Proposal::Continue,
        _ if !facts.job.policy.restarts_in_place() => Proposal::RestartOnNewCode,
        InPlaceStep::Training if checkpoint::should_precede_removal(facts, replicas) => {
            Proposal::Save("new code was sent".into())
        }
        InPlaceStep::Training => Proposal::StopProcesses,
        // The restart that is under way takes it up, or the next pass does.
        _ => Proposal::Continue,
    }
}
