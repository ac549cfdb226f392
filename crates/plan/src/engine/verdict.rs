//! Ends a job: one verdict, by a fixed precedence. Clean-up follows from the stored verdict in a later pass.

use std::ops::ControlFlow;

use super::incident::Incident;
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::rules::{Reaction, is_tolerated};
use super::{
    News, Validity, Verdict, backoff, checkpoint, counts, crash_loop, deadline, edits, failures, in_place,
    late_reports, lost_hosts, queue, restart_request, stall, suspend,
};
use crate::model::{Ending, Epoch, Needs, Stage, State, Timing};

/// Success comes first: work that is done is not thrown away for what happened beside it, or for a suspension.
pub(super) fn judge<'a>(
    pass: &mut Pass<'a>,
    replicas: &mut ReplicaTable<'a>,
    validity: &Validity,
) -> Option<Verdict> {
    let job = pass.job;
    let reactions = failures::assess(pass, &replicas.incidents);
    let fatal =
        replicas.incidents.iter().zip(&reactions).find(|(_, reaction)| matches!(reaction, Reaction::Fail(_)));
    let is_too_late = fatal.is_some_and(|(fatal, _)| late_reports::is_success_too_late(pass, fatal));
    let is_explained = replicas.incidents.iter().zip(&reactions).any(|(incident, reaction)| {
        !reaction.is_for_one_pod() && late_reports::explains_success(pass, &incident.failure)
    });
    let has_succeeded = job.success.is_met(&job.roles, &replicas.succeeded(), &replicas.ignored())
        && !is_too_late
        && !is_explained;
    if pass.is_suspended() {
        return has_succeeded.then_some(Verdict::Succeeded);
    }
    if let Some(verdict) = queue::check_placement(pass).filter(|_| !has_succeeded) {
        return Some(verdict);
    }
    let has_had_pods = pass.state.timing.start.is_some() || !pass.pods.is_empty();
    suspend::resume(pass);
    if let (Err(errors), false) = (validity, has_had_pods) {
        return Some(Verdict::Invalid(errors.clone()));
    }
    deadline::follow_clock(pass, replicas);
    if has_succeeded {
        return lost_hosts::overrule_success(pass, replicas)
            .or_else(|| (!late_reports::is_success_in_doubt(pass, replicas)).then_some(Verdict::Succeeded));
    }
    for (replica, _) in replicas.false_starts.clone() {
        backoff::delay_pod(pass, replicas, replica);
    }
    if job.policy.is_unreadable {
        // The failures stay as they are until the policy that they fall under can be read again.
        pass.is_undecided |= !replicas.incidents.is_empty();
        return deadline::check_active(pass);
    }
    let verdict = when_none_can_run(pass, replicas)
        .or_else(|| when_leader_cannot_start(pass, replicas))
        .or_else(|| deadline::check_active(pass))
        .or_else(|| crash_loop::check_limit(pass, replicas))
        .or_else(|| follow_failures(pass, replicas))
        .or_else(|| if pass.is_undecided { None } else { deadline::check_startup(pass, replicas) });
    // With an invalid spec no new pod would come.
    if verdict.is_none() && !pass.is_undecided && validity.is_ok() {
        restart_request::follow(pass, replicas);
    }
    // A restart begins a wait for the old pods.
    deadline::follow_clock(pass, replicas);
    verdict
}

/// Ranks that can still save do so before anything is done about a failure.
fn follow_failures<'a>(pass: &mut Pass<'a>, replicas: &mut ReplicaTable<'a>) -> Option<Verdict> {
    stall::follow(pass, replicas);
    if let ControlFlow::Break(verdict) = checkpoint::follow(pass, replicas) {
        return verdict;
    }
    if in_place::is_in_charge(pass) {
        return in_place::follow(pass, replicas);
    }
    let reactions = failures::assess(pass, &replicas.incidents);
    match late_reports::are_awaited(pass, replicas, &reactions) {
        true => None,
        false => failures::handle(pass, replicas, &reactions),
    }
}

