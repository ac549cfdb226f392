//! `status.timeSpent`. It changes only when the job turns to another activity, and that turn is dated back to
//! when it really came.

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::{Evidence, PULSE_SECONDS};
use training_api::{Activity, TimeSpent};

use super::pass::Pass;
use super::progress;
use super::replicas::{ReplicaTable, Standing};
use crate::model::{Origin, Replica, Stage};

const WAITING_FOR_ROOM: [&str; 3] = ["Unschedulable", "QuotaExceeded", "WaitingForPodGroup"];
const PULSE: SignedDuration = SignedDuration::from_secs(PULSE_SECONDS as i64);

pub(super) fn record(pass: &mut Pass, replicas: &ReplicaTable) {
    let mut spent = pass.state.time_spent.clone().unwrap_or_else(|| Box::new(so_far(pass)));
    let (next, since) = match (&pass.state.stage, &pass.state.stall) {
        (Stage::Ended(_), _) => (None, pass.stamp),
        (Stage::Suspended, _) => (Some(Activity::Queued), pass.stamp),
        (_, Some(stall)) => (Some(Activity::Stalled), stall.time.unwrap_or(pass.stamp)),
        _ if spent.activity == Some(Activity::Training) => match interrupted_at(pass, replicas) {
            Some(time) => (Some(Activity::Recovering), time),
            None if is_setting_up(pass, replicas, &spent) => {
                // Its pods ran, so it was taken to train. Its supervisors now say that it never did.
                (spent.activity, spent.lower_bound) = (Some(before_training(pass, None)), false);
                (spent.activity, spent.since)
            }
            None => {
                date_from_first_step(pass, replicas, &mut spent);
                (spent.activity, spent.since)
            }
        },
        _ => match began_to_train(pass, replicas, &spent) {
            Some((time, evidence)) => {
                spent.lower_bound = evidence < Evidence::Steps;
                (Some(Activity::Training), time)
            }
            None => (Some(before_training(pass, spent.activity)), pass.stamp),
        },
    };
    if next != spent.activity {
        spent.turn_to(next, since.min(pass.stamp));
    }
    pass.state.time_spent = Some(spent);
}

/// Of a job that another operator or an earlier release began, little is known.
fn so_far(pass: &Pass) -> TimeSpent {
    let since = pass.job.created.unwrap_or(pass.stamp);
    let mut spent = TimeSpent { since, activity: Some(Activity::Queued), ..TimeSpent::default() };
    match pass.state.timing.start {
        _ if pass.state.stage == Stage::Suspended => {}
        Some(start) if pass.origin != Origin::Nobody && pass.state.stage != Stage::Starting => {
            spent.turn_to(Some(Activity::Training), start);
            spent.lower_bound = true;
        }
        _ => spent.activity = Some(Activity::Starting),
    }
    spent
}

fn before_training(pass: &Pass, present: Option<Activity>) -> Activity {
    let has_failed =
        pass.state.timing.attempt_start.is_some() || matches!(pass.state.stage, Stage::Restarting { .. });
    if has_failed || matches!(present, Some(Activity::Stalled | Activity::Recovering)) {
        Activity::Recovering
    } else if is_blocked_by(pass, &WAITING_FOR_ROOM) {
        Activity::Queued
    } else {
        Activity::Starting
    }
}

fn is_blocked_by(pass: &Pass, reasons: &[&str]) -> bool {
    pass.state.blocked.as_ref().is_some_and(|blocked| reasons.contains(&&*blocked.reason))
}

/// Whether the pods that training needs are there and at work.
fn can_train(pass: &Pass, replicas: &ReplicaTable) -> bool {
    let job = pass.job;
    let is_elastic = job.roles.iter().any(|role| role.is_elastic);
    let runs = match pass.state.stage {
        Stage::Running => true,
        // It trains on while a pod is replaced.
        Stage::Restarting { .. } if is_elastic => {
            pass.state.failures.last().is_some_and(|last| last.attempt == pass.state.attempt)
                && replicas.all().any(Standing::is_running)
        }
        _ => false,
    };
    let is_saving = pass.state.saving.as_ref().is_some_and(|saving| saving.epoch == pass.state.epoch.number);
    runs && !is_saving && !is_blocked_by(pass, &["CrashLoop"])
}

