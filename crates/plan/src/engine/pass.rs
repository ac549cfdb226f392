//! The working state of one pass, which the policies fill in.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use training_api::{Job, JobStatus, Kind, ServiceMode, Tracking, condition};

use super::{Cluster, Event, Plan, StatusChange, Transition};
use crate::build::shared_service_name;
use crate::job::ParsedJob;
use crate::{Action, Object, Observed, Pod, Resource, Verb};

pub(crate) struct Pass<'a> {
    pub(super) kind: Kind,
    pub(super) job: &'a Job,
    pub(super) observed: &'a Observed,
    pub(super) cluster: &'a Cluster,
    pub(super) now: Timestamp,
    /// `now` in whole seconds, as status stores it.
    pub(super) stamp: Timestamp,
    /// The next status, less its `tracking`.
    pub(super) status: JobStatus,
    pub(super) tracking: Tracking,
    /// False only for a job that ended under upstream's operator.
    pub(super) is_tracked: bool,
    pub(super) must_record: bool,
    pub(super) assumes_absent: Vec<String>,
    /// Everything that should be written, including what the ledger holds back.
    pub(super) actions: Vec<Action>,
    pub(super) events: Vec<Event>,
    pub(super) notices: Vec<Event>,
    pub(super) transitions: Vec<Transition>,
    wake_at: Option<Timestamp>,
}

impl<'a> Pass<'a> {
    pub(crate) fn new(
        kind: Kind,
        job: &'a Job,
        observed: &'a Observed,
        cluster: &'a Cluster,
        now: Timestamp,
    ) -> Self {
        let mut status = job.status.clone();
        let tracking = status.tracking.take();
        Pass {
            kind,
            job,
            observed,
            cluster,
            now,
            stamp: Timestamp::from_second(now.as_second()).unwrap_or(now),
            status,
            is_tracked: tracking.is_some(),
            tracking: tracking.map(|tracking| *tracking).unwrap_or_default(),
            must_record: false,
            assumes_absent: Vec::new(),
            actions: Vec::new(),
            events: Vec::new(),
            notices: Vec::new(),
            transitions: Vec::new(),
            wake_at: None,
        }
    }

    /// Brings the notes of an unfinished job up to date, or starts them.
    pub(super) fn begin(&mut self, job: &ParsedJob) {
        self.set_created();
        self.status.observed_generation = Some(self.job.metadata.generation);
        self.status.attempt.get_or_insert(0);
        self.status.restarts.get_or_insert(0);

        // Upstream's status writes erase the epoch; the pods keep it.
        let newest = self.observed.pods().iter().filter_map(|pod| pod.epoch).max().unwrap_or(0);
        if newest > self.tracking.epoch {
            self.enter_epoch(newest);
        }
        if self.is_adopting() {
            self.tracking.unstamped_epoch = self.tracking.epoch;
        }
        self.is_tracked = true;
        self.tracking.service_mode = Some(self.service_mode(job));

        if !(self.tracking.retired.is_empty() && self.tracking.outdated.is_empty()) {
            let known: HashSet<&str> =
                self.observed.pods().iter().chain(self.observed.departed()).map(|pod| &*pod.uid).collect();
            self.tracking.retired.retain(|uid| known.contains(uid.as_str()));
            self.tracking.outdated.retain(|uid| known.contains(uid.as_str()));
        }
    }

    /// Whether the stored status has no notes of ours: the job is new, or upstream's operator ran it.
    pub(super) fn is_adopting(&self) -> bool {
        self.job.status.tracking.is_none()
    }

    /// A job keeps the mode that its objects were made for, whatever the operator's default becomes.
    fn service_mode(&self, job: &ParsedJob) -> ServiceMode {
        self.tracking.service_mode.or(job.policy.ours.service_mode).unwrap_or_else(|| {
            let has_services =
                self.observed.objects().iter().any(|object| object.resource == Resource::Service);
            if self.observed.object(Resource::Service, &shared_service_name(&job.name)).is_some() {
                ServiceMode::Shared
            } else if has_services || self.observed.pods().iter().any(|pod| pod.epoch.is_none()) {
                ServiceMode::PerReplica
            } else {
                self.cluster.settings.default_service_mode
            }
        })
    }

    pub(super) fn epoch_of(&self, pod: &Pod) -> i32 {
        pod.epoch.unwrap_or(self.tracking.unstamped_epoch)
    }

    /// Leaves all present pods behind: they are removed and never counted, and every replica runs afresh.
    pub(super) fn advance_epoch(&mut self) {
        self.enter_epoch(self.tracking.epoch.saturating_add(1));
    }

    fn enter_epoch(&mut self, epoch: i32) {
        let tracking = &mut self.tracking;
        (tracking.epoch, tracking.all_started) = (epoch, false);
        tracking.created.clear();
        tracking.retired.clear();
        tracking.outdated.clear();
        for counts in self.status.replica_statuses.values_mut() {
            counts.succeeded_indexes.clear();
        }
        self.must_record = true;
    }

    /// Notes that a pod is accounted for, so that its removal is no failure.
    pub(super) fn retire(&mut self, pod: &Pod) {
        self.tracking.retired.push(pod.uid.to_string());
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

    pub(super) fn wake_by(&mut self, time: Timestamp) {
        if time < self.wake_at.unwrap_or(Timestamp::MAX) {
            self.wake_at = Some(time);
        }
    }

    /// `PyTorchJob` and `Running` give `PyTorchJobRunning`.
    pub(super) fn reason(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.kind)
    }

    pub(super) fn act_on_pod(&mut self, pod: &Pod, verb: Verb) {
        self.actions.push(Action { resource: Resource::Pod, name: pod.name.to_string(), verb });
    }

    pub(super) fn delete_objects(&mut self, mut is_unwanted: impl FnMut(&Object) -> bool) {
        let unwanted =
            self.observed.objects().iter().filter(|object| !object.is_terminating && is_unwanted(object));
        self.actions.extend(unwanted.map(|object| Action {
            resource: object.resource,
            name: object.name.to_string(),
            verb: Verb::Delete { uid: object.uid.clone(), version: None },
        }));
    }

    pub(super) fn into_plan(mut self) -> Plan {
        let mut actions = std::mem::take(&mut self.actions);
        actions.retain(|action| {
            let until = self.observed.ledger.held_until(action, self.now);
            until.inspect(|until| self.wake_by(*until)).is_none()
        });
        let stored = &self.job.status;
        self.status.tracking = self.is_tracked.then(|| Box::new(self.tracking));
        let history = |status: &JobStatus| -> Vec<(String, bool)> {
            let entries = status.conditions.iter().filter(|entry| entry.kind != condition::CREATED);
            entries.map(|entry| (entry.kind.clone(), entry.is_true())).collect()
        };
        let status = (self.status != *stored).then(|| StatusChange {
            must_precede_actions: self.must_record || history(&self.status) != history(stored),
            status: self.status,
            assumes_absent: self.assumes_absent,
            events: self.events,
            transitions: self.transitions,
        });
        Plan { status, actions, notices: self.notices, wake_at: self.wake_at }
    }
}
