//! The working state of one pass, which the policies fill in.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use training_api::ServiceMode;
use training_api::resources::Resource;
use training_api::supervision::Order;

use super::{Decision, MissingPods, News, WantedLog, membership};
use crate::action::{Action, Actions, Batch, Verb};
use crate::build::kueue::Placement;
use crate::build::{Cluster, shared_service_name};
use crate::model::{Epoch, Event, Job, Origin, PreviousEpoch, ReplicaSet, State};
use crate::observed::{Object, Observed, OwnerId, Pod, Refusal};

const RECONNECT_SECONDS: i64 = 30;
/// A port that has not opened by then may never.
const OPEN_PORT_SECONDS: i64 = 120;

pub(super) struct Pass<'a> {
    pub(super) job: &'a Arc<Job>,
    pub(super) observed: &'a Observed,
    pub(super) cluster: &'a Cluster,
    pub(super) owner_id: OwnerId,
    /// The job's own pods: those that exist, and those that went since the last stored state.
    pub(super) pods: Vec<&'a Pod>,
    pub(super) departed: Vec<&'a Pod>,
    pub(super) now: Timestamp,
    /// `now` in whole seconds, as state is stored.
    pub(super) stamp: Timestamp,
    pub(super) state: State,
    /// Who wrote the state that this pass began with.
    pub(super) origin: Origin,
    pub(super) must_record: bool,
    /// A failure is known and its outcome is not decided yet.
    pub(super) is_undecided: bool,
    /// Some ranks have been asked to save, and may not be done.
    pub(super) is_saving: bool,
    /// Its queue does not let it run.
    pub(super) is_held: bool,
    /// What its queue adds to new pods, or why that is not known.
    pub(super) placement: Result<Arc<Placement>, String>,
    /// The names of pods that went while no operator watched.
    pub(super) lost: Vec<String>,
    /// Every single write that is needed, including those that the ledger holds back.
    pub(super) actions: Vec<Action>,
    pub(super) batches: Vec<Batch>,
    /// The first create outside `actions` that cannot be made: its type, its name and why.
    pub(super) refused_create: Option<(Resource, String, Refusal)>,
    pub(super) news: Vec<News>,
    pub(super) notices: Vec<Event>,
    pub(super) wanted_logs: Vec<WantedLog>,
    pub(super) wants_events_of: Option<Box<str>>,
    pub(super) order: Option<Order>,
    wake_at: Option<Timestamp>,
}

