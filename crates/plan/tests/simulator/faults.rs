//! What goes wrong, and what users do.

use fastrand::Rng;
use jiff::SignedDuration;
use serde_json::json;
use training_api::label;
use training_api::resources::Resource;

use crate::operator::Operator;
use crate::pod::{Ending, Pod};
use crate::world::World;
use crate::{hardware, kubelet, kueue};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Fail,
    TakePeerDown,
    Succeed,
    Delete,
    Evict,
    ShutDownNode,
    TurnAway,
    Vanish,
    LoseNode,
    StripLabels,
    StripOwner,
    DeleteObject,
    Quota,
    FullNodes,
    ForeignPod,
    Suspend,
    Scale,
    EditImage,
    Crash,
    Relist,
    SecondOperator,
    EraseStatus,
    AskForRestart,
    Preempt,
    KueueOutage,
    ReportUnhealthy,
    RepairNode,
    SilenceNode,
    LoseSpare,
}

/// Each seed has its own few kinds of fault, so that rare pairs meet often.
#[rustfmt::skip]
pub(crate) fn choose_menu(rng: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let common = [Fail, Succeed, Suspend];
    let others = [
        TakePeerDown, Delete, Evict, ShutDownNode, TurnAway, Vanish, LoseNode, StripLabels, StripOwner, DeleteObject,
        Fail, Quota, FullNodes, ForeignPod, Scale, EditImage, Crash, Relist, SecondOperator, EraseStatus,
        AskForRestart,
    ];
    let mut menu: Vec<Fault> = common.into_iter().filter(|_| rng.bool()).collect();
    menu.extend(others.into_iter().filter(|_| rng.u8(..5) == 0));
    if menu.is_empty() { vec![Fail] } else { menu }
}

pub(crate) fn inject(fault: Fault, world: &mut World, operators: &mut Vec<Operator>, rng: &mut Rng) {
    world.trace(|| format!("fault {fault:?}"));
    match fault {
        Fault::Quota => world.has_full_quota ^= true,
        Fault::FullNodes => world.has_full_nodes ^= true,
        Fault::Suspend => world.edit(|spec| spec.is_suspended ^= true),
        Fault::EditImage => world.edit(|spec| spec.image ^= 1),
        Fault::Scale => {
            world.edit(|spec| spec.workers = rng.u32(1..4));
            world.history.scaled(world.spec.pod_names());
        }
        Fault::Crash => operators[0] = Operator::start(world, 0),
        Fault::Relist => operators[0].relist(world),
        Fault::SecondOperator if operators.len() == 1 => operators.push(Operator::start(world, 1)),
        Fault::SecondOperator => end_overlap(world, operators),
        Fault::EraseStatus => erase_status(world),
        Fault::DeleteObject => {
            let Some(key) = rng.choice(world.objects.keys()).cloned() else { return };
            world.kueue.was_quota_taken |= key.0 == Resource::Workload;
            world.remove_object(&key);
        }
        Fault::AskForRestart => {
            world.job.metadata.annotations = vec![(label::RESTART.into(), rng.u64(..).to_string())];
            world.history.requests += 1;
            world.publish_job();
        }
        Fault::ReportUnhealthy => hardware::report_fault(world, rng),
        Fault::RepairNode => _ = world.hardware.unhealthy.pop(),
        Fault::SilenceNode => hardware::silence_node(world, rng),
        Fault::LoseSpare => hardware::lose_spare(world, rng),
        Fault::Preempt => kueue::preempt(world),
        Fault::KueueOutage => world.kueue.is_down ^= true,
        Fault::TakePeerDown => take_peer_down(world, operators, rng),
        Fault::ForeignPod => toggle_foreign_pod(world, rng),
        _ => {
            _ = rng.choice(Vec::from_iter(world.own_pods())).cloned().map(|pod| harm(fault, &pod, world, rng))
        }
    }
}

