//! The invariants of a job that restarts in place. They speak of processes, where the others speak of pods.

use training_api::{JobStatus, ReplicaStatus, condition};

use super::supervisor::{Supervisor, living};
use crate::job_set::INITIALIZER;
use crate::world::World;

/// What really happened to the programs: pods by name, each with an attempt.
#[derive(Default)]
pub(crate) struct Attempts {
    pub(crate) failed: Vec<(String, i32)>,
    pub(crate) finished: Vec<(String, i32)>,
    pub(crate) hung: Vec<i32>,
    pub(crate) starts_in_place: usize,
    pub(crate) is_operator_cut_off: bool,
    /// No fault of this seed keeps a report from the operator for long.
    pub(crate) are_links_sound: bool,
    /// Numbers of attempts may repeat after that.
    pub(crate) was_erased: bool,
}

fn may_be_stale(world: &World) -> bool {
    world.watches.len() > 1 || world.history.has_had_two_operators || world.attempts.was_erased
}

pub(crate) fn process_start(world: &World, name: &str, attempt: i32) {
    world.trace(|| format!("{name} starts attempt {attempt}"));
    let other = living(world).find(|(_, it)| it.running().is_some_and(|running| running != attempt));
    assert!(
        other.is_none() || may_be_stale(world),
        "no overlap: {name} starts attempt {attempt} beside {other:?}"
    );
    let stored = world.job.status.attempt.unwrap_or(0);
    assert!(
        attempt <= stored || may_be_stale(world),
        "recorded first: attempt {attempt} starts under {stored}"
    );
}

pub(crate) fn status_write(world: &mut World, old: &JobStatus, new: &JobStatus) {
    quota_kept(world, new);
    if new.holds(condition::SUCCEEDED).is_some() {
        let (finished, deciders) =
            (&world.attempts.finished, world.spec.deciders(world.history.wanted.is_some()));
        let may_be_ignored = |name: &str| world.spec.ignores_workers() && name.contains("worker");
        let has_finished = |attempt: &i32| {
            deciders.iter().all(|name| finished.contains(&(name.clone(), *attempt)) || may_be_ignored(name))
        };
        assert!(
            finished.iter().any(|(_, attempt)| has_finished(attempt)) || may_be_stale(world),
            "true success: {finished:?}"
        );
    }
    let stall = new.tracking.as_ref().and_then(|tracking| tracking.stall.as_ref());
    assert!(
        stall.is_none_or(|stall| world.attempts.hung.contains(&stall.attempt)) || may_be_stale(world),
        "no false alarm: {stall:?}"
    );
    let Some(failure) = new.failures.last().filter(|_| new.failures != old.failures && !may_be_stale(world))
    else {
        return;
    };
    if old.failures.iter().any(|earlier| {
        (earlier.time, &earlier.pod, earlier.attempt) == (failure.time, &failure.pod, failure.attempt)
    }) {
        return;
    }
    let spent = new.restarts.unwrap_or(0) - old.restarts.unwrap_or(0);
    assert!(
        spent <= 1
            && old.failures.last().is_none_or(|last| last.attempt < failure.attempt
                || world.spec.ignores_workers()
                || last.pod == INITIALIZER),
        "counted once: {new:?}"
    );
    let is_harmed = |life: &crate::history::Life| {
        life.name == failure.pod && (life.harmed_at.is_some() || life.is_excused)
    };
    let is_real = world.attempts.failed.contains(&(failure.pod.clone(), failure.attempt))
        || world.history.lives.iter().any(is_harmed)
        || ["StartupDeadlineExceeded", "Stalled"].contains(&&*failure.reason);
    assert!(
        is_real || spent == 0 && new.verdict().is_none(),
        "counted once: nothing happened to account for {failure:?}"
    );
    let has_other_cause =
        world.attempts.failed.iter().any(|(pod, attempt)| *pod != failure.pod && *attempt == failure.attempt);
    assert!(
        failure.reason != "LostPeer"
            || !world.attempts.are_links_sound
            || !has_other_cause
            || world.spec.ignores_workers(),
        "first cause: a victim is blamed in {failure:?}"
    );
}

/// Kueue gives the quota away when no pod is active.
fn quota_kept(world: &World, new: &JobStatus) {
    let saving = new.tracking.as_ref().and_then(|tracking| tracking.saving.as_ref());
    let Some(saving) = saving.filter(|_| new.state() == condition::SUSPENDED && !may_be_stale(world)) else {
        return;
    };
    let is_in_time = crate::operator::clock(world).duration_since(saving.since).as_secs() < 20;
    let is_heard = |it: &Supervisor| it.link.as_ref().is_some_and(|link| link.reports.is_empty());
    let saver = living(world).find(|(pod, it)| pod.epoch() == saving.epoch && it.is_saving() && is_heard(it));
    let is_counted = |counts: &ReplicaStatus| counts.active > 0;
    let groups = new.tracking.as_ref().and_then(|tracking| tracking.groups.as_ref());
    let has_active_group = groups.is_none_or(|groups| groups.counts.iter().any(|it| it.active > 0));
    assert!(
        saver.is_none()
            || !is_in_time
            || !world.watches[0].pods.is_empty()
            || (new.replica_statuses.values().any(|it| is_counted(it)) && has_active_group),
        "quota kept: {saver:?} saves under {new:?}"
    );
}

pub(crate) fn settled(world: &World) {
    crate::job_set::check_settled(world);
    crate::hardware::check_settled(world);
    let status = &world.job.status;
    let attempts =
        Vec::from_iter(living(world).map(|(_, it)| (it.conduct.attempt(), it.running().is_some())));
    let check = |holds: bool, what: &str| assert!(holds, "settles: {what}: {status:?} {attempts:?}");
    match status.state() {
        condition::FAILED | condition::SUSPENDED => check(attempts.is_empty(), "supervisors run on"),
        condition::SUCCEEDED => {
            check(attempts.iter().all(|(_, is_running)| *is_running), "a supervisor waits for ever")
        }
        state => {
            let succeeded: i32 = status.replica_statuses.values().map(|counts| counts.succeeded).sum();
            check(state == condition::RUNNING && status.blocked.is_none(), "the state is wrong");
            let failed = status.replica_statuses.values().map(|counts| counts.failed as usize).sum::<usize>();
            let ignored = if world.spec.ignores_workers() { failed } else { 0 };
            check(
                attempts.len() + succeeded as usize + ignored == world.spec.pod_names().len(),
                "a rank is missing",
            );
            let hangs = |(attempt, runs): &(i32, bool)| *runs && world.attempts.hung.contains(attempt);
            check(!attempts.iter().any(hangs) || may_be_stale(world), "a hang went unnoticed");
            let is_present = |(attempt, _): &(i32, bool)| Some(*attempt) == status.attempt;
            check(attempts.iter().all(is_present) || may_be_stale(world), "a rank is in another attempt");
        }
    }
}
