//! What new failures lead to: nothing, new pods, a new attempt, or the end of the job.

use training_api::RestartScope;

use super::incident::{self, Incident};
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::rules::{Reaction, Restart, react};
use super::{Limit, News, Verdict, backoff, ignoring, lost_hosts, mistakes};
use crate::model::{Failure, Stage};

const FAILURES_KEPT: usize = 10;

/// The reactions to the incidents in order, up to the one that ends the attempt. Later ones are its consequences.
pub(super) fn assess(pass: &Pass, incidents: &[Incident]) -> Vec<Reaction> {
    let mut restarts = pass.state.restarts;
    let mut ignored = pass.state.epoch.ignored.clone();
    let mut reactions = Vec::new();
    for incident in incidents {
        // Were this to restart the whole job, the restarts of its victims would be given back first.
        let victims = pass.state.failures.iter().filter(|earlier| is_victim(pass, earlier, incident));
        let refund = victims.filter(|victim| victim.has_spent_a_restart).count() as i32;
        let reaction = match react(pass.job, incident, restarts - refund) {
            Reaction::Restart(Restart { spends_budget: true, .. })
                if mistakes::is_repeated(pass, incident) =>
            {
                Reaction::Fail(Some(Limit::RepeatedMistake))
            }
            whole @ Reaction::Restart(Restart { scope: RestartScope::Job, .. }) => whole,
            Reaction::Ignore => {
                ignored.insert(&pass.job.roles[incident.replica.role].name, incident.replica.index);
                ignoring::limit(pass.job, &ignored)
                    .map_or(Reaction::Ignore, |limit| Reaction::Fail(Some(limit)))
            }
            _ => react(pass.job, incident, restarts),
        };
        reactions.push(reaction);
        match reaction {
            Reaction::Tolerate | Reaction::Ignore => {}
            Reaction::Restart(Restart { scope: RestartScope::Pod, spends_budget }) => {
                restarts = restarts.saturating_add(spends_budget.into());
            }
            Reaction::Restart(_) | Reaction::Fail(_) => break,
        }
    }
    reactions
}

/// Whether a failure for which one pod was replaced came after `cause`, which was reported later.
fn is_victim(pass: &Pass, failure: &Failure, cause: &Incident) -> bool {
    !failure.is_survived
        && failure.attempt == pass.state.attempt
        && incident::onset(&cause.failure) < incident::onset(failure)
}

pub(super) fn handle<'a>(
    pass: &mut Pass<'a>,
    replicas: &mut ReplicaTable<'a>,
    reactions: &[Reaction],
) -> Option<Verdict> {
    let incidents = std::mem::take(&mut replicas.incidents);
    let assessed = || incidents.iter().zip(reactions.iter().copied());
    if let Some((fatal, Reaction::Fail(limit))) = assessed().next_back() {
        for (incident, _) in assessed().filter(|(_, reaction)| !matches!(reaction, Reaction::Tolerate)) {
            record_incident(pass, incident, false);
        }
        return Some(Verdict::PodFailed { failure: fatal.failure.clone(), role: fatal.replica.role, limit });
    }
    for (incident, reaction) in assessed() {
        match reaction {
            Reaction::Restart(Restart { scope: RestartScope::Job, spends_budget }) => {
                forgive_victims(pass, incident);
                record_incident(pass, incident, spends_budget);
                restart_job(pass, replicas, &incident.failure, incident.category());
            }
            Reaction::Restart(Restart { spends_budget, .. }) => {
                record_incident(pass, incident, spends_budget);
                backoff::delay_pod(pass, replicas, incident.replica);
                announce_restart(pass, "one pod", &incident.failure, Some(incident.category()));
                replicas.replace(pass, incident);
            }
            Reaction::Ignore => ignoring::ignore(pass, replicas, incident),
            // A tolerated failure stays for its logs, until someone deletes it.
            _ if matches!(replicas.standing(incident.replica), Standing::Failed(Some(pod)) if pod.deletion.is_none()) =>
                {}
            _ => {
                // Its pod will have gone by the time that the launcher's exit is judged.
                if lost_hosts::is_launcher_doubted(pass.job) {
                    record(pass, incident.failure.clone());
                }
                replicas.replace(pass, incident)
            }
        }
    }
    None
}

fn forgive_victims(pass: &mut Pass, cause: &Incident) {
    let failures = std::mem::take(&mut pass.state.failures);
    let (victims, others): (Vec<_>, _) =
        failures.into_iter().partition(|failure| is_victim(pass, failure, cause));
    pass.state.restarts -= victims.iter().filter(|victim| victim.has_spent_a_restart).count() as i32;
    pass.state.failures = others;
}

pub(super) fn record(pass: &mut Pass, failure: Failure) {
    pass.state.restarts = pass.state.restarts.saturating_add(failure.has_spent_a_restart.into());
    pass.news.push(News::PodFailed(failure.clone()));
    insert(pass, pass.state.failures.len(), failure);
}

pub(super) fn insert(pass: &mut Pass, position: usize, failure: Failure) {
    let failures = &mut pass.state.failures;
    failures.insert(position, failure);
    failures.drain(..failures.len().saturating_sub(FAILURES_KEPT));
    pass.must_record = true;
}

pub(super) fn record_incident(pass: &mut Pass, incident: &Incident, has_spent_a_restart: bool) {
    let failure = Failure { has_spent_a_restart, ..incident.failure.clone() };
    pass.wanted_logs.extend(incident.wanted_log(&failure));
    record(pass, failure);
}

/// Starts the next attempt, in new pods, for a failure that is on record.
pub(super) fn restart_job<'a>(
    pass: &mut Pass<'a>,
    replicas: &mut ReplicaTable<'a>,
    failure: &Failure,
    cause: &'static str,
) {
    begin_attempt(pass, replicas);
    recreate_pods(pass, replicas, failure, cause);
}

pub(super) fn begin_attempt(pass: &mut Pass, replicas: &ReplicaTable) {
    pass.state.attempt = pass.state.attempt.saturating_add(1);
    // The next attempt resumes from a checkpoint, which may be well behind the last progress.
    (pass.state.stall, pass.state.epoch.ignored, pass.state.trainer_status) = Default::default();
    backoff::delay_job(pass, replicas);
    pass.state.timing.attempt_start = pass.state.backoff.no_pods_before;
}

pub(super) fn recreate_pods<'a>(
    pass: &mut Pass<'a>,
    replicas: &mut ReplicaTable<'a>,
    failure: &Failure,
    cause: &'static str,
) {
    pass.advance_epoch(replicas.succeeded(), true);
    announce_restart(pass, "the whole job", failure, Some(cause));
    *replicas = ReplicaTable::take(pass, false);
}

pub(super) fn announce_restart(pass: &mut Pass, what: &str, failure: &Failure, cause: Option<&'static str>) {
    if !matches!(pass.state.stage, Stage::Restarting { .. }) {
        pass.state.stage = Stage::Restarting { since: Some(pass.stamp) };
    }
    pass.news.push(News::Restarting {
        message: format!("Restarting {what}: {}", incident::summary(failure)),
        cause,
    });
}
