//! The invariants, judged against what really happened. Each message starts with its invariant's name.

use training_api::{JobStatus, condition};
use training_plan::{Phase, Pod, Resource, StatusChange, Transition};

use crate::world::World;

/// The truth about one pod that the operator made.
#[derive(Debug, Default)]
struct Life {
    name: Box<str>,
    uid: Box<str>,
    epoch: Option<i32>,
    /// Something other than the operator ended it or removed it.
    is_harmed: bool,
    /// That happened while it trained, so it must be counted.
    must_count: bool,
    has_succeeded: bool,
    is_counted: bool,
    is_gone: bool,
    was_outdated: bool,
    was_interrupted: bool,
    /// Status knew of it when it went.
    was_recorded: bool,
    /// Scaling, or the loss of everything that knew of it, excuses whatever follows.
    is_excused: bool,
}

#[derive(Default)]
pub(crate) struct History {
    lives: Vec<Life>,
    wanted: Option<Vec<String>>,
    pub(crate) is_erased: bool,
    pub(crate) restarts: usize,
}

impl History {
    fn life(&mut self, uid: &str) -> &mut Life {
        self.lives.iter_mut().find(|life| &*life.uid == uid).expect("every pod has a life")
    }

    pub(crate) fn was_ours(&self, name: &str, uid: &str) -> bool {
        self.lives.iter().any(|life| &*life.name == name && &*life.uid == uid)
    }

    pub(crate) fn pod_harmed(&mut self, pod: &Pod) {
        let life = self.life(&pod.uid);
        life.is_harmed = true;
        life.must_count |= pod.phase == Phase::Running && pod.deletion.is_none();
    }

    pub(crate) fn pod_succeeded(&mut self, pod: &Pod) {
        self.life(&pod.uid).has_succeeded = true;
    }

    pub(crate) fn pod_removed(&mut self, pod: &Pod, status: &JobStatus) {
        let index: u32 = pod.name.rsplit('-').next().and_then(|index| index.parse().ok()).unwrap_or(0);
        let lists = |(role, indexes): (&String, &String)| {
            let mut ranges = indexes.split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
            pod.name.contains(&role.to_lowercase())
                && ranges.any(|(a, b)| (a.parse().ok()..=b.parse().ok()).contains(&Some(index)))
        };
        let life = self.life(&pod.uid);
        life.is_gone = true;
        life.was_interrupted = pod.interrupted || !pod.is_finished();
        life.was_recorded = status.tracking.iter().flat_map(|tracking| &tracking.created).any(lists);
    }

    /// A pod that came and went before status knew of it leaves no trace; nor does how it ended.
    pub(crate) fn watch_broke(&mut self) {
        for life in self.lives.iter_mut().filter(|life| life.is_gone) {
            life.is_excused |= !life.was_recorded || life.has_succeeded;
        }
    }

    pub(crate) fn scaled(&mut self, wanted: Vec<String>) {
        for life in &mut self.lives {
            life.is_excused |= !wanted.iter().any(|name| **name == *life.name);
        }
        self.wanted = Some(wanted);
    }

    pub(crate) fn status_erased(&mut self) {
        self.is_erased = true;
    }
}

pub(crate) fn pod_create(world: &mut World, pod: &Pod) {
    let other = world.pods.values().find(|other| other.epoch != pod.epoch);
    assert!(other.is_none(), "no overlap: {pod:?} was created beside {other:?}");

    let history = &mut world.history;
    let earlier = history.lives.iter().rev().find(|life| life.name == pod.name);
    if let Some(earlier) =
        earlier.filter(|life| life.epoch == pod.epoch && !life.is_excused && !history.is_erased)
    {
        assert!(!earlier.has_succeeded, "runs once: {earlier:?} had succeeded");
        let was_given_up = earlier.was_outdated && earlier.was_interrupted;
        assert!(
            earlier.is_counted || !earlier.must_count || was_given_up,
            "counted once: {earlier:?} was replaced and never counted"
        );
    }
    // A create that was planned before a scale-down may land after it.
    let is_excused =
        history.wanted.as_ref().is_some_and(|wanted| !wanted.iter().any(|name| **name == *pod.name));
    history.lives.push(Life {
        name: pod.name.clone(),
        uid: pod.uid.clone(),
        epoch: pod.epoch,
        is_excused,
        ..Life::default()
    });
}

/// Record, then act: a failed or started pod goes only for a reason that the stored status gives.
pub(crate) fn pod_delete(world: &mut World, pod: &Pod, has_version: bool) {
    assert!(
        !(has_version && pod.started),
        "recorded first: {pod:?} was replaced for its template after it started"
    );
    let status = &world.job.status;
    let Some(tracking) = status.tracking.as_ref().filter(|_| !world.history.is_erased) else { return };
    let is_noted = tracking.retired.iter().chain(&tracking.outdated).any(|uid| **uid == *pod.uid);
    let is_justified = is_noted || pod.epoch < Some(tracking.epoch) || status.verdict().is_some();
    assert!(is_justified, "recorded first: {pod:?} was deleted under {status:?}");
    // The operator had given it up, so what befalls it now is no failure.
    let life = world.history.life(&pod.uid);
    life.must_count &= life.is_counted;
}

