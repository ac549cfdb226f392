//! One pod: what really happens in it, and what its kubelet has reported so far.

use jiff::{SignedDuration, Timestamp};
use training_plan::pod_object::{Condition, ContainerStatus, PodObject, StateDetail};

use crate::in_place::supervisor::Supervisor;

pub(crate) const GRACE_SECONDS: i64 = 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    /// The program finished or failed.
    ByItself,
    /// It was deleted or stopped.
    WhenTold,
    /// The node shut down, which the kubelet says only with the pod's last phase.
    ByKubelet,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Exit {
    pub(crate) code: i32,
    pub(crate) time: Timestamp,
    pub(crate) ending: Ending,
}

#[derive(Clone, Debug)]
pub(crate) struct Pod {
    pub(crate) object: PodObject,
    pub(crate) exit: Option<Exit>,
    /// How far its node's clock is ahead.
    pub(crate) skew: SignedDuration,
    pub(crate) is_node_lost: bool,
    pub(crate) is_foreign: bool,
    pub(crate) has_proxy: bool,
    /// The attempt that its supervisor starts with, if it has one.
    pub(crate) first_attempt: Option<i32>,
    pub(crate) save_seconds: Option<u64>,
    pub(crate) supervisor: Option<Supervisor>,
    /// Its termination message.
    pub(crate) last_words: String,
}

pub(crate) fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::constant(time.as_second(), 0)
}

impl Pod {
    pub(crate) fn new(object: PodObject) -> Pod {
        Pod {
            object,
            exit: None,
            skew: SignedDuration::ZERO,
            is_node_lost: false,
            is_foreign: false,
            has_proxy: false,
            first_attempt: None,
            save_seconds: None,
            supervisor: None,
            last_words: String::new(),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.object.metadata.name
    }

    pub(crate) fn uid(&self) -> &str {
        &self.object.metadata.uid
    }

    pub(crate) fn epoch(&self) -> i32 {
        self.object.metadata.annotations.epoch.parse().unwrap_or(0)
    }

    /// The watch selects by this label.
    pub(crate) fn is_watched(&self) -> bool {
        !self.object.metadata.labels.operator.is_empty()
    }

    pub(crate) fn is_bound(&self) -> bool {
        !self.object.spec.node_name.is_empty()
    }

    pub(crate) fn is_pending(&self) -> bool {
        self.object.status.phase.is_empty()
    }

    pub(crate) fn has_started(&self) -> bool {
        !self.object.status.container_statuses.is_empty()
    }

    pub(crate) fn is_training(&self) -> bool {
        self.has_started() && self.exit.is_none()
    }

    pub(crate) fn is_finished(&self) -> bool {
        matches!(&*self.object.status.phase, "Succeeded" | "Failed")
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.object.spec.active_deadline_seconds.is_some()
    }

    /// When its deletion was asked for.
    pub(crate) fn deletion(&self) -> Option<Timestamp> {
        let metadata = &self.object.metadata;
        Some(metadata.deletion_timestamp? - SignedDuration::from_secs(metadata.deletion_grace_period_seconds))
    }

    pub(crate) fn mark_deleted(&mut self, now: Timestamp, grace: i64) {
        let asked = self.deletion().unwrap_or(whole_second(now));
        // In recent releases of Kubernetes, a shortened grace period does not end in the past.
        let end = (asked + SignedDuration::from_secs(grace)).max(whole_second(now));
        self.object.metadata.deletion_timestamp = Some(end);
        self.object.metadata.deletion_grace_period_seconds = grace;
    }

    pub(crate) fn set_condition(&mut self, kind: &str, reason: &str, time: Timestamp) {
        let (kind, reason, last_transition_time) = (kind.into(), reason.into(), Some(whole_second(time)));
        let condition =
            Condition { kind, status: "True".into(), reason, last_transition_time, ..Condition::default() };
        // A pod has one condition of each type.
        self.object.status.conditions.retain(|held| held.kind != condition.kind);
        self.object.status.conditions.push(condition);
    }

    /// Each pod has a node of its own, named as its UID.
    pub(crate) fn bind(&mut self, now: Timestamp, skew: SignedDuration) {
        self.set_condition("PodScheduled", "", now);
        (self.object.spec.node_name, self.skew) = (self.uid().into(), skew);
        self.object.status.start_time = Some(whole_second(now + skew));
    }

    pub(crate) fn start(&mut self, container: &str, now: Timestamp) {
        self.supervisor = self.first_attempt.map(|attempt| Supervisor::new(self, attempt, now));
        self.object.status.pod_ip = "10.0.0.1".into();
        self.set_condition("Ready", "", now);
        let mut status = ContainerStatus { name: container.into(), ..ContainerStatus::default() };
        status.state.running = Some(Box::default());
        let proxy = self.has_proxy.then(|| ContainerStatus { name: "istio-proxy".into(), ..status.clone() });
        self.object.status.container_statuses = [status].into_iter().chain(proxy).collect();
        self.object.status.phase = "Running".into();
    }

    pub(crate) fn turn_away(&mut self) {
        (self.object.status.phase, self.object.status.reason) = ("Failed".into(), "OutOfcpu".into());
    }

    /// The exit, while the kubelet has more to report of it.
    pub(crate) fn unreported_exit(&self) -> Option<Exit> {
        let is_reported = || self.object.status.container_statuses[0].state.running.is_none();
        self.exit
            .filter(|_| !(self.is_finished() || self.is_node_lost || (self.proxy_runs_on() && is_reported())))
    }

    fn proxy_runs_on(&self) -> bool {
        let is_told = self.deletion().is_some() || self.is_stopping();
        // The model has no restarts of containers, and takes such a pod for failed.
        let stays_ended = |exit: Exit| exit.code == 0 || self.object.spec.restart_policy == "Never";
        self.has_proxy
            && !is_told
            && self.exit.is_some_and(|exit| exit.ending == Ending::ByItself && stays_ended(exit))
    }

    /// First the container's exit, then the pod's last phase.
    pub(crate) fn report_next(&mut self, now: Timestamp) {
        let Some(Exit { code, time, ending }) = self.exit else { return };
        if self.has_proxy && !self.proxy_runs_on() {
            let end = StateDetail { finished_at: Some(whole_second(now + self.skew)), ..Default::default() };
            let proxy = &mut self.object.status.container_statuses[1].state;
            (proxy.running, proxy.terminated) = (None, Some(Box::new(end)));
        }
        let state = &mut self.object.status.container_statuses[0].state;
        if state.running.take().is_some() {
            let (finished_at, reason) = (Some(whole_second(time + self.skew)), "Error".into());
            state.terminated = Some(Box::new(StateDetail {
                exit_code: code,
                reason,
                message: self.last_words.clone(),
                started_at: self.object.status.start_time,
                finished_at,
            }));
            return;
        }
        self.object.status.phase = if code == 0 { "Succeeded" } else { "Failed" }.into();
        if ending == Ending::ByKubelet {
            self.object.status.reason = "Terminated".into();
            self.set_condition("DisruptionTarget", "TerminationByKubelet", now + self.skew);
        }
    }
}
