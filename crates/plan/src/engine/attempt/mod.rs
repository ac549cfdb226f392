//! The owner of a job's state during one pass. No other module can change the attempt, the epoch, the restarts, the
//! failures, the stall, the save or the step of a restart in place.
//!
//! The rule of crash safety is to record, then act. Each method that makes a change on which a write depends sets
//! `must_record`, and the controller then stores the state before it sends any write.

mod catching_up;
mod code;
mod failures;
mod in_place;
mod reporting;
mod restarts;
mod stages;

use std::ops::ControlFlow;

use training_api::supervision::Order;
use training_api::{InPlaceStep, Saving};

use super::decision::{Decision, News, Requests, Summary, Verdict, Wait, WantedLog};
use super::facts::Facts;
use super::incident::Incident;
use super::membership::MissingPods;
use super::policies::checkpoint::{self, SaveOutcome};
use super::proposal::{Proposal, StallEffect, StallFinding};
use super::replicas::ReplicaTable;
use super::writes::Writes;
use crate::model::{RestartCause, Stage};

pub(super) struct Attempt<'a> {
    facts: Facts<'a>,
    replicas: ReplicaTable<'a>,
    must_record: bool,
    /// Whether the job's failures are dealt with in place in this pass.
    is_in_place: bool,
    /// The names of pods that went while no operator watched.
    lost_pods: Vec<String>,
    news: Vec<News>,
    wanted_logs: Vec<WantedLog>,
    requests: Requests,
}

impl<'a> Attempt<'a> {
    pub(super) fn new(facts: Facts<'a>, order: Option<Order>) -> Self {
        Attempt {
            replicas: ReplicaTable::empty(facts.job),
            facts,
            must_record: false,
            is_in_place: false,
            lost_pods: Vec::new(),
            news: Vec::new(),
            wanted_logs: Vec::new(),
            requests: Requests { order, ..Requests::default() },
        }
    }

