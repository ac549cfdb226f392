//! The compact record of a pod, and what its history says about how it ended.

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::{self, Pulse, Report};

use super::{PulseTimes, Supervision};
use crate::model::OwnerId;

/// Times have whole seconds and come from two machines. A smaller gap proves no order.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_secs(2);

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
    pub owner: Option<OwnerId>,
    /// Its labels are those of the replica that it is named after.
    pub is_labelled: bool,
    /// Absent on pods that upstream's operator made, like the hashes.
    pub epoch: Option<i32>,
    pub template_hash: Option<u64>,
    pub spec_hash: Option<u64>,
    /// When its deletion was asked for.
    pub deletion: Option<Timestamp>,
    pub grace_seconds: i64,
    /// With any other accelerators.
    pub gpus: u32,
    pub phase: Phase,
    pub ready: bool,
    /// Its containers are ready, apart from those that have exited 0. Kubernetes calls such a pod unready.
    pub are_running_containers_ready: bool,
    /// Its supervisor stops the program when a later attempt leaves its mark.
    pub is_fenced: bool,
    /// A regular container has started.
    pub started: bool,
    /// It was deleted before it was reported as finished.
    pub interrupted: bool,
    /// Its deadline is set to end it.
    pub stopping: bool,
    /// The kubelet restarts its failed containers.
    pub restarts_containers: bool,
    /// Its node does not answer, as Kubernetes' mark on the pod, a reading of the node or its Lease shows.
    pub is_node_silent: bool,
    pub node_silent_since: Option<Timestamp>,
    /// Present while it has a node and is unready for a reason of its own, which hides that mark.
    pub unready_since: Option<Timestamp>,
    /// When it got its node, while the kubelet has yet to start any of its containers.
    pub creating_since: Option<Timestamp>,
    /// When the last of its regular containers exited, if all did so with 0.
    pub completed: Option<Timestamp>,
    /// When the first of those had last been started.
    pub completed_run_began: Option<Timestamp>,
    /// Absent on a healthy pod.
    pub trouble: Option<Box<Trouble>>,
    /// Absent on a pod without a supervisor.
    pub supervision: Option<Box<Supervision>>,
    /// Present on a spare and on its guard, with the time of its creation.
    pub spare_since: Option<Box<Timestamp>>,
    pub history: History,
}

