//! How each process ended, and which process's failure its parent only passed on.

use std::collections::HashMap;
use std::time::Duration;

use training_api::supervision::{Cause, ProcessFailure};

use crate::exception::Exception;
use crate::tree::{ProcessTree, Program, Role};

/// A parent that fails this long after its child did not just pass the child's failure on.
const PASSED_ON_WITHIN: Duration = Duration::from_secs(2);
/// A program may catch the `SystemExit` of its own `sys.exit`, and run on.
const EXITS_WITHIN: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub(super) struct ProcessEnd {
    pub(super) exception: Option<Exception>,
    /// Absent while the process runs, and if its parent reaped it before we could read the code.
    pub(super) exit_code: Option<i32>,
    /// The code of the process's last `sys.exit`, which the program may have caught.
    announced_code: Option<i32>,
    has_shut_down: bool,
    pub(super) has_vanished: bool,
    /// When the process raised or called `sys.exit`, or else when it ended.
    pub(super) began: Duration,
    pub(super) latest: Duration,
}

#[derive(Default)]
pub(super) struct Endings(HashMap<i32, ProcessEnd>);

impl Endings {
    pub(super) fn get(&self, pid: i32) -> Option<&ProcessEnd> {
        self.0.get(&pid)
    }

    pub(super) fn forget_all_but(&mut self, is_kept: impl Fn(i32) -> bool) {
        self.0.retain(|pid, _| is_kept(*pid));
    }

    pub(super) fn raised(&mut self, pid: i32, exception: Option<Exception>, now: Duration) {
        self.0.insert(
            pid,
            ProcessEnd { exception, exit_code: Some(1), began: now, latest: now, ..ProcessEnd::default() },
        );
    }

    pub(super) fn exiting(&mut self, pid: i32, code: i32, exception: Option<Exception>, now: Duration) {
        if self.get(pid).is_none_or(|known| known.exit_code.is_none()) {
            let announced_code = Some(code);
            self.0.insert(
                pid,
                ProcessEnd { exception, announced_code, began: now, latest: now, ..ProcessEnd::default() },
            );
        }
    }

    pub(super) fn shutting_down(&mut self, pid: i32, now: Duration) {
        let fresh = ProcessEnd { began: now, latest: now, ..ProcessEnd::default() };
        let ending = self.0.entry(pid).or_insert(fresh.clone());
        if ending.exit_code.is_none() && now > ending.began + EXITS_WITHIN {
            *ending = fresh;
        }
        ending.has_shut_down = true;
    }

    /// Notes that the process's last `sys.exit` was not caught, and returns that call's code.
    pub(super) fn confirm_exit(&mut self, pid: i32, now: Duration) -> Option<i32> {
        let ending = self.0.get_mut(&pid)?;
        (ending.exit_code, ending.has_shut_down, ending.latest) = (Some(ending.announced_code?), true, now);
        ending.exit_code
    }

    /// `code` is absent if the process was reaped before we could read it.
    pub(super) fn ended(&mut self, tree: &ProcessTree, pid: i32, code: Option<i32>, now: Duration) {
        let ending = self.0.entry(pid).or_insert(ProcessEnd { began: now, ..ProcessEnd::default() });
        // If the parent has hooks, its `waitpid` is about to report any code but 0.
        let is_told_later = tree.ancestors(pid).next().is_some_and(|parent| parent.has_hooks);
        let own_word =
            ending.has_shut_down.then_some(ending.announced_code.filter(|_| !is_told_later).unwrap_or(0));
        let has_raised = ending.announced_code.is_none() && ending.exception.is_some();
        ending.exit_code = match code {
            // A process that has raised has failed, even if a signal then kills it or a wrapper exits 0.
            Some(0 | 128..) | None if has_raised => ending.exit_code,
            Some(128..) if ending.has_shut_down && ending.announced_code.is_some() => ending.announced_code,
            Some(code) => {
                if ending.announced_code.is_some_and(|announced| announced != code) {
                    (ending.exception, ending.began) = (None, now);
                }
                Some(code)
            }
            None => ending.exit_code.or(own_word),
        };
        let has_hooks = tree.get(pid).is_some_and(|process| process.has_hooks);
        (ending.has_vanished, ending.latest) = (ending.exit_code.is_none() && has_hooks, now);
    }

    pub(super) fn add_exception(&mut self, pid: i32, exception: Option<Exception>) {
        self.0.entry(pid).and_modify(|ending| ending.exception = ending.exception.take().or(exception));
    }

    /// Why a process exited with this code: its own failure, or a descendant's that it only passed on.
    pub(super) fn explain(&self, tree: &ProcessTree, pid: i32, code: i32) -> ProcessFailure {
        let exception = self.get(pid).and_then(|own| own.exception.as_ref());
        let rank = tree.role(pid).and_then(Role::rank_at_stake).and_then(|rank| rank.number);
        if let Some((child, code)) = self.passed_on(tree, pid, code) {
            let of_child = self.explain(tree, child, code);
            return ProcessFailure { rank: of_child.rank.or(rank), ..of_child };
        }
        ProcessFailure {
            cause: if exception.is_some_and(|it| it.is_symptom) {
                Cause::LostPeer
            } else {
                Cause::of(code, "")
            },
            rank,
            exit_code: code,
            exception: exception.map(|it| it.text.clone()).unwrap_or_default(),
            ..ProcessFailure::default()
        }
    }

    /// The descendant whose failure this process passed on, and the exit code to report.
    fn passed_on(&self, tree: &ProcessTree, pid: i32, code: i32) -> Option<(i32, i32)> {
        let (own, program) = (self.get(pid)?, &tree.get(pid)?.program);
        let blames_child = own.exception.as_ref().is_some_and(Exception::is_of_a_child);
        let trains = tree.role(pid)?.as_rank().is_some_and(|rank| rank.is_certain);
        if !blames_child && (trains || own.exception.is_some()) {
            return None;
        }
        let failed = self.0.iter().filter(|(child, it)| {
            (it.has_vanished || it.exit_code.is_some_and(|code| code != 0))
                && it.began <= own.latest
                && (blames_child || own.began <= it.latest + PASSED_ON_WITHIN)
                && tree.is_below(**child, pid)
        });
        let explaining = failed.filter_map(|(child, ending)| {
            let reported = match ending.exit_code {
                Some(of_child) if is_passed_on(code, of_child, blames_child) => of_child,
                // A shell has set a code of its own, which is the one that the user's rules expect.
                Some(..128) if *program == Program::Shell && code < 128 => code,
                None if code > 128 => code,
                _ => return None,
            };
            Some((ending.latest, *child, reported))
        });
        explaining.max().map(|(_, child, reported)| (child, reported))
    }
}

/// A parent exits with its child's code, or with the negative number of its child's signal. A launcher exits 1.
pub(super) fn is_passed_on(of_parent: i32, of_child: i32, is_launcher: bool) -> bool {
    of_parent == of_child || of_parent == 384 - of_child || (is_launcher && of_parent == 1)
}
