//! `supervisor.divergence`: a loss or a gradient norm that stays infinite or NaN.

use training_api::supervision::{OnDivergence, Quantity};

use crate::engine::decision::Verdict;
use crate::engine::facts::Facts;
use crate::engine::incident::{self, Incident};
use crate::engine::proposal::Proposal;
use crate::engine::replicas::ReplicaTable;
use crate::model::{Failure, Reason, Stage};

/// The earliest in this attempt. It spreads to every rank with the next exchange of gradients.
pub(crate) fn find(facts: &Facts) -> Option<Failure> {
    let pods = facts.present_and_departed_pods().filter(|pod| !facts.is_of_earlier_epoch(pod));
    let found = pods.filter_map(|pod| {
        Some((pod.report().filter(|it| it.attempt == facts.state.attempt)?.pulse.not_finite?, pod))
    });
    let (earliest, pod) = found.min_by_key(|(not_finite, _)| *not_finite)?;
    let quantity = if earliest.quantity == Quantity::Loss { "loss" } else { "gradient norm" };
    let owner = earliest.rank.map(|rank| format!(" of rank {rank} on {}", pod.node)).unwrap_or_default();
    let step = i64::from(earliest.since_step) + facts.state.step_run.as_ref().map_or(0, |run| run.offset);
    Some(Failure {
        rank: earliest.rank,
        message: format!("the {quantity}{owner} has not been finite since step {step}"),
        ..incident::failure(facts, &pod.name, Reason::NotFinite)
    })
}

pub(crate) fn check(facts: &Facts, _: &ReplicaTable) -> Proposal {
    let Some(failure) = facts.job.policy.fails_on_divergence().then(|| find(facts)).flatten() else {
        return Proposal::Continue;
    };
    let with_log = Incident::of_whole_job(facts, failure.clone()).map(|it| it.entry_as(failure.clone()));
    Proposal::end(Verdict::Diverged(failure.message.clone()), [with_log.unwrap_or(failure.into())])
}

pub(crate) fn order(facts: &Facts) -> OnDivergence {
    let has_diverged = facts.state.failures.last().is_some_and(|last| last.reason == Reason::NotFinite);
    match facts.state.stage {
        Stage::Ended(_) if has_diverged => OnDivergence::Kill,
        Stage::Ended(_) => OnDivergence::CarryOn,
        _ if facts.job.policy.fails_on_divergence() => OnDivergence::Hold,
        _ => OnDivergence::CarryOn,
    }
}
