//! Brings the state up to date with what has happened since it was stored.

use std::collections::HashSet;

use training_api::ServiceMode;
use training_api::resources::Resource;

use super::Attempt;
use crate::build::shared_service_name;
use crate::engine::decision::News;
use crate::engine::facts::Facts;
use crate::engine::migration;
use crate::engine::policies::avoided_nodes::{self, Avoidance};
use crate::engine::policies::{deadline, restart_request};
use crate::engine::replicas::ReplicaTable;
use crate::engine::writes::queue::Hold;
use crate::model::{Epoch, Origin, Stage};

impl Attempt<'_> {
    pub(crate) fn catch_up_with_pods(&mut self) {
        let Facts { job, pods, departed, stamp, origin, state, .. } = &mut self.facts;
        let is_takeover = std::mem::replace(&mut state.origin, Origin::ThisOperator) != Origin::ThisOperator;
        if is_takeover && job.description.inherits_batch_job && job.leader().is_some() {
            state.epoch.is_inherited = pods.iter().any(|pod| pod.epoch.is_none() && pod.deletion.is_none());
        }
        if state.generation.replace(job.generation).is_some_and(|seen| seen != job.generation) {
            // The edit may be the cure, so the next pods need not wait.
            state.backoff.no_pods_before = state.backoff.no_pods_before.min(Some(*stamp));
        }
        // Upstream's status writes erase the epoch from status. The pods' annotations still have it.
        let number = pods.iter().filter_map(|pod| pod.epoch).max().unwrap_or(0);
        if number > state.epoch.number {
            let rendezvous = migration::rendezvous_of_epoch(pods, number);
            (state.epoch, state.previous_epoch) = (Epoch { number, rendezvous, ..Epoch::default() }, None);
            self.must_record = true;
        }
        if *origin != Origin::ThisOperator {
            state.unstamped_epoch = state.epoch.number;
        }
        if !(state.retired.is_empty() && state.epoch.outdated.is_empty()) {
            let known: HashSet<&str> = pods.iter().chain(&*departed).map(|pod| &*pod.uid).collect();
            state.retired.retain(|uid| known.contains(uid.as_str()));
            state.epoch.outdated.retain(|uid| known.contains(uid.as_str()));
        }
        // A request for a restart that a job was created with, or got while it had no pods, must not stop it later.
        if is_takeover || state.stage == Stage::Suspended {
            self.facts.state.restart_request = restart_request::latest(&self.facts);
            self.adopt_code();
        }
        self.facts.state.service_mode = Some(service_mode(&self.facts));
    }

    pub(crate) fn obey_queue(&mut self, hold: Hold) {
        let state = &mut self.facts.state;
        // A higher number is stored before its predecessor is deleted, so that a late watch cannot revive that one.
        self.must_record |= hold.workload_number > state.workload_number;
        (state.workload_number, state.admitted_seconds) = (hold.workload_number, hold.admitted_seconds);
        (self.facts.is_held, self.facts.placement) = (hold.is_held, hold.placement);
        self.requests.notices.extend(hold.notice);
    }

    pub(crate) fn number_first_workload(&mut self) {
        if self.facts.state.workload_number == 0 {
            (self.facts.state.workload_number, self.must_record) = (1, true);
        }
    }

    /// Without `may_remove`, no pod goes for being outdated or scaled away.
    pub(crate) fn match_replicas(&mut self, may_remove: bool) {
        let found;
        (self.replicas, found) = ReplicaTable::of(&self.facts, may_remove);
        self.must_record |= !(found.to_retire.is_empty() && found.outdated.is_empty());
        let state = &mut self.facts.state;
        state.retired.extend(found.to_retire);
        state.epoch.outdated.retain(|uid| !found.reprieved.contains(uid));
        state.epoch.outdated.extend(found.outdated);
        self.lost_pods.extend(found.lost);
        self.requests.notices.extend(found.notices);
    }

    pub(crate) fn update_deadline_clock(&mut self) {
        self.facts.state.timing = deadline::updated_clock(&self.facts, &self.replicas);
    }

    /// New pods are built from the stored list, so a crash cannot send one to a blamed node.
    pub(crate) fn avoid_nodes(&mut self, Avoidance { nodes, gone, outdated_pods }: Avoidance) {
        let new = nodes.iter().filter(|node| avoided_nodes::is_new(&self.facts, node));
        self.news.extend(new.cloned().map(News::Avoiding));
        let state = &mut self.facts.state;
        self.must_record |= state.avoided_nodes != nodes;
        state.epoch.outdated.extend(outdated_pods);
        (state.avoided_nodes, state.gone_nodes) = (nodes, gone);
    }
}

/// A job keeps the mode that its objects were made for, whatever the operator's default becomes.
fn service_mode(facts: &Facts) -> ServiceMode {
    facts.state.service_mode.or(facts.job.policy.additions.service_mode).unwrap_or_else(|| {
        let has_services = facts.objects().any(|object| object.resource == Resource::Service);
        if facts.object(Resource::Service, &shared_service_name(&facts.job.name)).is_some() {
            ServiceMode::Shared
        } else if has_services || facts.pods.iter().any(|pod| pod.epoch.is_none()) {
            ServiceMode::PerReplica
        } else {
            facts.cluster.settings.default_service_mode
        }
    })
}
