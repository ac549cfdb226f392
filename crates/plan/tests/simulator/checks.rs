//! The invariants, judged against what really happened. Each message starts with its invariant's name.

use jiff::{SignedDuration, Timestamp};
use training_api::resources::Resource;
use training_api::{Failure, JobStatus, TimeSpent, condition};
use training_plan::{StatusChange, Transition};

use crate::history::Life;
use crate::pod::{Ending, Pod, whole_second};
use crate::world::World;
use crate::{job_set, kueue};

const STARTUP_DEADLINE: &str = "StartupDeadlineExceeded";

pub(crate) fn pod_create(world: &mut World, pod: &Pod) {
    if world.spec.is_queued {
        kueue::check_pod_create(world, pod);
    }
    job_set::check_pod_create(world, pod);
    // An operator that is about to be replaced may act on what it knew a moment ago.
    let may_be_stale = world.watches.len() > 1 || world.history.has_had_two_operators;
    let other = world.own_pods().find(|other| other.epoch() != pod.epoch() && other.is_watched());
    assert!(other.is_none() || may_be_stale, "no overlap: {pod:?} was created beside {other:?}");
    // A job that restarts in place has checks of its own for the rest.
    let is_unchecked = may_be_stale || world.spec.restarts_in_place();
    if !is_unchecked && world.history.lives.iter().all(|life| life.epoch < pod.epoch()) {
        first_cause(world, pod.epoch() - 1);
    }

    let tracking = world.job.status.tracking.as_ref().filter(|it| it.epoch == pod.epoch() && !may_be_stale);
    let ignored = tracking.and_then(|it| it.ignored.get("Worker")).map(|index| format!("j-worker-{index}"));
    assert!(ignored.as_deref() != Some(pod.name()), "stays ignored: {} got a pod", pod.name());

    let history = &mut world.history;
    let earlier = history.lives.iter().rev().find(|life| life.name == pod.name());
    if let Some(earlier) =
        earlier.filter(|life| life.epoch == pod.epoch() && !life.is_excused && !is_unchecked)
    {
        assert!(!earlier.is_proven_success, "runs once: {earlier:?} had succeeded");
        assert!(
            earlier.is_counted || !earlier.must_count || earlier.was_outdated,
            "counted once: {earlier:?} was replaced and never counted"
        );
    }
    // A create that was planned before a scale-down may land after it.
    let is_unwanted =
        history.wanted.as_ref().is_some_and(|wanted| !wanted.iter().any(|name| name == pod.name()));
    let (name, uid, is_excused) = (pod.name().into(), pod.uid().into(), is_unwanted || history.is_erased);
    history.lives.push(Life { name, uid, epoch: pod.epoch(), is_excused, ..Life::default() });
}

/// Once the pods of a failed attempt are gone, status blames the one that failed first, and its rule was followed.
fn first_cause(world: &World, epoch: i32) {
    let (spec, status) = (&world.spec, &world.job.status);
    let lives = || world.history.lives.iter().filter(|life| life.epoch == epoch);
    let is_unordered =
        |life: &Life| life.is_excused || life.exit.is_some_and(|exit| exit.ending == Ending::ByKubelet);
    let blamed = status.failures.last().and_then(|failure| lives().find(|life| life.uid == failure.node));
    let Some(blamed) = blamed.filter(|_| {
        spec.restarts_whole_job() && !spec.ignores_workers() && !spec.has_skew() && !lives().any(is_unordered)
    }) else {
        return;
    };
    let second = |time: Option<Timestamp>| time.map(whole_second);
    let earlier = lives().find(|life| {
        let failed_at = second(
            life.exit.filter(|exit| exit.ending == Ending::ByItself && exit.code != 0).map(|it| it.time),
        );
        life.is_reported
            && failed_at.is_some()
            && failed_at < second(blamed.harmed_at)
            && failed_at < life.deletion
    });
    assert!(earlier.is_none(), "first cause: {blamed:?} is blamed, and {earlier:?} failed before it");
    let is_fatal =
        spec.has_rules() && status.failures.last().is_some_and(|failure| failure.exit_code == Some(42));
    assert!(!is_fatal, "first cause: the job goes on after {blamed:?} met its FailJob rule");
}

/// Record, then act: a failed or started pod goes only for a reason that the stored status gives.
pub(crate) fn pod_delete(world: &mut World, pod: &Pod, has_version: bool) {
    assert!(
        !(has_version && pod.has_started()),
        "recorded first: {pod:?} was replaced for its template after it started"
    );
    let (status, life) = (&world.job.status, world.history.life(pod.uid()).expect("the pod is ours"));
    let is_justified = status.tracking.as_ref().is_none_or(|tracking| {
        let is_noted = tracking.retired.iter().chain(&tracking.outdated).any(|uid| uid == pod.uid());
        is_noted || pod.epoch() < tracking.epoch || status.verdict().is_some()
    });
    assert!(is_justified || life.is_excused, "recorded first: {pod:?} was deleted under {status:?}");
    // The operator had given it up, so what befalls it now is no failure.
    life.must_count &= life.is_counted;
    life.was_given_up = true;
}

