//! `activeDeadlineSeconds` and `startupDeadlineSeconds`. Both come from stored times, so they survive our restarts.

use training_api::{Failure, RestartScope};

use super::pass::Pass;
use super::retry::{self, Restart};
use super::roster::{Roster, Slot};
use super::verdict::Verdict;
use super::{Transition, cause};
use crate::job::ParsedJob;

const STARTUP: &str = "StartupDeadlineExceeded";

pub(super) fn check_active(pass: &mut Pass, job: &ParsedJob) -> Option<Verdict> {
    let (start, seconds) = pass.status.start_time.zip(job.policy.run.active_deadline_seconds)?;
    pass.is_past(start, seconds)
        .then(|| Verdict::LimitReached(format!("it ran past its deadline of {seconds} s")))
}

/// A late attempt fails the job, unless failures restart the whole job and its budget allows one.
pub(super) fn check_startup<'a>(
    pass: &mut Pass<'a>,
    job: &ParsedJob,
    roster: &mut Roster<'a>,
) -> Option<Verdict> {
    let start =
        pass.tracking.attempt_start_time.or(pass.status.start_time).filter(|_| !pass.tracking.all_started)?;
    let Some(late) = job.seats().find(|seat| !roster.slot(*seat).has_started()) else {
        pass.tracking.all_started = true;
        if pass.tracking.attempt_start_time.is_none() && !pass.is_adopting() {
            pass.transitions.push(Transition::AllStarted(pass.now.duration_since(start)));
        }
        return None;
    };
    let seconds = job.policy.ours.startup_deadline_seconds.filter(|seconds| pass.is_past(start, *seconds))?;

    let pod = job.seat_name(late);
    let why =
        pass.status.blocked.as_ref().map(|blocked| format!("; {}", blocked.message)).unwrap_or_default();
    let message = format!("pod {pod} did not start within the startup deadline of {seconds} s{why}");
    let failure = Failure {
        node: Slot::pod(roster.slot(late)).map(|pod| pod.node.to_string()).unwrap_or_default(),
        message: message.clone(),
        ..cause::failure(pass, &pod, STARTUP)
    };
    let has_budget = retry::spent_limit(job, pass.status.restarts.unwrap_or(0)).is_none();
    if job.policy.restart_scope() == RestartScope::Job && has_budget {
        retry::restart(
            pass,
            &failure,
            Restart { scope: RestartScope::Job, is_counted: true, cause: STARTUP, born: None },
        );
        *roster = Roster::take(pass, job, false);
        return None;
    }
    cause::record(pass, failure);
    Some(Verdict::LimitReached(message))
}
