//! `status.steps`, and the time that went into saves and into steps that had to be made again.
//!
//! Steps come in runs: one set of ranks, from their start until they stop. The state remembers how far the latest run
//! has come. When a later one shows where it resumed, all steps beyond that were made in vain.

use jiff::{SignedDuration, Timestamp};
use training_api::curve::{self, Point};
use training_api::{Repeat, SavedStep, StepRun, Steps, seconds_of_micros};

use crate::engine::facts::Facts;
use crate::model::FAILURES_KEPT;
use crate::observed::{HeardSteps, Pod};

/// How far apart two pods may date the end of one step.
const SAME_STEP: SignedDuration = SignedDuration::from_secs(2);

pub(crate) struct StepAccount {
    pub(crate) steps: Steps,
    pub(crate) run: StepRun,
    pub(crate) more_repeated_seconds: i64,
    pub(crate) more_saving_seconds: i64,
}

/// What one pod has said of a run.
struct Witness<'a> {
    pod: &'a Pod,
    heard: &'a HeardSteps,
    /// The epoch and the attempt.
    era: (i32, i32),
    first_step: Timestamp,
    last_step: Timestamp,
}

impl Witness<'_> {
    /// Each supervisor numbers a run in its own way, so the others' reports belong to it if their times overlap.
    fn tells_of(&self, run: &StepRun) -> bool {
        // A run of one step is a single moment, which no two pods date alike.
        let margin = if run.count == 1 { SAME_STEP } else { SignedDuration::ZERO };
        let overlaps = self.first_step.duration_since(run.last_step) <= margin
            && run.first_step.duration_since(self.last_step) <= margin;
        self.era == (run.epoch, run.attempt) && (i64::from(self.heard.report.run) == run.id || overlaps)
    }

    fn still_trains(&self) -> bool {
        let is_latest = self.pod.pulse().is_some_and(|(pulse, _)| pulse.steps.is_some());
        self.pod.is_supervisor_connected() && is_latest && !self.heard.report.is_over
    }
}

/// Absent while no supervisor has told of a step.
pub(crate) fn updated(facts: &Facts) -> Option<StepAccount> {
    let witnesses = Vec::from_iter(facts.present_and_departed_pods().filter_map(|pod| {
        let heard = pod.supervision.as_ref()?.steps.as_deref()?;
        let [first_step, last_step] =
            [heard.report.first_age_millis, heard.report.last_age_millis].map(|age| heard.time_of(age));
        Some(Witness { pod, heard, era: (facts.epoch_of(pod), heard.attempt), first_step, last_step })
    }));
    witnesses.first()?;
    let mut account = StepAccount {
        steps: facts.state.steps.as_deref().cloned().unwrap_or_default(),
        run: facts.state.step_run.as_deref().cloned().unwrap_or(StepRun { epoch: -1, ..StepRun::default() }),
        more_repeated_seconds: 0,
        more_saving_seconds: 0,
    };
    account.catch_up(&witnesses);
    if let Some(opener) = account.opener_of_next_run(&witnesses) {
        account.begin_run(opener, facts.job.created);
        account.catch_up(&witnesses);
    }
    Some(account)
}

