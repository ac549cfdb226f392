//! Reduces a pod to its record.

use std::borrow::Cow;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use training_plan::{Container, ContainerRole, Exit, Phase, Pod, PodCondition, Trouble};

use super::{Decoded, Meta};
use crate::feeds::Item;

#[derive(Default, Deserialize)]
#[serde(default)]
struct WirePod<'a> {
    #[serde(borrow)]
    metadata: Meta<'a>,
    #[serde(borrow)]
    spec: Spec<'a>,
    #[serde(borrow)]
    status: Status<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec<'a> {
    node_name: Box<str>,
    #[serde(borrow)]
    restart_policy: Cow<'a, str>,
    active_deadline_seconds: Option<i64>,
    init_containers: Vec<InitContainer>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct InitContainer {
    name: String,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status<'a> {
    #[serde(borrow)]
    phase: Cow<'a, str>,
    reason: String,
    message: String,
    #[serde(borrow)]
    conditions: Vec<Condition<'a>>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    status: Cow<'a, str>,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    restart_count: i32,
    state: State,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    running: Option<serde::de::IgnoredAny>,
    waiting: Option<Detail>,
    terminated: Option<Detail>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Detail {
    exit_code: i32,
    reason: String,
    message: String,
    finished_at: Option<Timestamp>,
}

impl ContainerStatus {
    fn has_started(&self) -> bool {
        // The kubelet reports a container that never ran as ended when its pod does.
        let has_ended =
            self.state.terminated.as_ref().is_some_and(|end| end.reason != "ContainerStatusUnknown");
        self.state.running.is_some() || has_ended || self.restart_count > 0
    }

    fn into_trouble(self, role: ContainerRole) -> Option<Container> {
        let exit = self.state.terminated.filter(|end| end.exit_code != 0);
        let waiting = self
            .state
            .waiting
            .filter(|wait| !matches!(&*wait.reason, "" | "ContainerCreating" | "PodInitializing"));
        (exit.is_some() || waiting.is_some() || self.restart_count > 0).then(|| Container {
            name: self.name,
            role,
            restarts: self.restart_count,
            exit: exit.map(|end| Exit {
                code: end.exit_code,
                reason: end.reason,
                message: end.message,
                time: end.finished_at,
            }),
            waiting: waiting.map(|wait| (wait.reason, wait.message)),
        })
    }
}

pub(crate) fn pod(json: &str) -> Decoded {
    let WirePod { metadata, spec, status } = serde_json::from_str(json)?;
    let Some(owner) = metadata.owner().filter(|_| metadata.is_member()) else {
        return Ok((metadata.resource_version, Item::Foreign(metadata.uid.into())));
    };
    let phase = match &*status.phase {
        "Running" => Phase::Running,
        "Succeeded" => Phase::Succeeded,
        "Failed" => Phase::Failed,
        "Unknown" => Phase::Unknown,
        _ => Phase::Pending,
    };
    let grace = metadata.deletion_grace_period_seconds;
    let mut pod = Pod {
        name: metadata.name.into(),
        uid: metadata.uid.into(),
        version: metadata.resource_version.as_str().into(),
        epoch: metadata.annotations.epoch.parse().ok(),
        template_hash: u64::from_str_radix(&metadata.annotations.template_hash, 16).ok(),
        created: metadata.creation_timestamp.unwrap_or_default(),
        deletion: metadata
            .deletion_timestamp
            .map(|end| end.checked_sub(SignedDuration::from_secs(grace)).unwrap_or(end)),
        phase,
        ready: status
            .conditions
            .iter()
            .any(|condition| condition.kind == "Ready" && condition.status == "True"),
        started: matches!(phase, Phase::Running | Phase::Succeeded)
            || status.container_statuses.iter().any(ContainerStatus::has_started),
        stopping: spec.active_deadline_seconds == Some(1),
        restarts_containers: spec.restart_policy != "Never",
        ..Pod::default()
    };
    // A pod that had finished is deleted without a grace period.
    pod.interrupted = pod.deletion.is_some() && (grace > 0 || !pod.is_finished());
    pod.trouble = trouble(status, &spec.init_containers, phase == Phase::Failed || pod.interrupted);
    pod.node = spec.node_name;
    Ok((metadata.resource_version, Item::Pod(owner, pod)))
}

fn trouble(status: Status, init_containers: &[InitContainer], is_ending: bool) -> Option<Box<Trouble>> {
    let init = status.init_container_statuses.into_iter().filter_map(|container| {
        let is_sidecar =
            init_containers.iter().any(|spec| spec.name == container.name && spec.restart_policy == "Always");
        container.into_trouble(if is_sidecar { ContainerRole::Sidecar } else { ContainerRole::Init })
    });
    let regular = status
        .container_statuses
        .into_iter()
        .filter_map(|container| container.into_trouble(ContainerRole::Regular));
    let containers: Vec<Container> = init.chain(regular).collect();

    // Failure rules may name any condition.
    let may_have_failed = is_ending || containers.iter().any(|container| container.exit.is_some());
    let is_telling = |condition: &Condition| {
        may_have_failed || (condition.kind == "PodScheduled" && condition.status == "False")
    };
    let conditions = status.conditions.into_iter().filter(is_telling).map(|condition| PodCondition {
        kind: condition.kind.into(),
        status: condition.status.into(),
        reason: condition.reason,
        message: condition.message,
        time: condition.last_transition_time,
    });
    let trouble = Trouble {
        reason: status.reason,
        message: status.message,
        containers,
        conditions: conditions.collect(),
    };
    (trouble != Trouble::default()).then(|| Box::new(trouble))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use training_api::label;

    use super::*;

    fn read(grace: Option<i64>, status: Value) -> Pod {
        let mut object = json!({
            "metadata": {
                "name": "j-worker-0",
                "labels": {label::JOB_NAME: "j", label::REPLICA_TYPE: "worker", label::REPLICA_INDEX: "0"},
                "annotations": {label::EPOCH: "3", label::TEMPLATE_HASH: "ff"},
                "ownerReferences": [{"apiVersion": "kubeflow.org/v1", "kind": "JAXJob", "uid": "u", "controller": true}],
            },
            "spec": {"initContainers": [{"name": "proxy", "restartPolicy": "Always"}]},
            "status": status,
        });
        if let Some(grace) = grace {
            object["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:30Z".into();
            object["metadata"]["deletionGracePeriodSeconds"] = grace.into();
        }
        match pod(&object.to_string()).unwrap() {
            (_, Item::Pod(_, pod)) => pod,
            _ => panic!("the pod was taken for a foreign one"),
        }
    }

    #[test]
    fn a_healthy_pod_keeps_its_stamps_and_no_detail() {
        let pod =
            read(None, json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}));
        assert_eq!(
            (pod.epoch, pod.template_hash, pod.ready, pod.started, pod.trouble),
            (Some(3), Some(255), true, true, None)
        );
    }

    #[test]
    fn a_pod_is_interrupted_only_if_deleted_before_it_finished() {
        let cases =
            [("Running", 30, true), ("Running", 0, true), ("Succeeded", 30, true), ("Succeeded", 0, false)];
        for (phase, grace, expected) in cases {
            assert_eq!(read(Some(grace), json!({"phase": phase})).interrupted, expected, "{phase} {grace}");
        }
        assert_eq!(read(Some(30), json!({})).deletion, "2026-01-01T00:00:00Z".parse().ok());
    }

    #[test]
    fn a_container_that_never_ran_has_not_started() {
        let ended = |reason| json!({"phase": "Failed", "containerStatuses": [{"state": {"terminated": {"exitCode": 137, "reason": reason}}}]});
        assert!(!read(None, ended("ContainerStatusUnknown")).started);
        assert!(read(None, ended("OOMKilled")).started);
    }

    #[test]
    fn native_sidecars_are_told_from_init_containers() {
        let statuses = json!([{"name": "proxy", "restartCount": 1}, {"name": "fetch", "restartCount": 1}]);
        let trouble = read(None, json!({"initContainerStatuses": statuses})).trouble.unwrap();
        let roles: Vec<_> = trouble.containers.iter().map(|container| container.role).collect();
        assert_eq!(roles, [ContainerRole::Sidecar, ContainerRole::Init]);
    }
}
