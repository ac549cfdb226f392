//! Which of an attempt's processes failed first, from what the hooks in Python tell. It is pure.

use std::collections::HashMap;
use std::time::Duration;

use training_api::supervision::{Cause, ProcessFailure};

use crate::{KILLED, TERMINATED};

/// However JSON escapes it, a report stays within its limit.
const EXCEPTION_BYTES: usize = 2000;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Rank {
    pub(crate) number: i32,
    pub(crate) local_number: i32,
    pub(crate) launcher_pid: i32,
    /// Its launcher will give up when it fails.
    pub(crate) is_fatal: bool,
}

#[derive(Clone, Debug)]
struct Seen {
    pid: i32,
    failure: ProcessFailure,
    at: Duration,
    is_fatal: bool,
}

#[derive(Default)]
pub(crate) struct Ranks {
    by_pid: HashMap<i32, Rank>,
    failures: Vec<Seen>,
    /// The latest exception of a process that is no rank.
    other: Option<Seen>,
    /// A launcher has learnt of a failure, so it is the one that signals ranks from now on.
    is_launcher_stopping: bool,
}

impl Ranks {
    pub(crate) fn started(&mut self, pid: i32, rank: Rank) {
        // The launcher has started its ranks again, and has got over what happened to the last ones.
        if self.by_pid.values().any(|known| known.local_number == rank.local_number) {
            *self = Ranks::default();
        }
        self.by_pid.insert(pid, rank);
    }

    pub(crate) fn pids(&self) -> impl Iterator<Item = i32> {
        self.by_pid.keys().copied()
    }

    pub(crate) fn launcher_pids(&self) -> impl Iterator<Item = i32> {
        self.by_pid.values().map(|rank| rank.launcher_pid)
    }

    /// `brief` is the traceback for people, and `whole` all of it. `is_command` says that the process is the
    /// container's command itself.
    pub(crate) fn raised(&mut self, pid: i32, is_command: bool, brief: &str, whole: &str, at: Duration) {
        let rank = self.by_pid.get(&pid);
        let exception = brief[brief.ceil_char_boundary(brief.len().saturating_sub(EXCEPTION_BYTES))..].into();
        let failure = ProcessFailure {
            cause: Cause::of(1, whole),
            rank: rank.map(|it| it.number),
            exit_code: 1,
            exception,
        };
        let seen = Seen { pid, failure, at, is_fatal: rank.map_or(is_command, |it| it.is_fatal) };
        match rank {
            Some(_) if self.failures.iter().any(|known| known.pid == pid) => {}
            Some(_) => self.failures.push(seen),
            None => self.other = Some(seen),
        }
    }

    /// Returns whether the process was a rank that failed.
    pub(crate) fn ended(&mut self, pid: i32, exit_code: i32, at: Duration) -> bool {
        let Some(rank) = self.by_pid.get(&pid).filter(|_| exit_code != 0) else { return false };
        let is_launchers_doing = match exit_code {
            TERMINATED => self.is_launcher_stopping || !rank.is_fatal,
            KILLED => self.is_launcher_stopping,
            _ => false,
        };
        match self.failures.iter_mut().find(|known| known.pid == pid) {
            // A signal while it shuts down does not explain its exception.
            Some(known) if exit_code < 128 => known.failure.exit_code = exit_code,
            None if !is_launchers_doing => {
                let failure = ProcessFailure {
                    cause: Cause::of(exit_code, ""),
                    rank: Some(rank.number),
                    exit_code,
                    exception: String::new(),
                };
                self.failures.push(Seen { pid, failure, at, is_fatal: rank.is_fatal });
            }
            _ => {}
        }
        true
    }

    pub(crate) fn launcher_was_told(&mut self) {
        self.is_launcher_stopping = true;
    }

    fn first(&self) -> Option<&Seen> {
        self.failures.iter().min_by_key(|seen| (seen.failure.cause, seen.at))
    }

