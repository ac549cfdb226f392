//! The model of Kueue, and the invariants of a job that the operator queues itself.

use fastrand::Rng;
use serde_json::{Value, json};
use training_api::resources::Resource;

use crate::faults::{self, Fault};
use crate::pod::Pod;
use crate::world::World;

#[derive(Default)]
pub(crate) struct Kueue {
    pub(crate) is_down: bool,
    pub(crate) preemptions: usize,
    /// Somebody deleted a Workload that had quota, which the operator can only learn afterwards.
    pub(crate) was_quota_taken: bool,
}

pub(crate) fn choose_menu(rng: &mut Rng) -> Vec<Fault> {
    let mut menu = faults::choose_menu(rng);
    // Upstream's operator never ran beside these Workloads, and a pod without its labels cannot be seen.
    menu.retain(|fault| ![Fault::EraseStatus, Fault::StripLabels, Fault::StripOwner].contains(fault));
    menu.push(Fault::Preempt);
    menu.extend([Fault::KueueOutage, Fault::Crash, Fault::DeleteObject].into_iter().filter(|_| rng.bool()));
    menu
}

fn workload(world: &World) -> Option<Value> {
    let object = world.objects.values().find(|object| object.resource == Resource::Workload)?;
    serde_json::from_str(object.body.as_deref()?).ok()
}

fn is(workload: &Value, kind: &str) -> bool {
    let mut conditions = workload["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == kind && it["status"] == "True")
}

fn has_quota(workload: &Value) -> bool {
    is(workload, "QuotaReserved") && !is(workload, "Finished")
}

fn set(world: &mut World, mut workload: Value, changes: &[(&str, &str)]) {
    let mut conditions = workload["status"]["conditions"].as_array().cloned().unwrap_or_default();
    for (kind, status) in changes {
        conditions.retain(|it| it["type"] != *kind);
        conditions.push(json!({"type": kind, "status": status, "reason": "Preempted"}));
    }
    workload["status"]["conditions"] = conditions.into();
    world.trace(|| format!("Kueue sets {changes:?}"));
    world.put_object(Resource::Workload, workload);
}

/// Reserves quota or admits, if either is due.
pub(crate) fn step(world: &mut World) -> bool {
    let is_waiting = |it: &Value| !is(it, "Finished") && !is(it, "Admitted") && !world.kueue.is_down;
    let Some(workload) = workload(world).filter(is_waiting) else { return false };
    match (is(&workload, "QuotaReserved"), is(&workload, "Evicted")) {
        (false, _) => set(world, workload, &[("QuotaReserved", "True"), ("Evicted", "False")]),
        (true, false) => {
            world.kueue.was_quota_taken = false;
            set(world, workload, &[("Admitted", "True")]);
        }
        (true, true) => return false,
    }
    true
}

pub(crate) fn preempt(world: &mut World) {
    if let Some(workload) = workload(world).filter(|it| has_quota(it) && !world.kueue.is_down) {
        world.kueue.preemptions += usize::from(!is(&workload, "Evicted"));
        set(world, workload, &[("Evicted", "True")]);
    }
}

fn is_excused(world: &World) -> bool {
    // An operator that is about to be replaced may act on what it knew a moment ago.
    world.watches.len() > 1 || world.history.has_had_two_operators || world.kueue.was_quota_taken
}

pub(crate) fn check_pod_create(world: &World, pod: &Pod) {
    let workload = workload(world).unwrap_or_default();
    let mut sets = workload["spec"]["podSets"].as_array().into_iter().flatten();
    let index = pod.name().rsplit('-').next().and_then(|index| index.parse().ok()).unwrap_or(0);
    let is_counted = sets.any(|set| {
        pod.name().contains(set["name"].as_str().unwrap_or("?")) && set["count"].as_u64() > Some(index)
    });
    assert!(
        (has_quota(&workload) && is(&workload, "Admitted") && is_counted) || is_excused(world),
        "no pod without quota: {} was created under {workload}",
        pod.name()
    );
}

pub(crate) fn check_spare_create(world: &World, pod: &Pod) {
    let workload = workload(world).unwrap_or_default();
    let is_counted = has_quota(&workload) && is(&workload, "Admitted");
    assert!(
        !world.spec.is_queued || is_counted || is_excused(world),
        "no pod without quota: {} under {workload}",
        pod.name()
    );
}

/// After each of the operator's writes to a Workload.
pub(crate) fn check_release(world: &World) {
    let left = world.own_pods().chain(world.hardware.spares.values()).find(|pod| !pod.is_finished());
    assert!(
        workload(world).is_some_and(|it| has_quota(&it)) || left.is_none() || is_excused(world),
        "no pod without quota: {left:?} is left"
    );
}

pub(crate) fn check_settled(world: &World) {
    let workload = workload(world).unwrap_or_default();
    let is_right = match (world.job.status.verdict(), world.spec.is_suspended) {
        (Some(_), _) => workload.is_null() || is(&workload, "Finished"),
        (None, true) => workload.is_null(),
        (None, false) => has_quota(&workload) && is(&workload, "PodsReady"),
    };
    assert!(is_right, "no quota leaks: {workload} under {:?}", world.job.status);
}