/// No second is counted twice or dropped, and only a job that has ended has no activity.
fn time_adds_up(old: &JobStatus, new: &JobStatus) {
    let spent = new.time_spent.as_ref().expect("time adds up: it is missing");
    let birth = |spent: &TimeSpent| spent.since.as_second() - spent.totals(spent.since).iter().sum::<i64>();
    assert!(
        old.time_spent.as_ref().is_none_or(|old| birth(old) == birth(spent))
            && spent.activity.is_none() == new.verdict().is_some(),
        "time adds up: {:?} became {spent:?}",
        old.time_spent
    );
}

/// Up to the time of a write, the new account holds what the old one came to by then.
fn gpu_time_adds_up(old: &JobStatus, new: &JobStatus) {
    let Some(account) = &new.gpu_time else {
        return assert!(old.gpu_time.is_none(), "GPU time adds up: it is lost");
    };
    let held = |status: &JobStatus| {
        let closed = status.gpu_time_at(account.since).unwrap_or_default();
        let seconds = closed.seconds;
        let lost = seconds.stalled + seconds.recovering + seconds.repeated + seconds.unsaved;
        assert!(
            seconds.uses().iter().all(|it| *it >= 0) && closed.lost_by_cause.values().sum::<i64>() == lost,
            "GPU time adds up: {closed:?}"
        );
        seconds.uses().iter().sum::<i64>()
    };
    assert!(held(old) == held(new), "GPU time adds up: {:?} became {account:?}", old.gpu_time);
}

pub(crate) fn status_write(world: &mut World, change: &StatusChange) {
    let (old, new) = (&world.job.status.clone(), &change.status);
    one_verdict(old, new);
    gpu_time_adds_up(old, new);
    if old.verdict().is_some() {
        return;
    }
    time_adds_up(old, new);
    assert!(old.conditions.is_empty() || old.defaults == new.defaults, "defaults stay: {:?}", new.defaults);
    let ignored = new.tracking.iter().flat_map(|tracking| tracking.ignored.values());
    assert!(
        ignored.into_iter().all(|only| only.parse::<u32>().is_ok()),
        "stays ignored: past the limit: {new:?}"
    );
    let requested = Transition::Restarted { cause: training_plan::RestartCause::Requested };
    if change.transitions.contains(&requested) {
        assert!(world.history.requests > 0, "counted once: a restart that nobody asked for");
        // A JobSet's record can be written from a version that has only the first of several requests.
        world.history.requests = if world.spec.job_set.is_some() { world.history.requests - 1 } else { 0 };
    }
    if world.spec.restarts_in_place() {
        world.history.is_erased = false;
        return crate::in_place::checks::status_write(world, old, new);
    }
    true_success(world, new);
    let is_restart = |transition: &&Transition| {
        matches!(transition, Transition::Restarted { .. }) && **transition != requested
    };
    let restarts = change.transitions.iter().filter(is_restart).count();
    world.history.restarts += restarts;
    let was_erased = std::mem::take(&mut world.history.is_erased);
    if !was_erased {
        deadlines(world, old, new);
        let spent = new.restarts.unwrap_or(0) - old.restarts.unwrap_or(0);
        // A corrected cause may spend what the first one was spared.
        let is_corrected = old.tracking.as_ref().is_some_and(|it| it.previous_epoch.is_some());
        assert!(
            spent <= restarts as i32 + i32::from(is_corrected),
            "counted once: {restarts} restarts spent {spent}"
        );
        if is_corrected && restarts == 0 && new.verdict().is_none() {
            corrected_cause(world, old, new, spent);
        }
    }
    let is_within_limit =
        world.spec.restart_limit().is_none_or(|limit| i64::from(new.restarts.unwrap_or(0)) <= limit);
    assert!(is_within_limit && new.restarts >= Some(0), "counted once: {new:?} is past its backoff limit");
    // A pod that was given up for its template and then deleted by someone else is simply replaced.
    for uid in new.tracking.iter().flat_map(|tracking| &tracking.outdated) {
        world.history.life(uid).expect("the pod is ours").was_outdated = true;
    }
    let ends_by_pod = new.verdict().is_some() && !was_erased && new.failures.len() > old.failures.len();
    let ignored = change.events.iter().filter(|event| event.reason == "FailureIgnored").count();
    for failure in new.failures.iter().rev().take((restarts + ignored).max(ends_by_pod.into())) {
        if failure.reason != STARTUP_DEADLINE {
            counted_once(world, failure, new.verdict().is_some());
        }
    }
}

