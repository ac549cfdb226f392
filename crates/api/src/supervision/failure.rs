//! How a process failed, as a report gives it and as a termination message does.

use serde::{Deserialize, Serialize};

use super::Symptom;
use crate::serialising::is_default;

/// The likeliest first cause has the lowest number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Cause {
    OutOfMemory = 0,
    /// A fatal signal that the supervisor did not send.
    Signal = 1,
    /// SIGABRT, which is also how collective libraries end a rank whose peer is gone.
    Abort = 3,
    LostPeer = 4,
    /// It was stopped for a restart: by a supervisor that then lost the operator, or by its launcher.
    Stopped = 5,
    /// It was told to stop before it had finished. Only a termination message has this.
    Interrupted = 6,
    #[default]
    #[serde(other)]
    Error = 2,
}

impl Cause {
    /// A shell, like a container's runtime, gives 128 plus the number of a fatal signal.
    pub fn of(exit_code: i32, exception: &str) -> Cause {
        match exit_code {
            _ if Symptom::of(exception).is_some() => Cause::LostPeer,
            134 => Cause::Abort,
            129..=159 => Cause::Signal,
            _ => Cause::Error,
        }
    }

    /// Whether the failure of another rank could explain it.
    pub fn may_be_symptom(self) -> bool {
        matches!(self, Cause::Abort | Cause::LostPeer)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessFailure {
    pub cause: Cause,
    /// Absent unless a launcher, a process group or the pod's variables numbered the process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<i32>,
    pub exit_code: i32,
    /// Python's traceback, if there was one.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub exception: String,
    /// A hash of its last words without their numbers. Two failures with the same one are alike.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signature: u32,
    /// torchrun's `--max-restarts`, if torchrun would have restarted the ranks itself and we do so in its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launcher_restarts: u32,
}

/// A failure after which the launcher or the shell went on, so that the operator restarted nothing.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survived {
    pub failure: ProcessFailure,
    pub age_millis: u64,
    /// Since the ranks that failed were started. Pods whose ranks ran at the same time tell of the same restart.
    pub start_age_millis: u64,
}

impl ProcessFailure {
    pub fn headline(&self) -> String {
        let subject = self.rank.map_or("the program".into(), |rank| format!("rank {rank}"));
        match self.cause {
            Cause::OutOfMemory => format!("{subject} ran out of memory"),
            Cause::Signal => format!("{subject} was killed by signal {}", self.exit_code.saturating_sub(128)),
            Cause::Error => format!("{subject} exited with code {}", self.exit_code),
            Cause::Abort => format!("{subject} aborted"),
            Cause::LostPeer => format!("{subject} lost a peer"),
            Cause::Stopped => format!("{subject} was stopped for a restart"),
            Cause::Interrupted => format!("{subject} was told to stop before it had finished"),
        }
    }

    pub fn termination_message(&self, attempt: i32) -> String {
        format!("attempt {attempt}: {}\n{}", self.headline(), self.exception)
    }

    /// The attempt and the failure, if a supervisor wrote the message.
    pub fn from_termination_message(message: &str, exit_code: i32) -> Option<(i32, ProcessFailure)> {
        let (first, exception) = message.split_once('\n').unwrap_or((message, ""));
        let (attempt, headline) = first.strip_prefix("attempt ")?.split_once(": ")?;
        let rank = headline.strip_prefix("rank ").and_then(|rest| rest.split(' ').next()?.parse().ok());
        use Cause::*;
        let causes = [OutOfMemory, Signal, Error, Abort, LostPeer, Stopped, Interrupted];
        let candidates =
            causes.map(|cause| ProcessFailure { cause, rank, exit_code, ..ProcessFailure::default() });
        let failure = candidates.into_iter().find(|failure| failure.headline() == headline)?;
        Some((attempt.parse().ok()?, ProcessFailure { exception: exception.into(), ..failure }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Supervisors in users' pods write exactly these.
    #[test]
    fn termination_messages_are_read_back() {
        for (message, exit_code, cause, rank) in [
            ("attempt 2: rank 27 ran out of memory\n", 137, Cause::OutOfMemory, Some(27)),
            ("attempt 2: rank 0 was killed by signal 11\n", 139, Cause::Signal, Some(0)),
            ("attempt 2: the program exited with code 1\nTraceback\nValueError", 1, Cause::Error, None),
            ("attempt 2: rank 1 aborted\n", 134, Cause::Abort, Some(1)),
            ("attempt 2: rank 1 lost a peer\nRuntimeError", 1, Cause::LostPeer, Some(1)),
            ("attempt 2: the program was stopped for a restart\n", 143, Cause::Stopped, None),
            (
                "attempt 2: the program was told to stop before it had finished\n",
                143,
                Cause::Interrupted,
                None,
            ),
        ] {
            let (attempt, failure) = ProcessFailure::from_termination_message(message, exit_code).unwrap();
            assert_eq!((attempt, failure.cause, failure.rank), (2, cause, rank));
            assert_eq!(failure.termination_message(2), message);
        }
    }

    #[test]
    fn a_programs_own_words_are_not_taken_for_one() {
        for message in
            ["", "attempt 1: connecting", "attempt x: rank 1 aborted", "attempt 1: rank 1 exited with code 2"]
        {
            assert_eq!(ProcessFailure::from_termination_message(message, 1), None, "{message}");
        }
    }

    #[test]
    fn causes_follow_the_code_and_the_exception() {
        for (code, exception, cause) in [
            (1, "ValueError: no", Cause::Error),
            (42, "", Cause::Error),
            (255, "", Cause::Error),
            (137, "", Cause::Signal),
            (134, "", Cause::Abort),
            (1, "RuntimeError: [gloo] Connection closed by peer [10.0.0.1]:1", Cause::LostPeer),
        ] {
            assert_eq!(Cause::of(code, exception), cause);
        }
    }
}
