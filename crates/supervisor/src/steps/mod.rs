//! The step clock: what the sheets of this pod's ranks say of their steps.

mod history;
mod printed;
mod profile;
mod sheet;
mod timing;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use profile::{ProfileTask, profile};
pub(crate) use sheet::Sheet;
use training_api::supervision::{
    HistoryPoint, NotFinite, PodSteps, Profile, ProfileOrder, Pulse, Quantity, RankSteps, RankTiming,
    SaveReport, StepReport,
};

use self::history::History;
use self::printed::PrintedSteps;
use self::sheet::{Header, monotonic};
use crate::stacks::Subject;

/// A program may start any number of short processes that each make a step.
const MOST_SHEETS: usize = 256;
/// A change of pace by this share, and by this many standard errors, is reported without waiting for the next pulse.
const NOTABLE_CHANGE: f64 = 0.02;
const NOTABLE_ERRORS: f64 = 3.0;

/// The steps of one run: one set of ranks, from their start until they stop.
#[derive(Default)]
pub(crate) struct StepClock {
    run: u32,
    /// By pid. Ranks that have ended stay.
    ranks: BTreeMap<i32, RankClock>,
    printed: PrintedSteps,
    history: History,
    /// The last report of the run before, with the time of its ages. It stands until this run has made a step.
    earlier: Option<(StepReport, f64)>,
    /// Set once the run has failed or was told to stop. A save after that does not hold training up.
    final_saving_millis: Option<u32>,
    not_finite: BTreeMap<(i32, Quantity), NotFinite>,
    profile_order: Option<ProfileOrder>,
    is_profile_begun: bool,
    profiles: Vec<Profile>,
    /// The last save and the first rank's timing, as the operator last heard them.
    reported: (Option<u32>, Option<RankTiming>),
}

struct RankClock {
    sheet: Arc<Sheet>,
    /// Absent until the process is known to be a rank.
    subject: Option<Subject>,
    is_alive: bool,
    header: Header,
    step: u32,
    pace: Option<f64>,
    loss: f64,
    timing: Option<RankTiming>,
}

impl RankClock {
    fn number(&self) -> i32 {
        self.subject.as_ref().and_then(|subject| subject.rank).unwrap_or(0)
    }

    fn finite_loss(&self) -> Option<f32> {
        Some(self.loss as f32).filter(|loss| loss.is_finite())
    }

    /// Returns whether the rank has made more steps.
    fn read(&mut self) -> bool {
        let before = std::mem::replace(&mut self.header, self.sheet.header());
        if self.header.count == before.count {
            return false;
        }
        let records = self.sheet.records(self.header.count);
        records.last().inspect(|last| (self.step, self.loss) = (last.step, last.loss));
        let timing = timing::summarise(&records, self.timing.as_ref().map(|earlier| earlier.at_first));
        let (rank, is_pipeline_stage) = (self.number(), self.header.is_pipeline_stage);
        self.timing = timing.map(|timing| RankTiming { rank, is_pipeline_stage, ..timing });
        self.pace = timing::pace(&records);
        true
    }
}

fn millis(seconds: f64) -> u64 {
    (seconds * 1e3) as u64
}

impl StepClock {
    /// `is_same_attempt` says that the program's own launcher or shell has started new ranks.
    pub(crate) fn begin_run(&mut self, is_same_attempt: bool) {
        self.read_sheets();
        self.end_run();
        let earlier = self.report().filter(|_| is_same_attempt).map(|report| (report, monotonic()));
        let (profile_order, history) = (self.profile_order.take(), std::mem::take(&mut self.history));
        *self = StepClock { run: fastrand::u32(..), earlier, profile_order, history, ..StepClock::default() };
    }

    pub(crate) fn end_run(&mut self) {
        self.final_saving_millis = Some(self.saving_millis());
    }

    pub(crate) fn add_sheet(&mut self, pid: i32, sheet: Sheet) {
        if self.ranks.len() >= MOST_SHEETS {
            self.ranks.retain(|_, rank| rank.is_alive);
        }
        let (sheet, header) = (Arc::new(sheet), Header::default());
        let rank = RankClock {
            sheet,
            subject: None,
            is_alive: false,
            header,
            step: 0,
            pace: None,
            loss: f64::NAN,
            timing: None,
        };
        self.ranks.insert(pid, rank);
    }

