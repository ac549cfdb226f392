//! Which of the pods that carry a job's name are its own, even after they lose their labels or their owner.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use crate::build::identity::repair_patch;
use crate::model::{Job, Metadata, Origin, OwnerId, Replica, Stage, State};
use crate::observed::{Phase, Pod};

/// A pod without an owner is adopted if the job knows of it, or if the pod still runs.
/// A finished one may be left from an earlier job, whose result must not pass for this one's.
pub(super) fn is_member(job: &Job, id: OwnerId, state: &State, pod: &Pod) -> bool {
    match pod.owner {
        Some(owner) => owner == id && (pod.is_labelled || job.replica_of(&pod.name).is_some()),
        None if pod.history.former_owner == Some(id) || state.retired.iter().any(|uid| **uid == *pod.uid) => {
            true
        }
        // The pod of a batch Job. Those that failed were its earlier tries.
        None if job.wanted_replica(&pod.name).is_some_and(|replica| *job.pod_name(replica) != *pod.name) => {
            let is_taken_over = state.origin == Origin::Upstream
                || state.epoch.is_inherited
                || state.stage == Stage::Suspended;
            is_taken_over && pod.is_labelled && pod.phase != Phase::Failed
        }
        None => job.wanted_replica(&pod.name).is_some_and(|Replica { role, index }| {
            let role = &job.roles[role].name;
            let is_known = state.epoch.created.of(role).contains(index)
                || state.epoch.succeeded.of(role).contains(index)
                || (state.previous_epoch.is_some() && pod.epoch == Some(state.epoch.number - 1));
            let still_runs = !pod.is_finished() && !pod.interrupted;
            (pod.is_labelled || pod.template_hash.is_some()) && (is_known || still_runs)
        }),
    }
}

/// Pods that are taken for gone although no watch showed their deletion.
#[derive(Clone)]
pub struct MissingPods {
    pub(super) job: Arc<Job>,
    /// Each one's name, and its UID if it was ever seen.
    pub(super) pods: Vec<(String, Option<Box<str>>)>,
}

/// What the pod of a missing one's name turns out to be.
#[derive(Debug, PartialEq)]
pub enum PodLookup {
    Another,
    /// The watch has yet to show it.
    NotYetSeen,
    /// The watch cannot show it until it gets this strategic merge patch.
    Unlabelled(Value),
}

impl MissingPods {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.pods.iter().map(|(name, _)| name.as_str())
    }

    pub fn examine(&self, found: &Metadata) -> PodLookup {
        let uid = self.pods.iter().find(|(name, _)| *name == found.name).and_then(|(_, uid)| uid.as_deref());
        let is_the_one = match (uid, found.owner()) {
            (Some(uid), _) if uid != found.uid => false,
            (_, Some(owner)) => owner == OwnerId::of(&self.job.uid),
            (_, None) => uid.is_some() || found.is_labelled() || !found.annotations.template_hash.is_empty(),
        };
        match self.job.replica_of(&found.name).filter(|_| is_the_one) {
            None => PodLookup::Another,
            Some(_) if found.is_labelled() && found.owner().is_some() => PodLookup::NotYetSeen,
            Some(replica) => PodLookup::Unlabelled(repair_patch(&self.job, replica, &found.resource_version)),
        }
    }
}

impl fmt::Debug for MissingPods {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.names()).finish()
    }
}