impl StepAccount {
    /// Times are taken only with a new count, since each report dates the same step a little differently.
    fn catch_up(&mut self, witnesses: &[Witness]) {
        let StepAccount { steps, run, .. } = self;
        let of_run = Vec::from_iter(witnesses.iter().filter(|witness| witness.tells_of(run)));
        let furthest = of_run.iter().max_by_key(|witness| witness.heard.report.count);
        if let Some(furthest) = furthest.filter(|witness| i64::from(witness.heard.report.count) > run.count) {
            let report = &furthest.heard.report;
            (run.count, run.last_step) = (report.count.into(), furthest.last_step);
            (steps.done, steps.total) = (run.offset + i64::from(report.done), report.total.map(i64::from));
            steps.seconds_per_step =
                report.micros_per_step.map(seconds_of_micros).or(steps.seconds_per_step.take());
            // The last stage of a pipeline may be the only one with a loss.
            let loss = report.loss.or_else(|| of_run.iter().find_map(|witness| witness.heard.report.loss));
            let point = Point {
                time: run.last_step,
                step: steps.done,
                micros_per_step: report.micros_per_step,
                loss,
            };
            steps.curve = curve::extended(&steps.curve, point);
        }

        let saves = of_run.iter().filter_map(|witness| {
            let saved = witness.heard.report.saved?;
            let time = Timestamp::from_second(witness.heard.time_of(saved.age_millis).as_second()).ok()?;
            Some(SavedStep { step: run.offset + i64::from(saved.step), time })
        });
        let latest = saves.max_by_key(|saved| (saved.time, saved.step));
        let is_new = |saved: &SavedStep| {
            steps.last_saved.is_none_or(|it| it.step != saved.step && it.time <= saved.time)
        };
        if let Some(saved) = latest.filter(is_new) {
            (steps.last_saved, run.safe_step) = (Some(saved), saved.step);
        }
        // Only a pod that knows of the last save has timed the steps since.
        let timed = of_run.iter().map(|witness| &witness.heard.report).filter(|report| {
            run.offset + i64::from(report.saved.map_or(report.origin, |saved| saved.step)) == run.safe_step
        });
        if let Some(report) = timed.max_by_key(|report| report.count) {
            let steps_since = (run.count - i64::from(report.count)).max(0);
            let millis_since = steps_since as f64 * report.micros_per_step.unwrap_or(0) as f64 / 1e3;
            run.unsaved_millis = (f64::from(report.unsaved_millis) + millis_since) as i64;
        }

        let saving =
            of_run.iter().map(|it| it.heard.report.saving_millis.into()).fold(run.saving_millis, i64::max);
        self.more_saving_seconds += rounded_seconds(saving) - rounded_seconds(run.saving_millis);
        run.saving_millis = saving;
    }

    /// A pod that starts its steps late, while others go on with theirs, begins no run.
    fn opener_of_next_run<'a>(&self, witnesses: &'a [Witness<'a>]) -> Option<&'a Witness<'a>> {
        let (run, era) = (&self.run, (self.run.epoch, self.run.attempt));
        let goes_on = witnesses.iter().any(|witness| witness.tells_of(run) && witness.still_trains());
        let later = witnesses.iter().filter(|it| {
            it.era > era || (it.era == era && !goes_on && it.first_step > run.last_step && !it.tells_of(run))
        });
        later.max_by_key(|it| {
            (it.era, it.heard.report.origin, it.heard.report.loaded_age_millis.is_some(), it.last_step)
        })
    }

    fn begin_run(&mut self, opener: &Witness, job_created: Option<Timestamp>) {
        let (steps, report) = (&mut self.steps, &opener.heard.report);
        // A file from before the job holds weights to start from. A younger one is taken for the last checkpoint.
        let has_resumed =
            report.loaded_age_millis.is_some_and(|age| Some(opener.heard.time_of(age)) >= job_created);
        let offset = steps.last_saved.filter(|_| has_resumed).map_or(0, |saved| saved.step);
        let origin = offset + i64::from(report.origin);
        let repeated = (steps.done - origin).max(0);
        let pace = steps.seconds_per_step.as_ref().and_then(|pace| pace.parse::<f64>().ok()).unwrap_or(0.0);
        let millis = self.run.unsaved_millis as f64 + (self.run.safe_step - origin) as f64 * pace * 1e3;
        self.more_repeated_seconds = if repeated > 0 { rounded_seconds(millis.max(0.0) as i64) } else { 0 };
        steps.repeated = steps.repeated.saturating_add(repeated);
        if repeated > 0 {
            steps.repeats.push(Repeat {
                time: Timestamp::from_second(self.run.last_step.as_second()).unwrap_or(self.run.last_step),
                reached: steps.done,
                resumed_from: origin,
                seconds: self.more_repeated_seconds,
            });
            steps.repeats.drain(..steps.repeats.len().saturating_sub(FAILURES_KEPT));
        }
        self.run = StepRun {
            id: report.run.into(),
            epoch: opener.era.0,
            attempt: opener.era.1,
            first_step: opener.first_step,
            last_step: opener.last_step,
            offset,
            safe_step: origin,
            ..StepRun::default()
        };
    }
}

fn rounded_seconds(millis: i64) -> i64 {
    millis.saturating_add(500) / 1000
}
