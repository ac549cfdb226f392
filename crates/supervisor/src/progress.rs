//! The signs of progress that one pod's program gives. It is pure, and times count from the supervisor's start.

use std::time::Duration;

use training_api::TrainerStatus;
use training_api::supervision::{Evidence, Examination, Order, Pulse, TrainerReport};

#[derive(Clone, Debug, Default)]
pub struct Progress {
    quiet_after: Option<Duration>,
    is_examination_asked: bool,
    longest_gap: Duration,
    attempt: Attempt,
}

#[derive(Clone, Debug, Default)]
struct Attempt {
    is_resumed: bool,
    /// What a program says while it fails or is stopped is no progress.
    is_over: bool,
    evidence: Evidence,
    /// The last progress, or else the attempt's start.
    silent_since: Duration,
    steady_since: Duration,
    has_posted: bool,
    trainer: Option<(TrainerStatus, Duration)>,
    examination: Option<Examination>,
}

impl Progress {
    /// `is_resumed` says that the job has run before.
    pub fn begin(&mut self, is_resumed: bool, now: Duration) {
        self.attempt = Attempt { is_resumed, silent_since: now, steady_since: now, ..Attempt::default() };
    }

    pub fn end(&mut self) {
        self.attempt.is_over = true;
    }

    pub fn hear(&mut self, order: &Order) {
        self.quiet_after = order.quiet_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        self.is_examination_asked = order.examine;
        self.attempt.examination.take_if(|_| !order.examine);
    }

    pub fn advance(&mut self, evidence: Evidence, now: Duration) {
        let was_quiet = self.is_quiet(now);
        let attempt = &mut self.attempt;
        if attempt.is_over {
            return;
        }
        if attempt.evidence != Evidence::None {
            self.longest_gap = self.longest_gap.max(now.saturating_sub(attempt.silent_since));
        }
        if evidence > attempt.evidence || was_quiet {
            attempt.steady_since = now;
        }
        (attempt.evidence, attempt.silent_since) = (attempt.evidence.max(evidence), now);
        attempt.examination = None;
    }

    pub(crate) fn post(&mut self, status: TrainerStatus, now: Duration) {
        self.advance(Evidence::Steps, now);
        let attempt = &mut self.attempt;
        // transformers posts 0% before it has looked at its checkpoint, and 100% when it has been interrupted.
        let is_greeting =
            !std::mem::replace(&mut attempt.has_posted, true) && status.progress_percentage == Some(0);
        if !(attempt.is_over || (is_greeting && attempt.is_resumed)) {
            attempt.trainer = Some((status.bounded(), now));
        }
    }

    pub(crate) fn last_progress(&self) -> Duration {
        self.attempt.silent_since
    }

    fn is_quiet(&self, now: Duration) -> bool {
        self.quiet_after.is_some_and(|limit| now >= self.attempt.silent_since + limit)
    }

    /// The length of silence that counts as quiet, if the processes should be examined now.
    pub fn wants_examination(&self, now: Duration) -> Option<Duration> {
        self.quiet_after.filter(|_| self.is_examination_asked && self.is_quiet(now) && !self.attempt.is_over)
    }

    pub fn examined(&mut self, examination: Examination, now: Duration) {
        self.attempt.examination = self.wants_examination(now).and(Some(examination));
    }

    pub fn pulse(&self, now: Duration) -> Pulse {
        let attempt = &self.attempt;
        let age = |time: Duration| now.saturating_sub(time).as_millis() as u64;
        let trainer =
            attempt.trainer.clone().map(|(status, at)| TrainerReport { status, age_millis: age(at) });
        Pulse {
            evidence: attempt.evidence,
            silent_millis: age(attempt.silent_since),
            steady_millis: age(attempt.steady_since),
            longest_gap_seconds: self.longest_gap.as_secs() as u32,
            is_quiet: self.is_quiet(now),
            // These two leave the room in a report to a failure's traceback.
            examination: attempt.examination.clone().filter(|_| !attempt.is_over),
            trainer: trainer.filter(|_| !attempt.is_over),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn percent(percentage: i32) -> TrainerStatus {
        TrainerStatus { progress_percentage: Some(percentage), ..TrainerStatus::default() }
    }

    #[test]
    fn a_pod_is_quiet_from_the_limit_until_its_next_progress() {
        let mut progress = Progress::default();
        progress.advance(Evidence::Output, at(50));
        progress.advance(Evidence::Steps, at(53));
        assert!(!progress.pulse(at(9000)).is_quiet, "only an operator sets a limit");
        progress.hear(&Order { quiet_seconds: Some(10), ..Order::default() });
        assert_eq!([62, 63].map(|now| progress.pulse(at(now)).is_quiet), [false, true]);
        assert_eq!(progress.pulse(at(63)).longest_gap_seconds, 3, "the start is no gap");
        progress.advance(Evidence::Output, at(70));
        let pulse = progress.pulse(at(71));
        assert_eq!((pulse.evidence, pulse.is_quiet, pulse.steady_millis), (Evidence::Steps, false, 1000));
    }

    #[test]
    fn neither_the_0_of_a_resumed_program_nor_the_100_of_an_interrupted_one_is_passed_on() {
        let mut progress = Progress::default();
        let shown = |progress: &Progress| progress.pulse(at(9)).trainer?.status.progress_percentage;
        progress.post(percent(0), at(1));
        assert_eq!(shown(&progress), Some(0));
        progress.begin(true, at(2));
        progress.post(percent(0), at(3));
        assert_eq!(shown(&progress), None);
        progress.post(percent(41), at(4));
        assert_eq!(shown(&progress), Some(41));
        progress.end();
        progress.post(percent(100), at(5));
        assert_eq!((shown(&progress), progress.last_progress()), (None, at(4)));
    }
}