/// Failures of the replicas that decide may be tolerated, but only while one of them is left.
fn when_none_can_run(pass: &mut Pass, replicas: &ReplicaTable) -> Option<Verdict> {
    let (job, rule) = (pass.job, &pass.job.success);
    let &[role] = rule.roles.as_slice() else { return None };
    let standings = replicas.of_role(role);
    let has_succeeded = |standing: &Standing| matches!(standing, Standing::Succeeded);
    let has_ended = |it: &Standing| {
        has_succeeded(it) || matches!(it, Standing::Failed(Some(pod)) if pod.deletion.is_none())
    };
    if !job.roles[role].is_expendable || standings.is_empty() || !standings.iter().all(has_ended) {
        return None;
    }
    if rule.needs != Needs::Every && standings.iter().any(has_succeeded) {
        return Some(Verdict::Succeeded);
    }
    let first = replicas.incidents.first().inspect(|first| failures::record_incident(pass, first, false));
    Some(Verdict::Exhausted(first.map(|first| first.failure.clone())))
}

/// The failure of a worker is tolerated, unless the leader has yet to start and would wait for it for ever.
fn when_leader_cannot_start(pass: &mut Pass, replicas: &ReplicaTable) -> Option<Verdict> {
    let job = pass.job;
    let (leader, needed) = job.leader_position.zip(job.leader()?.awaits_others)?;
    let stays = |it: &&Incident| {
        is_tolerated(job, it)
            && matches!(replicas.standing(it.replica), Standing::Failed(Some(pod)) if pod.deletion.is_none())
    };
    let dead = Vec::from_iter(replicas.incidents.iter().filter(stays));
    let can_run = (job.total_replicas() - job.roles[leader].replicas).saturating_sub(dead.len() as u32);
    let first = dead
        .first()
        .filter(|_| can_run < needed && !replicas.of_role(leader).iter().any(Standing::has_started))?;
    failures::record_incident(pass, first, false);
    Some(Verdict::PodFailed { failure: first.failure.clone(), role: first.replica.role, limit: None })
}

pub(super) fn end(pass: &mut Pass, replicas: &ReplicaTable, verdict: Verdict) {
    counts::record(pass, replicas);
    let has_succeeded = matches!(verdict, Verdict::Succeeded);
    match &verdict {
        Verdict::Succeeded => counts::close_after_success(pass),
        // The pod that failed may be of the last epoch, which is not counted.
        Verdict::PodFailed { role, .. } => {
            let counts = pass.state.counts.entry(pass.job.roles[*role].name.clone()).or_default();
            counts.failed = counts.failed.max(1);
        }
        _ => {}
    }
    let ending = Ending {
        has_succeeded,
        time: Some(pass.stamp),
        stops_pods: match verdict {
            Verdict::DeadlinePassed(_) | Verdict::LimitReached(_) => true,
            Verdict::PodFailed { limit, .. } => limit.is_some() || pass.job.description.has_batch_leader,
            _ => false,
        },
        elastic_role: pass
            .job
            .roles
            .iter()
            .find(|role| role.is_elastic && has_succeeded)
            .map(|role| role.label.clone()),
        spec_hash: Some(edits::hash_of_what_ran(pass)),
    };
    let old = std::mem::take(&mut pass.state);
    pass.state = State {
        unapplied_edit: ending.spec_hash.and_then(|ran| edits::compare_with_what_ran(pass.job, ran)),
        stage: Stage::Ended(ending),
        epoch: Epoch { number: old.epoch.number, succeeded: old.epoch.succeeded, ..Epoch::default() },
        timing: Timing { start: old.timing.start, ..Timing::default() },
        origin: old.origin,
        generation: old.generation,
        counts: old.counts,
        attempt: old.attempt,
        restarts: old.restarts,
        container_restarts: old.container_restarts,
        failures: old.failures,
        failed_save: old.failed_save.filter(|_| !has_succeeded),
        warnings: old.warnings,
        trainer_status: old.trainer_status,
        time_spent: old.time_spent,
        ..State::default()
    };
    pass.is_undecided = false;
    pass.news.push(News::Ended(verdict));
}