impl<'a> Pass<'a> {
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
        Pass {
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
            must_record: false,
            is_undecided: false,
            is_saving: false,
            is_held: false,
            placement: Ok(Arc::default()),
            lost: Vec::new(),
            actions: Vec::new(),
            batches: Vec::new(),
            refused_create: None,
            news: Vec::new(),
            notices: Vec::new(),
            wanted_logs: Vec::new(),
            wants_events_of: None,
            order: None,
            wake_at: None,
        }
    }

    /// Brings the state of an unfinished job up to date with its pods, or starts it.
    pub(super) fn begin(&mut self) {
        self.state.origin = Origin::ThisOperator;
        if self.state.generation.replace(self.job.generation).is_some_and(|seen| seen != self.job.generation)
        {
            // The edit may be the cure, so the next pods need not wait.
            self.state.backoff.no_pods_before = self.state.backoff.no_pods_before.min(Some(self.stamp));
        }
        // Upstream's status writes erase the epoch; the pods keep it.
        let newest = self.pods.iter().filter_map(|pod| pod.epoch).max().unwrap_or(0);
        if newest > self.state.epoch.number {
            let is_first_format =
                self.pods.iter().any(|pod| pod.epoch == Some(newest) && pod.spec_hash.is_none());
            let rendezvous = if is_first_format { 0 } else { newest };
            (self.state.epoch, self.state.previous_epoch) =
                (Epoch { number: newest, rendezvous, ..Epoch::default() }, None);
            self.must_record = true;
        }
        if self.origin != Origin::ThisOperator {
            self.state.unstamped_epoch = self.state.epoch.number;
        }
        self.state.service_mode = Some(self.service_mode());
        if !(self.state.retired.is_empty() && self.state.epoch.outdated.is_empty()) {
            let known: HashSet<&str> = self.pods.iter().chain(&self.departed).map(|pod| &*pod.uid).collect();
            self.state.retired.retain(|uid| known.contains(uid.as_str()));
            self.state.epoch.outdated.retain(|uid| known.contains(uid.as_str()));
        }
    }

    /// A job keeps the mode that its objects were made for, whatever the operator's default becomes.
    fn service_mode(&self) -> ServiceMode {
        self.state.service_mode.or(self.job.policy.additions.service_mode).unwrap_or_else(|| {
            let has_services = self.objects().any(|object| object.resource == Resource::Service);
            if self.object(Resource::Service, &shared_service_name(&self.job.name)).is_some() {
                ServiceMode::Shared
            } else if has_services || self.pods.iter().any(|pod| pod.epoch.is_none()) {
                ServiceMode::PerReplica
            } else {
                self.cluster.settings.default_service_mode
            }
        })
    }

    /// By its user or by its queue.
    pub(super) fn is_suspended(&self) -> bool {
        self.is_held || self.job.policy.is_suspended()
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
    pub(super) fn why_queued(&self) -> Option<String> {
        let gang = self.cluster.settings.gang.as_ref()?;
        let body = self.object(gang.resource()?, &self.job.name).and_then(|group| group.body.as_deref());
        let group: Value = body.and_then(|body| serde_json::from_str(body).ok()).unwrap_or_default();
        gang.scheduler().why_queued(self.job, &group)
    }

    pub(super) fn epoch_of(&self, pod: &Pod) -> i32 {
        pod.epoch.unwrap_or(self.state.unstamped_epoch)
    }

    pub(super) fn is_of_earlier_epoch(&self, pod: &Pod) -> bool {
        self.epoch_of(pod) < self.state.epoch.number
    }

    /// Leaves all present pods behind: they are removed, and every replica runs afresh.
    pub(super) fn advance_epoch(&mut self, succeeded: ReplicaSet, has_failed: bool) {
        self.state.previous_epoch = Some(PreviousEpoch { succeeded, has_failed });
        let number = self.state.epoch.number.saturating_add(1);
        self.state.epoch = Epoch { number, rendezvous: number, ..Epoch::default() };
        self.must_record = true;
    }

    /// Notes that a pod is accounted for, so that its removal is no failure.
    pub(super) fn retire(&mut self, pod: &Pod) {
        self.state.retired.push(pod.uid.to_string());
        self.must_record = true;
    }

    /// Whether `seconds` have passed since `start`. If not, the job is looked at again when they have.
    pub(super) fn is_past(&mut self, start: Timestamp, seconds: i64) -> bool {
        match start.checked_add(SignedDuration::from_secs(seconds.max(0))) {
            Ok(end) if end <= self.now => return true,
            Ok(end) => self.wake_by(end),
            Err(_) => {}
        }
        false
    }

    /// Whether supervisors have had time to reach this operator.
    pub(super) fn could_all_connect(&mut self) -> bool {
        match &self.cluster.listener {
            Some(listener) => self.is_past(listener.since, RECONNECT_SECONDS),
            None => {
                self.cluster.opening_port_since.is_none_or(|since| self.is_past(since, OPEN_PORT_SECONDS))
            }
        }
    }

    pub(super) fn wake_by(&mut self, time: Timestamp) {
        if time < self.wake_at.unwrap_or(Timestamp::MAX) {
            self.wake_at = Some(time);
        }
    }

    pub(super) fn act_on_pod(&mut self, pod: &Pod, verb: Verb) {
        self.actions.push(Action { resource: Resource::Pod, name: pod.name.to_string(), verb });
    }

    pub(super) fn delete_objects(&mut self, mut is_unwanted: impl FnMut(&Object) -> bool) {
        let unwanted = self.objects().filter(|object| !object.is_terminating && is_unwanted(object));
        self.actions.extend(unwanted.map(|object| Action {
            resource: object.resource,
            name: object.name.to_string(),
            verb: Verb::Delete { uid: object.uid.clone(), version: None },
        }));
    }

    pub(super) fn into_decision(mut self) -> Decision {
        let mut actions = std::mem::take(&mut self.actions);
        actions.retain(|action| {
            let until = self.observed.ledger.held_until(action, self.now);
            until.inspect(|until| self.wake_by(*until)).is_none()
        });
        let unconfirmed = self.departed.iter().filter(|pod| pod.may_still_exist());
        let unconfirmed = unconfirmed.map(|pod| (pod.name.to_string(), Some(pod.uid.clone())));
        let pods: Vec<_> = self.lost.into_iter().map(|name| (name, None)).chain(unconfirmed).collect();
        let missing = (!pods.is_empty()).then(|| MissingPods { job: self.job.clone(), pods });
        Decision {
            state: self.state,
            news: self.news,
            must_record: self.must_record || missing.is_some(),
            missing,
            wanted_logs: self.wanted_logs,
            keeps_departed: self.is_undecided,
            actions: Actions::new(actions, self.batches),
            notices: self.notices,
            wants_events_of: self.wants_events_of,
            order: self.order,
            wake_at: self.wake_at,
        }
    }
}
