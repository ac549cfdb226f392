//! Suspends, resumes and ends a job.

use training_api::jobset::Groups;

use super::Attempt;
use crate::engine::decision::{News, Verdict};
use crate::engine::report::gpu_time::Waste;
use crate::engine::report::{counts, edits, groups};
use crate::model::{Backoff, Ending, Epoch, Stage, State, Timing};

impl Attempt<'_> {
    /// For `runPolicy.suspend`, and for a queue that holds the job.
    pub(crate) fn suspend(&mut self) {
        let (facts, epoch) = (&self.facts, &self.facts.state.epoch);
        let has_run = facts.present_and_departed_pods().any(|pod| !facts.is_of_earlier_epoch(pod))
            || facts.observed.ledger.pending_creates(facts.now).any(|(_, of, _)| of == Some(epoch.number))
            || !epoch.created.is_empty()
            || epoch
                .succeeded
                .roles()
                .any(|(name, _)| facts.job.role(name).is_none_or(|role| !role.prepares))
            || !epoch.ignored.is_empty();
        if has_run {
            let is_users_wish = facts.job.policy.is_suspended();
            self.save_before_removal(if is_users_wish {
                "the job is suspended"
            } else {
                "the job must queue again"
            });
            self.begin_epoch(false);
        }
        let state = &mut self.facts.state;
        if std::mem::replace(&mut state.stage, Stage::Suspended) != Stage::Suspended {
            self.news.push(News::Suspended);
        }
        (state.stall, state.unapplied_edit, state.container_restarts) = (None, None, 0);
        state.groups.started.clear();
        self.facts.state.counts = counts::of_leftovers(&self.facts, true);
        self.facts.state.groups.counts = groups::of_suspended_job(&self.facts);
    }

    /// Both deadlines and the delay between restarts start afresh. Does nothing unless the job was suspended.
    pub(crate) fn resume(&mut self) {
        let state = &mut self.facts.state;
        if state.stage == Stage::Suspended {
            (state.stage, state.backoff) = (Stage::Starting, Backoff::default());
            state.timing = Timing { start: Some(self.facts.stamp), ..Timing::default() };
            self.news.push(News::Resumed);
        }
    }

    /// The clean-up follows from the stored verdict, in a later pass.
    pub(crate) fn end(&mut self, verdict: Verdict) {
        self.count_pods();
        let (job, has_succeeded) = (self.facts.job, matches!(verdict, Verdict::Succeeded));
        match &verdict {
            Verdict::Succeeded => self.facts.state.counts = counts::after_success(&self.facts),
            // The pod that failed may be of the last epoch, which is not counted.
            Verdict::PodFailed { role, .. } => {
                let counts = self.facts.state.counts.entry(job.roles[*role].name.clone()).or_default();
                counts.failed = counts.failed.max(1);
            }
            _ => {}
        }
        let groups = Groups {
            counts: groups::after_verdict(&self.facts, &verdict),
            counted_restarts: self.facts.state.groups.counted_restarts,
            ..Groups::default()
        };
        let what_ran = edits::hash_of_what_ran(&self.facts);
        let ending = Ending {
            has_succeeded,
            time: Some(self.facts.stamp),
            stops_pods: match verdict {
                Verdict::DeadlinePassed(_) | Verdict::LimitReached(_) | Verdict::Diverged(_) => true,
                Verdict::PodFailed { limit, .. } => limit.is_some() || job.description.stops_pods_on_failure,
                _ => false,
            },
            elastic_role: job
                .roles
                .iter()
                .find(|role| role.is_elastic && has_succeeded)
                .map(|role| role.label.clone()),
            spec_hash: Some(what_ran),
        };
        if let Some(run) = self.facts.state.step_run.as_ref().filter(|_| !has_succeeded) {
            self.book_waste(Waste::Unsaved(run.unsaved_millis / 1000));
        }
        let old = std::mem::take(&mut self.facts.state);
        self.facts.state = State {
            unapplied_edit: edits::compare_with_what_ran(job, what_ran),
            stage: Stage::Ended(ending),
            epoch: Epoch { number: old.epoch.number, succeeded: old.epoch.succeeded, ..Epoch::default() },
            timing: Timing { start: old.timing.start, ..Timing::default() },
            origin: old.origin,
            generation: old.generation,
            counts: old.counts,
            attempt: old.attempt,
            restarts: old.restarts,
            container_restarts: old.container_restarts,
            failures: old.failures,
            failed_save: old.failed_save.filter(|_| !has_succeeded),
            code: old.code,
            warnings: old.warnings,
            trainer_status: old.trainer_status,
            steps: old.steps,
            time_spent: old.time_spent,
            gpu_time: old.gpu_time,
            groups,
            ..State::default()
        };
        self.facts.wait = None;
        self.news.push(News::Ended(verdict));
    }
}
