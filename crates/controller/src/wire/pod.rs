//! Reduces a pod to its record.

use bytes::Bytes;
use jiff::SignedDuration;
use prost::Message;
use training_api::label;
use training_plan::{Container, ContainerRole, Exit, Phase, Pod, PodCondition, Trouble};

use super::proto::{self, ContainerStatus, PodStatus, look_up, text, timestamp};
use super::{Decoded, Meta};
use crate::feeds::Item;

pub(crate) fn pod(message: Bytes) -> Decoded {
    let proto::Pod { metadata, spec, status } = proto::Pod::decode(message)?;
    let meta = Meta::from(&metadata);
    let Some(owner) = meta.owner().filter(|_| meta.is_member()) else {
        return Ok((meta.resource_version, Item::Foreign(meta.uid.into())));
    };
    let phase = match &*status.phase {
        b"Running" => Phase::Running,
        b"Succeeded" => Phase::Succeeded,
        b"Failed" => Phase::Failed,
        b"Unknown" => Phase::Unknown,
        _ => Phase::Pending,
    };
    let grace = metadata.deletion_grace_period_seconds;
    let stamp = |key| look_up(&metadata.annotations, key).unwrap_or_default();
    let mut pod = Pod {
        name: meta.name.into(),
        uid: meta.uid.into(),
        version: meta.resource_version.as_str().into(),
        node: text(&spec.node_name).into(),
        epoch: stamp(label::EPOCH).parse().ok(),
        template_hash: u64::from_str_radix(&stamp(label::TEMPLATE_HASH), 16).ok(),
        created: timestamp(metadata.creation_timestamp).unwrap_or_default(),
        deletion: meta
            .deletion_timestamp
            .map(|end| end.checked_sub(SignedDuration::from_secs(grace)).unwrap_or(end)),
        phase,
        ready: status
            .conditions
            .iter()
            .any(|condition| condition.kind == "Ready" && condition.status == "True"),
        started: matches!(phase, Phase::Running | Phase::Succeeded)
            || status.container_statuses.iter().any(has_started),
        stopping: spec.active_deadline_seconds == Some(1),
        restarts_containers: spec.restart_policy != "Never",
        ..Pod::default()
    };
    // A pod that had finished is deleted without a grace period.
    pod.interrupted = pod.deletion.is_some() && (grace > 0 || !pod.is_finished());
    pod.trouble = trouble(&status, &spec.init_containers, phase == Phase::Failed || pod.interrupted);
    Ok((meta.resource_version, Item::Pod(owner, pod)))
}

fn has_started(container: &ContainerStatus) -> bool {
    // The kubelet reports a container that never ran as ended when its pod does.
    let has_ended =
        container.state.terminated.as_ref().is_some_and(|end| end.reason != "ContainerStatusUnknown");
    container.state.running.is_some() || has_ended || container.restart_count > 0
}

fn troubled(container: &ContainerStatus, role: ContainerRole) -> Option<Container> {
    let exit = container.state.terminated.as_ref().filter(|end| end.exit_code != 0);
    let is_routine = |reason: &[u8]| matches!(reason, b"" | b"ContainerCreating" | b"PodInitializing");
    let waiting = container.state.waiting.as_ref().filter(|wait| !is_routine(&wait.reason));
    (exit.is_some() || waiting.is_some() || container.restart_count > 0).then(|| Container {
        name: text(&container.name).into(),
        role,
        restarts: container.restart_count,
        exit: exit.map(|end| Exit {
            code: end.exit_code,
            reason: text(&end.reason).into(),
            message: text(&end.message).into(),
            time: timestamp(end.finished_at),
        }),
        waiting: waiting.map(|wait| (text(&wait.reason).into(), text(&wait.message).into())),
    })
}

fn trouble(
    status: &PodStatus,
    init_containers: &[proto::Container],
    is_ending: bool,
) -> Option<Box<Trouble>> {
    let init = status.init_container_statuses.iter().filter_map(|container| {
        let is_sidecar =
            init_containers.iter().any(|spec| spec.name == container.name && spec.restart_policy == "Always");
        troubled(container, if is_sidecar { ContainerRole::Sidecar } else { ContainerRole::Init })
    });
    let regular =
        status.container_statuses.iter().filter_map(|container| troubled(container, ContainerRole::Regular));
    let containers: Vec<Container> = init.chain(regular).collect();

    // Failure rules may name any condition.
    let may_have_failed = is_ending || containers.iter().any(|container| container.exit.is_some());
    let is_telling = |condition: &&proto::PodCondition| {
        may_have_failed || (condition.kind == "PodScheduled" && condition.status == "False")
    };
    let conditions = status.conditions.iter().filter(is_telling).map(|condition| PodCondition {
        kind: text(&condition.kind).into(),
        status: text(&condition.status).into(),
        reason: text(&condition.reason).into(),
        message: text(&condition.message).into(),
        time: timestamp(condition.last_transition_time),
    });
    let trouble = Trouble {
        reason: text(&status.reason).into(),
        message: text(&status.message).into(),
        containers,
        conditions: conditions.collect(),
    };
    (trouble != Trouble::default()).then(|| Box::new(trouble))
}

#[cfg(test)]
mod tests;
