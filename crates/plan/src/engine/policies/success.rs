//! Whether the job has succeeded, or no longer can.

use super::{failures, late_reports, lost_hosts};
use crate::engine::decision::{Verdict, Wait};
use crate::engine::facts::Facts;
use crate::engine::incident::Incident;
use crate::engine::proposal::Proposal;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::engine::rules::{Reaction, is_tolerated};
use crate::model::Needs;

/// Whether the replicas that decide have finished, and no failure came before that or explains it.
pub(crate) fn is_reached(facts: &Facts, replicas: &ReplicaTable) -> bool {
    let (job, reactions) = (facts.job, failures::assess(facts, &replicas.incidents));
    let assessed = || replicas.incidents.iter().zip(&reactions);
    let fatal = assessed().find(|(_, reaction)| matches!(reaction, Reaction::Fail(_)));
    let is_too_late = fatal.is_some_and(|(fatal, _)| late_reports::is_success_too_late(facts, fatal));
    let is_explained = assessed().any(|(incident, reaction)| {
        !reaction.is_for_one_pod() && late_reports::explains_success(facts, &incident.failure)
    });
    job.success.is_met(&job.roles, &replicas.succeeded(), &replicas.ignored())
        && !is_too_late
        && !is_explained
}

/// For a success that is reached. A launcher's may yet turn out to come from a lost Worker.
pub(crate) fn confirm(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    if let Some(failure) = lost_hosts::overrule_success(facts, replicas) {
        return failure;
    }
    let has_live_pods = replicas.live().next().is_some();
    match lost_hosts::is_launcher_doubted(facts.job) && late_reports::is_worth_waiting(facts, has_live_pods) {
        true => Proposal::Wait(Wait::LateReports),
        false => Proposal::end(Verdict::Succeeded, None),
    }
}

/// Failures of the replicas that decide may be tolerated, but only while one of those replicas is left.
pub(crate) fn check_some_can_still_run(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    let (job, rule) = (facts.job, &facts.job.success);
    let &[role] = rule.roles.as_slice() else { return Proposal::Continue };
    let standings = replicas.of_role(role);
    let has_succeeded = |standing: &Standing| matches!(standing, Standing::Succeeded);
    let has_ended = |it: &Standing| has_succeeded(it) || it.is_failed_pod_that_stays();
    if !job.roles[role].is_expendable || standings.is_empty() || !standings.iter().all(has_ended) {
        return Proposal::Continue;
    }
    if rule.needs != Needs::Every && standings.iter().any(has_succeeded) {
        return Proposal::end(Verdict::Succeeded, None);
    }
    let first = replicas.incidents.first();
    Proposal::end(Verdict::Exhausted(first.map(|it| it.failure.clone())), first.map(|it| it.entry(false)))
}

/// The failure of a worker is tolerated, unless the leader has yet to start and would wait for that worker for ever.
pub(crate) fn check_leader_can_start(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    let job = facts.job;
    let Some((leader, needed)) = job.leader_position.zip(job.leader().and_then(|it| it.awaits_others)) else {
        return Proposal::Continue;
    };
    let stays =
        |it: &&Incident| is_tolerated(job, it) && replicas.standing(it.replica).is_failed_pod_that_stays();
    let dead = Vec::from_iter(replicas.incidents.iter().filter(stays));
    let can_run = (job.total_replicas() - job.roles[leader].replicas).saturating_sub(dead.len() as u32);
    match dead.first() {
        Some(first) if can_run < needed && !replicas.of_role(leader).iter().any(Standing::has_started) => {
            Proposal::end(first.verdict(None), [first.entry(false)])
        }
        _ => Proposal::Continue,
    }
}
