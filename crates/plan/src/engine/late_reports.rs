//! Kubelets report in their own time, and the order of their reports must not change a job's outcome.
//!
//! A restart of the whole job and a suspension go ahead at once, and are corrected while the old pods last.
//! A verdict cannot be corrected, so it waits a moment for the reports that could change it.

use jiff::Timestamp;
use training_api::{InPlaceStep, RestartScope};

use super::incident::{Incident, causal_order};
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::rules::{Reaction, Restart, react};
use super::success::{completion, has_succeeded};
use super::{Verdict, failures, lost_hosts};
use crate::model::{Failure, PreviousEpoch, ReplicaSet, Stage};
use crate::observed::Pod;

/// A kubelet looks at its containers every second, and needs a few more to give a pod its last phase.
const WAIT_SECONDS: i64 = 5;

/// Whether to put off acting on these reactions to the table's incidents.
pub(super) fn are_awaited(pass: &mut Pass, replicas: &ReplicaTable, reactions: &[Reaction]) -> bool {
    let job = pass.job;
    let mut assessed = replicas.incidents.iter().zip(reactions);
    let is_provisional = assessed
        .any(|(incident, reaction)| incident.is_provisional && !matches!(reaction, Reaction::Tolerate));
    let could_change = match reactions.last() {
        Some(Reaction::Restart(Restart { scope: RestartScope::Job, .. })) => false,
        Some(Reaction::Fail(_)) => {
            let hopeful =
                replicas.select(|standing| matches!(standing, Standing::Succeeded | Standing::Live(_)));
            let is_unreported = |standing: &Standing| standing.pod().is_some_and(|pod| !pod.is_finished());
            is_provisional
                || job.success.is_met(&job.roles, &hopeful, &replicas.ignored())
                || (job.policy.can_restart_whole_job() && replicas.all().any(is_unreported))
        }
        _ => is_provisional,
    };
    wait_if(pass, could_change)
}

fn wait_if(pass: &mut Pass, could_change: bool) -> bool {
    // The review of the last epoch has begun a wait, and this epoch has no pods yet.
    if pass.is_undecided {
        return true;
    }
    let since = pass.state.epoch.awaiting_reports_since.unwrap_or(pass.stamp);
    pass.is_undecided = could_change && !pass.is_past(since, WAIT_SECONDS);
    pass.state.epoch.awaiting_reports_since = pass.is_undecided.then_some(since);
    pass.is_undecided
}

/// When the last of the pods that decide the job finished.
pub(super) fn time_of_success(pass: &Pass) -> Option<Timestamp> {
    let decides = |pod: &&&Pod| {
        let replica = pass.job.wanted_replica(&pod.name);
        has_succeeded(pass.job, pod)
            && replica.is_some_and(|replica| pass.job.success.roles.contains(&replica.role))
    };
    pass.pods.iter().chain(&pass.departed).filter(decides).filter_map(|pod| completion(pass.job, pod)).max()
}

/// Whether a success that is reported during the wait came too late to save the job from `fatal`.
pub(super) fn is_success_too_late(pass: &Pass, fatal: &Incident) -> bool {
    pass.state.epoch.awaiting_reports_since.is_some() && time_of_success(pass) > fatal.failure.time
}

/// Whether the launcher may have exited 0 only because of this failure, which ends the attempt.
pub(super) fn explains_success(pass: &Pass, failure: &Failure) -> bool {
    pass.job.description.is_started_by_leader
        && pass.job.policy.restart_scope() == RestartScope::Job
        && time_of_success(pass).is_none_or(|done| failure.time <= Some(done))
}

/// Whether to put off a success, since the report of a lost worker may be on its way.
pub(super) fn is_success_in_doubt(pass: &mut Pass, replicas: &ReplicaTable) -> bool {
    lost_hosts::is_launcher_doubted(pass.job) && wait_if(pass, replicas.live().next().is_some())
}

/// A pod that is replaced for its eviction or deletion may yet report that it had finished before that.
pub(super) fn review_replaced_pods(pass: &mut Pass) {
    // Between two attempts, what it finished was the last one.
    if pass.state.epoch.in_place.step == InPlaceStep::Starting {
        return;
    }
    let job = pass.job;
    let is_late_success =
        |pod: &&Pod| has_succeeded(job, pod) && !pass.is_of_earlier_epoch(pod) && is_retired(pass, pod);
    let pods: Vec<&Pod> = pass.pods.iter().chain(&pass.departed).copied().filter(is_late_success).collect();
    let state = &mut pass.state;
    for pod in pods {
        let Some(replica) = job.wanted_replica(&pod.name) else { continue };
        state.epoch.succeeded.insert(&job.roles[replica.role].name, replica.index);
        let latest =
            state.failures.iter_mut().rfind(|failure| *failure.pod == *pod.name && !failure.is_survived);
        if let Some(failure) =
            latest.filter(|failure| completion(job, pod).is_some_and(|time| failure.time > Some(time)))
        {
            state.restarts -= i32::from(std::mem::take(&mut failure.has_spent_a_restart));
        }
    }
}

