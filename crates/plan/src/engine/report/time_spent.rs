//! `status.timeSpent`. It changes only when the job turns to another activity, and that turn is dated back to
//! when it really came.

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::{Evidence, PULSE_SECONDS};
use training_api::{Activity, TimeSpent};

use crate::engine::facts::Facts;
use crate::engine::migration;
use crate::engine::policies::progress;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::model::{Obstacle, Replica, Stage};

const WAITING_FOR_ROOM: [Obstacle; 3] =
    [Obstacle::Unschedulable, Obstacle::QuotaExceeded, Obstacle::WaitingForPodGroup];
const PULSE: SignedDuration = SignedDuration::from_secs(PULSE_SECONDS as i64);

pub(crate) fn updated(facts: &Facts, replicas: &ReplicaTable) -> Box<TimeSpent> {
    let mut spent =
        facts.state.time_spent.clone().unwrap_or_else(|| Box::new(migration::time_spent_so_far(facts)));
    let (next, since) = match (&facts.state.stage, &facts.state.stall) {
        (Stage::Ended(_), _) => (None, facts.stamp),
        (Stage::Suspended, _) => (Some(Activity::Queued), facts.stamp),
        (_, Some(stall)) => (Some(Activity::Stalled), stall.time.unwrap_or(facts.stamp)),
        _ if spent.activity == Some(Activity::Training) => match interrupted_at(facts, replicas) {
            Some(time) => (Some(Activity::Recovering), time),
            None if is_setting_up(facts, replicas, &spent) => {
                // The job counted as training because its pods ran. Its supervisors now say that it is still setting up.
                (spent.activity, spent.lower_bound) = (Some(before_training(facts, None)), false);
                (spent.activity, spent.since)
            }
            None => {
                date_from_first_step(facts, replicas, &mut spent);
                (spent.activity, spent.since)
            }
        },
        _ => match began_to_train(facts, replicas, &spent) {
            Some((time, evidence)) => {
                spent.lower_bound = evidence < Evidence::Steps;
                (Some(Activity::Training), time)
            }
            None => (Some(before_training(facts, spent.activity)), facts.stamp),
        },
    };
    if next != spent.activity {
        spent.turn_to(next, since.min(facts.stamp));
    }
    spent
}

fn before_training(facts: &Facts, present: Option<Activity>) -> Activity {
    let has_failed =
        facts.state.timing.attempt_start.is_some() || matches!(facts.state.stage, Stage::Restarting { .. });
    if has_failed || matches!(present, Some(Activity::Stalled | Activity::Recovering)) {
        Activity::Recovering
    } else if is_blocked_by(facts, &WAITING_FOR_ROOM) {
        Activity::Queued
    } else {
        Activity::Starting
    }
}

fn is_blocked_by(facts: &Facts, reasons: &[Obstacle]) -> bool {
    facts.state.blocked.as_ref().is_some_and(|blocked| reasons.contains(&blocked.reason))
}

/// Whether the pods that training needs are there and at work.
fn can_train(facts: &Facts, replicas: &ReplicaTable) -> bool {
    let job = facts.job;
    let is_elastic = job.roles.iter().any(|role| role.is_elastic);
    let runs = match facts.state.stage {
        Stage::Running => true,
        // An elastic job trains on while a pod is replaced.
        Stage::Restarting { .. } if is_elastic => {
            facts.state.failures.last().is_some_and(|last| last.attempt == facts.state.attempt)
                && replicas.all().any(Standing::is_running)
        }
        _ => false,
    };
    let is_saving =
        facts.state.saving.as_ref().is_some_and(|saving| saving.epoch == facts.state.epoch.number);
    runs && !is_saving && !is_blocked_by(facts, &[Obstacle::CrashLoop])
}

/// When a job that trained ceased to.
fn interrupted_at(facts: &Facts, replicas: &ReplicaTable) -> Option<Timestamp> {
    if can_train(facts, replicas) {
        return None;
    }
    let is_requested = facts.state.previous_epoch.as_ref().is_some_and(|previous| !previous.has_failed);
    let is_restarting = matches!(facts.state.stage, Stage::Restarting { .. }) && !is_requested;
    let failed = facts.state.failures.last().filter(|_| is_restarting).and_then(|last| last.time);
    let noticed = failed.unwrap_or(facts.stamp);
    Some(silent_since(facts, noticed).unwrap_or(noticed))
}

