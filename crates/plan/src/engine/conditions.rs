//! The list of conditions. Its order matters: clients read the first and the last.

use training_api::condition::{CREATED, FAILED, RESTARTING, RUNNING, SUCCEEDED};
use training_api::{Condition, Kind, RunningWhen};

use super::pass::Pass;
use super::roster::{Roster, Slot};
use super::{Event, Transition};
use crate::job::ParsedJob;

impl Pass<'_> {
    fn new_condition(&self, kind: &str, is_true: bool, reason: &str, message: &str) -> Condition {
        Condition {
            kind: kind.into(),
            status: if is_true { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            last_update_time: Some(self.stamp),
            last_transition_time: Some(self.stamp),
        }
    }

    pub(super) fn set_created(&mut self) {
        match self.status.conditions.iter().position(|entry| entry.kind == CREATED) {
            // Upstream could store it last, where it hides the job's state.
            Some(position) => self.status.conditions[..=position].rotate_right(1),
            None => {
                let message = format!("{} {} is created", self.kind, self.job.metadata.name);
                let created = self.new_condition(CREATED, true, &self.reason(CREATED), &message);
                self.status.conditions.insert(0, created);
                self.transitions.push(Transition::Created);
            }
        }
    }

    pub(super) fn set_running(&mut self) {
        if self.status.holds(RUNNING).is_none() {
            let message = format!("{} {} is running", self.kind, self.job.metadata.name);
            self.set_condition(RUNNING, true, &self.reason(RUNNING), &message);
            if self.kind == Kind::Mpi {
                self.events.push(Event::normal(self.reason(RUNNING), message));
            }
        }
    }

    /// Appends a condition in place of the one of its type, unless that has the same status and reason.
    pub(super) fn set_condition(&mut self, kind: &str, is_true: bool, reason: &str, message: &str) {
        let mut new = self.new_condition(kind, is_true, reason, message);
        let conditions = &mut self.status.conditions;
        if let Some(old) = conditions.iter().find(|old| old.kind == kind && old.status == new.status) {
            if old.reason == reason {
                return;
            }
            new.last_transition_time = old.last_transition_time;
        }
        let ends = kind == SUCCEEDED || kind == FAILED;
        conditions.retain(|old| match old.kind.as_str() {
            RESTARTING => kind != RUNNING && !ends,
            RUNNING => kind != RESTARTING && kind != RUNNING,
            other => other != kind,
        });
        if let Some(running) = conditions.iter_mut().find(|old| ends && old.kind == RUNNING && old.is_true())
        {
            running.status = "False".into();
            (running.last_update_time, running.last_transition_time) = (Some(self.stamp), Some(self.stamp));
        }
        conditions.push(new);
    }
}

/// Moves an unfinished job to Running when its pods say so.
pub(super) fn follow(pass: &mut Pass, job: &ParsedJob, roster: &Roster) {
    let leader_runs = match job.decider_position() {
        Some(decider) => roster.of_role(decider).iter().any(Slot::is_running),
        None => roster.all().any(Slot::is_running),
    };
    let needs_all = job.policy.ours.running_when == Some(RunningWhen::AllReplicas);
    if !leader_runs || (needs_all && !roster.all().all(Slot::has_started)) {
        return;
    }
    if let Some(restarting) = pass.status.holds(RESTARTING) {
        // A restart lasts until the replacements have started. Older pods that never did are not its concern.
        let is_awaited = |slot: &Slot| match slot {
            Slot::Live(pod) => !pod.started && Some(pod.created) >= restarting.last_transition_time,
            other => !other.has_started(),
        };
        if roster.all().any(is_awaited) {
            return;
        }
        let since = restarting.last_transition_time.unwrap_or(pass.stamp);
        pass.transitions.push(Transition::Recovered(pass.now.duration_since(since)));
    }
    pass.set_running();
}