pub(crate) fn status_write(world: &mut World, change: &StatusChange) {
    let (old, new) = (&world.job.status, &change.status);
    let verdicts = new
        .conditions
        .iter()
        .filter(|entry| [condition::SUCCEEDED, condition::FAILED].contains(&&*entry.kind));
    assert!(verdicts.count() <= 1, "one verdict: {new:?}");
    assert_eq!(
        new.conditions.first().map(|first| &*first.kind),
        Some(condition::CREATED),
        "one verdict: Created is first"
    );
    if old.verdict().is_some() {
        assert_eq!(
            (&old.conditions, old.completion_time),
            (&new.conditions, new.completion_time),
            "one verdict: it changed"
        );
        return;
    }
    if let Some(verdict) = new.verdict() {
        assert!(
            new.conditions.last() == Some(verdict) && new.completion_time.is_some(),
            "one verdict: {new:?}"
        );
    }

    let restarts = change
        .transitions
        .iter()
        .filter(|transition| matches!(transition, Transition::Restarted { .. }))
        .count();
    let history = &mut world.history;
    history.restarts += restarts;
    if history.is_erased {
        return;
    }
    // A pod that was given up for its template and then deleted by someone else is simply replaced.
    for uid in new.tracking.iter().flat_map(|tracking| &tracking.outdated) {
        history.life(uid).was_outdated = true;
    }
    let spent = new.restarts.unwrap_or(0) - old.restarts.unwrap_or(0);
    assert!((0..=restarts as i32).contains(&spent), "counted once: {restarts} restarts spent {spent}");
    let is_within_limit =
        world.spec.restart_limit().is_none_or(|limit| i64::from(new.restarts.unwrap_or(0)) <= limit);
    assert!(is_within_limit, "counted once: {new:?} is past its backoff limit");

    let ends_by_pod = new.verdict().is_some() && new.failures != old.failures;
    for failure in new.failures.iter().rev().take(restarts.max(ends_by_pod.into())) {
        if failure.reason == "StartupDeadlineExceeded" {
            continue;
        }
        let is_meant = |life: &&mut Life| match &*failure.node {
            "" => *life.name == failure.pod && life.is_gone && life.is_harmed && !life.is_counted,
            node => &*life.uid == node,
        };
        let life = history
            .lives
            .iter_mut()
            .filter(is_meant)
            .max_by_key(|life| (life.epoch, life.was_recorded, life.must_count));
        let life =
            life.unwrap_or_else(|| panic!("counted once: nothing happened to account for {failure:?}"));
        assert!(life.is_harmed, "counted once: the operator took its own deletion of {life:?} for a failure");
        assert!(!life.is_counted || new.verdict().is_some(), "counted once: {life:?} was counted again");
        life.is_counted = true;
    }
}

/// What must hold once nothing moves any more.
pub(crate) fn settled(world: &World) {
    let (spec, status) = (&world.spec, &world.job.status);
    let sorted = |mut names: Vec<String>| {
        names.sort();
        names
    };
    let services = world.objects.keys().filter(|(resource, _)| *resource == Resource::Service);
    let services: Vec<String> = services.map(|(_, name)| name.clone()).collect();
    let running = world.pods.values().filter(|pod| pod.phase == Phase::Running).count();
    let active: i32 = status.replica_statuses.values().map(|counts| counts.active).sum();
    let context = format!("{spec:?} {status:?} {:?} {services:?}", world.pods);
    if let Some(verdict) = status.verdict() {
        let policy = &spec.run_policy["cleanPodPolicy"];
        let must_stop =
            policy != "None" || status.tracking.as_ref().is_some_and(|tracking| tracking.stop_pods);
        assert!(running == 0 || !must_stop, "settles: pods run on: {context}");
        assert!(
            policy != "All" || (world.pods.is_empty() && services.is_empty()),
            "settles: objects are left: {context}"
        );
        assert_eq!(
            active as usize,
            if verdict.kind == condition::FAILED { running } else { 0 },
            "settles: {context}"
        );
    } else if spec.is_suspended {
        assert!(
            world.pods.is_empty() && services.is_empty() && active == 0,
            "settles: objects are left: {context}"
        );
        assert_eq!(status.state(), condition::SUSPENDED, "settles: {context}");
    } else {
        let succeeded: i32 = status.replica_statuses.values().map(|counts| counts.succeeded).sum();
        assert!(
            spec.run_policy["activeDeadlineSeconds"].is_null(),
            "settles: the deadline never fired: {context}"
        );
        assert!(
            world.pods.keys().all(|name| spec.pod_names().contains(name)),
            "settles: a pod is left: {context}"
        );
        assert_eq!(
            (active + succeeded) as usize,
            spec.pod_names().len(),
            "settles: a rank is missing: {context}"
        );
        assert!(
            active as usize <= running && (active as usize == running || world.history.is_erased),
            "settles: {context}"
        );
        assert_eq!(services, sorted(spec.service_names()), "settles: {context}");
        assert!(status.state() == condition::RUNNING && status.blocked.is_none(), "settles: {context}");
    }
}