/// When a job that trained ceased to.
fn interrupted_at(pass: &Pass, replicas: &ReplicaTable) -> Option<Timestamp> {
    if can_train(pass, replicas) {
        return None;
    }
    let is_requested = pass.state.previous_epoch.as_ref().is_some_and(|previous| !previous.has_failed);
    let is_restarting = matches!(pass.state.stage, Stage::Restarting { .. }) && !is_requested;
    let failed = pass.state.failures.last().filter(|_| is_restarting).and_then(|last| last.time);
    let noticed = failed.unwrap_or(pass.stamp);
    Some(silent_since(pass, noticed).unwrap_or(noticed))
}

/// The last step, if it came longer before `noticed` than steps have ever been apart, as when a node is lost.
fn silent_since(pass: &Pass, noticed: Timestamp) -> Option<Timestamp> {
    let pods =
        || pass.pods.iter().chain(&pass.departed).filter(|pod| pod.started && pod.supervision.is_some());
    // Otherwise the silence may be only ours.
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
    pass: &mut Pass,
    replicas: &ReplicaTable,
    spent: &TimeSpent,
) -> Option<(Timestamp, Evidence)> {
    let job = pass.job;
    let is_there =
        |replica: Replica| replicas.standing(replica).has_started() || job.roles[replica.role].is_elastic;
    if !can_train(pass, replicas) || !job.replicas().all(is_there) {
        return None;
    }
    let pulses = Vec::from_iter(progress::of_attempt(pass, replicas));
    let evidence = pulses.iter().map(|(pulse, _)| pulse.evidence).max();
    let best = || pulses.iter().filter(|(pulse, _)| Some(pulse.evidence) == evidence).map(|(_, times)| times);
    // A stall is dated to the whole second before its last progress.
    let is_stalled = spent.activity == Some(Activity::Stalled);
    let since = spent.since.checked_add(SignedDuration::from_secs(is_stalled.into())).ok()?;
    let resumed = best().map(|times| times.steady_since).filter(|time| *time >= since).min();
    match evidence {
        Some(evidence) if is_stalled => Some((resumed.unwrap_or(pass.stamp), evidence)),
        Some(Evidence::Steps) if best().any(|times| times.silent_since >= since) => {
            Some((resumed.unwrap_or(pass.stamp), Evidence::Steps))
        }
        Some(Evidence::Steps) => {
            // These pods have lived through another's failure, and their next step wakes nobody.
            pass.wake_by(pass.now.checked_add(PULSE).ok()?);
            None
        }
        Some(Evidence::Output) if progress::expects_steps(pass) => {
            pass.is_past(spent.since, job.policy.startup_seconds()).then_some((pass.stamp, Evidence::Output))
        }
        Some(Evidence::None) if progress::expects_steps(pass) => None,
        Some(_) if is_setting_up(pass, replicas, spent) => None,
        // It may train in a way that the supervisors cannot see, and may have done so all along.
        Some(_) if spent.training_seconds == 0 && progress::is_setting_up(pass, replicas) => {
            Some((spent.since, Evidence::None))
        }
        _ => Some((pass.stamp, Evidence::None)),
    }
}

/// A program that has trained without a step that could be seen, or that takes too long, is not waited for.
fn is_setting_up(pass: &mut Pass, replicas: &ReplicaTable, spent: &TimeSpent) -> bool {
    let start = pass.state.timing.attempt_start.or(pass.state.timing.start).unwrap_or(spent.since);
    let has_trained =
        spent.training_seconds > 0 || (spent.activity == Some(Activity::Training) && !spent.lower_bound);
    !has_trained
        && progress::is_setting_up(pass, replicas)
        && !pass.is_past(start, pass.job.policy.startup_seconds())
}

/// A job is taken to train as soon as its pods run. Its first step shows how long it was still starting.
fn date_from_first_step(pass: &Pass, replicas: &ReplicaTable, spent: &mut TimeSpent) {
    let steps = progress::of_attempt(pass, replicas).filter(|(pulse, _)| pulse.evidence == Evidence::Steps);
    let Some(first) = steps.map(|(_, times)| times.steady_since).min().filter(|_| spent.lower_bound) else {
        return;
    };
    if first.duration_since(spent.since).as_secs() <= pass.job.policy.startup_seconds() {
        spent.activity = Some(before_training(pass, None));
        spent.turn_to(Some(Activity::Training), first.min(pass.stamp));
    }
    spent.lower_bound = false;
}