/// When one first cause takes the place of another, the rules and the budget follow it.
fn corrected_cause(world: &World, old: &JobStatus, new: &JobStatus, spent: i32) {
    let Some((wrong, right)) = old.failures.last().zip(new.failures.last()) else { return };
    let is_move = [wrong, right].iter().any(|failure| failure.reason == "NodeUnhealthy");
    if !world.spec.has_rules() {
        assert!(spent == 0 || is_move, "first cause: without rules every cause costs the same");
    } else if wrong != right {
        let cost = |failure: &Failure| {
            i32::from(!matches!(
                &*failure.reason,
                "EvictionByEvictionAPI" | "TerminationByKubelet" | "Terminated" | "NodeUnhealthy"
            ))
        };
        assert_eq!(spent, cost(right) - cost(wrong), "first cause: {right:?} took the place of {wrong:?}");
    }
}

fn one_verdict(old: &JobStatus, new: &JobStatus) {
    let kinds = || new.conditions.iter().map(|entry| &*entry.kind);
    let verdicts = kinds().filter(|kind| [condition::SUCCEEDED, condition::FAILED].contains(kind));
    assert!(verdicts.count() <= 1 && kinds().next() == Some(condition::CREATED), "one verdict: {new:?}");
    if old.verdict().is_some() {
        let outcome = |status: &JobStatus| (status.conditions.clone(), status.completion_time);
        assert_eq!(outcome(old), outcome(new), "one verdict: it changed");
    } else if let Some(verdict) = new.verdict() {
        assert!(
            new.conditions.last() == Some(verdict) && new.completion_time.is_some(),
            "one verdict: {new:?}"
        );
    }
}

/// Whether some epoch has a pod for each replica that decides, for which `is_enough` holds.
fn has_epoch_of_success(world: &World, is_enough: impl Fn(&Life) -> bool) -> bool {
    let lives = &world.history.lives;
    let deciders = world.spec.deciders(world.history.wanted.is_some());
    let may_be_ignored = |life: &Life| {
        world.spec.ignores_workers()
            && life.name.contains("worker")
            && (life.harmed_at.is_some() || life.is_excused)
    };
    lives.iter().filter(|life| is_enough(life)).any(|done| match world.spec.succeeds_with_any_worker() {
        true => done.name.contains("worker"),
        false => deciders.iter().all(|name| {
            let mut own = lives.iter().filter(|life| life.epoch == done.epoch && life.name == *name);
            own.any(|life| is_enough(life) || (may_be_ignored(life) && done.name != *name))
        }),
    })
}

fn true_success(world: &World, new: &JobStatus) {
    let claims_success = new.holds(condition::SUCCEEDED).is_some();
    let lives = &world.history.lives;
    assert!(!claims_success || has_epoch_of_success(world, Life::has_succeeded), "true success: {lives:#?}");
}

/// Neither deadline runs while pods of an earlier epoch are still there.
fn deadlines(world: &World, old: &JobStatus, new: &JobStatus) {
    let Some(start) =
        old.start_time.filter(|_| world.watches.len() == 1 && !world.history.has_had_two_operators)
    else {
        return;
    };
    let start = start - SignedDuration::from_secs(world.spec.operator_skew_seconds);
    let waits =
        || world.history.waits.iter().filter(|(from, _)| *from >= start + SignedDuration::from_secs(1));
    let limit =
        |name: &str| world.spec.run_policy[name].as_f64().unwrap_or_else(|| panic!("deadlines: no {name}"));
    let latest = |status: &JobStatus| {
        status.failures.last().map(|last| (last.attempt, last.reason == STARTUP_DEADLINE))
    };
    if latest(new).is_some_and(|(_, is_late)| is_late) && latest(new) != latest(old) {
        let began = waits().map(|(_, to)| *to).fold(start, Timestamp::max);
        let had = world.now.duration_since(began).as_secs_f64();
        assert!(had > limit("startupDeadlineSeconds") - 1.0, "deadlines: the attempt had {had} s to start");
    }
    if new.verdict().is_some_and(|verdict| verdict.message.contains("ran past its deadline")) {
        let waited: SignedDuration = waits().map(|(from, to)| to.duration_since(*from)).sum();
        let had = (world.now.duration_since(start) - waited).as_secs_f64();
        // Each wait is stored in whole seconds.
        let rounding = f64::from(new.tracking.as_ref().map_or(0, |tracking| tracking.epoch) + 1);
        assert!(had > limit("activeDeadlineSeconds") - rounding, "deadlines: the job had {had} s to run");
    }
}

