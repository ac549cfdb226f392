//! `status.gpuTime`. It changes only with the number of GPUs that are held, and with `status.timeSpent`, whose
//! activities it follows.

use jiff::{SignedDuration, Timestamp};
use training_api::{Activity, GpuSeconds, GpuTime, TimeSpent};

use crate::engine::facts::Facts;
use crate::model::Reason;
use crate::observed::Pod;

/// The cause of a loss that no failure explains: a suspension, a restart on request, or new code.
const NO_FAILURE: &str = "NoFailure";
/// The kubelet's own restarts are not among the job's failures.
const CONTAINER_RESTART: &str = "ContainerRestart";
/// Times have whole seconds, and come from several machines.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_secs(2);

/// For a pass that has just replaced `before` with the present `timeSpent`.
pub(crate) fn updated(facts: &Facts, before: Option<&TimeSpent>) -> Option<Box<GpuTime>> {
    let (held, held_by_spares) = (held_by(facts.pods.iter().copied()), held_by(facts.spares()));
    let Some(mut account) = facts.state.gpu_time.clone() else {
        let first = GpuTime { held, held_by_spares, since: facts.stamp, ..GpuTime::default() };
        return (held + held_by_spares > 0).then(|| Box::new(with_cause(facts, first)));
    };
    if let Some((before, after)) = before.zip(facts.state.time_spent.as_deref()) {
        close_activities(&mut account, before, after, facts.stamp);
    }
    if (account.held, account.held_by_spares) != (held, held_by_spares) {
        account.count_until(facts.stamp);
        (account.held, account.held_by_spares) = (held, held_by_spares);
    }
    Some(Box::new(with_cause(facts, *account)))
}

fn held_by<'a>(pods: impl Iterator<Item = &'a Pod>) -> i64 {
    pods.filter(|pod| !pod.node.is_empty() && !pod.is_finished()).map(|pod| i64::from(pod.gpus)).sum()
}

/// A turn to another activity may be dated back. The time since then belongs to the new one.
fn close_activities(account: &mut GpuTime, before: &TimeSpent, after: &TimeSpent, now: Timestamp) {
    if after.since <= before.since {
        return;
    }
    account.count_until(now);
    let mut open_seconds = account.held.saturating_mul(now.as_second() - after.since.as_second()).max(0);
    open_seconds = open_seconds.min(account.present_seconds);
    let [old, new] = [before, after].map(|spent| spent.totals(spent.since));
    let lengths = Activity::ALL.map(|it| (it, new[it as usize].saturating_sub(old[it as usize]).max(0)));
    let mut unbooked_length: i128 = lengths.iter().map(|(_, length)| i128::from(*length)).sum();
    for (activity, length) in lengths.into_iter().filter(|(_, length)| *length > 0) {
        let unbooked = i128::from(account.present_seconds - open_seconds);
        account.book(Some(activity), (unbooked * i128::from(length) / unbooked_length) as i64);
        unbooked_length -= i128::from(length);
    }
}

fn with_cause(facts: &Facts, account: GpuTime) -> GpuTime {
    let spent = facts.state.time_spent.as_deref();
    let present_cause = match spent.and_then(|spent| spent.activity) {
        Some(Activity::Stalled) => Reason::Stalled.to_string(),
        Some(Activity::Recovering) => {
            let mut periods = spent.into_iter().flat_map(TimeSpent::dated_periods);
            let training = periods.find(|(activity, ..)| *activity == Activity::Training);
            cause_since(facts, training.and_then(|(.., end)| end.checked_sub(CLOCK_MARGIN).ok()))
        }
        _ => String::new(),
    };
    GpuTime { present_cause, ..account }
}

/// The reason of the last failure, unless that came before `time`.
fn cause_since(facts: &Facts, time: Option<Timestamp>) -> String {
    match facts.state.failures.last().filter(|last| last.time >= time) {
        Some(failure) => failure.reason.to_string(),
        None if facts.state.container_restarts > 0 => CONTAINER_RESTART.into(),
        None => NO_FAILURE.into(),
    }
}

/// A part of the training so far that has turned out to be of no use, in seconds of the job's time.
#[derive(Clone, Copy)]
pub(crate) enum Waste {
    Repeated(i64),
    Saving(i64),
    Unsaved(i64),
}

/// For a pass that has yet to replace the run of steps that the waste is of.
pub(crate) fn with_waste(facts: &Facts, waste: Waste) -> Option<Box<GpuTime>> {
    let (mut account, spent) = (facts.state.gpu_time.clone()?, facts.state.time_spent.as_ref()?);
    let so_far = account.closed_at(spent.activity, facts.stamp).seconds;
    let trained = spent.totals(facts.stamp)[Activity::Training as usize].max(1);
    let GpuSeconds { repeated, saving, unsaved, .. } = &mut account.seconds;
    let (total, seconds) = match waste {
        Waste::Repeated(seconds) => (repeated, seconds),
        Waste::Saving(seconds) => (saving, seconds),
        Waste::Unsaved(seconds) => (unsaved, seconds),
    };
    // The pods that made those steps may be gone, so they count with the mean number of GPUs in training.
    let gpu_seconds = (so_far.training.saturating_mul(seconds) / trained).clamp(0, so_far.kept());
    *total = total.saturating_add(gpu_seconds);
    if !matches!(waste, Waste::Saving(_)) {
        let first_step = facts.state.step_run.as_ref().map(|run| run.first_step);
        account.blame(&cause_since(facts, first_step), gpu_seconds);
    }
    Some(account)
}