fn is_retired(pass: &Pass, pod: &Pod) -> bool {
    pod.history.is_retired || pass.state.retired.iter().any(|uid| **uid == *pod.uid)
}

/// Looks among the pods of the last epoch for a success, or for an earlier cause of the restart.
pub(super) fn review_previous_epoch(pass: &mut Pass) -> Option<Verdict> {
    let mut previous = pass.state.previous_epoch.take()?;
    let job = pass.job;
    let is_previous = |pod: &Pod| pass.epoch_of(pod).saturating_add(1) == pass.state.epoch.number;
    let pods = pass.pods.iter().map(|pod| (*pod, true)).chain(pass.departed.iter().map(|pod| (*pod, false)));
    let pods: Vec<_> = pods.filter(|(pod, _)| is_previous(pod)).collect();
    // Supervisors gave the cause of a restart before it began.
    let may_correct = !job.policy.is_unreadable && !job.policy.restarts_in_place();
    let mut incidents = Vec::new();
    for &(pod, is_present) in &pods {
        let Some(replica) = job.wanted_replica(&pod.name).filter(|_| !is_retired(pass, pod)) else {
            continue;
        };
        if has_succeeded(job, pod) {
            previous.succeeded.insert(&job.roles[replica.role].name, replica.index);
        } else if previous.has_failed && may_correct {
            // A failure that is ignored ends no attempt, however early it came.
            let incident = Incident::before_removal(pass, replica, pod, is_present);
            incidents.extend(incident.filter(|it| !matches!(react(job, it, 0), Reaction::Ignore)));
        }
    }

    let is_unreported = pods.iter().any(|(pod, is_present)| *is_present && !pod.is_finished());
    let cause = pass.state.failures.last().filter(|_| previous.has_failed);
    let is_explained = cause.is_some_and(|cause| explains_success(pass, cause));
    let verdict =
        if job.success.is_met(&job.roles, &previous.succeeded, &ReplicaSet::default()) && !is_explained {
            Some(Verdict::Succeeded)
        } else {
            let first = incidents.into_iter().min_by_key(|incident| causal_order(&incident.failure));
            first.and_then(|first| correct_first_cause(pass, first, is_unreported))
        };
    if let Some(verdict) = &verdict {
        call_off_restart(pass, &previous, verdict);
    } else if pass.is_undecided || pods.iter().any(|(_, is_present)| *is_present) {
        pass.state.previous_epoch = Some(previous);
    }
    verdict
}

/// The rules and the budget follow the corrected cause. The restart itself is under way, whatever its rule's scope.
fn correct_first_cause(pass: &mut Pass, mut cause: Incident, is_unreported: bool) -> Option<Verdict> {
    let recorded = pass.state.failures.last()?;
    if causal_order(&cause.failure) >= causal_order(recorded) {
        return None;
    }
    cause.failure.attempt = recorded.attempt;
    let restarts = pass.state.restarts - i32::from(recorded.has_spent_a_restart);
    let reaction = react(pass.job, &cause, restarts);
    if matches!(reaction, Reaction::Fail(_)) && wait_if(pass, is_unreported) {
        return None;
    }
    pass.state.failures.pop();
    pass.state.restarts = restarts;
    failures::record_incident(pass, &cause, matches!(reaction, Reaction::Restart(it) if it.spends_budget));
    if let Reaction::Fail(limit) = reaction {
        return Some(Verdict::PodFailed { failure: cause.failure, role: cause.replica.role, limit });
    }
    if matches!(pass.state.stage, Stage::Restarting { .. }) {
        failures::announce_restart(pass, "the whole job", &cause.failure, None);
    }
    None
}

/// The job ended in the last epoch after all, so the counts are that epoch's.
fn call_off_restart(pass: &mut Pass, previous: &PreviousEpoch, verdict: &Verdict) {
    let state = &mut pass.state;
    state.epoch.succeeded = previous.succeeded.clone();
    state.attempt -= i32::from(previous.has_failed && state.attempt > 0);
    if let (true, Verdict::Succeeded, Some(Failure { has_spent_a_restart, .. })) =
        (previous.has_failed, verdict, state.failures.last_mut())
    {
        state.restarts -= i32::from(std::mem::take(has_spent_a_restart));
    }
}
