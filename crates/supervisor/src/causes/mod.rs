//! Which of an attempt's processes failed first, and whether anything has made up for it. It is pure.

mod endings;
mod sequel;

use std::time::Duration;

use endings::{Endings, is_passed_on};
pub(crate) use sequel::{Circumstances, Sequel};
use training_api::supervision::{Cause, ProcessFailure};

use crate::exception::Exception;
use crate::tree::{Launch, ProcessTree, Program, Rank, Role};
use crate::{KILLED, TERMINATED, WAIT_FOR_CAUSE};

/// Where no process is known to train, the likeliest one decides the outcome only if it ended this close to the
/// command.
const RAN_TO_THE_END: Duration = Duration::from_secs(5);
const VANISHED: &str = "Its shell did not pass on how it ended. Most likely a signal killed it.";

/// A rank that has been seen to start.
#[derive(Clone, Debug)]
struct Run {
    pid: i32,
    rank: Rank,
    started: Duration,
    has_ended: bool,
    has_finished: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct RankFailure {
    pub(crate) failure: ProcessFailure,
    pub(crate) at: Duration,
    /// When the rank was started.
    pub(crate) started: Duration,
    rank: Rank,
    /// The rank's launcher, once it is certain to see this failure.
    launch: Option<Launch>,
    is_command: bool,
    is_started_by_shell: bool,
    /// The rank got SIGTERM, or `timeout` ended it. Its launcher or the user's script may have meant that.
    was_stopped: bool,
}

#[derive(Default)]
pub(crate) struct Causes {
    endings: Endings,
    /// The ranks since the last time that a launcher or a shell started them again.
    runs: Vec<Run>,
    failures: Vec<RankFailure>,
    /// The failure of ranks after which the command went on to another program.
    abandoned: Option<RankFailure>,
    /// Earlier ranks have all finished, so later ones may be an optional step.
    has_trained_to_the_end: bool,
    /// A launcher has seen a failure, so later signals to ranks are its doing and no new failures.
    is_launcher_stopping: bool,
    survived: Vec<RankFailure>,
}

impl Causes {
    /// Records new ranks. Returns whether they are a restart of earlier ones.
    pub(crate) fn review_ranks(&mut self, tree: &ProcessTree, now: Duration) -> bool {
        self.endings.forget_all_but(|pid| tree.get(pid).is_some());
        // What looked like a rank may have turned out to be a launcher, or the stand-in of a preloaded rank.
        self.runs.retain(|run| tree.role(run.pid).is_some_and(|role| *role != Role::Launcher(None)));
        let mut is_restart = false;
        for (process, rank) in tree.living_ranks() {
            is_restart |= self.saw_rank(process.pid, rank, now);
        }
        is_restart
    }

    fn saw_rank(&mut self, pid: i32, rank: &Rank, now: Duration) -> bool {
        let known = self.runs.iter().position(|run| run.pid == pid);
        if known.is_some_and(|at| self.runs[at].rank == *rank) {
            return false;
        }
        let started = known.map_or(now, |at| self.runs.remove(at).started);
        let mut earlier = self.runs.iter().filter(|run| run.has_ended && run.rank.place == rank.place);
        let rerun =
            earlier.clone().find(|run| rank.runs_same_script_as(&run.rank)).map(|run| run.rank.is_certain);
        let is_next_program = rank.is_certain && earlier.any(|run| run.rank.is_certain);
        match rerun {
            Some(false) if !is_next_program => self.begin_again(|old| rank.runs_same_script_as(old)),
            Some(true) => self.begin_again(|_| true),
            _ if is_next_program => self.go_on_to_next_program(),
            _ => {}
        }
        self.runs.push(Run { pid, rank: rank.clone(), started, has_ended: false, has_finished: false });
        rerun == Some(true) || is_next_program
    }