fn harm(fault: Fault, pod: &Pod, world: &mut World, rng: &mut Rng) {
    let (name, now) = (pod.name(), world.now);
    let is_left_alone = pod.deletion().is_none() && !pod.is_stopping() && !pod.is_node_lost;
    match fault {
        Fault::Succeed | Fault::Fail | Fault::ShutDownNode if !(pod.is_training() && is_left_alone) => {}
        Fault::Succeed => kubelet::end(world, name, 0, Ending::ByItself),
        Fault::Fail => {
            world.history.pod_harmed(pod, now);
            kubelet::end(world, name, [1, 137, 137, 137, 42][rng.usize(..5)], Ending::ByItself);
        }
        Fault::ShutDownNode => {
            world.history.pod_harmed(pod, now);
            kubelet::end(world, name, [0, 143][rng.usize(..2)], Ending::ByKubelet);
        }
        Fault::TurnAway if pod.is_pending() && pod.is_bound() => world.change_pod(name, Pod::turn_away),
        // Only a pod that status knows of can be looked for.
        Fault::StripLabels | Fault::StripOwner if !world.history.may_be_stripped(pod, &world.job.status) => {}
        Fault::StripLabels => world.change_pod(name, |pod| pod.object.metadata.labels = Default::default()),
        Fault::StripOwner => world.change_pod(name, |pod| pod.object.metadata.owner_references.clear()),
        Fault::Delete | Fault::Vanish => {
            world.history.pod_harmed(pod, now);
            if fault == Fault::Delete { world.delete_pod(name) } else { world.remove_pod(name) }
        }
        Fault::Evict | Fault::LoseNode => {
            world.history.pod_harmed(pod, now);
            world.change_pod(name, |pod| {
                // Its pod hangs in Terminating.
                pod.is_node_lost |= fault == Fault::LoseNode && pod.is_bound();
                pod.set_condition("DisruptionTarget", "EvictionByEvictionAPI", now);
            });
            world.delete_pod(name);
        }
        _ => {}
    }
}

/// A rank is lost, another fails for that a second later, and the second one's kubelet reports first.
fn take_peer_down(world: &mut World, operators: &mut [Operator], rng: &mut Rng) {
    let mut pods = Vec::from_iter(world.own_pods().filter(|pod| pod.is_training()).cloned());
    rng.shuffle(&mut pods);
    let [lost, peer, ..] = &pods[..] else { return };
    harm([Fault::Fail, Fault::ShutDownNode][rng.usize(..2)], lost, world, rng);
    pass_time(world, operators, SignedDuration::from_secs(1));
    harm(Fault::Fail, peer, world, rng);
    kubelet::report_fully(world, peer.name());
}

pub(crate) fn pass_time(world: &mut World, operators: &mut [Operator], span: SignedDuration) {
    let later = world.now + span;
    kubelet::report_before(world, later);
    // Watches lag, but by less than the operator waits for a create whose reply was lost.
    operators.iter_mut().for_each(|operator| operator.catch_up(world));
    world.advance_to(later);
}

/// A pod that an earlier job of this name left, in any phase.
fn toggle_foreign_pod(world: &mut World, rng: &mut Rng) {
    let Some(name) = rng.choice(world.spec.pod_names()) else { return };
    match world.pods.get(&name) {
        Some(pod) if pod.is_foreign => world.remove_pod(&name),
        Some(_) => {}
        None => {
            let mut parts = name.split('-').skip(1);
            let labels = json!({
                label::JOB_NAME: "j", label::OPERATOR_NAME: world.spec.kind.controller(),
                label::REPLICA_TYPE: parts.next(), label::REPLICA_INDEX: parts.next(),
            });
            let phase = ["Running", "Succeeded", "Failed"][rng.usize(..3)];
            let owners = json!([{"uid": "earlier", "controller": true}]);
            let metadata = json!({"name": name, "labels": labels, "ownerReferences": owners});
            let object = serde_json::from_value(json!({"metadata": metadata, "status": {"phase": phase}}));
            world.add_pod(Pod { is_foreign: true, ..Pod::new(object.expect("it is a pod")) });
        }
    }
}

fn end_overlap(world: &mut World, operators: &mut Vec<Operator>) {
    if operators.len() > 1 {
        world.history.overlap_ended();
    }
    operators.truncate(1);
    world.watches.truncate(1);
}

/// As a write by upstream's operator does, or the deletion of a JobSet's record.
fn erase_status(world: &mut World) {
    if world.spec.job_set.is_some() {
        if world.delete_record() {
            world.history.status_erased();
            world.attempts.was_erased = true;
        }
        return;
    }
    let status = &mut world.job.status;
    (status.tracking, status.attempt, status.restarts, status.blocked, status.ready) =
        (None, None, None, None, None);
    status.failures.clear();
    status.replica_statuses.values_mut().for_each(|counts| counts.succeeded_indexes.clear());
    world.history.status_erased();
    world.attempts.was_erased = true;
    world.publish_job();
}

/// Ends every fault but full nodes.
pub(crate) fn heal(world: &mut World, operators: &mut Vec<Operator>) {
    world.trace(|| "faults stop".into());
    end_overlap(world, operators);
    (world.has_full_quota, world.kueue.is_down) = (false, false);
    world.pods.values_mut().for_each(|pod| pod.is_node_lost = false);
    for pod in Vec::from_iter(world.pods.values().filter(|pod| pod.is_foreign).cloned()) {
        world.remove_pod(pod.name());
    }
}
