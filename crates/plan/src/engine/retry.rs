//! What a failure leads to: nothing, a new pod, a new attempt, or the end of the job.

use jiff::{SignedDuration, Timestamp};
use training_api::{Failure, Kind, RestartScope, condition};

use super::pass::Pass;
use super::reaction::{Reaction, react};
use super::roster::{Roster, Slot};
use super::verdict::Verdict;
use super::{Event, Transition, cause};
use crate::job::ParsedJob;

/// After this long without a restart, the next one waits for nothing.
const RAN_WELL: SignedDuration = SignedDuration::from_secs(60);
const LONGEST_DELAY_SECONDS: i64 = 300;

/// Accounts for each new failure, first cause first. Those after a restart of the whole job are its consequences.
pub(super) fn handle_failures<'a>(
    pass: &mut Pass<'a>,
    job: &ParsedJob,
    roster: &mut Roster<'a>,
) -> Option<Verdict> {
    cause::amend(pass, job);
    let incidents = std::mem::take(&mut roster.incidents);
    let mut reactions = Vec::new();
    let mut restarts = pass.status.restarts.unwrap_or(0);
    for incident in &incidents {
        let reaction = react(job, incident);
        reactions.push((incident, reaction));
        let (rule, limit) = match reaction {
            Reaction::Tolerate => continue,
            Reaction::Fail(rule) => (rule, None),
            Reaction::Restart { scope, is_counted } => {
                match spent_limit(job, restarts).filter(|_| is_counted) {
                    Some(limit) => (None, Some(limit)),
                    None if scope == RestartScope::Job => break,
                    None => {
                        restarts = restarts.saturating_add(is_counted.into());
                        continue;
                    }
                }
            }
        };
        for (incident, _) in
            reactions.into_iter().filter(|(_, reaction)| !matches!(reaction, Reaction::Tolerate))
        {
            report(pass, &incident.failure);
        }
        let is_counted = incident.is_present;
        return Some(Verdict::PodFailed {
            failure: incident.failure.clone(),
            role: incident.seat.role,
            is_counted,
            rule,
            limit,
        });
    }

    for (incident, reaction) in reactions {
        if let Reaction::Restart { scope, is_counted } = reaction {
            let born = incident.pod.map(|pod| pod.created);
            restart(pass, &incident.failure, Restart { scope, is_counted, cause: incident.category(), born });
            if scope == RestartScope::Job {
                *roster = Roster::take(pass, job, false);
                break;
            }
        } else if incident.pod.is_some_and(|pod| pod.deletion.is_none()) && incident.is_present {
            // A tolerated failure stays for its logs, until someone deletes it.
            continue;
        }
        if let Some(pod) = incident.pod {
            pass.retire(pod);
            if incident.is_present {
                roster.dismiss(job, Some(incident.seat), pod);
            }
        }
    }
    None
}

/// The limit, if one more restart would pass it.
pub(super) fn spent_limit(job: &ParsedJob, restarts: i32) -> Option<i32> {
    job.policy.restart_limit().filter(|limit| restarts >= *limit)
}

pub(super) fn report(pass: &mut Pass, failure: &Failure) {
    if let Some(code) = failure.exit_code {
        let message =
            format!("Pod {} exited with code {code} in container {}", failure.pod, failure.container);
        pass.events.push(Event::normal("ExitedWithCode", message));
    }
    if pass.kind == Kind::Mpi && failure.reason == "Evicted" {
        pass.events.push(Event::warning("MPIJobEvicted", cause::summary(failure)));
    }
    cause::record(pass, failure.clone());
}

pub(super) struct Restart {
    pub(super) scope: RestartScope,
    pub(super) is_counted: bool,
    pub(super) cause: &'static str,
    /// When the failed pod was created, if that is known.
    pub(super) born: Option<Timestamp>,
}

pub(super) fn restart(pass: &mut Pass, failure: &Failure, restart: Restart) {
    report(pass, failure);
    let bump =
        |count: &mut Option<i32>, by: bool| *count = Some(count.unwrap_or(0).saturating_add(by.into()));
    bump(&mut pass.status.restarts, restart.is_counted);
    let is_whole = restart.scope == RestartScope::Job;
    bump(&mut pass.status.attempt, is_whole);
    delay(pass, restart.born.filter(|_| !is_whole));
    if is_whole {
        pass.advance_epoch();
        pass.tracking.attempt_start_time = pass.tracking.restart_time;
    }
    let message = format!(
        "Restarting {}: {}",
        if is_whole { "the whole job" } else { "one pod" },
        cause::summary(failure)
    );
    let reason = pass.reason(condition::RESTARTING);
    pass.set_condition(condition::RESTARTING, true, &reason, &message);
    pass.events.push(Event::warning(reason, message));
    pass.transitions.push(Transition::Restarted { cause: restart.cause });
}

/// Waits 0, 1, 2, 4... seconds. Many pods lost to one drain are one restart here: only the failure
/// of a pod made since the last restart lengthens the wait.
fn delay(pass: &mut Pass, born: Option<Timestamp>) {
    let tracking = &mut pass.tracking;
    match tracking.restart_time.filter(|last| pass.now.duration_since(*last) < RAN_WELL) {
        None => tracking.quick_restarts = 0,
        Some(last) if last > pass.now || born.is_some_and(|born| born < last) => return,
        Some(_) => tracking.quick_restarts = tracking.quick_restarts.saturating_add(1),
    }
    let seconds = ((1 << tracking.quick_restarts.clamp(0, 16)) / 2).min(LONGEST_DELAY_SECONDS);
    tracking.restart_time = pass.stamp.checked_add(SignedDuration::from_secs(seconds)).ok();
}

/// The kubelet's own restarts have a budget of their own, and only when the user set a limit.
pub(super) fn check_container_restarts(pass: &mut Pass, job: &ParsedJob, roster: &Roster) -> Option<Verdict> {
    let limit = job.policy.run.backoff_limit?;
    let mut total: i64 = 0;
    let mut worst = None;
    for (position, role) in job.roles.iter().enumerate() {
        for slot in roster.of_role(position) {
            let Slot::Live(pod) = slot else { continue };
            for container in pod.containers().iter().filter(|container| cause::counts(role, container)) {
                total += i64::from(container.restarts);
                worst = worst.max(Some((container.restarts, &pod.name, &pod.node, &container.name)));
            }
        }
    }
    let (count, pod, node, container) = worst.filter(|_| total >= limit.max(1).into())?;
    let message = format!(
        "containers restarted {total} times, which reaches the backoff limit of {limit}; \
         container {container} of pod {pod} restarted {count} times"
    );
    let failure = Failure {
        node: node.to_string(),
        container: container.clone(),
        message: message.clone(),
        ..cause::failure(pass, pod, "BackoffLimitExceeded")
    };
    cause::record(pass, failure);
    Some(Verdict::LimitReached(message))
}
