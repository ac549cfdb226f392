//! Nodes that report a fault or fall silent, and the spares that stand in for them. Each pod has a node of its own.

use std::collections::{BTreeMap, HashMap};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;
use training_api::{JobStatus, condition};
use training_plan::nodes::{FaultSigns, NodeHealth};
use training_plan::{Outcome, RefusalCause, Verb};

use crate::faults::Fault;
use crate::pod::Pod;
use crate::spec::Spec;
use crate::world::{Seen, World, refused};

/// Enough that the few faults of a seed never meet the brake.
const HEALTHY_NODES: usize = 200;

#[derive(Default)]
pub(crate) struct Hardware {
    /// With their guards.
    pub(crate) spares: BTreeMap<String, Pod>,
    pub(crate) unhealthy: Vec<String>,
    /// When each silent node last renewed its Lease, by the operator's clock.
    silent: HashMap<Box<str>, Timestamp>,
}

impl Spec {
    pub(crate) fn minding_nodes(mut self, rng: &mut Rng) -> Spec {
        let policy = &mut self.run_policy["failurePolicy"];
        (policy["leaveUnhealthyNodes"], policy["spares"]) = (true.into(), rng.u8(..3).into());
        policy["nodeSilentSeconds"] = 15.into();
        self
    }

    fn minds_nodes(&self) -> bool {
        self.run_policy["failurePolicy"]["leaveUnhealthyNodes"] == true
    }

    fn spares(&self) -> usize {
        self.run_policy["failurePolicy"]["spares"].as_u64().unwrap_or(0) as usize
    }
}

pub(crate) fn menu(spec: &Spec) -> Vec<Fault> {
    match spec.minds_nodes() {
        true => vec![Fault::ReportUnhealthy, Fault::ReportUnhealthy, Fault::RepairNode, Fault::LoseSpare],
        false => Vec::new(),
    }
}

pub(crate) fn report_fault(world: &mut World, rng: &mut Rng) {
    let pods = world.own_pods().chain(world.hardware.spares.values()).filter(|pod| pod.is_bound());
    let Some(pod) = rng.choice(Vec::from_iter(pods)).cloned() else { return };
    if let Some(life) = world.history.life(pod.uid()) {
        life.harmed_at.get_or_insert(world.now);
    }
    world.hardware.unhealthy.push(pod.object.spec.node_name);
}

pub(crate) fn silence_node(world: &mut World, rng: &mut Rng) {
    let Some(pod) = rng.choice(Vec::from_iter(world.own_pods().filter(|pod| pod.is_training()))).cloned()
    else {
        return;
    };
    let now = crate::operator::clock(world);
    world.history.pod_harmed(&pod, world.now);
    world.hardware.silent.entry(pod.uid().into()).or_insert(now);
    world.pods.get_mut(pod.name()).into_iter().for_each(|pod| pod.is_node_lost = true);
}

pub(crate) fn lose_spare(world: &mut World, rng: &mut Rng) {
    if let Some(name) = rng.choice(world.hardware.spares.keys()).cloned() {
        if rng.bool() { remove(world, &name) } else { change(world, &name, Pod::turn_away) }
    }
}

/// As the controller would have it once the reports have settled.
pub(crate) fn health(world: &World) -> NodeHealth {
    let (mut health, signs) = (NodeHealth::default(), FaultSigns::default());
    let report = |status| {
        serde_json::from_value(
            json!({"status": {"conditions": [{"type": "KernelDeadlock", "status": status}]}}),
        )
    };
    let [healthy, unhealthy] = ["False", "True"].map(|status| report(status).expect("it is a node"));
    let others = if world.hardware.unhealthy.is_empty() { 0 } else { HEALTHY_NODES };
    (0..others).for_each(|node| health.saw(&node.to_string(), &healthy, &signs, Timestamp::UNIX_EPOCH));
    world
        .hardware
        .unhealthy
        .iter()
        .for_each(|node| health.saw(node, &unhealthy, &signs, Timestamp::UNIX_EPOCH));
    health.is_listed = true;
    health.review(world.now);
    health
}

pub(crate) fn lease_renewals(world: &World, now: Timestamp) -> HashMap<Box<str>, Timestamp> {
    let renewal = |pod: &Pod| world.hardware.silent.get(pod.uid()).copied().filter(|_| pod.is_node_lost);
    world.own_pods().map(|pod| (pod.uid().into(), renewal(pod).unwrap_or(now))).collect()
}

fn is_guard(pod: &Pod) -> bool {
    pod.name().ends_with("-guard")
}

