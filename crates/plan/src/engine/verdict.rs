//! Ends a job: one verdict, by a fixed precedence. Clean-up follows from the stored verdict in a later pass.

use training_api::{Failure, Tracking, condition};

use super::pass::Pass;
use super::roster::Roster;
use super::{Event, Transition, cause, counts, deadline, retry};
use crate::framework::Progress;
use crate::job::{ParsedJob, RestartPolicy};

pub(super) enum Verdict {
    Succeeded,
    PodFailed {
        failure: Failure,
        role: usize,
        /// Whether the pod is there to be counted as failed.
        is_counted: bool,
        /// The position of the FailJob rule that matched.
        rule: Option<usize>,
        /// The backoff limit, if that is why there is no retry.
        limit: Option<i32>,
    },
    /// Every worker has ended, and their failures were tolerated until now.
    Exhausted(Option<Failure>),
    /// A deadline, or the backoff limit on container restarts.
    LimitReached(String),
    Invalid(String),
}

/// Success comes first: work that is done is not thrown away for what happened beside it.
pub(super) fn judge<'a>(pass: &mut Pass<'a>, job: &ParsedJob, roster: &mut Roster<'a>) -> Option<Verdict> {
    match job.framework.progress(job, roster) {
        Progress::Succeeded => Some(Verdict::Succeeded),
        Progress::Exhausted => {
            Some(Verdict::Exhausted(roster.incidents.first().map(|first| first.failure.clone())))
        }
        Progress::Unfinished => deadline::check_active(pass, job)
            .or_else(|| retry::check_container_restarts(pass, job, roster))
            .or_else(|| retry::handle_failures(pass, job, roster))
            .or_else(|| deadline::check_startup(pass, job, roster)),
    }
}

pub(super) fn end(pass: &mut Pass, job: &ParsedJob, roster: &Roster, verdict: Verdict) {
    counts::record(pass, job, roster);
    let name = format!("{} {}", job.kind, job.name);
    let failed = |why: &str| format!("{name} failed: {why}");
    let mut event = Event::normal(pass.reason(condition::FAILED), "");
    let mut stops_pods = false;
    let succeeded = matches!(verdict, Verdict::Succeeded);
    if job.framework.always_reports_running()
        && !matches!(verdict, Verdict::LimitReached(_) | Verdict::Invalid(_))
    {
        pass.set_running();
    }
    event.message = match verdict {
        Verdict::Succeeded => {
            event.reason = pass.reason(condition::SUCCEEDED);
            counts::close_after_success(pass);
            format!("{name} succeeded")
        }
        Verdict::PodFailed { failure, role, is_counted, rule, limit } => {
            let role = &job.roles[role];
            if let Some(counts) = pass.status.replica_statuses.get_mut(&role.name).filter(|_| !is_counted) {
                counts.failed += 1;
            }
            stops_pods = rule.is_some() || limit.is_some();
            event.is_warning =
                !stops_pods && (role.restart_policy == RestartPolicy::ExitCode || role.name == "Launcher");
            let rule = rule
                .map(|position| format!(", which matches failurePolicy.rules[{position}]"))
                .unwrap_or_default();
            let limit = limit
                .map(|limit| format!(", and the backoff limit of {limit} is reached"))
                .unwrap_or_default();
            failed(&format!("{} {}{rule}{limit}", role.name, cause::summary(&failure)))
        }
        Verdict::Exhausted(first) => {
            let summary =
                first.as_ref().map(|first| format!("; {}", cause::summary(first))).unwrap_or_default();
            first.inspect(|first| retry::report(pass, first));
            failed(&format!("no Worker can still run{summary}"))
        }
        Verdict::LimitReached(why) => {
            stops_pods = true;
            failed(&why)
        }
        Verdict::Invalid(errors) => {
            event = Event::warning(pass.reason("FailedValidation"), "");
            failed(&format!("its spec is invalid: {errors}"))
        }
    };
    let kind = if succeeded { condition::SUCCEEDED } else { condition::FAILED };
    pass.set_condition(kind, true, &event.reason, &event.message);
    pass.events.push(event);
    pass.transitions.push(if succeeded { Transition::Succeeded } else { Transition::Failed });
    pass.status.completion_time = Some(pass.stamp);
    pass.status.blocked = None;
    pass.status.ready = None;
    pass.tracking = Tracking { epoch: pass.tracking.epoch, stop_pods: stops_pods, ..Tracking::default() };
}