    /// Only the sheets of ranks count. A rank may start helpers that have optimizers of their own.
    pub(crate) fn see_ranks(&mut self, subjects: &[Subject]) {
        for (pid, rank) in &mut self.ranks {
            let subject = subjects.iter().find(|subject| subject.pid == *pid);
            rank.is_alive = subject.is_some();
            rank.subject = subject.cloned().or(rank.subject.take());
        }
    }

    /// The most steps that a rank has made in this run.
    pub(crate) fn count(&self) -> u32 {
        self.counted().map(|rank| rank.header.count).max().unwrap_or(0)
    }

    pub(crate) fn count_of(&self, pid: i32) -> Option<u64> {
        self.ranks.get(&pid).map(|rank| rank.sheet.header().count.into())
    }

    pub(crate) fn printed_step(&mut self, step: u32) {
        self.printed.add(step, monotonic());
    }

    /// Returns whether some rank has made more steps.
    pub(crate) fn read_sheets(&mut self) -> bool {
        let ranks = self.ranks.values_mut().filter(|rank| rank.subject.is_some());
        let has_advanced = ranks.map(RankClock::read).fold(false, |any, has_advanced| any | has_advanced);
        let first =
            self.counted().min_by_key(|rank| (!rank.is_alive, rank.number())).filter(|_| has_advanced);
        let point = first.and_then(|rank| {
            let point = HistoryPoint {
                step: rank.step,
                age_millis: None,
                micros_per_step: timing::micros(rank.pace?).into(),
                phases: rank.timing.as_ref().map(|timing| timing.recent.phases),
                loss: rank.finite_loss(),
            };
            Some((rank.header.last_step_at, point))
        });
        point.into_iter().for_each(|(time, point)| self.history.offer(time, point));
        has_advanced
    }

    fn counted(&self) -> impl Iterator<Item = &RankClock> {
        self.ranks.values().filter(|rank| rank.header.count > 0)
    }

    /// Without a step, the quantity is finite again.
    pub(crate) fn note_divergence(
        &mut self,
        pid: i32,
        rank: Option<i32>,
        quantity: Quantity,
        since_step: Option<u32>,
    ) {
        match since_step {
            Some(since_step) => {
                self.not_finite.insert((pid, quantity), NotFinite { since_step, quantity, rank })
            }
            None => self.not_finite.remove(&(pid, quantity)),
        };
    }

    fn saving_millis(&self) -> u32 {
        let longest = || self.counted().map(|rank| rank.header.saving_seconds).fold(0.0, f64::max);
        self.final_saving_millis.unwrap_or_else(|| (longest() * 1e3) as u32)
    }

    fn report(&self) -> Option<StepReport> {
        let now = monotonic();
        let age = |time: f64| millis(now - time);
        // A script may run one training program after another.
        let latest = self.counted().max_by(|a, b| a.header.last_step_at.total_cmp(&b.header.last_step_at));
        let printed = || self.printed.reading().map(|(header, done, pace)| (header, done, Some(pace)));
        let Some((header, done, pace)) =
            latest.map(|rank| (rank.header, rank.step, rank.pace)).or_else(printed)
        else {
            let (mut report, taken) = self.earlier.clone()?;
            report.ages().for_each(|earlier| *earlier = earlier.saturating_add(age(taken)));
            return Some(report);
        };
        // Often only one rank saves.
        let savers =
            self.counted().filter_map(|rank| Some((rank.header.saved?, rank.header.unsaved_seconds)));
        let saved = savers.max_by(|((_, a), _), ((_, b), _)| a.total_cmp(b));
        let unsaved = saved.map_or(header.unsaved_seconds + pace.unwrap_or(0.0), |(_, unsaved)| unsaved);
        Some(StepReport {
            run: self.run,
            is_over: self.final_saving_millis.is_some(),
            count: header.count,
            origin: header.origin.unwrap_or(0),
            done,
            loaded_age_millis: header.loaded_file_at.filter(|_| header.origin.is_none()).map(age),
            total: header.total.filter(|total| done <= *total),
            micros_per_step: pace.map(|pace| (pace * 1e6) as u64),
            loss: latest.and_then(RankClock::finite_loss),
            first_age_millis: age(header.first_step_at),
            last_age_millis: age(header.last_step_at),
            saved: saved.map(|((step, at), _)| SaveReport { step, age_millis: age(at) }),
            unsaved_millis: (unsaved * 1e3) as u32,
            saving_millis: self.saving_millis(),
        })
    }