fn counted_once(world: &mut World, failure: &Failure, is_verdict: bool) {
    let is_meant = |life: &&mut Life| match &*failure.node {
        "" => life.name == failure.pod && life.is_gone && !life.is_counted,
        node => life.uid == node,
    };
    // The known limit of two operators without an election. An initializer's short life brings it within reach.
    let may_repeat = world.watches.len() > 1 && failure.pod == job_set::INITIALIZER;
    let lives = world.history.lives.iter_mut().filter(is_meant);
    let life =
        lives.max_by_key(|life| (life.epoch, life.harmed_at.is_some(), life.was_recorded, life.must_count));
    let life = life.unwrap_or_else(|| panic!("counted once: nothing happened to account for {failure:?}"));
    assert!(
        life.harmed_at.is_some() || (life.is_excused && (life.was_given_up || life.is_gone)),
        "counted once: the operator took its own deletion of {life:?} for a failure"
    );
    assert!(!life.is_counted || is_verdict || may_repeat, "counted once: {life:?} was counted again");
    life.is_counted = true;
}

/// A job that cannot start does not wait past its startup deadline.
pub(crate) fn settled_without_nodes(world: &World) {
    let (spec, status) = (&world.spec, &world.job.status);
    let is_over = status.verdict().is_some() || status.tracking.as_ref().is_none_or(|it| it.all_started);
    assert!(
        is_over || spec.is_suspended || spec.run_policy["startupDeadlineSeconds"].is_null(),
        "deadlines: the startup deadline never fired: {status:?}"
    );
}

/// Work that was provably done, in an attempt that nothing else disturbed, is not thrown away.
fn success_stands(world: &World) {
    let (lives, policy) = (&world.history.lives, &world.spec.run_policy);
    let is_clean = |epoch| {
        lives.iter().all(|life| life.epoch != epoch || (life.harmed_at.is_none() && !life.is_excused))
    };
    let has_deadline =
        !policy["activeDeadlineSeconds"].is_null() || !policy["startupDeadlineSeconds"].is_null();
    let must_succeed = !has_deadline
        && world.history.wanted.is_none()
        && !world.history.has_had_two_operators
        && has_epoch_of_success(world, |life| life.is_proven_success && is_clean(life.epoch));
    let status = &world.job.status;
    assert!(!must_succeed || status.state() == condition::SUCCEEDED, "success stands: {status:?} {lives:#?}");
}

/// What must hold once nothing moves any more.
pub(crate) fn settled(world: &World) {
    success_stands(world);
    crate::hardware::check_settled(world);
    job_set::check_settled(world);
    if world.spec.is_queued {
        kueue::check_settled(world);
    }
    if world.has_ended_with_an_orphan() {
        return;
    }
    let (spec, status) = (&world.spec, &world.job.status);
    let services = world.objects.keys().filter(|(resource, _)| *resource == Resource::Service);
    let services: Vec<String> = services.map(|(_, name)| name.clone()).collect();
    let pods: Vec<&Pod> = world.pods.values().filter(|pod| pod.is_watched()).collect();
    let running = pods.iter().filter(|pod| pod.is_training()).count();
    let active: i32 = status.replica_statuses.values().map(|counts| counts.active).sum();
    let check = |holds: bool, what: &str| {
        assert!(holds, "settles: {what}: {spec:?} {status:?} {:?} {services:?}", world.pods)
    };
    check(pods.len() == world.pods.len() || status.verdict().is_some(), "a pod is without its labels");
    if let Some(verdict) = status.verdict() {
        let policy = &spec.run_policy["cleanPodPolicy"];
        let must_stop =
            policy != "None" || status.tracking.as_ref().is_some_and(|tracking| tracking.stop_pods);
        check(running == 0 || !must_stop, "pods run on");
        check(policy != "All" || (pods.is_empty() && services.is_empty()), "objects are left");
        check(
            active as usize == if verdict.kind == condition::FAILED { running } else { 0 },
            "a count is wrong",
        );
    } else if spec.is_suspended {
        check(pods.is_empty() && services.is_empty() && active == 0, "objects are left");
        check(status.state() == condition::SUSPENDED, "the state is wrong");
    } else {
        let succeeded: i32 = status.replica_statuses.values().map(|counts| counts.succeeded).sum();
        let mut wanted_services = spec.service_names();
        wanted_services.sort();
        check(spec.run_policy["activeDeadlineSeconds"].is_null(), "the deadline never fired");
        check(world.pods.keys().all(|name| spec.pod_names().contains(name)), "a pod is left");
        let failed = status.replica_statuses.values().map(|counts| counts.failed as usize).sum::<usize>();
        let ignored = if spec.ignores_workers() { failed } else { 0 };
        check((active + succeeded) as usize + ignored == spec.pod_names().len(), "a rank is missing");
        check(active as usize <= running && services == wanted_services, "a count or a Service is wrong");
        check(status.state() == condition::RUNNING && status.blocked.is_none(), "the state is wrong");
    }
}