    /// A launcher or a shell runs the same script again, so the earlier ranks' failure was survived.
    fn begin_again(&mut self, is_replaced: impl Fn(&Rank) -> bool) {
        let failures = Vec::from_iter(self.failures.extract_if(.., |it| is_replaced(&it.rank)));
        if let Some(mut first) = likeliest(failures.iter()).cloned() {
            if first.was_stopped && first.launch.is_some() {
                first.failure.cause = Cause::Stopped;
            }
            self.survived.push(first);
        }
        self.runs.retain(|run| !(run.has_ended && is_replaced(&run.rank)));
        self.is_launcher_stopping &= !self.failures.is_empty();
    }

    fn go_on_to_next_program(&mut self) {
        if self.first().is_none() {
            self.has_trained_to_the_end = true;
        } else if let Some(standing) = self.standing().cloned() {
            self.abandoned.get_or_insert(standing);
            self.failures.clear();
        }
        self.begin_again(|_| true);
    }

    pub(crate) fn raised(
        &mut self,
        tree: &ProcessTree,
        pid: i32,
        exception: Option<Exception>,
        now: Duration,
    ) {
        self.endings.raised(pid, exception, now);
        self.record(tree, pid, 1);
    }

    pub(crate) fn exiting(&mut self, pid: i32, code: i32, exception: Option<Exception>, now: Duration) {
        self.endings.exiting(pid, code, exception, now);
    }

    pub(crate) fn shutting_down(&mut self, pid: i32, now: Duration) {
        self.endings.shutting_down(pid, now);
    }

    pub(crate) fn waits_to_exit(&mut self, tree: &ProcessTree, pid: i32, now: Duration) {
        self.endings.confirm_exit(pid, now).map(|code| self.record(tree, pid, code));
    }

    /// Records the end of a process, again once its exit code is known. `printed` is its traceback in the output.
    /// Returns whether that means that a rank has failed.
    pub(crate) fn ended(
        &mut self,
        tree: &ProcessTree,
        pid: i32,
        code: Option<i32>,
        printed: Option<Exception>,
        now: Duration,
    ) -> bool {
        self.endings.ended(tree, pid, code, now);
        self.endings.add_exception(pid, printed);
        let Some(ending) = self.endings.get(pid) else { return false };
        let (code, has_vanished) = (ending.exit_code, ending.has_vanished);
        // A shell that was started as a rank may have failed before it ran any Python.
        if let Some(Role::Launcher(Some(rank))) = tree.role(pid)
            && !self.runs.iter().any(|run| run.rank.seat == pid)
        {
            self.saw_rank(pid, rank, now);
        }
        for run in self.runs.iter_mut().filter(|run| run.pid == pid) {
            (run.has_ended, run.has_finished) = (true, code == Some(0));
        }
        // We cannot hold back a launcher without hooks, so it will see the failure and stop the other ranks.
        let launcher = tree.launch_of(pid).and_then(|launch| tree.get(launch.launcher));
        let is_launcher_unheld = launcher.is_some_and(|launcher| !launcher.has_hooks);
        let has_failed = match code {
            Some(0) => false,
            Some(TERMINATED) if is_launcher_unheld => false,
            Some(code) => self.record(tree, pid, code),
            None => has_vanished && is_started_by_shell(tree, pid) && self.record(tree, pid, KILLED),
        };
        self.is_launcher_stopping |= has_failed && is_launcher_unheld;
        has_failed
    }

