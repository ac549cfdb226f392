//! Finds what slows a job down, from how each rank spends its steps.
//!
//! Ranks wait for each other, so all have the same step time. They leave each exchange of gradients together, and the
//! slow one then falls behind in some phase. Later phases of the others grow by as much, since those hide their wait.
//! So ranks are compared by the time from the exchange until the end of each phase, which needs no common clock.

use training_api::supervision::{RankTiming, StepPhase, StepWindow};

/// A slow rank's work takes this much longer than that of its peers.
const LEAST_EXCESS: f64 = 0.12;
/// The excess must also be this share of the whole step, and this many standard errors.
const LEAST_SHARE_OF_STEP: f64 = 0.05;
const LEAST_ERRORS: f64 = 6.0;
/// A job waits for its data if its typical rank spends this share of a step on that.
const SHARE_OF_DATA: f64 = 0.5;
/// What has been found stands until it falls to this share of the limits, so that a warning does not flicker.
const TO_KEEP: f64 = 0.6;
/// A rank is taken to wait for another that has fallen behind earlier in the step, by this share of its own excess.
const SHARE_EXPLAINED: f64 = 0.7;
/// A large job's typical rank is found among this many.
const RANKS_SAMPLED: usize = 63;

type Work = [f64; StepPhase::OF_WORK];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Excess {
    /// The rank's work, as a multiple of what it should be.
    pub ratio: f64,
    pub phase: StepPhase,
    /// It is large and steady enough for a warning.
    pub is_slow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slowdown {
    /// `peer` is a rank to compare its lines with.
    SlowRank { rank: i32, peer: i32, phase: StepPhase, ratio: f64 },
    /// `rank` is one whose lines say what the wait is for.
    WaitingForData { rank: i32, share: f64 },
}

impl Slowdown {
    /// The phase, and the rank that shows the trouble followed by any to compare it with.
    pub(crate) fn subject(&self) -> (StepPhase, Vec<i32>) {
        match *self {
            Slowdown::SlowRank { rank, peer, phase, .. } => (phase, vec![rank, peer]),
            Slowdown::WaitingForData { rank, .. } => (StepPhase::Data, vec![rank]),
        }
    }
}

pub(crate) fn find_slowdown(timings: &[&RankTiming], known: Option<Slowdown>) -> Option<Slowdown> {
    find_slow_rank(timings, known).or_else(|| find_wait_for_data(timings, known))
}

fn find_slow_rank(timings: &[&RankTiming], known: Option<Slowdown>) -> Option<Slowdown> {
    let (suspect, known_peer) = match known {
        Some(Slowdown::SlowRank { rank, peer, .. }) => (Some(rank), Some(peer)),
        _ => (None, None),
    };
    let ranks = Vec::from_iter(timings.iter().map(|timing| timing.rank).zip(excesses(timings, suspect)));
    let advantage = |rank: i32| if Some(rank) == suspect { 1.0 / TO_KEEP } else { 1.0 };
    let weight = |(rank, excess): &&(i32, Excess)| (excess.ratio - 1.0) * advantage(*rank);
    let slow = ranks.iter().filter(|(_, excess)| excess.is_slow);
    let &(rank, Excess { ratio, phase, .. }) = slow.max_by(|a, b| weight(a).total_cmp(&weight(b)))?;
    let healthy = ranks.iter().filter(|(_, excess)| !excess.is_slow).map(|(rank, _)| *rank);
    // Rank 0 has lines of its own.
    let peer = healthy.min_by_key(|peer| (Some(*peer) != known_peer, *peer == 0, *peer))?;
    Some(Slowdown::SlowRank { rank, peer, phase, ratio })
}

fn find_wait_for_data(timings: &[&RankTiming], known: Option<Slowdown>) -> Option<Slowdown> {
    let share_of = |timing: &RankTiming| {
        let data = StepPhase::Data as usize;
        // A loader with many workers makes its rank wait long and rarely.
        let window = timing.longer.filter(|it| timing.noise[data] > it.phases[data]).unwrap_or(timing.recent);
        f64::from(window.phases[data]) / window.phases.into_iter().map(f64::from).sum::<f64>().max(1.0)
    };
    let limit =
        SHARE_OF_DATA * if matches!(known, Some(Slowdown::WaitingForData { .. })) { TO_KEEP } else { 1.0 };
    let shares = Sample::of(timings, |timing| Some(share_of(timing))).0;
    let share = *shares.get(shares.len().checked_sub(1)? / 2).filter(|share| **share >= limit)?;
    let waiting = timings.iter().filter(|timing| share_of(timing) >= limit).map(|timing| timing.rank);
    let is_known = |rank: i32| known.is_some_and(|known| known.subject().1 == [rank]);
    Some(Slowdown::WaitingForData { rank: waiting.min_by_key(|rank| (!is_known(*rank), *rank))?, share })
}

/// How far each rank is behind its peers. `suspect` is the rank that was last found slow.
pub fn excesses(timings: &[&RankTiming], suspect: Option<i32>) -> Vec<Excess> {
    let (recent, longer) = (Peers::of(timings, |it| Some(it.recent)), Peers::of(timings, |it| it.longer));
    let excess = |timing: &&RankTiming| {
        let strictness = if Some(timing.rank) == suspect { TO_KEEP } else { 1.0 };
        let lately = recent.compare(timing, strictness);
        // The longer window must not keep up a warning that the recent steps clearly refute.
        let is_open = lately.is_some_and(|(excess, may_be_slow)| may_be_slow && !excess.is_slow);
        let longer = is_open.then(|| longer.compare(timing, strictness)).flatten();
        let found = longer.filter(|(excess, _)| excess.is_slow).or(lately);
        found.map_or(Excess { ratio: 1.0, phase: StepPhase::Other, is_slow: false }, |(excess, _)| excess)
    };
    let mut excesses = Vec::from_iter(timings.iter().map(excess));
    excuse_those_who_wait(&mut excesses);
    excesses
}

/// A collective in the middle of a step, such as DDP's broadcast of buffers, makes only some of the slow rank's peers
/// wait. They then seem as slow as it is, in a later phase.
fn excuse_those_who_wait(excesses: &mut [Excess]) {
    let mut largest = [0.0_f64; StepPhase::OF_WORK];
    for excess in &*excesses {
        largest[excess.phase as usize] = largest[excess.phase as usize].max(excess.ratio - 1.0);
    }
    for excess in excesses {
        let earlier = largest[..excess.phase as usize].iter().copied().fold(0.0, f64::max);
        excess.is_slow &= earlier < SHARE_EXPLAINED * (excess.ratio - 1.0);
    }
}

/// One figure of some ranks, in ascending order.
struct Sample(Vec<f64>);

impl Sample {
    fn of(timings: &[&RankTiming], figure: impl Fn(&RankTiming) -> Option<f64>) -> Sample {
        let sampled = timings.iter().step_by(timings.len().div_ceil(RANKS_SAMPLED).max(1));
        let mut figures = Vec::from_iter(sampled.filter_map(|timing| figure(timing)));
        figures.sort_by(f64::total_cmp);
        Sample(figures)
    }

    fn median_without(&self, own: f64) -> Option<f64> {
        let others = self.0.len().checked_sub(1).filter(|others| *others > 0)?;
        let other = |at: usize| self.0[at + usize::from(own <= self.0[at])];
        Some((other((others - 1) / 2) + other(others / 2)) / 2.0)
    }
}

/// The job's ranks in one kind of window.
struct Peers {
    window: fn(&RankTiming) -> Option<StepWindow>,
    is_pipeline: bool,
    phases: [Sample; StepPhase::OF_WORK],
    until_end_of: [Sample; StepPhase::OF_WORK],
    noise: [Sample; StepPhase::OF_WORK],
    step: Sample,
    other_at_first: Sample,
}

/// The stages of a pipeline differ by design, so only each one's growth since its start is compared. They wait for each
/// other between their backward passes, so those phases are left out.
fn work(timing: &RankTiming, window: &StepWindow, is_pipeline: bool) -> Work {
    use StepPhase::*;
    std::array::from_fn(|phase| match StepPhase::ALL[phase] {
        _ if !is_pipeline => window.phases[phase].into(),
        GarbageCollection | Data | Backward => {
            f64::from(window.phases[phase]) - f64::from(timing.at_first[phase])
        }
        _ => 0.0,
    })
}

impl Peers {
    fn of(timings: &[&RankTiming], window: fn(&RankTiming) -> Option<StepWindow>) -> Peers {
        let is_pipeline = timings.iter().any(|timing| timing.is_pipeline_stage);
        let of_work = |figure: &dyn Fn(Work) -> f64| {
            Sample::of(timings, |timing| Some(figure(work(timing, &window(timing)?, is_pipeline))))
        };
        Peers {
            window,
            is_pipeline,
            phases: std::array::from_fn(|phase| of_work(&|work| work[phase])),
            until_end_of: std::array::from_fn(|phase| of_work(&|work| work[..=phase].iter().sum())),
            noise: std::array::from_fn(|phase| {
                Sample::of(timings, |timing| Some(timing.noise[phase].into()))
            }),
            step: Sample::of(timings, |timing| Some(window(timing)?.median_micros.into())),
            other_at_first: Sample::of(timings, |timing| {
                Some(timing.at_first[StepPhase::Other as usize].into())
            }),
        }
    }

    /// Rank 0 logs, so what it has always spent on that beyond its peers is no excess.
    fn allowance(&self, timing: &RankTiming, phase: usize) -> f64 {
        let own = f64::from(timing.at_first[StepPhase::Other as usize]);
        let is_due = timing.rank == 0 && !self.is_pipeline && phase >= StepPhase::Other as usize;
        self.other_at_first.median_without(own).filter(|_| is_due).map_or(0.0, |usual| (own - usual).max(0.0))
    }

    /// The rank's excess, and whether noise could hide one that is large enough.
    fn compare(&self, timing: &RankTiming, strictness: f64) -> Option<(Excess, bool)> {
        let window = (self.window)(timing)?;
        let (own, step) = (work(timing, &window, self.is_pipeline), f64::from(window.median_micros));
        // If its peers' steps are shorter, they do not wait for this rank, or their figures are of other steps.
        let not_waited_for = (step - self.step.median_without(step)?).max(0.0);
        let all_work: f64 = window.phases[..StepPhase::OF_WORK].iter().copied().map(f64::from).sum();
        let least =
            (all_work * LEAST_EXCESS / (1.0 + LEAST_EXCESS)).max(step * LEAST_SHARE_OF_STEP) * strictness;
        let error_per_noise =
            ((1.0 + 1.5 / (self.step.0.len() - 1) as f64) / f64::from(window.steps.max(1))).sqrt();

        let (mut worst, mut may_be_slow) = ((false, 0.0, 0), false);
        for phase in 0..StepPhase::OF_WORK {
            let until_end: f64 = own[..=phase].iter().sum();
            let usual = self.until_end_of[phase].median_without(until_end)?;
            let behind = until_end - usual - self.allowance(timing, phase) - not_waited_for;
            let own_noise = f64::from(timing.noise[phase]);
            let error = self.noise[phase].median_without(own_noise)? * error_per_noise;
            let is_slow = behind > least.max(LEAST_ERRORS * strictness * error);
            may_be_slow |= behind + 3.0 * own_noise * error_per_noise > least;
            if (is_slow, behind) > (worst.0, worst.1) {
                worst = (is_slow, behind, phase);
            }
        }
        let (is_slow, behind, last_phase) = worst;
        let growth = |phase: &usize| {
            let allowance =
                if *phase == StepPhase::Other as usize { self.allowance(timing, *phase) } else { 0.0 };
            own[*phase] - self.phases[*phase].median_without(own[*phase]).unwrap_or(0.0) - allowance
        };
        let phase = (0..=last_phase).max_by(|a, b| growth(a).total_cmp(&growth(b)))?;
        let ratio =
            if behind > 0.0 { all_work / (all_work - behind).max(all_work / 1000.0).max(1.0) } else { 1.0 };
        Some((Excess { ratio, phase: StepPhase::ALL[phase], is_slow }, may_be_slow))
    }
}

#[cfg(test)]
mod tests;