/// The last step, if it came longer before `noticed` than steps have ever been apart, as when a node is lost.
fn silent_since(facts: &Facts, noticed: Timestamp) -> Option<Timestamp> {
    let pods =
        || facts.pods.iter().chain(&facts.departed).filter(|pod| pod.started && pod.supervision.is_some());
    // Without a connection and a pulse from each pod, the job may have made steps that we did not hear of.
    if !pods().any(|pod| pod.is_supervisor_connected()) || pods().any(|pod| pod.pulse().is_none()) {
        return None;
    }
    let steps = pods().filter_map(|pod| pod.pulse()).filter(|(pulse, _)| pulse.evidence == Evidence::Steps);
    let (pulse, times) = steps.max_by_key(|(_, times)| times.silent_since)?;
    let usual = SignedDuration::from_secs(pulse.longest_gap_seconds.into()) + 2 * PULSE;
    (noticed.duration_since(times.silent_since) > usual).then_some(times.silent_since)
}

/// When a job that did not train began to, and how that is known.
fn began_to_train(
    facts: &Facts,
    replicas: &ReplicaTable,
    spent: &TimeSpent,
) -> Option<(Timestamp, Evidence)> {
    let job = facts.job;
    let is_there = |replica: Replica| match (replicas.standing(replica), &job.roles[replica.role]) {
        // It comes after the training, as an export does.
        (Standing::Deferred, role) => {
            !role.can_be_supervised && job.roles.iter().any(|it| it.can_be_supervised)
        }
        (standing, role) => standing.has_started() || role.is_elastic,
    };
    if !can_train(facts, replicas) || !job.replicas().all(is_there) {
        return None;
    }
    let pulses = Vec::from_iter(progress::of_attempt(facts, replicas));
    let evidence = pulses.iter().map(|(pulse, _)| pulse.evidence).max();
    let best = || pulses.iter().filter(|(pulse, _)| Some(pulse.evidence) == evidence).map(|(_, times)| times);
    // A stall is dated to the whole second before its last progress.
    let is_stalled = spent.activity == Some(Activity::Stalled);
    let since = spent.since.checked_add(SignedDuration::from_secs(is_stalled.into())).ok()?;
    let resumed = best().map(|times| times.steady_since).filter(|time| *time >= since).min();
    match evidence {
        Some(evidence) if is_stalled => Some((resumed.unwrap_or(facts.stamp), evidence)),
        Some(Evidence::Steps) if best().any(|times| times.silent_since >= since) => {
            Some((resumed.unwrap_or(facts.stamp), Evidence::Steps))
        }
        Some(Evidence::Steps) => {
            // These pods ran on while another was replaced. A step causes no pass, so look again for their next one.
            facts.recheck_at(facts.now.checked_add(PULSE).ok()?);
            None
        }
        Some(Evidence::Output) if progress::expects_steps(facts) => facts
            .is_past(spent.since, job.policy.startup_seconds())
            .then_some((facts.stamp, Evidence::Output)),
        Some(Evidence::None) if progress::expects_steps(facts) => None,
        Some(_) if is_setting_up(facts, replicas, spent) => None,
        // The program has set up for too long, so it probably trains without steps that a supervisor can see.
        Some(_) if spent.training_seconds == 0 && progress::is_setting_up(facts, replicas) => {
            Some((spent.since, Evidence::None))
        }
        _ => Some((facts.stamp, Evidence::None)),
    }
}

/// Whether the first step is still expected. It is not once the job has trained, or the time for it has run out.
fn is_setting_up(facts: &Facts, replicas: &ReplicaTable, spent: &TimeSpent) -> bool {
    let start = facts.state.timing.attempt_start.or(facts.state.timing.start).unwrap_or(spent.since);
    let has_trained =
        spent.training_seconds > 0 || (spent.activity == Some(Activity::Training) && !spent.lower_bound);
    !has_trained
        && progress::is_setting_up(facts, replicas)
        && !facts.is_past(start, facts.job.policy.startup_seconds())
}

/// A job is taken to train as soon as its pods run. Its first step shows how long it was still starting.
fn date_from_first_step(facts: &Facts, replicas: &ReplicaTable, spent: &mut TimeSpent) {
    let steps = progress::of_attempt(facts, replicas).filter(|(pulse, _)| pulse.evidence == Evidence::Steps);
    let Some(first) = steps.map(|(_, times)| times.steady_since).min().filter(|_| spent.lower_bound) else {
        return;
    };
    if first.duration_since(spent.since).as_secs() <= facts.job.policy.startup_seconds() {
        spent.activity = Some(before_training(facts, None));
        spent.turn_to(Some(Activity::Training), first.min(facts.stamp));
    }
    spent.lower_bound = false;
}
