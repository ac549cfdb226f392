//! `activeDeadlineSeconds` and `startupDeadlineSeconds`. Both come from stored times, so they survive our
//! restarts, and both stand still while the job may not create its pods.

use training_api::RestartScope;

use crate::engine::decision::Verdict;
use crate::engine::facts::Facts;
use crate::engine::incident;
use crate::engine::proposal::Proposal;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::model::groups::group_of_pod;
use crate::model::{Failure, Origin, Reason, Timing};

/// The job's clock, started if it was not, and paused while an attempt waits for old pods to go or for its gang's turn.
pub(crate) fn updated_clock(facts: &Facts, replicas: &ReplicaTable) -> Timing {
    let has_no_pods = || replicas.all().all(|standing| matches!(standing, Standing::NoPod));
    let is_waiting = replicas.has_old_pods || (facts.why_gang_waits().is_some() && has_no_pods());
    let (mut timing, now) = (facts.state.timing.clone(), facts.stamp);
    match (is_waiting, timing.start, timing.paused_since) {
        (true, Some(_), None) => timing.paused_since = Some(now),
        (false, None, _) => timing.start = Some(now),
        (false, Some(_), Some(since)) => {
            timing.paused_since = None;
            match &mut timing.attempt_start {
                // Nothing has run since the job resumed.
                None => timing.start = Some(now),
                Some(attempt_start) => {
                    *attempt_start = now.max(*attempt_start);
                    timing.paused_seconds =
                        timing.paused_seconds.saturating_add(now.duration_since(since).as_secs().max(0));
                }
            }
        }
        _ => {}
    }
    timing
}

pub(crate) fn check_active(facts: &Facts, _: &ReplicaTable) -> Proposal {
    match facts.job.policy.run.active_deadline_seconds {
        Some(seconds) if has_run_for(facts, seconds) => {
            Proposal::end(Verdict::DeadlinePassed(format!("it ran past its deadline of {seconds} s")), None)
        }
        _ => Proposal::Continue,
    }
}

/// By the clock of the active deadline.
pub(crate) fn has_run_for(facts: &Facts, seconds: i64) -> bool {
    let timing = &facts.state.timing;
    let allowed = seconds.saturating_add(timing.paused_seconds);
    match (timing.start, timing.paused_since) {
        (None, _) => false,
        (Some(start), Some(since)) => since.duration_since(start).as_secs() >= allowed,
        (Some(start), None) => facts.is_past(start, allowed),
    }
}

/// A late attempt fails the job, unless failures restart the whole job and its budget allows one.
pub(crate) fn check_startup(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    let (job, timing) = (facts.job, &facts.state.timing);
    let is_clock_running = !facts.state.epoch.all_started && timing.paused_since.is_none();
    let Some(start) = timing.attempt_start.or(timing.start).filter(|_| is_clock_running) else {
        return Proposal::Continue;
    };
    let Some(late) = job.replicas().find(|replica| replicas.standing(*replica).is_awaited()) else {
        if !replicas.all().all(Standing::has_started) {
            return Proposal::Continue;
        }
        let is_first_start = timing.attempt_start.is_none() && facts.origin == Origin::ThisOperator;
        return Proposal::NoteAllStarted(is_first_start.then(|| facts.now.duration_since(start)));
    };
    // A role that waits for others has the whole time from its own turn on.
    let role = &job.roles[late.role];
    let turn = facts.state.groups.started.get(&role.name).copied().unwrap_or(facts.stamp);
    let start =
        if role.grouping.as_ref().is_some_and(|it| !it.awaits.is_empty()) { start.max(turn) } else { start };
    let Some(seconds) = job.policy.additions.startup_deadline_seconds.filter(|it| facts.is_past(start, *it))
    else {
        return Proposal::Continue;
    };

    let pod = job.pod_name(late);
    let why =
        facts.state.blocked.as_ref().map(|blocked| format!("; {}", blocked.message)).unwrap_or_default();
    let message = format!("pod {pod} did not start within the startup deadline of {seconds} s{why}");
    let has_budget = match &role.grouping {
        Some(it) => facts.state.groups.failures.get(group_of_pod(&pod)).unwrap_or(&0) < &it.backoff_limit,
        None => job.policy.spent_limit(facts.state.restarts).is_none(),
    };
    let restarts = job.policy.restart_scope() == RestartScope::Job && has_budget;
    let failure = Failure {
        node: replicas.standing(late).pod().map(|pod| pod.node.to_string()).unwrap_or_default(),
        message: message.clone(),
        has_spent_a_restart: restarts,
        ..incident::failure(facts, &pod, Reason::StartupDeadline)
    };
    match restarts {
        true => Proposal::RestartLateAttempt(Box::new(failure)),
        false => Proposal::end(Verdict::DeadlinePassed(message), [failure.into()]),
    }
}
