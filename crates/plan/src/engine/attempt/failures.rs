//! The record of failures, and the count of restarts that they have spent.

use super::Attempt;
use crate::engine::completion::completion;
use crate::engine::decision::{News, Verdict, Wait};
use crate::engine::incident::{FailureEntry, Incident};
use crate::engine::policies::failures;
use crate::engine::policies::late_reports::{Correction, LastEpoch};
use crate::engine::policies::survived::{self, OwnRestartCause};
use crate::engine::rules::Reaction;
use crate::model::{FAILURES_KEPT, Failure, Replica, Stage, State, groups};
use crate::observed::Pod;

impl Attempt<'_> {
    pub(super) fn record_failure(&mut self, FailureEntry { failure, log }: FailureEntry) {
        let state = &mut self.facts.state;
        state.restarts = state.restarts.saturating_add(failure.has_spent_a_restart.into());
        if self.facts.job.set.is_some() {
            groups::charge(&mut state.groups, &failure);
        }
        self.wanted_logs.extend(log);
        self.news.push(News::PodFailed(failure.clone()));
        self.insert_failure(self.facts.state.failures.len(), failure);
    }

    fn insert_failure(&mut self, position: usize, failure: Failure) {
        let failures = &mut self.facts.state.failures;
        failures.insert(position, failure);
        failures.drain(..failures.len().saturating_sub(FAILURES_KEPT));
        self.must_record = true;
    }

    /// Takes back the failures that `cause` brought about, for which single pods were replaced before it was reported.
    pub(super) fn forgive_victims(&mut self, cause: &Incident) {
        let recorded = std::mem::take(&mut self.facts.state.failures);
        let (victims, others): (Vec<_>, _) =
            recorded.into_iter().partition(|it| failures::is_victim(&self.facts, it, cause));
        self.facts.state.restarts -=
            victims.iter().filter(|victim| victim.has_spent_a_restart).count() as i32;
        victims.iter().for_each(|victim| groups::refund(&mut self.facts.state.groups, victim));
        self.facts.state.failures = others;
    }

    pub(crate) fn record_survived_failures(&mut self, patience: survived::Patience) {
        while let Some(restart) = survived::next_restart(&self.facts, patience) {
            self.facts.state.last_survived = Some(restart.time);
            match restart.cause {
                OwnRestartCause::OnRecord => {}
                OwnRestartCause::NoFailure => self.news.push(News::RanksRestarted),
                OwnRestartCause::Failure(entry) => {
                    self.wanted_logs.extend(entry.log);
                    self.news.push(News::Survived(entry.failure.clone()));
                    // It goes in by its time, so that the last entry stays the cause of the latest restart.
                    let earlier =
                        self.facts.state.failures.iter().rposition(|it| it.time <= entry.failure.time);
                    self.insert_failure(earlier.map_or(0, |position| position + 1), entry.failure);
                }
            }
        }
    }

    /// A pod that had finished before it was evicted has succeeded, and its eviction spends no restart.
    pub(crate) fn credit_late_successes(&mut self, successes: Vec<(Replica, &Pod)>) {
        let (job, state) = (self.facts.job, &mut self.facts.state);
        for (replica, pod) in successes {
            state.epoch.succeeded.insert(&job.roles[replica.role].name, replica.index);
            let latest = state.failures.iter().rposition(|it| *it.pod == *pod.name && !it.is_survived);
            let came_after =
                |at: &usize| completion(job, pod).is_some_and(|done| state.failures[*at].time > Some(done));
            refund(state, latest.filter(came_after));
        }
    }

    /// Returns the verdict if the job turns out to have ended in its last epoch.
    pub(crate) fn correct_last_epoch(&mut self, last: Option<LastEpoch>) -> Option<Verdict> {
        let LastEpoch { epoch, has_pods, correction } = last?;
        let verdict = match correction {
            Correction::None => None,
            Correction::AwaitReports => {
                self.wait_for(Wait::LateReports);
                None
            }
            Correction::Succeeded => Some(Verdict::Succeeded),
            Correction::FirstCause(cause, reaction) => self.replace_first_cause(&cause, reaction),
        };
        let state = &mut self.facts.state;
        let Some(verdict) = verdict else {
            state.previous_epoch = (has_pods || self.facts.wait.is_some()).then_some(epoch);
            return None;
        };
        // The restart is called off, so the counts are the last epoch's.
        state.attempt -= i32::from(epoch.has_failed && state.attempt > 0);
        if epoch.has_failed && matches!(verdict, Verdict::Succeeded) {
            refund(state, state.failures.len().checked_sub(1));
        }
        (state.epoch.succeeded, state.previous_epoch) = (epoch.succeeded, None);
        Some(verdict)
    }

    /// The restart is already under way for the whole job, whatever scope the new cause's rule has.
    fn replace_first_cause(&mut self, cause: &Incident, reaction: Reaction) -> Option<Verdict> {
        let state = &mut self.facts.state;
        refund(state, state.failures.len().checked_sub(1));
        state.failures.pop();
        self.record_failure(reaction.entry(self.facts.job, cause));
        if let Reaction::Fail(limit) = reaction {
            return Some(cause.verdict(limit));
        }
        if matches!(self.facts.state.stage, Stage::Restarting { .. }) {
            self.announce_restart(format!("the whole job: {}", cause.failure.summary()), None);
        }
        None
    }
}

/// Gives back the restart that the failure at this position has spent, if it has.
pub(super) fn refund(state: &mut State, position: Option<usize>) {
    if let Some(failure) = position.and_then(|position| state.failures.get_mut(position)) {
        groups::refund(&mut state.groups, failure);
        state.restarts -= i32::from(std::mem::take(&mut failure.has_spent_a_restart));
    }
}
