//! The signs of progress that one pod's program gives. It is pure, and times count from the supervisor's start.

use std::time::Duration;

use training_api::TrainerStatus;
use training_api::supervision::{Awaited, Evidence, Examination, Order, Pulse, TrainerReport};

/// The ranks' whereabouts are taken once they have paused for twice their longest gap, within these bounds.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Sampled whereabouts are kept this long after a pause ends, since the output that ends it may be a timeout's
/// traceback.
const WHEREABOUTS_LAST: Duration = Duration::from_secs(5);
/// NCCL's watchdog aborts a rank within about a minute of its first error.
const ERRORS_LAST: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub struct Progress {
    quiet_after: Option<Duration>,
    is_examination_asked: bool,
    longest_gap: Duration,
    attempt: AttemptProgress,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Course {
    #[default]
    Sound,
    /// Since this time the ranks have printed a collective's errors. Only a step, and no output, then counts as
    /// progress.
    Failing(Duration),
    /// The attempt failed or was told to stop at this time, and later output is no progress.
    Over(Duration),
}

#[derive(Clone, Debug, Default)]
struct AttemptProgress {
    is_resumed: bool,
    course: Course,
    evidence: Evidence,
    /// The last progress, or else the attempt's start.
    silent_since: Duration,
    /// The same, counting only the strongest kind of evidence so far, such as steps as opposed to output.
    paused_since: Duration,
    steady_since: Duration,
    awaits: Option<Awaited>,
    has_posted: bool,
    /// The first percentage that a resumed program posted, and when.
    resumed_at: Option<(i32, Duration)>,
    trainer: Option<(TrainerStatus, Duration)>,
    examination: Option<Examination>,
    whereabouts: Option<(Examination, Duration)>,
}

impl Progress {
    /// `is_resumed` says that the job has run before.
    pub fn begin(&mut self, is_resumed: bool, now: Duration) {
        self.attempt = AttemptProgress {
            is_resumed,
            silent_since: now,
            paused_since: now,
            steady_since: now,
            ..AttemptProgress::default()
        };
    }

    pub fn end(&mut self, now: Duration) {
        self.attempt.course = Course::Over(self.attempt.troubled_since().unwrap_or(now));
    }

    pub(crate) fn ranks_are_failing(&mut self, now: Duration) {
        if self.attempt.course == Course::Sound {
            self.attempt.course = Course::Failing(now);
        }
    }

    pub(crate) fn awaits(&mut self, awaited: Option<Awaited>) {
        // Once the attempt is over its evidence is frozen, since the operator asks how far it had come before it
        // failed.
        if !matches!(self.attempt.course, Course::Over(_)) {
            self.attempt.awaits = awaited;
        }
    }

    pub fn hear(&mut self, order: &Order) {
        self.quiet_after = order.quiet_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        self.is_examination_asked = order.examine;
        self.attempt.examination.take_if(|_| !order.examine);
    }

    pub fn advance(&mut self, evidence: Evidence, now: Duration) {
        let was_quiet = self.is_quiet(now);
        let attempt = &mut self.attempt;
        match attempt.course {
            Course::Over(_) => return,
            Course::Failing(since) if evidence < Evidence::Steps && now < since + ERRORS_LAST => return,
            Course::Failing(_) | Course::Sound => attempt.course = Course::Sound,
        }
        if attempt.evidence != Evidence::None {
            self.longest_gap = self.longest_gap.max(now.saturating_sub(attempt.silent_since));
        }
        if evidence > attempt.evidence || was_quiet {
            attempt.steady_since = now;
        }
        if evidence >= attempt.evidence {
            (attempt.evidence, attempt.paused_since) = (evidence, now);
        }
        (attempt.silent_since, attempt.examination) = (now, None);
    }

    pub(crate) fn post(&mut self, status: TrainerStatus, now: Duration) {
        // transformers posts 0% before it has looked at its checkpoint, and 100% when it has been interrupted.
        let is_greeting =
            !std::mem::replace(&mut self.attempt.has_posted, true) && status.progress_percentage == Some(0);
        if !is_greeting {
            self.advance(Evidence::Steps, now);
        }
        let attempt = &mut self.attempt;
        if matches!(attempt.course, Course::Over(_)) || (is_greeting && attempt.is_resumed) {
            return;
        }
        let mut status = status.bounded();
        if let Some(percentage) = status.progress_percentage.filter(|_| attempt.is_resumed) {
            let first = *attempt.resumed_at.get_or_insert((percentage, now));
            status.estimated_remaining_seconds = status
                .estimated_remaining_seconds
                .and_then(|posted| time_left(posted, first, (percentage, now)));
        }
        attempt.trainer = Some((status, now));
    }

    /// The last time that the pulse changed by more than its ages.
    pub(crate) fn last_change(&self) -> Duration {
        self.attempt.silent_since.max(self.attempt.whereabouts.as_ref().map_or(Duration::ZERO, |(_, at)| *at))
    }

    fn is_quiet(&self, now: Duration) -> bool {
        self.quiet_after.is_some_and(|limit| now >= self.attempt.silent_since + limit)
    }

    fn wants_examination(&self, now: Duration) -> bool {
        self.is_examination_asked && self.is_quiet(now) && !matches!(self.attempt.course, Course::Over(_))
    }

    /// If the ranks' stacks should be sampled now: the time from which earlier samples still count.
    pub(crate) fn wants_samples_since(&self, now: Duration) -> Option<Duration> {
        let attempt = &self.attempt;
        let has_paused =
            now >= attempt.paused_since + (2 * self.longest_gap).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let unasked = (has_paused && attempt.course == Course::Sound).then_some(attempt.paused_since);
        self.wants_examination(now).then_some(attempt.silent_since).or(unasked)
    }

    pub fn examined(&mut self, examination: Examination, now: Duration) {
        self.attempt.examination = self.wants_examination(now).then(|| examination.clone());
        if self.attempt.course == Course::Sound {
            self.attempt.whereabouts = Some((examination, now));
        }
    }

    pub fn pulse(&self, now: Duration) -> Pulse {
        let attempt = &self.attempt;
        let age = |time: Duration| now.saturating_sub(time).as_millis() as u64;
        let trainer =
            attempt.trainer.clone().map(|(status, at)| TrainerReport { status, age_millis: age(at) });
        let is_over = matches!(attempt.course, Course::Over(_));
        let is_current =
            |(_, at): &(_, Duration)| attempt.troubled_since().unwrap_or(now) < *at + WHEREABOUTS_LAST;
        let awaits = if attempt.has_posted { Some(Awaited::FirstStep) } else { attempt.awaits };
        Pulse {
            evidence: attempt.evidence,
            silent_millis: age(attempt.silent_since),
            steady_millis: age(attempt.steady_since),
            longest_gap_seconds: self.longest_gap.as_secs() as u32,
            is_quiet: self.is_quiet(now),
            awaits: awaits.filter(|_| attempt.evidence < Evidence::Steps),
            whereabouts: attempt.whereabouts.clone().filter(is_current).map(|(examination, _)| examination),
            // The stacks are left out once there is a failure, whose traceback needs the room in the report.
            examination: attempt.examination.clone().filter(|_| !is_over),
            trainer: trainer.filter(|_| !is_over),
            ..Pulse::default()
        }
    }
}

impl AttemptProgress {
    fn troubled_since(&self) -> Option<Duration> {
        if let Course::Failing(since) | Course::Over(since) = self.course { Some(since) } else { None }
    }
}

/// transformers divides the time since its start by all steps so far, also those of earlier attempts. So a resumed
/// program's estimate counts only if its own pace bears it out. Each point is a percentage and its time.
fn time_left(posted: i64, (first, since): (i32, Duration), (latest, now): (i32, Duration)) -> Option<i64> {
    if first == 0 || latest == 100 {
        return Some(posted);
    }
    // Percentages are rounded down, so the true advance may be almost one more than the difference.
    let at_least = (now - since).as_secs_f64() * f64::from(99 - latest) / f64::from(latest - first + 1);
    (latest > first + 1).then(|| posted.max(at_least as i64))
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
        progress.end(at(4));
        progress.post(percent(100), at(5));
        assert_eq!((shown(&progress), progress.last_change()), (None, at(4)));
    }

    #[test]
    fn an_opening_0_is_no_first_step() {
        let mut progress = Progress::default();
        progress.post(percent(0), at(1));
        assert_eq!(
            (progress.pulse(at(2)).evidence, progress.pulse(at(2)).awaits),
            (Evidence::None, Some(Awaited::FirstStep))
        );
        progress.post(percent(0), at(3));
        assert_eq!((progress.pulse(at(4)).evidence, progress.pulse(at(4)).awaits), (Evidence::Steps, None));
    }

    #[test]
    fn the_time_left_of_a_resumed_program_follows_its_pace() {
        let mut progress = Progress::default();
        progress.begin(true, at(0));
        for (percentage, seconds, posted, shown) in [
            (50, 10, 10, None),
            (51, 110, 105, None),
            (59, 1010, 700, Some(4000)),
            (60, 1110, 4400, Some(4400)),
        ] {
            progress.post(
                TrainerStatus { estimated_remaining_seconds: Some(posted), ..percent(percentage) },
                at(seconds),
            );
            assert_eq!(
                progress.pulse(at(seconds)).trainer.unwrap().status.estimated_remaining_seconds,
                shown
            );
        }
    }

    #[test]
    fn the_errors_of_a_timeout_are_no_progress_and_the_whereabouts_before_it_stay() {
        let found = Examination { motion: training_api::supervision::Motion::Still, places: Vec::new() };
        let mut progress = Progress::default();
        progress.advance(Evidence::Steps, at(1));
        assert_eq!([5, 6].map(|now| progress.wants_samples_since(at(now))), [None, Some(at(1))]);
        progress.examined(found.clone(), at(600));
        assert_eq!(progress.pulse(at(700)).whereabouts, None, "they are out of date unless the ranks fail");
        progress.ranks_are_failing(at(601));
        progress.advance(Evidence::Output, at(602));
        progress.end(at(661));
        assert_eq!(
            (progress.pulse(at(700)).silent_millis, progress.pulse(at(700)).whereabouts),
            (699_000, Some(found))
        );
    }
}
