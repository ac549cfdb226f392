//! All that a policy may read.

use std::cell::Cell;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use training_api::Saving;
use training_api::resources::Resource;

use super::decision::Wait;
use super::membership;
use crate::build::Cluster;
use crate::build::kueue::Placement;
use crate::model::{Job, Object, Origin, OwnerId, State};
use crate::observed::{Observed, Pod};

const RECONNECT_SECONDS: i64 = 30;
/// A port for supervisors that has not opened by then may never.
const OPEN_PORT_SECONDS: i64 = 120;

/// The [`Attempt`](super::attempt::Attempt) owns these, and lends them out only for reading.
pub(super) struct Facts<'a> {
    pub(super) job: &'a Arc<Job>,
    pub(super) observed: &'a Observed,
    pub(super) cluster: &'a Cluster,
    pub(super) owner_id: OwnerId,
    /// The job's own pods that exist.
    pub(super) pods: Vec<&'a Pod>,
    /// The job's own pods that went since the state was last stored.
    pub(super) departed: Vec<&'a Pod>,
    pub(super) now: Timestamp,
    /// `now` in whole seconds, as state is stored.
    pub(super) stamp: Timestamp,
    /// Who wrote the state that this pass began with.
    pub(super) origin: Origin,
    /// The stored state, with the proposals that this pass has applied so far.
    pub(super) state: State,
    /// Set while a failure or a success is known and its outcome is not decided.
    pub(super) wait: Option<Wait>,
    /// Some ranks have been asked to save, and may not be done.
    pub(super) is_saving: bool,
    /// The job's queue does not let it run.
    pub(super) is_held: bool,
    /// What the job's queue adds to new pods, or why that is not known.
    pub(super) placement: Result<Arc<Placement>, String>,
    /// The first time at which a question that was asked of the clock gets another answer. The clock keeps it, and not
    /// each caller, so that no policy can compare a time and forget its timer. No decision reads it.
    answers_change_at: Cell<Option<Timestamp>>,
}

impl<'a> Facts<'a> {
    pub(super) fn new(
        job: &'a Arc<Job>,
        state: State,
        observed: &'a Observed,
        cluster: &'a Cluster,
        now: Timestamp,
    ) -> Self {
        let owner_id = OwnerId::of(&job.uid);
        let members = |pods: &'a [Pod]| {
            pods.iter().filter(|pod| membership::is_member(job, owner_id, &state, pod)).collect()
        };
        Facts {
            job,
            observed,
            cluster,
            owner_id,
            pods: members(observed.pods()),
            departed: members(observed.departed()),
            now,
            stamp: Timestamp::from_second(now.as_second()).unwrap_or(now),
            origin: state.origin,
            state,
            wait: None,
            is_saving: false,
            is_held: false,
            placement: Ok(Arc::default()),
            answers_change_at: Cell::new(None),
        }
    }

    /// By the job's user or by its queue.
    pub(super) fn is_suspended(&self) -> bool {
        self.is_held || self.job.policy.is_suspended()
    }

    pub(super) fn has_had_pods(&self) -> bool {
        self.state.timing.start.is_some() || !self.pods.is_empty()
    }

    pub(super) fn present_and_departed_pods(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().chain(&self.departed).copied()
    }

    /// The job's own objects other than pods.
    pub(super) fn objects(&self) -> impl Iterator<Item = &'a Object> + use<'a> {
        let id = self.owner_id;
        self.observed.objects().iter().filter(move |object| object.owner == Some(id))
    }

    pub(super) fn object(&self, resource: Resource, name: &str) -> Option<&'a Object> {
        self.observed.object(resource, name).filter(|object| object.owner == Some(self.owner_id))
    }

    /// Why the gang scheduler lets no pod be created yet, if it does not.
    pub(super) fn why_gang_waits(&self) -> Option<String> {
        let gang = self.cluster.settings.gang_of(self.job)?;
        let body = self.object(gang.resource()?, &self.job.name).and_then(|group| group.body.as_deref());
        let group: Value = body.and_then(|body| serde_json::from_str(body).ok()).unwrap_or_default();
        gang.scheduler().why_queued(self.job, &group)
    }

    /// The request to save, if it is for the present attempt.
    pub(super) fn current_save(&self) -> Option<&Saving> {
        let state = &self.state;
        state.saving.as_ref().filter(|it| (it.epoch, it.attempt) == (state.epoch.number, state.attempt))
    }

    /// With their guards. One that has lost its owner would otherwise hold its node for ever.
    pub(super) fn spares(&self) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let id = self.owner_id;
        self.observed.spares().iter().filter(move |spare| spare.owner.is_none_or(|owner| owner == id))
    }

    pub(super) fn epoch_of(&self, pod: &Pod) -> i32 {
        pod.epoch.unwrap_or(self.state.unstamped_epoch)
    }

    pub(super) fn is_of_earlier_epoch(&self, pod: &Pod) -> bool {
        self.epoch_of(pod) < self.state.epoch.number
    }

    /// Whether `seconds` have passed since `start`. If not, the job gets another pass when they have.
    pub(super) fn is_past(&self, start: Timestamp, seconds: i64) -> bool {
        match start.checked_add(SignedDuration::from_secs(seconds.max(0))) {
            Ok(end) if end <= self.now => return true,
            Ok(end) => self.recheck_at(end),
            Err(_) => {}
        }
        false
    }

    /// Whether supervisors have had time to reach this operator.
    pub(super) fn could_all_connect(&self) -> bool {
        match &self.cluster.listener {
            Some(listener) => self.is_past(listener.since, RECONNECT_SECONDS),
            None => {
                self.cluster.opening_port_since.is_none_or(|since| self.is_past(since, OPEN_PORT_SECONDS))
            }
        }
    }

    /// Says that an answer which was just given holds only until `time`.
    pub(super) fn recheck_at(&self, time: Timestamp) {
        if time < self.answers_change_at.get().unwrap_or(Timestamp::MAX) {
            self.answers_change_at.set(Some(time));
        }
    }

    pub(super) fn answers_change_at(&self) -> Option<Timestamp> {
        self.answers_change_at.get()
    }
}
