//! Sums up how a rank has spent its latest steps. It is pure.

use training_api::supervision::{PhaseMicros, RankTiming, StepPhase, StepWindow};

use super::sheet::{PhaseSeconds, Record};

/// A window has at least this many steps and seconds, so that neither one step nor one hiccup of the node decides.
const RECENT: (usize, f64) = (20, 2.0);
const LONGER: (usize, f64) = (200, 20.0);
/// Half of what a sheet holds, so that the fastest programs fill a window too.
const MOST_STEPS: usize = 512;
/// One step in this many may be far longer in a phase, as for an evaluation, and not count as such.
const STEPS_PER_OUTLIER: usize = 10;
/// The same for garbage collection and for a loader with many workers, whose lasting cost comes in bursts.
const STEPS_PER_OUTLYING_BURST: usize = 50;
const LEAST_OUTLIERS: usize = 2;

pub(super) fn micros(seconds: f64) -> u32 {
    (seconds * 1e6).round() as u32
}

/// The mean time of the recent steps.
pub(super) fn pace(records: &[Record]) -> Option<f64> {
    let all = Vec::from_iter(records.iter().filter_map(|record| record.seconds));
    let recent = latest(&all, RECENT, |seconds| *seconds).unwrap_or(&all);
    (!recent.is_empty()).then(|| recent.iter().sum::<f64>() / recent.len() as f64)
}

/// Absent until enough steps have been timed. `at_first` is that of the rank's earlier timings.
pub(super) fn summarise(records: &[Record], at_first: Option<PhaseMicros>) -> Option<RankTiming> {
    let timed = Vec::from_iter(records.iter().filter_map(|record| record.phases));
    let recent = window(latest(&timed, RECENT, total)?);
    let longer = latest(&timed, LONGER, total);
    Some(RankTiming {
        recent,
        longer: longer.map(window),
        at_first: at_first.unwrap_or(recent.phases),
        noise: noise(&clipped(longer.unwrap_or(&timed))),
        ..RankTiming::default()
    })
}

fn total(phases: &PhaseSeconds) -> f64 {
    phases.iter().sum()
}

fn latest<T>(all: &[T], (steps, seconds): (usize, f64), length: impl Fn(&T) -> f64) -> Option<&[T]> {
    let mut covered = 0.0;
    let oldest = all.iter().rev().zip(1..).position(|(step, taken)| {
        covered += length(step);
        taken >= MOST_STEPS || (taken >= steps && covered >= seconds)
    })?;
    Some(&all[all.len() - 1 - oldest..])
}

fn nth_longest(values: impl Iterator<Item = f64>, position: usize) -> f64 {
    *Vec::from_iter(values).select_nth_unstable_by(position, |a, b| b.total_cmp(a)).1
}

/// The steps, with the longest few of each phase cut down to the next longest.
fn clipped(steps: &[PhaseSeconds]) -> Vec<PhaseSeconds> {
    let limits = StepPhase::ALL.map(|phase| {
        let has_bursts = matches!(phase, StepPhase::GarbageCollection | StepPhase::Data);
        let outliers = steps.len() / if has_bursts { STEPS_PER_OUTLYING_BURST } else { STEPS_PER_OUTLIER };
        nth_longest(steps.iter().map(|step| step[phase as usize]), outliers.max(LEAST_OUTLIERS))
    });
    steps.iter().map(|step| std::array::from_fn(|phase| step[phase].min(limits[phase]))).collect()
}

fn window(steps: &[PhaseSeconds]) -> StepWindow {
    let clipped = clipped(steps);
    let mean = |phase: usize| clipped.iter().map(|step| step[phase]).sum::<f64>() / steps.len() as f64;
    StepWindow {
        steps: steps.len() as u32,
        median_micros: micros(nth_longest(steps.iter().map(total), steps.len() / 2)),
        phases: std::array::from_fn(|phase| micros(mean(phase))),
    }
}

/// From the differences between neighbouring steps, so that a lasting change of pace is no noise.
fn noise(steps: &[PhaseSeconds]) -> [u32; StepPhase::OF_WORK] {
    std::array::from_fn(|phase| {
        let until_its_end = |step: &PhaseSeconds| step[..=phase].iter().sum::<f64>();
        let squares =
            steps.windows(2).map(|pair| (until_its_end(&pair[1]) - until_its_end(&pair[0])).powi(2));
        micros((squares.sum::<f64>() / (2 * (steps.len() - 1)) as f64).sqrt())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn steps(count: usize, forward: impl Fn(usize) -> f64) -> Vec<Record> {
        let record = |step| {
            let mut phases = PhaseSeconds::default();
            phases[StepPhase::Forward as usize] = forward(step);
            Record { seconds: Some(forward(step)), phases: Some(phases), ..Record::default() }
        };
        (0..count).map(record).collect()
    }

    #[test]
    fn a_window_needs_enough_steps_and_enough_time() {
        for (count, seconds, recent, longer) in [
            (19, 1.0, None, None),
            (20, 1.0, Some(20), None),
            (200, 1.0, Some(20), Some(200)),
            (200, 0.03125, Some(64), None),
            (1024, 0.0001, Some(512), Some(512)),
        ] {
            let timing = summarise(&steps(count, |_| seconds), None);
            let sizes =
                (timing.as_ref().map(|it| it.recent.steps), timing.and_then(|it| Some(it.longer?.steps)));
            assert_eq!(sizes, (recent, longer), "{count} steps of {seconds} s");
        }
    }

    #[test]
    fn rare_long_steps_count_for_the_pace_and_not_for_the_phases() {
        let records = steps(200, |step| if step % 10 == 0 { 11.0 } else { 1.0 });
        let timing = summarise(&records, None).unwrap();
        assert_eq!(pace(&records), Some(2.0));
        assert_eq!((timing.recent.phases[StepPhase::Forward as usize], timing.noise), (1_000_000, [0; 6]));
    }

    #[test]
    fn a_change_of_pace_is_little_noise_and_unevenness_is_much() {
        let noise = |records: Vec<Record>| summarise(&records, None).unwrap().noise[5];
        assert!(noise(steps(200, |step| if step < 100 { 1.0 } else { 2.0 })) < 60_000);
        assert!(noise(steps(200, |step| if step % 2 == 0 { 1.0 } else { 2.0 })) > 500_000);
    }
}
