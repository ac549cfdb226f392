//! A pod as the API server sends it, with only the fields that we read, and its reduction to a record.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;

use super::{Container, ContainerRole, Exit, Phase, Pod, PodCondition, Supervision, Trouble};
use crate::accelerators::{self, Limits};
use crate::fingerprint;
use crate::model::metadata::{Metadata, time_or_none};

/// The reason with which the kubelet reports a container that it has no trace of.
const NEVER_SEEN: &str = "ContainerStatusUnknown";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodObject {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    pub restart_policy: String,
    pub active_deadline_seconds: Option<i64>,
    pub node_name: String,
    pub init_containers: Vec<InitContainer>,
    pub containers: Vec<RegularContainer>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InitContainer {
    pub name: String,
    pub restart_policy: String,
    pub resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct RegularContainer {
    pub resources: Resources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub limits: Limits,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: String,
    pub reason: String,
    pub message: String,
    #[serde(deserialize_with = "time_or_none")]
    pub start_time: Option<Timestamp>,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    #[serde(deserialize_with = "time_or_none")]
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub state: ContainerState,
    pub last_state: ContainerState,
    pub restart_count: i32,
    pub ready: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Box<StateDetail>>,
    pub running: Option<Box<StateDetail>>,
    pub terminated: Option<Box<StateDetail>>,
}

/// The fields of all three states.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetail {
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
    #[serde(deserialize_with = "time_or_none")]
    pub started_at: Option<Timestamp>,
    #[serde(deserialize_with = "time_or_none")]
    pub finished_at: Option<Timestamp>,
}

impl ContainerStatus {
    fn has_started(&self) -> bool {
        let has_ended = self.state.terminated.as_ref().is_some_and(|end| end.reason != NEVER_SEEN);
        self.state.running.is_some() || has_ended || self.restart_count > 0
    }
}

impl PodObject {
    fn running_since(&self) -> Option<Timestamp> {
        let starts = self.status.container_statuses.iter().map(|it| it.state.running.as_ref()?.started_at);
        self.corrected(starts.collect::<Option<Vec<_>>>()?.into_iter().max())
    }

    pub fn into_record(self) -> Pod {
        let phase = match self.status.phase.as_str() {
            "Running" => Phase::Running,
            "Succeeded" => Phase::Succeeded,
            "Failed" => Phase::Failed,
            "Unknown" => Phase::Unknown,
            _ => Phase::Pending,
        };
        let PodObject { metadata, spec, status } = &self;
        let grace = metadata.deletion_grace_period_seconds;
        // A kubelet always gives a reason, and marks the containers first.
        let silence = (self.condition("Ready", "False"))
            .filter(|ready| ready.reason.is_empty() && self.condition("ContainersReady", "True").is_some());
        let mut pod = Pod {
            name: metadata.name.as_str().into(),
            uid: metadata.uid.as_str().into(),
            version: metadata.resource_version.as_str().into(),
            node: spec.node_name.as_str().into(),
            owner: metadata.owner(),
            is_labelled: metadata.is_labelled(),
            epoch: metadata.annotations.epoch.parse().ok(),
            template_hash: fingerprint::read(&metadata.annotations.template_hash),
            spec_hash: fingerprint::read(&metadata.annotations.spec_hash),
            deletion: metadata
                .deletion_timestamp
                .map(|end| end.checked_sub(SignedDuration::from_secs(grace)).unwrap_or(end)),
            grace_seconds: grace,
            gpus: accelerators::of_pod(
                spec.init_containers.iter().map(|it| (&*it.restart_policy, &it.resources.limits)),
                spec.containers.iter().map(|it| &it.resources.limits),
            ),
            phase,
            ready: self.condition("Ready", "True").is_some(),
            are_running_containers_ready: !status.container_statuses.is_empty()
                && status
                    .container_statuses
                    .iter()
                    .all(|it| it.ready || it.state.terminated.as_ref().is_some_and(|end| end.exit_code == 0)),
            is_fenced: metadata.annotations.fenced.is_some(),
            started: matches!(phase, Phase::Running | Phase::Succeeded)
                || status.container_statuses.iter().any(ContainerStatus::has_started),
            stopping: spec.active_deadline_seconds == Some(1),
            restarts_containers: spec.restart_policy != "Never",
            is_node_silent: silence.is_some(),
            node_silent_since: silence.and_then(|ready| ready.last_transition_time),
            creating_since: self.creating_since().filter(|_| phase == Phase::Pending),
            completed: self.completed(),
            completed_run_began: self.corrected(
                status.container_statuses.first().and_then(|it| it.state.terminated.as_ref()?.started_at),
            ),
            supervision: (metadata.annotations.operator_certificate.as_deref()).map(|certificate| {
                Box::new(Supervision::new(certificate, status.pod_ip.parse().ok(), self.running_since()))
            }),
            spare_since: (metadata.labels.spare_of.as_ref())
                .map(|_| Box::new(metadata.creation_timestamp.unwrap_or_default())),
            ..Pod::default()
        };
        // A pod that had finished is deleted without a grace period.
        pod.interrupted = pod.deletion.is_some() && (grace > 0 || !pod.is_finished());
        if !(pod.node.is_empty() || pod.ready || pod.is_node_silent || pod.is_finished()) {
            let reported = self.condition("Ready", "False").and_then(|ready| ready.last_transition_time);
            pod.unready_since = self.corrected(reported).or(self.scheduled());
        }
        pod.trouble = self.trouble(phase == Phase::Failed || pod.interrupted);
        pod
    }

    fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.kind == kind && condition.status == status)
    }

    fn scheduled(&self) -> Option<Timestamp> {
        let marked =
            self.condition("PodScheduled", "True").and_then(|condition| condition.last_transition_time);
        marked.or(self.metadata.creation_timestamp)
    }

    /// A kubelet's time on the API server's clock. A kubelet that took the pod before it was scheduled is
    /// behind by at least that much; uncorrected, an exit would seem to precede the deletion that caused it.
    fn corrected(&self, time: Option<Timestamp>) -> Option<Timestamp> {
        let lag =
            self.scheduled().zip(self.status.start_time).map(|(bound, taken)| bound.duration_since(taken));
        time?.checked_add(lag.unwrap_or_default().max(SignedDuration::ZERO)).ok()
    }

    fn creating_since(&self) -> Option<Timestamp> {
        let mut containers =
            self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        let is_creating = !self.spec.node_name.is_empty() && !containers.any(ContainerStatus::has_started);
        self.scheduled().filter(|_| is_creating)
    }

    fn completed(&self) -> Option<Timestamp> {
        let ends = self.status.container_statuses.iter().map(|container| {
            container
                .state
                .terminated
                .as_ref()
                .filter(|end| end.exit_code == 0)
                .and_then(|end| end.finished_at)
        });
        self.corrected(ends.collect::<Option<Vec<_>>>()?.into_iter().max())
    }

    /// A kubelet that stops a pod reports all its exits together, and only later says that it was the cause.
    fn partly_completed(&self) -> (Vec<(String, Timestamp)>, Vec<String>) {
        let containers = || self.status.container_statuses.iter();
        let outliving = || containers().filter(|container| container.state.terminated.is_none());
        let has_failed_by_itself = self.status.phase == "Failed" && self.status.reason.is_empty();
        let completed = containers().filter_map(|container| {
            let end = container.state.terminated.as_ref().filter(|end| end.exit_code == 0)?;
            Some((container.name.clone(), self.corrected(end.finished_at)?))
        });
        let completed = Vec::from_iter(completed);
        match !completed.is_empty() && (has_failed_by_itself || outliving().next().is_some()) {
            true => (completed, outliving().map(|container| container.name.clone()).collect()),
            false => Default::default(),
        }
    }

    fn exit(&self, state: &ContainerState) -> Option<Exit> {
        let end = state.terminated.as_ref().filter(|end| end.exit_code != 0)?;
        // A container that could not start has the zero time.
        let time =
            |time: Option<Timestamp>| self.corrected(time.filter(|time| *time > Timestamp::UNIX_EPOCH));
        Some(Exit {
            code: end.exit_code,
            reason: end.reason.clone(),
            message: end.message.clone(),
            start: time(end.started_at),
            time: time(end.finished_at),
        })
    }

    fn troubled(&self, container: &ContainerStatus, role: ContainerRole) -> Option<Container> {
        let exit = self.exit(&container.state);
        let is_routine = |reason: &str| matches!(reason, "" | "ContainerCreating" | "PodInitializing");
        let waiting = container.state.waiting.as_ref().filter(|wait| !is_routine(&wait.reason));
        (exit.is_some() || waiting.is_some() || container.restart_count > 0).then(|| Container {
            name: container.name.clone(),
            role,
            restarts: container.restart_count,
            exit,
            previous_exit: self.exit(&container.last_state),
            running_since: self.corrected(container.state.running.as_ref().and_then(|run| run.started_at)),
            waiting: waiting.map(|wait| (wait.reason.clone(), wait.message.clone())),
        })
    }

    fn trouble(&self, is_ending: bool) -> Option<Box<Trouble>> {
        let status = &self.status;
        let init = status.init_container_statuses.iter().filter_map(|container| {
            let mut specs = self.spec.init_containers.iter();
            let is_sidecar = specs.any(|spec| spec.name == container.name && spec.restart_policy == "Always");
            self.troubled(container, if is_sidecar { ContainerRole::Sidecar } else { ContainerRole::Init })
        });
        let regular = status
            .container_statuses
            .iter()
            .filter_map(|container| self.troubled(container, ContainerRole::Regular));
        let containers: Vec<Container> = init.chain(regular).collect();

        // Failure rules may name any condition.
        let may_have_failed = is_ending
            || containers.iter().any(|container| container.exit.is_some())
            || self.condition("DisruptionTarget", "True").is_some();
        let is_telling = |condition: &&Condition| {
            may_have_failed || (condition.kind == "PodScheduled" && condition.status == "False")
        };
        let conditions = status.conditions.iter().filter(is_telling).map(|condition| PodCondition {
            kind: condition.kind.clone(),
            status: condition.status.clone(),
            reason: condition.reason.clone(),
            message: condition.message.clone(),
            time: match condition.reason.as_str() {
                "TerminationByKubelet" => self.corrected(condition.last_transition_time),
                _ => condition.last_transition_time,
            },
        });
        let (completed, outliving) = self.partly_completed();
        let trouble = Trouble {
            completed,
            outliving,
            reason: status.reason.clone(),
            message: status.message.clone(),
            containers,
            conditions: conditions.collect(),
        };
        (trouble != Trouble::default()).then(|| Box::new(trouble))
    }
}

impl Exit {
    /// The kubelet made this exit up for a container that it never saw run.
    pub(crate) fn is_invented(&self) -> bool {
        self.reason == NEVER_SEEN
    }
}
