//! What a supervisor knows of its program's progress. Times are ages, which need no two clocks to agree.

use serde::{Deserialize, Serialize};

use super::steps::{NotFinite, Profile, RankTiming, StepReport};
use crate::TrainerStatus;

/// Of the present attempt.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pulse {
    pub evidence: Evidence,
    /// Since the last progress, or else since the attempt began.
    pub silent_millis: u64,
    /// Since this kind of evidence began, or came back after the pod was quiet.
    pub steady_millis: u64,
    /// Between two signs of progress, in any attempt.
    pub longest_gap_seconds: u32,
    /// The silence is as long as the operator asked to hear of.
    pub is_quiet: bool,
    /// The answer to an order to examine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub examination: Option<Examination>,
    /// Where the processes are, once their steps have paused for some seconds. It is sent unasked and outlasts them,
    /// so that a collective's timeout can be traced to the rank that hung.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whereabouts: Option<Examination>,
    /// Why the ranks are known not to train yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaits: Option<Awaited>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trainer: Option<TrainerReport>,
    /// Of the latest ranks that have made a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<StepReport>,
    /// Of the ranks that train and have made enough steps.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub timings: Vec<RankTiming>,
    /// The answer to an order to profile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<Profile>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_finite: Option<NotFinite>,
    /// Why the program has no snapshots, or why the last one failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_trouble: Option<String>,
}

impl Pulse {
    /// Whether a decision could come out differently. Mere progress is no such news.
    pub fn is_news_after(&self, earlier: &Pulse) -> bool {
        fn state(pulse: &Pulse) -> impl PartialEq {
            let found = pulse.examination.as_ref();
            let found = found.map(|it| (it.motion, (it.motion == Motion::Still).then_some(&it.places)));
            let run = pulse.steps.as_ref().map(|steps| (steps.run, steps.is_over));
            let troubles = (&pulse.profiles, pulse.not_finite, &pulse.snapshot_trouble);
            (pulse.evidence, pulse.is_quiet, pulse.awaits, found, run, troubles)
        }
        state(self) != state(earlier)
    }

    pub fn ages(&mut self) -> impl Iterator<Item = &mut u64> {
        let of_trainer = self.trainer.as_mut().map(|report| &mut report.age_millis);
        let of_steps = self.steps.iter_mut().flat_map(StepReport::ages);
        [&mut self.silent_millis, &mut self.steady_millis].into_iter().chain(of_trainer).chain(of_steps)
    }
}

/// The best sign of progress that an attempt has given. A better one has a higher number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Evidence {
    #[default]
    None = 0,
    /// An optimizer's step, a report through Trainer's protocol, or a line that matches the job's pattern.
    Steps = 2,
    /// Any output, which a launcher's greeting is too.
    #[serde(other)]
    Output = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Awaited {
    /// The program has made an optimizer, or has posted that its training begins.
    FirstStep,
    /// A rank is joining its first process group, or has imported PyTorch and has no optimizer yet.
    #[serde(other)]
    Setup,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TrainerReport {
    pub status: TrainerStatus,
    pub age_millis: u64,
}

/// What the processes of a quiet pod do.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Examination {
    pub motion: Motion,
    pub places: Vec<Place>,
}

/// The least like a hang has the highest number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Motion {
    Still = 0,
    /// They read or write a good deal, as in a save.
    Transferring = 2,
    /// Some stack keeps changing.
    #[serde(other)]
    Moving = 1,
}

/// Where some processes are.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Place {
    /// It follows "is", as in `in load_batch (data.py:88)`.
    pub text: String,
    pub suspicion: Suspicion,
    pub count: u32,
    /// The first few of them, if a launcher numbered them.
    pub ranks: Vec<i32>,
    /// The fewest steps that one of them has made in this attempt, if those are counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steps: Option<u64>,
}

/// The likeliest cause of a hang has the lowest number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Suspicion {
    Stopped = 0,
    /// In a collective or waiting for its GPU, which is where a rank waits for the others.
    Waiting = 2,
    #[serde(other)]
    Working = 1,
}