    /// The first cause, if the attempt is lost although its command runs on.
    pub(crate) fn fatal_failure(&self) -> Option<(ProcessFailure, Duration)> {
        let seen = self.first().or(self.other.as_ref())?;
        seen.is_fatal.then(|| (seen.failure.clone(), seen.at))
    }

    /// The first cause of a command that exited with this code, which is not 0.
    pub(crate) fn failure_of_command(&self, exit_code: i32, now: Duration) -> (ProcessFailure, Duration) {
        // A launcher exits 1, or passes on a rank's code, or the negative number of its signal.
        let explains =
            |seen: &&Seen| [1, seen.failure.exit_code, 384 - seen.failure.exit_code].contains(&exit_code);
        if let Some(seen) = self.first().or(self.other.as_ref()).filter(explains) {
            return (seen.failure.clone(), seen.at);
        }
        // A shell has set a code of its own, which is the one that the user's rules expect.
        let exception = self.first().filter(|_| exit_code < 128).map(|seen| seen.failure.exception.clone());
        let exception = exception.unwrap_or_default();
        (ProcessFailure { cause: Cause::of(exit_code, &exception), rank: None, exit_code, exception }, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SYMPTOM: &str = "RuntimeError: Connection closed by peer";

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// Each rank's process has its number as its pid.
    fn three(is_fatal: bool) -> Ranks {
        let mut ranks = Ranks::default();
        for number in 0..3 {
            ranks.started(number, Rank { number, local_number: number, launcher_pid: 9, is_fatal });
        }
        ranks
    }

    fn blamed((failure, _): (ProcessFailure, Duration)) -> (Option<i32>, i32, Cause) {
        (failure.rank, failure.exit_code, failure.cause)
    }

    #[test]
    fn the_class_of_a_failure_comes_before_its_time() {
        let mut ranks = three(true);
        assert!(ranks.fatal_failure().is_none());
        ranks.raised(0, false, SYMPTOM, SYMPTOM, at(1));
        assert_eq!(ranks.fatal_failure().map(blamed), Some((Some(0), 1, Cause::LostPeer)));
        ranks.ended(1, 42, at(2));
        assert_eq!(ranks.fatal_failure().map(blamed), Some((Some(1), 42, Cause::Error)));
        ranks.ended(2, KILLED, at(3));
        assert_eq!(ranks.fatal_failure().map(blamed), Some((Some(2), KILLED, Cause::Signal)));
    }

    #[test]
    fn what_the_launcher_stops_is_no_cause() {
        let mut ranks = three(false);
        ranks.ended(1, 42, at(1));
        ranks.launcher_was_told();
        ranks.ended(0, TERMINATED, at(2));
        ranks.ended(2, KILLED, at(2));
        ranks.raised(9, true, "ChildFailedError", "ChildFailedError", at(3));
        assert!(ranks.fatal_failure().is_none());
        assert_eq!(blamed(ranks.failure_of_command(1, at(4))), (Some(1), 42, Cause::Error));
        assert_eq!(blamed(ranks.failure_of_command(7, at(4))), (None, 7, Cause::Error));
    }

    #[test]
    fn a_launchers_own_restart_forgets_the_failure() {
        let mut ranks = three(false);
        ranks.ended(1, 42, at(1));
        ranks.started(20, Rank { number: 5, local_number: 0, launcher_pid: 9, is_fatal: false });
        assert_eq!(blamed(ranks.failure_of_command(1, at(4))), (None, 1, Cause::Error));
    }

    #[test]
    fn a_helpers_exception_ends_nothing_and_the_commands_does() {
        let mut ranks = Ranks::default();
        ranks.raised(7, false, "OSError", "OSError", at(1));
        assert!(ranks.fatal_failure().is_none());
        let long = "é".repeat(5000) + "ValueError";
        ranks.raised(8, true, &long, &long, at(2));
        let (failure, _) = ranks.fatal_failure().unwrap();
        assert!(failure.exception.len() <= EXCEPTION_BYTES && failure.exception.ends_with("ValueError"));
    }
}
