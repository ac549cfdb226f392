//! What goes wrong, and what users do.

use fastrand::Rng;
use training_plan::{Phase, Pod};

use crate::operator::Operator;
use crate::world::World;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    Fail,
    Succeed,
    Delete,
    Evict,
    Vanish,
    LoseNode,
    DeleteObject,
    Quota,
    ForeignPod,
    Suspend,
    Scale,
    EditImage,
    Crash,
    Relist,
    EraseStatus,
}

/// Each seed has its own few kinds of fault, so that rare pairs meet often.
pub(crate) fn choose_menu(rng: &mut Rng) -> Vec<Fault> {
    use Fault::*;
    let all = [
        Succeed,
        Delete,
        Evict,
        Vanish,
        LoseNode,
        DeleteObject,
        Quota,
        ForeignPod,
        Suspend,
        Scale,
        EditImage,
        Crash,
        Relist,
        EraseStatus,
    ];
    all.into_iter().filter(|_| rng.u8(..3) == 0).chain([Fail]).collect()
}

pub(crate) fn inject(fault: Fault, world: &mut World, operator: &mut Operator, rng: &mut Rng) {
    world.trace(|| format!("fault {fault:?}"));
    match fault {
        Fault::Quota => world.has_full_quota ^= true,
        Fault::Suspend => world.edit(|spec| spec.is_suspended ^= true),
        Fault::EditImage => world.edit(|spec| spec.image ^= 1),
        Fault::Scale => {
            world.edit(|spec| spec.workers = rng.u32(1..4));
            world.history.scaled(world.spec.pod_names());
        }
        Fault::Crash => *operator = Operator::start(world),
        Fault::Relist => operator.relist(world),
        Fault::EraseStatus => erase_status(world),
        Fault::DeleteObject => {
            _ = rng.choice(world.objects.keys()).cloned().map(|key| world.remove_object(&key))
        }
        Fault::ForeignPod => {
            let name = rng.choice(world.spec.pod_names()).filter(|name| !world.pods.contains_key(name));
            world.foreign = name.into_iter().collect();
        }
        _ => _ = rng.choice(world.pods.values()).cloned().map(|pod| harm(fault, &pod, world, rng)),
    }
}

fn harm(fault: Fault, pod: &Pod, world: &mut World, rng: &mut Rng) {
    let name = &*pod.name;
    let is_running =
        pod.phase == Phase::Running && pod.deletion.is_none() && !world.lost_nodes.contains(&pod.node);
    match fault {
        Fault::Succeed if is_running => {
            world.history.pod_succeeded(pod);
            return world.exit(name, 0);
        }
        Fault::Fail if !is_running => return,
        Fault::Succeed => return,
        _ => world.history.pod_harmed(pod),
    }
    match fault {
        Fault::Fail => world.exit(name, [1, 137, 137, 137, 42][rng.usize(..5)]),
        Fault::Delete => world.delete_pod(name),
        Fault::Vanish => world.remove_pod(name),
        _ => {
            // Its pod hangs in Terminating.
            if matches!(fault, Fault::LoseNode) && !pod.node.is_empty() {
                world.lost_nodes.insert(pod.node.clone());
            }
            world.evict(name);
        }
    }
}

/// As a write by upstream's operator does.
fn erase_status(world: &mut World) {
    let status = &mut world.job.status;
    (status.tracking, status.attempt, status.restarts, status.blocked, status.ready) =
        (None, None, None, None, None);
    status.failures.clear();
    status.replica_statuses.values_mut().for_each(|counts| counts.succeeded_indexes.clear());
    world.history.status_erased();
    world.publish_job();
}
