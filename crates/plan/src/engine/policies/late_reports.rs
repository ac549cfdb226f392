//! Kubelets report in their own time, and the order of their reports must not change a job's outcome.
//!
//! A restart of the whole job and a suspension go ahead at once, and are corrected while the old pods last.
//! A verdict cannot be corrected, so it waits a moment for the reports that could change it.

use jiff::Timestamp;
use training_api::{InPlaceStep, RestartScope};

use crate::engine::completion::{completion, has_succeeded};
use crate::engine::facts::Facts;
use crate::engine::incident::{Incident, causal_order};
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::engine::rules::{Reaction, Restart, react};
use crate::model::{Failure, PreviousEpoch, Replica, ReplicaSet, groups};
use crate::observed::Pod;

/// A kubelet looks at its containers every second, and needs a few more to give a pod its last phase.
const WAIT_SECONDS: i64 = 5;

/// Whether to put off acting on these reactions to the table's incidents.
pub(crate) fn are_awaited(facts: &Facts, replicas: &ReplicaTable, reactions: &[Reaction]) -> bool {
    let job = facts.job;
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
    is_worth_waiting(facts, could_change)
}

/// Whether to wait, or go on waiting, for reports that `could_change` the outcome.
pub(crate) fn is_worth_waiting(facts: &Facts, could_change: bool) -> bool {
    let since = facts.state.epoch.awaiting_reports_since.unwrap_or(facts.stamp);
    // If the review of the last epoch has begun a wait, this epoch has no pods yet.
    facts.wait.is_some() || (could_change && !facts.is_past(since, WAIT_SECONDS))
}

/// When the last of the pods that decide the job finished.
pub(crate) fn time_of_success(facts: &Facts) -> Option<Timestamp> {
    let decides = |pod: &&&Pod| {
        let replica = facts.job.wanted_replica(&pod.name);
        has_succeeded(facts.job, pod)
            && replica.is_some_and(|replica| facts.job.success.roles.contains(&replica.role))
    };
    facts
        .pods
        .iter()
        .chain(&facts.departed)
        .filter(decides)
        .filter_map(|pod| completion(facts.job, pod))
        .max()
}

/// Whether a success that is reported during the wait came too late to save the job from `fatal`.
pub(crate) fn is_success_too_late(facts: &Facts, fatal: &Incident) -> bool {
    facts.state.epoch.awaiting_reports_since.is_some() && time_of_success(facts) > fatal.failure.time
}

/// Whether the launcher may have exited 0 only because of this failure, which ends the attempt.
pub(crate) fn explains_success(facts: &Facts, failure: &Failure) -> bool {
    facts.job.description.is_started_by_leader
        && facts.job.policy.restart_scope() == RestartScope::Job
        && time_of_success(facts).is_none_or(|done| failure.time <= Some(done))
}

/// Pods that were replaced for an eviction or a deletion, and now report that they had finished before it.
pub(crate) fn late_successes<'a>(facts: &Facts<'a>) -> Vec<(Replica, &'a Pod)> {
    // Between two attempts in place, what such a pod finished was the attempt that has been given up.
    if facts.state.epoch.in_place.step == InPlaceStep::Starting {
        return Vec::new();
    }
    let is_late_success = |pod: &&Pod| {
        has_succeeded(facts.job, pod) && !facts.is_of_earlier_epoch(pod) && is_retired(facts, pod)
    };
    let pods = facts.present_and_departed_pods().filter(is_late_success);
    pods.filter_map(|pod| Some((facts.job.wanted_replica(&pod.name)?, pod))).collect()
}

fn is_retired(facts: &Facts, pod: &Pod) -> bool {
    pod.history.is_retired || facts.state.retired.iter().any(|uid| **uid == *pod.uid)
}

/// What the pods of the last epoch have reported since it ended.
pub(crate) struct LastEpoch {
    /// With the successes that were reported late.
    pub(crate) epoch: PreviousEpoch,
    pub(crate) has_pods: bool,
    pub(crate) correction: Correction,
}

pub(crate) enum Correction {
    None,
    /// The job had finished its work, so it should not have been restarted or suspended.
    Succeeded,
    /// An earlier failure would fail the job, but a still earlier one may yet be reported.
    AwaitReports,
    /// This failure came before the one on record, and takes its place under the rules and the backoff limit.
    FirstCause(Box<Incident>, Reaction),
}

/// Looks among the pods of the last epoch for a success, or for an earlier cause of the restart.
pub(crate) fn review_last_epoch(facts: &Facts) -> Option<LastEpoch> {
    let mut previous = facts.state.previous_epoch.clone()?;
    let job = facts.job;
    let is_previous = |pod: &Pod| facts.epoch_of(pod).saturating_add(1) == facts.state.epoch.number;
    let pods =
        facts.pods.iter().map(|pod| (*pod, true)).chain(facts.departed.iter().map(|pod| (*pod, false)));
    let pods: Vec<_> = pods.filter(|(pod, _)| is_previous(pod)).collect();
    // For a restart in place, the supervisors gave the true first cause before the restart began.
    let may_correct = !job.policy.is_unreadable && !job.policy.restarts_in_place();
    let mut incidents = Vec::new();
    for &(pod, is_present) in &pods {
        let Some(replica) = job.wanted_replica(&pod.name).filter(|_| !is_retired(facts, pod)) else {
            continue;
        };
        if has_succeeded(job, pod) {
            previous.succeeded.insert(&job.roles[replica.role].name, replica.index);
        } else if previous.has_failed && may_correct {
            // A failure that is ignored ends no attempt, however early it came.
            let incident = Incident::before_removal(facts, replica, pod, is_present);
            incidents.extend(
                incident.filter(|it| !matches!(react(job, it, 0, &facts.state.groups), Reaction::Ignore)),
            );
        }
    }

    let is_unreported = pods.iter().any(|(pod, is_present)| *is_present && !pod.is_finished());
    let cause = facts.state.failures.last().filter(|_| previous.has_failed);
    let is_explained = cause.is_some_and(|cause| explains_success(facts, cause));
    let correction =
        if job.success.is_met(&job.roles, &previous.succeeded, &ReplicaSet::default()) && !is_explained {
            Correction::Succeeded
        } else {
            let first = incidents.into_iter().min_by_key(|incident| causal_order(&incident.failure));
            first.map_or(Correction::None, |first| earlier_cause(facts, first, is_unreported))
        };
    Some(LastEpoch { epoch: previous, has_pods: pods.iter().any(|(_, is_present)| *is_present), correction })
}

fn earlier_cause(facts: &Facts, mut cause: Incident, is_unreported: bool) -> Correction {
    let is_later = |recorded: &&Failure| causal_order(&cause.failure) < causal_order(recorded);
    let Some(recorded) = facts.state.failures.last().filter(is_later) else { return Correction::None };
    cause.failure.attempt = recorded.attempt;
    let mut spent_by_groups = facts.state.groups.clone();
    groups::refund(&mut spent_by_groups, recorded);
    // The restart of a JobSet has cleared the counts of its groups, and must not become a free one for that.
    if recorded.job_set_rule.is_some() {
        spent_by_groups.failures.insert(groups::group_of_pod(&cause.failure.pod).into(), i32::MAX);
    }
    let restarts = facts.state.restarts - i32::from(recorded.has_spent_a_restart);
    match react(facts.job, &cause, restarts, &spent_by_groups) {
        Reaction::Fail(_) if is_worth_waiting(facts, is_unreported) => Correction::AwaitReports,
        reaction => Correction::FirstCause(Box::new(cause), reaction),
    }
}
