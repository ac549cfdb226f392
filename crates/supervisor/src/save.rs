//! Asks an attempt's ranks to save and exit, and notices if they fail to.
//!
//! The signal goes past shells and launchers. A shell would die of it, and torchrun kills its ranks soon after.

use rustix::process::Signal;
use training_api::supervision::{Cause, ProcessFailure};

use crate::exception::Exception;
use crate::tree::{Process, ProcessTree, Program, Role};
use crate::{TERMINATED, processes};

pub(crate) fn signal_named(name: &str) -> Result<Signal, String> {
    use Signal::*;
    let named = [("TERM", Term), ("INT", Int), ("HUP", Hup), ("QUIT", Quit), ("USR1", Usr1), ("USR2", Usr2)];
    let found = named.into_iter().find(|(short, _)| name.strip_prefix("SIG") == Some(short));
    found.map(|(_, signal)| signal).ok_or("name a signal, as in SIGTERM".into())
}

/// The processes that were asked.
pub(crate) struct Savers {
    signal: Signal,
    /// Each pid, with its rank if that is known.
    asked: Vec<(i32, Option<i32>)>,
    /// They were asked for a snapshot, and have had no signal.
    pub(crate) take_snapshot: bool,
    /// The first sign that the save has come to nothing.
    pub(crate) failure: Option<String>,
}

impl Savers {
    pub(crate) fn ask(tree: &ProcessTree, signal: Signal) -> Savers {
        let catches = |pid| processes::catches(pid, signal);
        let chosen = choose(tree, catches);
        let has_trained = tree.living_ranks().any(|(process, _)| process.has_trained());
        let failure = (has_trained && !chosen.iter().any(|pid| catches(*pid))).then(|| {
            let name = format!("{signal:?}").to_uppercase();
            format!("the program has no handler for SIG{name}, so it ended without saving")
        });
        chosen.iter().for_each(|pid| processes::signal(*pid, signal));
        Savers { failure, take_snapshot: false, ..Savers::of_snapshot(tree, signal, chosen) }
    }

    pub(crate) fn of_snapshot(tree: &ProcessTree, signal: Signal, pids: Vec<i32>) -> Savers {
        let number = |pid: i32| tree.role(pid).and_then(Role::as_rank)?.number;
        let asked = pids.into_iter().map(|pid| (pid, number(pid))).collect();
        Savers { signal, asked, take_snapshot: true, failure: None }
    }

    pub(crate) fn includes(&self, pid: i32) -> bool {
        self.asked.iter().any(|(asked, _)| *asked == pid)
    }

    /// Whether a signal that one saver forwards is for a process that we have signalled too, or for its stand-in.
    pub(crate) fn is_repeated(&self, tree: &ProcessTree, sender: i32, target: i32, signal: i32) -> bool {
        let is_target = |pid: i32| pid != sender && [pid, tree.as_started(pid)].contains(&target);
        signal == self.signal as i32 && self.includes(sender) && self.asked.iter().any(|it| is_target(it.0))
    }

    pub(crate) fn have_ended(&self) -> bool {
        self.asked.iter().all(|(pid, _)| processes::stat(*pid).is_none_or(|stat| processes::has_ended(&stat)))
    }

    /// From now on we kill the savers ourselves, so their ends say nothing of the save.
    pub(crate) fn close(&mut self) {
        self.asked.clear();
    }

    pub(crate) fn raised(&mut self, pid: i32, exception: &Exception, hides_exceptions: bool) {
        if exception.is_own_error() {
            let text = if hides_exceptions { "" } else { &exception.text };
            self.fail(pid, |rank| {
                let subject = rank.map_or("the program".into(), |rank| format!("rank {rank}"));
                format!("{subject} raised an exception\n{text}")
            });
        }
    }

    /// After a save any exit code is fine, and so is death by the save signal. An abort may only mean that a peer had
    /// finished.
    pub(crate) fn ended(&mut self, pid: i32, exit_code: i32) {
        let cause = Cause::of(exit_code, "");
        if cause == Cause::Signal && ![TERMINATED, 128 + self.signal as i32].contains(&exit_code) {
            self.fail(pid, |rank| {
                ProcessFailure { cause, rank, exit_code, ..ProcessFailure::default() }.headline()
            });
        }
    }

    fn fail(&mut self, pid: i32, describe: impl FnOnce(Option<i32>) -> String) {
        if let Some((_, rank)) = self.asked.iter().find(|(asked, _)| *asked == pid) {
            self.failure.get_or_insert_with(|| describe(*rank));
        }
    }
}

/// Chooses whom to signal: the ranks, unless none of them handles the signal and some other process does.
pub(crate) fn choose(tree: &ProcessTree, catches: impl Fn(i32) -> bool) -> Vec<i32> {
    let topmost = |is_fit: &dyn Fn(&Process) -> bool| {
        let fit = Vec::from_iter(
            tree.living().filter(|(it, role)| **role != Role::WarmParent && is_fit(it)).map(|(it, _)| it.pid),
        );
        let top = fit.iter().copied().filter(|pid| !fit.iter().any(|other| tree.is_below(*pid, *other)));
        Some(Vec::from_iter(top)).filter(|top| !top.is_empty())
    };
    if let Some(remote) = topmost(&|it| it.program == Program::RemoteLauncher) {
        return remote;
    }
    let ranks = Vec::from_iter(tree.living_ranks().map(|(it, rank)| (it.pid, rank.is_certain)));
    let are_certain = ranks.iter().any(|(_, is_certain)| *is_certain);
    let all_ranks = || ranks.iter().map(|(pid, _)| *pid);
    if all_ranks().any(&catches) {
        return all_ranks().filter(|pid| are_certain || catches(*pid)).collect();
    }
    // A driver may save for its workers, and a script that we took for the rank may only wrap the real program.
    let may_save = |it: &Process| {
        (it.program.is_python() || it.program == Program::Other)
            && !(it.is_fork || it.program == Program::PythonWorker)
            && !tree.living().any(|(child, _)| child.is_preloaded && tree.as_started(child.pid) == it.pid)
            && (!are_certain || all_ranks().any(|rank| tree.is_below(rank, it.pid)))
            && catches(it.pid)
    };
    let may_trap = |it: &Process| !are_certain && it.program == Program::Shell && catches(it.pid);
    topmost(&may_save).or_else(|| topmost(&may_trap)).unwrap_or_else(|| all_ranks().collect())
}