    pub(super) fn facts(&self) -> &Facts<'a> {
        &self.facts
    }

    /// Empty until [`Self::match_replicas`] has run.
    pub(super) fn replicas(&self) -> &ReplicaTable<'a> {
        &self.replicas
    }

    pub(super) fn must_record(&self) -> bool {
        self.must_record
    }

    /// Asks a policy and does what it proposes. Breaks if the job must wait, and with the verdict if it ends.
    pub(super) fn consult(
        &mut self,
        policy: fn(&Facts, &ReplicaTable) -> Proposal,
    ) -> ControlFlow<Option<Verdict>> {
        self.apply(policy(&self.facts, &self.replicas))
    }

    fn apply(&mut self, proposal: Proposal) -> ControlFlow<Option<Verdict>> {
        match proposal {
            Proposal::Continue => {}
            Proposal::Wait(wait) => {
                self.wait_for(wait);
                return ControlFlow::Break(None);
            }
            Proposal::NoteStall(finding) => self.note_stall(*finding),
            Proposal::NoteAllStarted(took) => {
                self.facts.state.epoch.all_started = true;
                self.news.extend(took.map(News::AllStarted));
            }
            Proposal::Save(why) => self.ask_to_save(why),
            Proposal::NoteSaved(stand_in) => {
                for incident in &mut self.replicas.incidents {
                    incident.stops_all_ranks = checkpoint::explains_save(&self.facts, incident);
                }
                self.replicas.incidents.extend(stand_in.map(|incident| *incident));
            }
            Proposal::FailGroup(incident) => self.replicas.incidents.insert(0, *incident),
            Proposal::React(reactions) => self.react(reactions),
            Proposal::StopProcesses => self.take_step(InPlaceStep::Stopping),
            Proposal::RestartInPlace(blame) => self.restart_in_place(*blame),
            Proposal::RestartLateAttempt(failure) => {
                self.record_failure((*failure).clone().into());
                self.restart_in_new_pods(&failure, RestartCause::StartupDeadline);
            }
            Proposal::NoteRequest(request) => self.note_request(request),
            Proposal::RestartOnRequest(request) => {
                self.note_request(request);
                self.restart_on_request("a restart was asked for", "on request");
            }
            Proposal::RestartOnNewCode => self.restart_on_request("new code was sent", "on new code"),
            Proposal::End(verdict, failures) => {
                failures.into_iter().for_each(|failure| self.record_failure(failure));
                return ControlFlow::Break(Some(*verdict));
            }
        }
        ControlFlow::Continue(())
    }

    fn wait_for(&mut self, wait: Wait) {
        self.facts.wait = Some(wait);
        if wait == Wait::LateReports {
            self.facts.state.epoch.awaiting_reports_since.get_or_insert(self.facts.stamp);
        }
    }

    fn note_stall(&mut self, StallFinding { stall, wants_examination, effect }: StallFinding) {
        self.requests.order.iter_mut().for_each(|order| order.examine = wants_examination);
        let incidents = &mut self.replicas.incidents;
        match (effect, &stall) {
            (StallEffect::EndsAttempt(incident), _) => incidents.insert(0, *incident),
            (StallEffect::ExplainsTimeouts, Some(stall)) => {
                let timeouts = incidents.iter_mut().filter(|it| Incident::may_be_symptom(it));
                timeouts.for_each(|timeout| timeout.blame_stall(stall));
            }
            _ => {}
        }
        self.facts.state.stall = stall;
    }

    /// The supervisors hear of the request only from the stored state, so all hear at once.
    fn ask_to_save(&mut self, why: String) {
        let (stamp, state) = (self.facts.stamp, &mut self.facts.state);
        state.saving = Some(Saving { epoch: state.epoch.number, attempt: state.attempt, since: stamp });
        self.news.push(News::Saving(why));
        self.must_record = true;
        self.review_save();
    }

    fn save_before_removal(&mut self, why: &str) {
        if checkpoint::should_precede_removal(&self.facts, &self.replicas) {
            self.ask_to_save(why.into());
        }
    }

    pub(super) fn review_save(&mut self) {
        let Some(review) = checkpoint::review(&self.facts) else { return };
        let state = &mut self.facts.state;
        match review.outcome {
            SaveOutcome::NoNews => {}
            SaveOutcome::Saved => state.failed_save = None,
            SaveOutcome::Failed(entry) => {
                self.wanted_logs.extend(entry.log);
                // The log is read as the state is stored, which must come before the pods are deleted.
                (state.failed_save, self.must_record) = (Some(entry.failure), true);
            }
        }
        state.saving.take_if(|_| review.is_over);
        self.facts.is_saving = review.is_saving;
        self.requests.notices.extend(review.timeout_notice);
    }

    fn summary(&self) -> Summary {
        let restart = self.news.iter().find_map(|news| match news {
            News::Restarting { cause, .. } => *cause,
            _ => None,
        });
        let state = &self.facts.state;
        match (&state.stage, self.facts.wait, restart, &state.blocked) {
            (Stage::Ended(ending), ..) => Summary::Ended { has_succeeded: ending.has_succeeded },
            (_, Some(wait), ..) => Summary::Waiting(wait),
            (_, _, Some(cause), _) => Summary::Restarting(cause),
            (.., Some(blocked)) => Summary::Blocked(blocked.reason.to_string()),
            (Stage::Suspended, ..) => Summary::Suspended,
            _ => Summary::CarryingOn,
        }
    }

    /// `summary` is for a pass that never came to judge the job.
    pub(super) fn into_decision(self, writes: Writes, summary: Option<Summary>) -> Decision {
        let (facts, summary) = (&self.facts, summary.unwrap_or_else(|| self.summary()));
        let actions = writes.into_actions(facts);
        let unconfirmed = facts.departed.iter().filter(|pod| pod.may_still_exist());
        let unconfirmed = unconfirmed.map(|pod| (pod.name.to_string(), Some(pod.uid.clone())));
        let pods = Vec::from_iter(self.lost_pods.into_iter().map(|name| (name, None)).chain(unconfirmed));
        let missing = (!pods.is_empty()).then(|| MissingPods { job: facts.job.clone(), pods });
        Decision {
            requests: Requests {
                summary,
                wake_at: facts.answers_change_at(),
                node_silent_seconds: facts.job.policy.node_silent_seconds(),
                ..self.requests
            },
            state: self.facts.state,
            news: self.news,
            must_record: self.must_record || missing.is_some(),
            missing,
            wanted_logs: self.wanted_logs,
            actions,
        }
    }
}
