//! What the supervisor does to an attempt's processes: it holds or hurries a launcher, asks for a save, and stops them.

use std::time::Duration;

use rustix::process::Signal;
use training_api::supervision::ProcessFailure;

use super::Attempt;
use crate::causes::{Circumstances, Sequel};
use crate::save::Savers;
use crate::sweep::Sweep;
use crate::{Conduct, processes};

/// Pythons with hooks announce themselves. Other processes are found in `/proc`: often at the start, then rarely.
const CENSUS_WHILE_STARTING: Duration = Duration::from_millis(100);
const CENSUS_LATER: Duration = Duration::from_secs(2);
const STARTING_LASTS: Duration = Duration::from_secs(60);

impl Attempt {
    /// Does what the failures so far call for. Returns the time until it should be called again.
    pub(crate) fn tend(&mut self, conduct: &mut Conduct, given: Circumstances) -> Duration {
        let now = self.watch.now();
        let is_starting = now < self.began + STARTING_LASTS
            && !self.tree.living_ranks().any(|(process, rank)| process.has_hooks && rank.is_certain);
        let interval = if is_starting { CENSUS_WHILE_STARTING } else { CENSUS_LATER };
        if now >= self.last_census + interval {
            self.take_census(conduct);
        }
        let mut next_look = (self.last_census + interval).saturating_sub(now);

        let awaits_cause = self
            .causes
            .awaits_cause_until(&self.tree, given)
            .filter(|until| now < *until && conduct.is_undisturbed());
        match self.causes.sequel(given).filter(|_| conduct.is_undisturbed()) {
            Some((first, Sequel::EndAttempt { launcher_restarts })) => {
                self.fail(conduct, ProcessFailure { launcher_restarts, ..first.failure.clone() }, first.at)
            }
            Some((_, Sequel::HurryLauncher(launcher))) if awaits_cause.is_none() => {
                if self.hurry.is_none() {
                    self.take_census(conduct);
                    self.causes.launcher_was_told();
                }
                let hurry = self
                    .hurry
                    .get_or_insert_with(|| Sweep::below(launcher, &self.tree, self.args.stop_grace()));
                next_look = hurry.advance(&self.tree).unwrap_or(next_look);
            }
            _ => {}
        }
        if self.causes.first().is_some_and(|first| first.failure.cause.may_be_symptom())
            && awaits_cause.is_some()
        {
            self.watch.progress.lock().ranks_are_failing(now);
        }

        let (held, is_saving) = (self.held.len(), conduct.is_saving());
        let holds = conduct.holds_launcher(now) || awaits_cause.is_some();
        self.held.retain(|it| holds && !(is_saving && it.is_saver));
        if self.held.len() < held {
            self.causes.launcher_was_told();
        }
        awaits_cause.map_or(next_look, |until| next_look.min(until - now))
    }

    pub(crate) fn signal_all(&mut self, signal: Signal, conduct: &mut Conduct) {
        self.take_census(conduct);
        self.tree.living().for_each(|(process, _)| processes::signal(process.pid, signal));
    }

    pub(crate) fn ask_to_save(&mut self, conduct: &mut Conduct) {
        self.take_census(conduct);
        conduct.asked_to_save(self.watch.now());
        self.watch.end_attempt();
        let takers = self.snapshots.ask_to_stop(|pid| self.tree.get(pid).is_some_and(|it| !it.has_ended));
        if takers.is_empty() {
            self.signal_to_save();
        } else {
            self.savers = Some(Savers::of_snapshot(&self.tree, self.args.save_signal, takers));
        }
    }

    pub(super) fn signal_to_save(&mut self) {
        let mut savers = Savers::ask(&self.tree, self.args.save_signal);
        let steps = self.watch.steps.lock().count();
        savers.failure.take_if(|_| self.snapshots.have_nothing_to_save(steps));
        self.savers = Some(savers);
    }

    pub(crate) fn has_saved(&self) -> bool {
        self.savers.as_ref().is_some_and(Savers::have_ended)
    }

    pub(crate) fn save_failure(&self) -> String {
        self.savers.as_ref().and_then(|savers| savers.failure.clone()).unwrap_or_default()
    }

    /// Ends all processes. Returns the time until it should be called again, or nothing once they have gone.
    pub(crate) fn stop(&mut self, conduct: &mut Conduct) -> Option<Duration> {
        if self.sweep.is_none() {
            if conduct.is_undisturbed() {
                self.watch.end_attempt();
            }
            // Look once more before killing: a rank that has already failed, unnoticed or under a shell, may be the
            // first cause.
            self.take_census(conduct);
            self.reap(conduct);
            self.read_exit_codes_from_output();
            self.causes.first().inspect(|first| {
                if conduct
                    .report(Duration::ZERO)
                    .failure
                    .is_none_or(|known| first.failure.cause < known.cause)
                {
                    self.fail(conduct, first.failure.clone(), first.at);
                }
            });
            conduct.stopping(self.watch.now());
            self.savers.iter_mut().for_each(Savers::close);
        }
        self.sweep
            .get_or_insert_with(|| Sweep::of_attempt(&self.tree, self.args.stop_grace()))
            .advance(&self.tree)
    }
}
