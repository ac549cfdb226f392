//! Replaces pods: one at a time, or all of them for a new attempt.

use training_api::RestartScope;

use super::Attempt;
use crate::engine::decision::News;
use crate::engine::incident::Incident;
use crate::engine::policies::{backoff, lost_hosts};
use crate::engine::rules::{Reaction, Restart};
use crate::model::{Backoff, Epoch, Failure, PreviousEpoch, RestartCause, Stage};

impl Attempt<'_> {
    /// Applies each reaction to its incident. The incidents after the last reaction are its consequences.
    pub(super) fn react(&mut self, reactions: Vec<Reaction>) {
        self.facts.state.epoch.awaiting_reports_since = None;
        let incidents = std::mem::take(&mut self.replicas.incidents);
        if self.is_in_place {
            incidents.iter().for_each(|incident| self.replicas.mark_failed(incident.replica));
        }
        for (incident, reaction) in incidents.iter().zip(reactions) {
            let (replica, summary) = (incident.replica, || incident.failure.summary());
            match reaction {
                Reaction::Restart(Restart { scope: RestartScope::Job, .. }) => {
                    self.forgive_victims(incident);
                    self.take_back_code_for(incident);
                    self.record_failure(reaction.entry(self.facts.job, incident));
                    self.restart_in_new_pods(&incident.failure, incident.restart_cause());
                }
                Reaction::Restart(Restart { scope: RestartScope::Pod, spends_budget, .. }) => {
                    self.record_failure(incident.entry(spends_budget));
                    self.facts.state.backoff =
                        backoff::after_pod_restart(&self.facts, &self.replicas, replica);
                    self.announce_restart(format!("one pod: {}", summary()), Some(incident.restart_cause()));
                    self.vacate(incident);
                }
                // The pod goes, since a proxy or a supervisor in it would keep its GPUs. Its log is kept.
                Reaction::Ignore => {
                    self.record_failure(incident.entry(false));
                    self.news.push(News::Ignored(format!("Going on without it: {}", summary())));
                    self.facts
                        .state
                        .epoch
                        .ignored
                        .insert(&self.facts.job.roles[replica.role].name, replica.index);
                    self.vacate(incident);
                    self.replicas.mark_ignored(replica);
                }
                // The pod stays for its logs, until someone deletes it.
                Reaction::Tolerate if self.replicas.standing(replica).is_failed_pod_that_stays() => {}
                Reaction::Tolerate | Reaction::Fail(_) => {
                    // The Worker's pod will have gone by the time that the launcher's exit is judged.
                    if lost_hosts::is_launcher_doubted(self.facts.job) {
                        self.record_failure(incident.failure.clone().into());
                    }
                    self.vacate(incident);
                }
            }
        }
        if self.is_in_place {
            self.start_when_ready();
        }
    }

    /// Retires the pod of a failure that is dealt with, so that its removal is no second failure.
    pub(super) fn vacate(&mut self, incident: &Incident) {
        self.facts.state.retired.extend(incident.pod_uid.as_deref().map(String::from));
        self.must_record = true;
        self.replicas.vacate(incident);
    }

    pub(crate) fn delay_false_starts(&mut self) {
        for (replica, _) in &self.replicas.false_starts {
            self.facts.state.backoff = backoff::after_pod_restart(&self.facts, &self.replicas, *replica);
        }
    }

    /// Stores the correction of a delay that an operator with a fast clock has made too long.
    pub(crate) fn cap_delay(&mut self) {
        self.facts.state.backoff.no_pods_before = backoff::no_pods_before(&self.facts);
    }

    /// The one place where an attempt begins. `delay` says when its pods or programs may start.
    pub(super) fn begin_attempt(&mut self, delay: Backoff) {
        self.adopt_code();
        let state = &mut self.facts.state;
        state.attempt = state.attempt.saturating_add(1);
        // The progress goes too, since the next attempt resumes from a checkpoint that may be well behind it.
        (state.stall, state.epoch.ignored, state.trainer_status) = Default::default();
        state.timing.attempt_start = delay.no_pods_before.or(Some(self.facts.stamp));
        state.backoff = delay;
    }

    /// For a failure that is on record.
    pub(super) fn restart_in_new_pods(&mut self, failure: &Failure, cause: RestartCause) {
        self.begin_attempt(backoff::after_job_restart(&self.facts, &self.replicas));
        self.recreate_pods(failure, cause);
    }

    pub(super) fn recreate_pods(&mut self, failure: &Failure, cause: RestartCause) {
        self.begin_epoch(true);
        self.announce_restart(format!("the whole job: {}", failure.summary()), Some(cause));
        self.match_replicas(false);
    }

    pub(super) fn note_request(&mut self, request: u64) {
        (self.facts.state.restart_request, self.must_record) = (Some(request), true);
    }

    pub(super) fn restart_on_request(&mut self, why: &str, how: &str) {
        self.save_before_removal(why);
        self.begin_attempt(Backoff { replaced: self.replicas.select(|_| true), ..Backoff::default() });
        self.begin_epoch(false);
        self.announce_restart(format!("the whole job {how}"), Some(RestartCause::Requested));
        self.match_replicas(false);
    }

    /// Leaves all present pods behind: they are removed, and every replica runs afresh unless it only prepares.
    pub(super) fn begin_epoch(&mut self, is_for_failure: bool) {
        let (state, succeeded) = (&mut self.facts.state, self.replicas.succeeded());
        let preparing = self.facts.job.roles.iter().filter(|role| role.prepares);
        let prepared = preparing.map(|role| (&role.name, succeeded.of(&role.name).clone())).collect();
        state.previous_epoch = Some(PreviousEpoch { succeeded, has_failed: is_for_failure });
        let number = state.epoch.number.saturating_add(1);
        state.epoch = Epoch { number, rendezvous: number, succeeded: prepared, ..Epoch::default() };
        self.must_record = true;
    }

    /// Without a `cause`, only the message of a restart that is under way changes.
    pub(super) fn announce_restart(&mut self, what: String, cause: Option<RestartCause>) {
        if !matches!(self.facts.state.stage, Stage::Restarting { .. }) {
            self.facts.state.stage = Stage::Restarting { since: Some(self.facts.stamp) };
        }
        self.news.push(News::Restarting { message: format!("Restarting {what}"), cause });
    }
}
