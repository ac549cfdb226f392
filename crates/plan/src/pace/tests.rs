use proptest::prelude::*;
use training_api::supervision::StepPhase::*;

use super::*;

/// Milliseconds of a healthy step, in the order of the phases.
const USUAL: [u32; 8] = [0, 10, 0, 10, 30, 50, 5, 0];

fn timing(rank: i32, extra: &[(StepPhase, u32)]) -> RankTiming {
    let mut phases = USUAL.map(|millis| millis * 1000);
    let at_first = phases;
    extra.iter().for_each(|(phase, millis)| phases[*phase as usize] += millis * 1000);
    let recent = StepWindow { steps: 20, median_micros: phases.iter().sum(), phases };
    RankTiming { rank, recent, at_first, ..RankTiming::default() }
}

/// One rank takes `millis` longer in `phase`, and its peers wait for it in `waits_in`.
fn job(size: i32, slow: i32, phase: StepPhase, waits_in: StepPhase, millis: u32) -> Vec<RankTiming> {
    (0..size).map(|rank| timing(rank, &[(if rank == slow { phase } else { waits_in }, millis)])).collect()
}

fn find(timings: &[RankTiming], known: Option<Slowdown>) -> Option<Slowdown> {
    find_slowdown(&Vec::from_iter(timings), known)
}

fn culprit(timings: &[RankTiming]) -> Option<(i32, StepPhase)> {
    find(timings, None).map(|found| (found.subject().1[0], found.subject().0))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn the_slow_rank_is_found_in_whichever_later_phase_its_peers_wait(
        size in 2..200, slow in 0..200, phase in 0..6_usize, later in 0..6_usize, millis in 20..300_u32,
    ) {
        let (slow, waits_in) = (slow % size, StepPhase::ALL[phase + 1 + later % (6 - phase)]);
        let timings = job(size, slow, StepPhase::ALL[phase], waits_in, millis);
        let Some(Slowdown::SlowRank { rank, peer, phase: found, ratio }) = find(&timings, None) else {
            panic!("no rank is slow");
        };
        prop_assert_eq!((rank, found as usize, peer == slow), (slow, phase, false));
        prop_assert!((ratio - (1.0 + f64::from(millis) / 100.0)).abs() < 0.001, "{ratio}");
    }

    #[test]
    fn no_figures_cause_a_panic_or_a_ratio_that_is_no_number(figures in prop::collection::vec(any::<([u32; 8], [u32; 6], u32, bool)>(), 0..5)) {
        let timings = Vec::from_iter(figures.into_iter().map(|(phases, noise, median_micros, is_pipeline_stage)| {
            let recent = StepWindow { steps: median_micros % 3, median_micros, phases };
            RankTiming { recent, noise, longer: is_pipeline_stage.then_some(recent), is_pipeline_stage, ..RankTiming::default() }
        }));
        find(&timings, None);
        prop_assert!(excesses(&Vec::from_iter(&timings), None).iter().all(|excess| excess.ratio.is_finite()));
    }
}

#[test]
fn a_job_that_slows_down_as_a_whole_blames_no_rank_whose_figures_come_first() {
    assert_eq!(culprit(&[timing(0, &[]), timing(1, &[(Forward, 60)]), timing(2, &[])]), None);
}

#[test]
fn a_rank_that_waits_for_the_slow_one_before_the_others_do_is_not_blamed() {
    let mut timings = job(4, 2, Data, Sync, 20);
    timings[0] = timing(0, &[(Forward, 21)]);
    assert_eq!(culprit(&timings), Some((2, Data)));
}

#[test]
fn rank_0_may_log_as_it_always_has() {
    let mut timings = job(4, 0, Other, Sync, 30);
    assert_eq!(culprit(&timings), Some((0, Other)));
    timings.iter_mut().for_each(|timing| timing.at_first = timing.recent.phases);
    assert_eq!(culprit(&timings), None);
    assert_eq!(culprit(&job(4, 0, Saving, Sync, 300)), None);
}

#[test]
fn a_stage_of_a_pipeline_is_compared_with_its_own_past() {
    let mut timings = job(4, 3, Backward, Forward, 40);
    timings[0].is_pipeline_stage = true;
    assert_eq!(culprit(&timings), Some((3, Backward)));
    timings.iter_mut().for_each(|timing| timing.at_first = timing.recent.phases);
    assert_eq!(culprit(&timings), None);
}

#[test]
fn among_noisy_ranks_it_takes_the_longer_window_and_a_cure_shows_at_once() {
    let mut timings = job(4, 2, Forward, Sync, 20);
    timings.iter_mut().for_each(|timing| timing.noise = [15_000; 6]);
    assert_eq!(culprit(&timings), None);
    timings.iter_mut().for_each(|timing| timing.longer = Some(StepWindow { steps: 200, ..timing.recent }));
    assert_eq!(culprit(&timings), Some((2, Forward)));
    timings.iter_mut().for_each(|it| (it.recent, it.noise) = (timing(0, &[]).recent, [1000; 6]));
    assert_eq!(culprit(&timings), None);
}

#[test]
fn a_finding_outlasts_a_small_recovery() {
    let known = find(&job(4, 2, Data, Sync, 20), None);
    let milder = job(4, 2, Data, Sync, 10);
    assert_eq!(
        (find(&milder, None), find(&milder, known).map(|it| it.subject())),
        (None, Some((Data, vec![2, 1])))
    );
    assert_eq!(find(&job(4, 2, Data, Sync, 5), known), None);
}

#[test]
fn a_job_waits_for_its_data_if_its_typical_rank_does() {
    let waiting = |millis| [timing(0, &[(Data, millis)]), timing(1, &[(Data, millis)])];
    assert_eq!(find(&waiting(60), None), None);
    assert_eq!(find(&waiting(275), None), Some(Slowdown::WaitingForData { rank: 0, share: 0.75 }));
    assert_eq!(find(&waiting(275)[..1], None), find(&waiting(275), None));
    let in_bursts =
        RankTiming { longer: Some(waiting(275)[0].recent), noise: [900_000; 6], ..timing(0, &[]) };
    assert_eq!(find(&[in_bursts], None), find(&waiting(275), None));
}