/// What no single version of a pod can tell.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct History {
    /// It was seen to be complete before anything told it to stop.
    completed_first: bool,
    /// A stored status has accounted for it. Another operator may drop that note before we see the pod go.
    pub(crate) is_retired: bool,
    /// The last owner that it was seen to have.
    pub(crate) former_owner: Option<OwnerId>,
    /// When its node was last read, if the pod has stayed unready since.
    pub(crate) node_read_at: Option<Timestamp>,
    /// What that reading said.
    pub(crate) node_abandoned_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trouble {
    /// The pod's own status reason and message.
    pub reason: String,
    pub message: String,
    /// Those that restarted, failed or wait with a message.
    pub containers: Vec<Container>,
    pub conditions: Vec<PodCondition>,
    /// The regular containers that exited 0 in a pod that has not succeeded, and when.
    pub completed: Vec<(String, Timestamp)>,
    /// Those that run on after them.
    pub outliving: Vec<String>,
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
    /// Both are present only for a code other than 0.
    pub exit: Option<Exit>,
    pub previous_exit: Option<Exit>,
    pub running_since: Option<Timestamp>,
    /// The reason and the message.
    pub waiting: Option<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    pub code: i32,
    pub reason: String,
    pub message: String,
    pub start: Option<Timestamp>,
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

    /// The last thing that its supervisor said.
    pub(crate) fn report(&self) -> Option<&Report> {
        self.supervision.as_ref()?.report.as_ref()
    }

    pub(crate) fn pulse(&self) -> Option<(&Pulse, PulseTimes)> {
        Some((&self.report()?.pulse, self.supervision.as_ref()?.pulse_times))
    }

    pub(crate) fn is_supervisor_connected(&self) -> bool {
        self.supervision.as_ref().is_some_and(|it| it.is_connected)
    }

    pub(crate) fn cut_off_since(&self) -> Option<Timestamp> {
        self.supervision.as_ref()?.cut_off_since
    }

    /// Since when a supervisor that this operator has heard from has had no connection.
    pub(crate) fn disconnected_since(&self) -> Option<Timestamp> {
        self.supervision.as_ref().filter(|it| it.report.is_some() && !self.is_finished())?.unheard_since()
    }

    pub(crate) fn conditions(&self) -> &[PodCondition] {
        self.trouble.as_deref().map_or(&[], |trouble| &trouble.conditions)
    }

    pub(crate) fn condition(&self, kind: &str, status: &str) -> Option<&PodCondition> {
        self.conditions().iter().find(|condition| condition.kind == kind && condition.status == status)
    }

    pub(crate) fn disruption(&self) -> Option<&PodCondition> {
        self.condition("DisruptionTarget", "True")
    }

    /// The reason and the message of the pod as a whole.
    pub(crate) fn status_reason(&self) -> Option<(&str, &str)> {
        let trouble = self.trouble.as_deref().filter(|trouble| !trouble.reason.is_empty())?;
        Some((&trouble.reason, &trouble.message))
    }

    /// The kubelet says so only with the pod's last phase, after it has reported the exits.
    pub(crate) fn is_disrupted_by_kubelet(&self) -> bool {
        let reasons =
            [self.status_reason().map(|(reason, _)| reason), self.disruption().map(|it| &*it.reason)];
        reasons
            .into_iter()
            .flatten()
            .any(|reason| crate::model::Reason::from(reason).is_kubelets_disruption())
    }

    /// Whether a container that ended at `time` surely did so before anything told the pod to stop.
    pub(crate) fn was_undisturbed_at(&self, time: Option<Timestamp>) -> bool {
        let is_later = |stop: Option<Timestamp>| {
            time.zip(stop).is_some_and(|(time, stop)| stop.duration_since(time) >= CLOCK_MARGIN)
        };
        !self.is_disrupted_by_kubelet()
            && (!self.interrupted || is_later(self.deletion))
            && self.disruption().is_none_or(|condition| is_later(condition.time))
    }

    /// Many programs exit 0 when they are told to stop, so the phase alone proves nothing.
    pub fn has_succeeded(&self) -> bool {
        let completed_first = self.history.completed_first && !self.is_disrupted_by_kubelet();
        // Its supervisor kept it for a restart that never came.
        let was_only_waiting = self.interrupted
            && self
                .report()
                .is_some_and(|it| it.phase == supervision::Phase::Finished && it.heard == it.attempt);
        was_only_waiting
            || (self.phase == Phase::Succeeded
                && (completed_first || self.was_undisturbed_at(self.completed)))
    }

    /// It left the watch with no sign of a deletion, as it also does when it loses its labels.
    pub(crate) fn may_still_exist(&self) -> bool {
        self.deletion.is_none()
    }

    /// Carries over what the earlier version of this pod told.
    pub(super) fn remember(&mut self, earlier: &Pod) {
        self.started |= earlier.started;
        // A later deletion with less grace, as the kubelet's last one, hides when the first was asked for.
        if let Some((first, last)) = earlier.deletion.zip(self.deletion).filter(|(first, last)| first < last)
        {
            self.grace_seconds = self.grace_seconds.saturating_add(last.duration_since(first).as_secs());
            self.deletion = Some(first);
        }
        if earlier.is_finished() || earlier.interrupted {
            self.interrupted = earlier.interrupted;
        }
        self.epoch = self.epoch.or(earlier.epoch);
        self.history = earlier.history;
        self.history.node_read_at.take_if(|_| self.unready_since.is_none() && !self.is_node_silent);
        if self.history.node_read_at.is_some()
            && self.unready_since.is_some()
            && earlier.unready_since.is_some()
        {
            (self.is_node_silent, self.node_silent_since) =
                (earlier.is_node_silent, earlier.node_silent_since);
        }
        if let Some(known) = &earlier.supervision {
            self.supervision.get_or_insert_default().remember(known);
            self.is_node_silent |= known.cut_off_since.is_some();
        }
        if self.owner.is_none() {
            self.history.former_owner = earlier.owner.or(earlier.history.former_owner);
        }
        self.history.completed_first |= (earlier.completed.is_some() || earlier.phase == Phase::Succeeded)
            && earlier.was_undisturbed_at(None);
    }
}