fn change(world: &mut World, name: &str, change: impl FnOnce(&mut Pod)) {
    let version = world.next_version();
    let Some(pod) = world.hardware.spares.get_mut(name) else { return };
    change(pod);
    pod.object.metadata.resource_version = version;
    let object = pod.object.clone();
    world.trace(|| format!("spare {name} on {:?} {:?}", object.spec.node_name, object.status.phase));
    world.publish_pod(Seen::Present(object));
}

fn remove(world: &mut World, name: &str) {
    if let Some(pod) = world.hardware.spares.remove(name) {
        world.trace(|| format!("spare {name} is gone"));
        world.publish_pod(Seen::Gone(pod.object));
    }
}

pub(crate) fn apply(world: &mut World, name: &str, verb: &Verb) -> Outcome {
    let now = world.now;
    match (verb, world.hardware.spares.get(name)) {
        (Verb::Create(_), Some(_)) => return Outcome::Postponed,
        (Verb::Create(_), None) if world.has_full_quota => return refused(RefusalCause::Quota),
        (Verb::Create(recipe), None) => {
            let mut pod = Pod::new(serde_json::from_value(recipe.build()).expect("our pods can be read"));
            pod.object.metadata.uid = format!("spare{}", world.next_version());
            pod.object.metadata.creation_timestamp = Some(crate::operator::clock(world));
            crate::kueue::check_spare_create(world, &pod);
            world.hardware.spares.insert(name.into(), pod);
            change(world, name, |_| {});
        }
        (Verb::Delete { uid, .. }, Some(pod)) if pod.uid() == &**uid => {
            match pod.is_bound() && !pod.is_finished() {
                true => change(world, name, |pod| pod.mark_deleted(now, 2)),
                false => remove(world, name),
            }
        }
        (Verb::Delete { .. }, _) => {}
        (verb, _) => panic!("spares are only created and deleted: {verb:?}"),
    }
    Outcome::Done
}

/// Moves one spare on, if any can move.
pub(crate) fn step(world: &mut World) -> bool {
    let can_move = |pod: &&Pod| {
        pod.deletion().is_some() || (pod.is_pending() && (pod.is_bound() || !world.has_full_nodes))
    };
    let Some(pod) = world.hardware.spares.values().find(can_move).cloned() else { return false };
    let now = world.now;
    match () {
        () if pod.deletion().is_some() => remove(world, pod.name()),
        () if pod.is_bound() => change(world, pod.name(), |pod| pod.start("idle", now)),
        () => change(world, pod.name(), |pod| pod.bind(now, Default::default())),
    }
    true
}

pub(crate) fn check_status_write(world: &mut World, new: &JobStatus) {
    // A pod that was given up before it started is simply replaced, whatever befalls it afterwards.
    let retired = new.tracking.iter().flat_map(|tracking| &tracking.retired);
    for uid in retired.filter(|uid| world.hardware.unhealthy.contains(uid)) {
        world.history.life(uid).into_iter().for_each(|life| life.was_outdated = true);
    }
    for failure in &new.failures {
        assert!(!failure.pod.contains("spare"), "spares are free: {failure:?}");
        assert!(failure.reason != "NodeUnhealthy" || !failure.counted, "moves are free: {failure:?}");
    }
    let Some(last) = new
        .failures
        .last()
        .filter(|last| last.reason == "NodeLost" && !world.job.status.failures.contains(last))
    else {
        return;
    };
    let was_harmed = world.history.lives.iter().any(|life| life.uid == last.node && life.harmed_at.is_some());
    assert!(was_harmed, "no false alarm: {last:?}");
}

pub(crate) fn check_settled(world: &World) {
    let (status, spares) = (&world.job.status, &world.hardware.spares);
    let check = |holds: bool, what: &str| assert!(holds, "settles: {what}: {status:?} {spares:?}");
    if status.state() != condition::RUNNING {
        return check(spares.is_empty() && status.ready_spares.is_none(), "a spare is left");
    }
    let wanted = world.spec.spares();
    check(
        spares.len() == wanted && !spares.values().any(is_guard),
        "the spares are not those that are wanted",
    );
    check(status.ready_spares.unwrap_or(0) as usize == wanted, "the count of spares is wrong");
    let is_done = |pod: &Pod| pod.supervisor.as_ref().is_some_and(|it| it.running().is_none());
    let mut running =
        world.own_pods().chain(spares.values()).filter(|pod| pod.is_training() && !is_done(pod));
    let is_exposed = |pod: &Pod| world.hardware.unhealthy.contains(&pod.object.spec.node_name);
    check(!running.any(is_exposed), "a pod stays on an unhealthy node");
}
