//! The compact record of a pod.

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: Box<str>,
    pub uid: Box<str>,
    pub version: Box<str>,
    pub node: Box<str>,
    /// Absent on pods that upstream's operator made, like the hash.
    pub epoch: Option<i32>,
    pub template_hash: Option<u64>,
    pub created: Timestamp,
    /// When its deletion was asked for.
    pub deletion: Option<Timestamp>,
    pub phase: Phase,
    pub ready: bool,
    /// A regular container has started.
    pub started: bool,
    /// It was deleted before it finished, so its exit code says nothing about the training.
    pub interrupted: bool,
    /// Its deadline is set to end it.
    pub stopping: bool,
    /// The kubelet restarts its failed containers.
    pub restarts_containers: bool,
    /// Absent on a healthy pod.
    pub trouble: Option<Box<Trouble>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trouble {
    /// The pod's own status reason and message.
    pub reason: String,
    pub message: String,
    /// Those that restarted, failed or wait with a message.
    pub containers: Vec<Container>,
    pub conditions: Vec<PodCondition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ContainerRole {
    #[default]
    Regular,
    Init,
    /// An init container that runs as long as the pod.
    Sidecar,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Container {
    pub name: String,
    pub role: ContainerRole,
    pub restarts: i32,
    /// Present only for a code other than 0.
    pub exit: Option<Exit>,
    /// The reason and the message.
    pub waiting: Option<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub reason: String,
    pub message: String,
    pub time: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodCondition {
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub time: Option<Timestamp>,
}

impl Pod {
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.phase == Phase::Running && self.deletion.is_none()
    }

    pub(crate) fn containers(&self) -> &[Container] {
        self.trouble.as_deref().map_or(&[], |trouble| &trouble.containers)
    }

    pub(crate) fn condition(&self, kind: &str, status: &str) -> Option<&PodCondition> {
        self.trouble
            .as_deref()?
            .conditions
            .iter()
            .find(|condition| condition.kind == kind && condition.status == status)
    }

    /// Carries over what only a pod's history can tell.
    pub(super) fn remember(&mut self, earlier: &Pod) {
        self.started |= earlier.started;
        if earlier.is_finished() || earlier.interrupted {
            self.interrupted = earlier.interrupted;
        }
    }
}
