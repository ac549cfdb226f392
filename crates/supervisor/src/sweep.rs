//! Ends processes: with SIGTERM, and after a grace period with SIGKILL.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::processes;
use crate::tree::{ProcessTree, Program, Role};

/// A process that has written this much since its SIGTERM is saving, and SIGKILL would leave a broken checkpoint.
const BYTES_OF_A_SAVE: u64 = 1 << 20;
const LONGEST_PAUSE_IN_A_SAVE: Duration = Duration::from_secs(5);
/// The most that such a process gets in addition. It is less than the operator waits for a pod to stop.
const LONGEST_EXTENSION: Duration = Duration::from_secs(25);
/// Janitors exit by themselves once the others have gone and their shared memory is removed.
const TIME_FOR_JANITORS: Duration = Duration::from_secs(2);

pub(crate) struct Sweep {
    began: Instant,
    grace: Duration,
    /// The pids to end. Absent if all processes are to end.
    targets: Option<HashSet<i32>>,
    /// Launchers are killed without a grace period, in which they would only report our stop as a failure.
    launchers: HashSet<i32>,
    janitors: HashSet<i32>,
    /// The pids that have had their SIGTERM, each with the bytes that it had written when it last counted as saving.
    asked: HashMap<i32, u64>,
    kill_after: Duration,
    others_gone_at: Option<Instant>,
}

impl Sweep {
    pub(crate) fn of_attempt(tree: &ProcessTree, grace: Duration) -> Sweep {
        let having = |is_wanted: fn(&Program, &Role) -> bool| {
            tree.living().filter(|(it, role)| is_wanted(&it.program, role)).map(|(it, _)| it.pid).collect()
        };
        Sweep {
            began: Instant::now(),
            grace,
            targets: None,
            launchers: having(|program, _| matches!(program, Program::Launcher(_))),
            janitors: having(|_, role| *role == Role::Janitor),
            asked: HashMap::new(),
            kill_after: grace,
            others_gone_at: None,
        }
    }

    /// A sweep of a launcher's present descendants. The launcher is left to exit by itself.
    pub(crate) fn below(launcher: i32, tree: &ProcessTree, grace: Duration) -> Sweep {
        let below = tree.living().map(|(it, _)| it.pid).filter(|pid| tree.is_below(*pid, launcher));
        Sweep { targets: Some(below.collect()), ..Sweep::of_attempt(tree, grace) }
    }

    /// Signals what is left. Returns the time until the next look, or nothing once only warm parents remain.
    pub(crate) fn advance(&mut self, tree: &ProcessTree) -> Option<Duration> {
        let alive = || {
            let is_target = |pid: &i32| match &self.targets {
                Some(targets) => targets.contains(pid),
                None => tree.role(*pid) != Some(&Role::WarmParent),
            };
            let alive = processes::alive().into_iter().map(|it| it.pid).filter(is_target);
            Some(Vec::from_iter(alive)).filter(|alive| !alive.is_empty())
        };
        // A scan of `/proc` can miss a process whose parent ends meanwhile, so an empty result is checked once more.
        let alive = alive().or_else(alive)?;
        let (janitors, others): (Vec<i32>, Vec<i32>) =
            alive.iter().partition(|pid| self.janitors.contains(pid));
        if others.is_empty()
            && self.others_gone_at.get_or_insert_with(Instant::now).elapsed() > TIME_FOR_JANITORS
        {
            janitors.iter().for_each(|pid| processes::signal(*pid, Signal::Kill));
        }
        let (launchers, others): (Vec<i32>, Vec<i32>) =
            others.iter().partition(|pid| self.launchers.contains(pid));
        // SIGSTOP first, so that no launcher reports its ranks' deaths and no shell goes on to its next command.
        launchers.iter().for_each(|pid| processes::signal(*pid, Signal::Stop));
        let taken = self.began.elapsed();
        others.iter().for_each(|pid| self.ask_to_end(*pid, taken));
        let doomed = others.iter().filter(|_| taken >= self.kill_after);
        doomed.chain(&launchers).for_each(|pid| processes::signal(*pid, Signal::Kill));
        Some((taken / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)))
    }

    fn ask_to_end(&mut self, pid: i32, taken: Duration) {
        let [_, written] = processes::bytes_transferred(pid);
        let before = self.asked.entry(pid).or_insert_with(|| {
            processes::signal(pid, Signal::Term);
            written
        });
        if written >= *before + BYTES_OF_A_SAVE {
            *before = written;
            self.kill_after =
                (taken + LONGEST_PAUSE_IN_A_SAVE).clamp(self.grace, self.grace + LONGEST_EXTENSION);
        }
    }
}
