//! What a failure leads to: nothing, a new pod, a new attempt, or the end of the job.

use jiff::{SignedDuration, Timestamp};
use training_api::{ExitCodeOperator, Failure, FailureAction, FailureRule, Kind, RestartScope, condition};

use super::cause::{self, Incident};
use super::pass::Pass;
use super::roster::{Roster, Slot};
use super::verdict::Verdict;
use super::{Event, Transition};
use crate::job::{ParsedJob, RestartPolicy, Role};

/// After this long without a restart, the next one waits for nothing.
const RAN_WELL: SignedDuration = SignedDuration::from_secs(60);
const LONGEST_DELAY_SECONDS: i64 = 300;

#[derive(Clone, Copy)]
enum Reaction {
    Tolerate,
    /// With the position of the rule that says so.
    Fail(Option<usize>),
    Restart {
        scope: RestartScope,
        is_counted: bool,
    },
}

fn react(job: &ParsedJob, incident: &Incident) -> Reaction {
    let role = &job.roles[incident.seat.role];
    let restart = |scope| Reaction::Restart { scope, is_counted: true };
    let Some(policy) = &job.policy.ours.failure_policy else {
        let is_permanent =
            !incident.is_disruption && incident.failure.exit_code.is_some_and(|code| code < 128);
        return match role.restart_policy {
            RestartPolicy::Never if job.framework.tolerates_failure(role) => Reaction::Tolerate,
            RestartPolicy::Never => Reaction::Fail(None),
            RestartPolicy::ExitCode if is_permanent => Reaction::Fail(None),
            _ => restart(RestartScope::Pod),
        };
    };
    let mut rules = policy.rules.iter().flatten().enumerate();
    let Some((position, rule)) = rules.find(|(_, rule)| applies(rule, role, incident)) else {
        return restart(job.policy.restart_scope());
    };
    let is_counted = rule.ignore_backoff_limit != Some(true);
    match rule.action {
        FailureAction::FailJob => Reaction::Fail(Some(position)),
        FailureAction::RestartJob => Reaction::Restart { scope: RestartScope::Job, is_counted },
        FailureAction::RestartPod => Reaction::Restart { scope: RestartScope::Pod, is_counted },
    }
}

/// A rule without a matcher applies to every failure of its replica types.
fn applies(rule: &FailureRule, role: &Role, incident: &Incident) -> bool {
    let types = rule.replica_types.as_deref().unwrap_or_default();
    let conditions = rule.on_pod_conditions.as_deref().unwrap_or_default();
    let has_condition = || {
        let holds = |wanted: &training_api::OnPodCondition| {
            let status = wanted.status.map_or("True", |status| status.as_str());
            incident.pod.is_some_and(|pod| pod.condition(&wanted.condition, status).is_some())
        };
        conditions.iter().any(holds)
    };
    let has_code = rule.on_exit_codes.as_ref().is_none_or(|codes| {
        incident.pod.into_iter().flat_map(|pod| pod.containers()).any(|container| {
            let is_meant = codes
                .container_name
                .as_ref()
                .map_or(cause::counts(role, container), |name| *name == container.name);
            let is_listed = container.exit.as_ref().map(|exit| codes.values.contains(&exit.code));
            is_meant && is_listed == Some(codes.operator == ExitCodeOperator::In)
        })
    });
    (types.is_empty() || types.iter().any(|name| name.eq_ignore_ascii_case(&role.name)))
        && (conditions.is_empty() || has_condition())
        && has_code
}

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
        time: Some(pass.stamp),
        attempt: pass.status.attempt.unwrap_or(0),
        pod: pod.to_string(),
        node: node.to_string(),
        container: container.clone(),
        reason: "BackoffLimitExceeded".into(),
        message: message.clone(),
        exit_code: None,
    };
    cause::record(pass, failure);
    Some(Verdict::LimitReached(message))
}
