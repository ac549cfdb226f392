//! `activeDeadlineSeconds` and `startupDeadlineSeconds`. Both come from stored times, so they survive our
//! restarts, and both stand still while the job may not create its pods.

use training_api::RestartScope;

use super::incident::{self, STARTUP_DEADLINE};
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::{News, Verdict, failures};
use crate::model::{Failure, Origin};

/// Starts the job's clock, and pauses it while an attempt waits for old pods to go or for its gang's turn.
pub(super) fn follow_clock(pass: &mut Pass, replicas: &ReplicaTable) {
    let has_no_pods = || replicas.all().all(|standing| matches!(standing, Standing::NoPod));
    let is_waiting = replicas.has_old_pods || (pass.why_queued().is_some() && has_no_pods());
    let (timing, now) = (&mut pass.state.timing, pass.stamp);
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
}

pub(super) fn check_active(pass: &mut Pass) -> Option<Verdict> {
    let seconds = pass.job.policy.run.active_deadline_seconds?;
    has_run_for(pass, seconds)
        .then(|| Verdict::DeadlinePassed(format!("it ran past its deadline of {seconds} s")))
}

/// By the clock of the active deadline.
pub(super) fn has_run_for(pass: &mut Pass, seconds: i64) -> bool {
    let timing = &pass.state.timing;
    let allowed = seconds.saturating_add(timing.paused_seconds);
    match (timing.start, timing.paused_since) {
        (None, _) => false,
        (Some(start), Some(since)) => since.duration_since(start).as_secs() >= allowed,
        (Some(start), None) => pass.is_past(start, allowed),
    }
}

/// A late attempt fails the job, unless failures restart the whole job and its budget allows one.
pub(super) fn check_startup<'a>(pass: &mut Pass<'a>, replicas: &mut ReplicaTable<'a>) -> Option<Verdict> {
    let (job, timing) = (pass.job, &pass.state.timing);
    let is_running = !pass.state.epoch.all_started && timing.paused_since.is_none();
    let start = timing.attempt_start.or(timing.start).filter(|_| is_running)?;
    let Some(late) = job.replicas().find(|replica| !replicas.standing(*replica).has_started()) else {
        pass.state.epoch.all_started = true;
        if timing.attempt_start.is_none() && pass.origin == Origin::ThisOperator {
            pass.news.push(News::AllStarted(pass.now.duration_since(start)));
        }
        return None;
    };
    let seconds =
        job.policy.additions.startup_deadline_seconds.filter(|seconds| pass.is_past(start, *seconds))?;

    let pod = job.pod_name(late);
    let why = pass.state.blocked.as_ref().map(|blocked| format!("; {}", blocked.message)).unwrap_or_default();
    let message = format!("pod {pod} did not start within the startup deadline of {seconds} s{why}");
    let restarts = job.policy.restart_scope() == RestartScope::Job
        && job.policy.spent_limit(pass.state.restarts).is_none();
    let failure = Failure {
        node: replicas.standing(late).pod().map(|pod| pod.node.to_string()).unwrap_or_default(),
        message: message.clone(),
        has_spent_a_restart: restarts,
        ..incident::failure(pass, &pod, STARTUP_DEADLINE)
    };
    failures::record(pass, failure.clone());
    if !restarts {
        return Some(Verdict::DeadlinePassed(message));
    }
    failures::restart_job(pass, replicas, &failure, STARTUP_DEADLINE);
    None
}
