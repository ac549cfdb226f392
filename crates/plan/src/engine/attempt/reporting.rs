//! Puts into the state what `report` works out, and announces what has changed.

use super::Attempt;
use crate::engine::decision::News;
use crate::engine::policies::crash_loop;
use crate::engine::replicas::Standing;
use crate::engine::report::gpu_time::{self, Waste};
use crate::engine::report::{blocked, counts, edits, groups, steps, time_spent, trainer_status, warnings};
use crate::engine::writes::{Writes, spares};
use crate::model::{Blocked, Ending, Obstacle, Stage};

impl Attempt<'_> {
    /// For a job that runs.
    pub(crate) fn report_pods(&mut self) {
        self.count_pods();
        if counts::has_begun_to_run(&self.facts, &self.replicas) {
            let recovery = match std::mem::replace(&mut self.facts.state.stage, Stage::Running) {
                Stage::Restarting { since } => {
                    Some(self.facts.now.duration_since(since.unwrap_or(self.facts.stamp)))
                }
                _ => None,
            };
            self.news.push(News::Running(recovery));
        }
        self.facts.state.unapplied_edit = edits::unapplied_to_running_pods(&self.facts, &self.replicas);
    }

    /// Also notes which replicas have a pod, so that one which goes unseen will be missed.
    pub(super) fn count_pods(&mut self) {
        let (job, replicas, counts) =
            (self.facts.job, &self.replicas, counts::of_replicas(&self.facts, &self.replicas));
        let state = &mut self.facts.state;
        (state.epoch.succeeded, state.epoch.ignored) = (replicas.succeeded(), replicas.ignored());
        state.epoch.created =
            replicas.select(|standing| matches!(standing, Standing::Live(_) | Standing::Failed(_)));
        if !state.epoch.created.is_empty() {
            // Epochs do not overlap, so from now on a pod that loses its annotation is of this one.
            state.unstamped_epoch = state.epoch.number;
        }
        for (position, role) in job.roles.iter().enumerate() {
            let [now, before] =
                [&counts, &state.counts].map(|all| all.get(&role.name).map_or(0, |it| it.succeeded));
            if now > before {
                let indexes = state.epoch.succeeded.of(&role.name).clone();
                self.news.push(News::ReplicasSucceeded { role: position, indexes });
            }
        }
        (state.counts, state.container_restarts) = (counts, crash_loop::total_restarts(job, replicas));
        for (position, role) in job.roles.iter().enumerate().filter(|(_, role)| role.grouping.is_some()) {
            if !replicas.has_old_pods && !replicas.is_deferred(position) {
                state.groups.started.entry(role.name.clone()).or_insert(self.facts.stamp);
            }
        }
        self.facts.state.groups.counts = groups::of_running_job(&self.facts);
    }

    pub(crate) fn explain_what_blocks(&mut self, writes: &Writes, invalidity: Option<String>) {
        let found = blocked::explain(&self.facts, &self.replicas, writes, invalidity);
        self.report_obstacle(found.obstacle);
        self.wanted_logs.extend(found.log);
        self.requests.notices.extend(found.other_troubles);
        self.requests.wants_events_of = found.wants_events_of;
    }

    pub(crate) fn report_obstacle(&mut self, obstacle: Option<(Obstacle, String)>) {
        let stored = self.facts.state.blocked.take();
        let Some((reason, message)) = obstacle else { return };
        let since = stored.filter(|stored| stored.reason == reason).and_then(|stored| stored.since);
        if since.is_none() {
            self.news.push(News::Blocked { reason: reason.clone(), message: message.clone() });
        }
        self.facts.state.blocked = Some(Blocked { reason, message, since: since.or(Some(self.facts.stamp)) });
    }

    pub(crate) fn count_steps(&mut self) {
        let Some(account) = steps::updated(&self.facts) else { return };
        self.book_waste(Waste::Repeated(account.more_repeated_seconds));
        self.book_waste(Waste::Saving(account.more_saving_seconds));
        let state = &mut self.facts.state;
        (state.steps, state.step_run) = (Some(Box::new(account.steps)), Some(Box::new(account.run)));
        if let Some(spent) = &mut state.time_spent {
            spent.repeated_seconds = spent.repeated_seconds.saturating_add(account.more_repeated_seconds);
            spent.saving_seconds = spent.saving_seconds.saturating_add(account.more_saving_seconds);
        }
    }

    pub(super) fn book_waste(&mut self, waste: Waste) {
        if let Some(account) = gpu_time::with_waste(&self.facts, waste) {
            self.facts.state.gpu_time = Some(account);
        }
    }

    pub(crate) fn report_progress_and_time(&mut self) {
        let is_at_rest = matches!(self.facts.state.stage, Stage::Suspended | Stage::Ended(_));
        self.facts.state.ready_spares = spares::count_ready(&self.facts).filter(|_| !is_at_rest);
        let standing = warnings::standing(&self.facts, &self.replicas);
        let before = std::mem::replace(&mut self.facts.state.warnings, standing);
        for warning in &self.facts.state.warnings {
            if !before.iter().any(|old| (&old.reason, old.since) == (&warning.reason, warning.since)) {
                self.news.push(News::Warning(warning.clone()));
            }
        }
        if let Some(posted) = trainer_status::updated(&self.facts) {
            self.facts.state.trainer_status = Some(Box::new(posted));
        }
        let spent = time_spent::updated(&self.facts, &self.replicas);
        let before = self.facts.state.time_spent.replace(spent);
        self.facts.state.gpu_time = gpu_time::updated(&self.facts, before.as_deref());
    }

    pub(crate) fn report_after_the_end(&mut self, ending: &Ending) {
        let job = self.facts.job;
        // A finished job keeps its templates in memory only until a stored status has their generation.
        if self.facts.state.generation.is_some_and(|seen| seen != job.generation) {
            let what_ran = ending.spec_hash.unwrap_or_else(|| edits::hash_of_what_ran(&self.facts));
            let state = &mut self.facts.state;
            (state.unapplied_edit, state.generation) =
                (edits::compare_with_what_ran(job, what_ran), Some(job.generation));
            self.must_record = true;
        }
        self.facts.state.counts = match ending.has_succeeded {
            true => counts::after_success(&self.facts),
            false => counts::of_leftovers(&self.facts, false),
        };
        self.facts.state.gpu_time = gpu_time::updated(&self.facts, None);
    }
}