    fn timings(&self) -> impl Iterator<Item = &RankTiming> {
        let training = self.counted().filter(|rank| rank.is_alive && self.final_saving_millis.is_none());
        training.filter_map(|rank| rank.timing.as_ref())
    }

    pub(crate) fn add_to(&self, pulse: Pulse) -> Pulse {
        Pulse {
            steps: self.report(),
            timings: self.timings().cloned().collect(),
            profiles: self.profiles.clone(),
            not_finite: self.not_finite.values().min().copied(),
            ..pulse
        }
    }

    fn last_saved_step(&self) -> Option<u32> {
        self.counted().filter_map(|rank| Some(rank.header.saved?.0)).max()
    }

    /// Whether the operator should hear of a save or of a change of pace before the next pulse is due.
    pub(crate) fn has_urgent_figures(&self) -> bool {
        let has_changed_pace = match (self.timings().next(), &self.reported.1) {
            (Some(now), Some(before)) => {
                let [pace, earlier] =
                    [now, before].map(|it| it.recent.phases.into_iter().map(f64::from).sum::<f64>());
                let error =
                    f64::from(now.noise.into_iter().max().unwrap_or(0)) / f64::from(now.recent.steps).sqrt();
                (pace - earlier).abs() > (NOTABLE_CHANGE * earlier).max(NOTABLE_ERRORS * error)
            }
            (now, _) => now.is_some(),
        };
        has_changed_pace || self.last_saved_step() != self.reported.0
    }

    pub(crate) fn mark_reported(&mut self) {
        let timing = self.timings().next().cloned();
        self.reported = (self.last_saved_step(), timing);
    }

    pub(crate) fn hear(&mut self, order: Option<&ProfileOrder>) {
        if order != self.profile_order.as_ref() {
            (self.profile_order, self.is_profile_begun, self.profiles) = (order.cloned(), false, Vec::new());
        }
    }

    /// Gives each order once, if it names a rank of this pod.
    pub(crate) fn take_profile_tasks(&mut self) -> Option<(ProfileOrder, Vec<ProfileTask>)> {
        let order = self.profile_order.clone().filter(|_| !self.is_profile_begun)?;
        let named = self.counted().filter(|rank| rank.is_alive && order.ranks.contains(&rank.number()));
        let tasks = Vec::from_iter(named.filter_map(|rank| {
            let (subject, seconds_per_step) = rank.subject.clone().zip(rank.pace)?;
            let sheet = rank.sheet.clone();
            Some(ProfileTask { rank: rank.number(), phase: order.phase, subject, sheet, seconds_per_step })
        }));
        self.is_profile_begun = !tasks.is_empty();
        self.is_profile_begun.then_some((order, tasks))
    }

    pub(crate) fn profiled(&mut self, order: &ProfileOrder, profiles: Vec<Profile>) {
        if self.profile_order.as_ref() == Some(order) {
            self.profiles = profiles;
        }
    }

    /// For the command line.
    pub(crate) fn pod_steps(&self) -> PodSteps {
        let now = monotonic();
        let ranks = self.counted().filter(|rank| rank.is_alive).map(|rank| RankSteps {
            rank: rank.number(),
            step: rank.step,
            last_age_millis: millis(now - rank.header.last_step_at),
            micros_per_step: rank.pace.map(|pace| (pace * 1e6) as u64),
            loss: Some(rank.loss)
                .filter(|loss| !loss.is_nan() || !self.not_finite.is_empty())
                .map(|loss| (loss as f32).to_string()),
            timing: rank.timing.clone(),
        });
        PodSteps { ranks: ranks.collect(), history: self.history.as_of(now) }
    }
}
