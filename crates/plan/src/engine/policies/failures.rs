//! What new failures lead to: nothing, new pods, a new attempt, or the end of the job.

use training_api::RestartScope;

use super::{ignoring, late_reports, mistakes};
use crate::engine::decision::{Limit, Wait};
use crate::engine::facts::Facts;
use crate::engine::incident::{self, Incident};
use crate::engine::proposal::Proposal;
use crate::engine::replicas::ReplicaTable;
use crate::engine::rules::{self, Reaction, Restart};
use crate::model::{Failure, groups};

/// The reactions to the incidents in order, up to the one that ends the attempt. Later ones are its consequences.
pub(crate) fn assess(facts: &Facts, incidents: &[Incident]) -> Vec<Reaction> {
    let mut restarts = facts.state.restarts;
    let mut spent_by_groups =
        if incidents.is_empty() { Default::default() } else { facts.state.groups.clone() };
    let mut ignored = facts.state.epoch.ignored.clone();
    let mut reactions = Vec::new();
    for incident in incidents {
        // Pods that were replaced one by one may have been victims of this failure, which was reported late. If it
        // restarts the whole job, their restarts are refunded before the limit is checked.
        let victims = facts.state.failures.iter().filter(|earlier| is_victim(facts, earlier, incident));
        let refund = victims.filter(|victim| victim.has_spent_a_restart).count() as i32;
        let reaction = match rules::react(facts.job, incident, restarts - refund, &spent_by_groups) {
            Reaction::Restart(Restart { spends_budget: true, .. })
                if mistakes::is_repeated(facts, incident) =>
            {
                Reaction::Fail(Some(Limit::RepeatedMistake))
            }
            whole @ Reaction::Restart(Restart { scope: RestartScope::Job, .. }) => whole,
            Reaction::Ignore => {
                ignored.insert(&facts.job.roles[incident.replica.role].name, incident.replica.index);
                ignoring::limit(facts.job, &ignored)
                    .map_or(Reaction::Ignore, |limit| Reaction::Fail(Some(limit)))
            }
            _ => rules::react(facts.job, incident, restarts, &spent_by_groups),
        };
        reactions.push(reaction);
        match reaction {
            Reaction::Tolerate | Reaction::Ignore => {}
            Reaction::Restart(Restart { scope: RestartScope::Pod, spends_budget, .. }) => {
                groups::charge(&mut spent_by_groups, &incident.entry(spends_budget).failure);
                restarts = restarts.saturating_add(spends_budget.into());
            }
            Reaction::Restart(_) | Reaction::Fail(_) => break,
        }
    }
    reactions
}

/// Whether a failure for which one pod was replaced came after `cause`, which was reported later.
pub(crate) fn is_victim(facts: &Facts, failure: &Failure, cause: &Incident) -> bool {
    !failure.is_survived
        && failure.attempt == facts.state.attempt
        && incident::onset(&cause.failure) < incident::onset(failure)
}

/// For a job that does not restart in place.
pub(crate) fn react(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    propose(facts, replicas, assess(facts, &replicas.incidents))
}

pub(crate) fn propose(facts: &Facts, replicas: &ReplicaTable, reactions: Vec<Reaction>) -> Proposal {
    if late_reports::are_awaited(facts, replicas, &reactions) {
        return Proposal::Wait(Wait::LateReports);
    }
    let assessed = || replicas.incidents.iter().zip(&reactions);
    let Some((fatal, Reaction::Fail(limit))) = assessed().next_back() else {
        return Proposal::React(reactions);
    };
    let recorded = assessed().filter(|(_, reaction)| !matches!(reaction, Reaction::Tolerate));
    Proposal::end(fatal.verdict(*limit), recorded.map(|(incident, _)| incident.entry(false)))
}

/// Failures stay as they are until the policy that they fall under can be read again.
pub(crate) fn await_readable_policy(_: &Facts, replicas: &ReplicaTable) -> Proposal {
    if replicas.incidents.is_empty() { Proposal::Continue } else { Proposal::Wait(Wait::ReadablePolicy) }
}