    fn record(&mut self, tree: &ProcessTree, pid: i32, code: i32) -> bool {
        // The tree may since have given this process another role, so use the role that it had when it ran.
        let run = self.runs.iter().find(|run| run.pid == pid);
        let rank = tree.role(pid).and_then(Role::rank_at_stake).or(run.map(|run| &run.rank));
        let (Some(rank), Some(ending)) = (rank, self.endings.get(pid)) else { return false };
        let is_seat = tree.as_started(pid) == rank.seat;
        let mut failure = self.endings.explain(tree, pid, code);
        failure.rank = rank.number.or(failure.rank);
        if ending.has_vanished {
            (failure.cause, failure.exit_code, failure.exception) = (Cause::Error, 1, VANISHED.into());
        }
        let is_under_timeout = tree.ancestors(pid).any(|it| it.program == Program::Timeout);
        let new = RankFailure {
            at: ending.began,
            started: self
                .runs
                .iter()
                .find(|run| run.rank.seat == rank.seat)
                .map_or(ending.began, |run| run.started),
            rank: rank.clone(),
            launch: tree.launch_of(rank.seat).filter(|_| is_seat),
            is_command: tree.is_command(pid),
            is_started_by_shell: is_started_by_shell(tree, pid),
            was_stopped: failure.exit_code == TERMINATED || (is_under_timeout && code > 128),
            failure,
        };
        match self.failures.iter_mut().find(|known| known.is_of(rank)) {
            Some(known) if known.rank.is_certain && !rank.is_certain => {}
            // The failed rank's shell has now exited too, perhaps much later.
            Some(known)
                if known.rank.is_certain && new.failure.exception.is_empty() && known.has_exception() =>
            {
                known.launch = known.launch.or(new.launch)
            }
            Some(known) if known.failure.exception == new.failure.exception => {
                *known = RankFailure { at: known.at.min(new.at), ..new }
            }
            Some(known) => *known = new,
            None if self.is_launcher_stopping && new.failure.cause == Cause::Signal => {}
            None => self.failures.push(new),
        }
        true
    }

    pub(crate) fn launcher_was_told(&mut self) {
        self.is_launcher_stopping |= self.first().is_some();
    }

    /// The likeliest first cause among the processes that are certain to be ranks.
    pub(crate) fn first(&self) -> Option<&RankFailure> {
        likeliest(self.failures.iter().filter(|it| it.rank.is_certain))
    }

    /// The first cause and what should follow from it, if a rank has failed.
    pub(crate) fn sequel(&self, given: Circumstances) -> Option<(&RankFailure, Sequel)> {
        let relevant = self.failures.iter().filter(|it| it.rank.is_certain || it.is_command);
        let sequels = relevant.clone().map(|it| match Sequel::of(it.launch, it.is_command, given) {
            // The rank got a stop signal. Its launcher may be stopping all ranks, and they may be saving.
            Sequel::HurryLauncher(_) if it.was_stopped => Sequel::Wait,
            sequel => sequel,
        });
        let sequel = sequels.reduce(|first, later| if first == Sequel::Wait { later } else { first })?;
        Some((self.first().or(likeliest(relevant))?, sequel))
    }

    /// While only a symptom is known, one of the other ranks may be the cause. Returns until when to let them end by
    /// themselves.
    pub(crate) fn awaits_cause_until(&self, tree: &ProcessTree, given: Circumstances) -> Option<Duration> {
        let (first, sequel) = self.sequel(given)?;
        let has_failed = |rank: &Rank| self.failures.iter().any(|it| it.is_of(rank));
        let awaits = first.failure.cause.may_be_symptom()
            && sequel != Sequel::LauncherRestarts
            && tree.living_ranks().any(|(_, rank)| !has_failed(rank));
        awaits.then(|| first.at + WAIT_FOR_CAUSE)
    }

    /// Why the attempt has failed, if it has, now that its command has exited with this code.
    pub(crate) fn command_ended(
        &mut self,
        tree: &ProcessTree,
        command: i32,
        code: i32,
        printed: Option<Exception>,
        now: Duration,
    ) -> Option<(ProcessFailure, Duration)> {
        self.ended(tree, command, Some(code), printed, now);
        if code == 0 {
            return self.hidden_failure(tree, now).map(|it| (it.failure, it.at));
        }
        let own = self.endings.explain(tree, command, code);
        // If the launcher was told to stop, it killed the ranks itself, and they are not the cause.
        let is_cause = |first: &&RankFailure| !first.was_stopped || own.exception.is_empty();
        let Some(RankFailure { failure, at, .. }) = self.first().filter(is_cause).or(self.abandoned.as_ref())
        else {
            return Some((own, self.endings.get(command).map_or(now, |ending| ending.began)));
        };
        // Lightning's first rank kills itself when another has failed.
        if is_passed_on(code, failure.exit_code, true) || (code == KILLED && self.is_launcher_stopping) {
            return Some((failure.clone(), *at));
        }
        if code > 128 || tree.role(command).and_then(Role::as_rank).is_some() {
            return Some(if own.cause < failure.cause { (own, now) } else { (failure.clone(), *at) });
        }
        // A shell has set a code of its own, which is the one that the user's rules expect.
        let cause = if failure.cause == Cause::LostPeer { Cause::LostPeer } else { Cause::Error };
        Some((ProcessFailure { cause, exit_code: code, ..failure.clone() }, *at))
    }

    /// For a command that exited 0: a rank's failure that a wrapper hid. If that may have been meant, it counts as
    /// survived.
    fn hidden_failure(&mut self, tree: &ProcessTree, now: Duration) -> Option<RankFailure> {
        if let Some(hidden) = self.abandoned.as_ref().or(self.standing()) {
            return Some(hidden.clone());
        }
        let has_had_ranks = self.has_trained_to_the_end || self.runs.iter().any(|run| run.rank.is_certain);
        let is_script =
            |it: &&RankFailure| tree.get(it.rank.seat).is_none_or(|it| it.program != Program::PythonSnippet);
        let presumed = self.failures.iter().filter(|it| !has_had_ranks && !it.was_stopped).rfind(is_script);
        let was_the_training = |it: &&RankFailure| {
            let first_start = self.runs.iter().map(|run| run.started).min().unwrap_or_default();
            it.has_exception()
                && now <= it.at + RAN_TO_THE_END
                && it.at.saturating_sub(it.started) * 2 > now - first_start
        };
        if let Some(hidden) = presumed.filter(was_the_training) {
            return Some(hidden.clone());
        }
        self.survived.extend(self.first().or(presumed).cloned());
        None
    }

    /// The first cause, if it is grave enough that an exit 0 of the command is no success.
    fn standing(&self) -> Option<&RankFailure> {
        let has_one_finished = self.runs.iter().any(|run| run.rank.is_certain && run.has_finished);
        let stands = |it: &RankFailure| match it.launch {
            _ if it.was_stopped || !it.rank.is_certain => false,
            Some(launch) => !launch.has_restarts_left,
            // A program such as a sweep may expect some of its workers to fail, and may kill the rest.
            None => !has_one_finished && (it.failure.exit_code < 128 || it.is_started_by_shell),
        };
        self.first().filter(|_| !self.has_trained_to_the_end && self.failures.iter().any(stands))
    }

    pub(crate) fn take_survived(&mut self) -> Vec<RankFailure> {
        std::mem::take(&mut self.survived)
    }
}

impl RankFailure {
    fn is_of(&self, rank: &Rank) -> bool {
        (self.rank.seat, self.rank.place) == (rank.seat, rank.place)
    }

    fn has_exception(&self) -> bool {
        !["", VANISHED].contains(&&*self.failure.exception)
    }
}

fn likeliest<'a>(failures: impl Iterator<Item = &'a RankFailure>) -> Option<&'a RankFailure> {
    failures.min_by_key(|it| {
        (it.was_stopped && it.launch.is_none_or(|it| it.has_restarts_left), it.failure.cause, it.at)
    })
}

fn is_started_by_shell(tree: &ProcessTree, pid: i32) -> bool {
    let mut above = tree.ancestors(tree.as_started(pid));
    above.find(|it| it.program != Program::Timeout).is_some_and(|it| it.program == Program::Shell)
}

#[cfg(test)]
mod tests;
