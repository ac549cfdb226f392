//! `status.steps`, the loss through repeated steps, and the warnings of the step clock.

use training_api::supervision::*;

use crate::fixture::*;
use crate::supervised::*;

/// A run with steps of half a second that resumed from `origin`, and has just made step `done`.
pub(crate) fn run(id: u32, origin: u32, done: u32, saved: Option<u32>) -> StepReport {
    let millis_since = |step: u32| (done - step) * 500;
    StepReport {
        run: id,
        count: done - origin,
        origin,
        done,
        micros_per_step: Some(500_000),
        first_age_millis: millis_since(origin + 1).into(),
        saved: saved.map(|step| SaveReport { step, age_millis: millis_since(step).into() }),
        unsaved_millis: millis_since(saved.unwrap_or(origin)),
        ..StepReport::default()
    }
}

fn timing(rank: i32, phases: PhaseMicros) -> RankTiming {
    let recent = StepWindow { steps: 20, median_micros: phases.iter().sum(), phases };
    RankTiming { rank, recent, at_first: phases, ..RankTiming::default() }
}

impl Scene {
    pub(crate) fn hear_steps(&mut self, pod: &str, report: StepReport) -> bool {
        self.hear_pulse(pod, Pulse { steps: Some(report), ..steps(0, 0) })
    }

    /// The step, the repeated steps and their seconds.
    fn loss(&self) -> (i64, i64, i64) {
        let (steps, spent) =
            self.status.steps.as_ref().zip(self.status.time_spent.as_ref()).expect("it has steps");
        (steps.done, steps.repeated, spent.repeated_seconds)
    }

    pub(crate) fn restart_in_place(&mut self) {
        self.fail_and_stop(&[(MASTER, None), (FIRST, failure(Cause::Error, 1, 1)), (SECOND, None)]);
        self.pods().iter().for_each(|pod| self.tell(pod, Phase::Stopped, None));
        self.wait(60);
    }

    fn warnings(&self) -> Vec<String> {
        self.status.warnings.iter().map(|it| format!("{}: {}", it.reason, it.message)).collect()
    }

    fn review_timings(&mut self) -> bool {
        let wakes = self.tracker.observed.review_timings();
        self.settle();
        wakes
    }
}

#[test]
fn steps_wake_no_job_and_are_stored_with_the_progress() {
    let mut scene = start(in_place());
    scene.hear_steps(MASTER, run(1, 0, 1, None));
    scene.wait(50);
    assert!(!scene.hear_steps(
        MASTER,
        StepReport { total: Some(900), saving_millis: 2600, ..run(1, 0, 101, Some(100)) }
    ));
    assert_eq!(scene.offer_turn(), Some("step 101/900, 0.5 s each"));
    let (steps, spent) = (scene.status.steps.clone().unwrap(), scene.status.time_spent.clone().unwrap());
    assert_eq!((steps.last_saved.map(|saved| saved.step), spent.saving_seconds), (Some(100), 3));

    // A new leader hears the same, a little later.
    let stored = scene.status.clone();
    scene.restart_operator();
    scene.wait(1);
    scene.hear_steps(
        MASTER,
        StepReport { total: Some(900), saving_millis: 2600, ..run(1, 0, 101, Some(100)) },
    );
    assert_eq!(scene.status, stored);
}

#[test]
fn the_steps_beyond_the_checkpoint_that_was_resumed_are_lost() {
    let loaded = |age_millis| StepReport { loaded_age_millis: Some(age_millis), ..run(2, 0, 1, None) };
    for (next, expected) in [
        (run(2, 100, 101, None), (101, 49, 25)),
        (run(2, 50, 51, None), (51, 99, 50)),
        (run(2, 0, 1, None), (1, 149, 75)),
        (run(2, 150, 151, None), (151, 0, 0)),
        (loaded(85_000), (101, 49, 25)),
        (loaded(9_000_000), (1, 149, 75)),
    ] {
        let mut scene = start(in_place().with("metadata.creationTimestamp", "2027-01-15T07:59:00Z"));
        scene.wait(70);
        scene.hear_steps(MASTER, run(1, 0, 140, Some(100)));
        // Only rank 0 saves, and its pod's last report is some steps old.
        scene.wait(5);
        scene.hear_steps(FIRST, StepReport { is_over: true, ..run(7, 0, 149, None) });
        scene.restart_in_place();
        scene.restart_operator();
        assert_eq!(scene.loss(), (149, 0, 0));
        for pod in [MASTER, FIRST] {
            scene.hear_steps(pod, StepReport { run: pod.len() as u32, ..next.clone() });
            assert_eq!(scene.loss(), expected, "{next:?}");
        }
    }
}

#[test]
fn a_launchers_own_restart_loses_steps_and_a_pod_that_joins_late_does_not() {
    let mut scene = start(in_place());
    scene.hear_steps(MASTER, run(1, 0, 30, Some(20)));
    scene.wait(2);
    scene.hear_steps(FIRST, run(2, 0, 1, None));
    assert_eq!(scene.loss(), (30, 0, 0));
    scene.wait(2);
    scene.hear_steps(MASTER, StepReport { is_over: true, ..run(1, 0, 38, Some(20)) });
    scene.hear_steps(FIRST, StepReport { is_over: true, ..run(2, 0, 5, None) });
    scene.wait(3);
    scene.hear_steps(MASTER, run(3, 20, 21, None));
    assert_eq!(scene.loss(), (21, 18, 9));
}

#[test]
fn a_slow_rank_costs_a_pass_only_when_it_is_found_and_is_named_with_its_line() {
    let mut scene = start(in_place());
    scene.change(FIRST, |pod| pod.node = "n7".into());
    let tell = |scene: &mut Scene, extra: u32, is_profiled: bool| {
        let wakes = [(MASTER, 0), (FIRST, 1), (SECOND, 2)].map(|(pod, rank)| {
            let [data, sync] = if rank == 1 { [extra, 0] } else { [0, extra] };
            let lines = vec![("read (data.py:5)".into(), 300), ("decode (data.py:88)".into(), data / 3)];
            let profiles =
                Vec::from_iter(is_profiled.then_some(Profile { rank, phase: StepPhase::Data, lines }));
            let timings = vec![timing(rank, [0, 0, 0, 400 + data, 200, 400, sync, 0])];
            scene.hear_pulse(pod, Pulse { timings, profiles, ..steps(0, 0) })
        });
        wakes.contains(&true) | scene.review_timings()
    };
    tell(&mut scene, 0, false);
    assert!(!tell(&mut scene, 30, false) && tell(&mut scene, 600, false));
    let order = scene.plan().requests.order.and_then(|order| order.profile);
    assert_eq!(
        (order, scene.warnings()),
        (Some(ProfileOrder { phase: StepPhase::Data, ranks: vec![1, 2] }), vec![])
    );
    tell(&mut scene, 600, true);
    let warning = "SlowRank: rank 1 on n7 takes 1.6 times as long as its peers, in its data phase, in decode (data.py:88)";
    assert_eq!(scene.warnings(), [warning]);
    scene.wait(60);
    assert!(tell(&mut scene, 0, true) && scene.warnings().is_empty());
}

#[test]
fn a_loss_that_stays_not_finite_is_a_warning_or_ends_the_job() {
    let diverge = |scene: &mut Scene| {
        for (pod, rank, since_step) in [(FIRST, 1, 120), (MASTER, 0, 121)] {
            scene.change(pod, |pod| pod.node = "n7".into());
            let not_finite = Some(NotFinite { since_step, quantity: Quantity::Loss, rank: Some(rank) });
            scene.hear_pulse(pod, Pulse { not_finite, ..steps(0, 0) });
        }
    };
    let order = |scene: &Scene| scene.plan().requests.order.map(|order| order.on_divergence);
    let message = "the loss of rank 1 on n7 has not been finite since step 120";

    let mut scene = start(in_place());
    diverge(&mut scene);
    assert_eq!(
        (scene.warnings(), order(&scene)),
        (vec![format!("NotFinite: {message}")], Some(OnDivergence::CarryOn))
    );
    [MASTER, FIRST].iter().for_each(|pod| _ = scene.hear_pulse(pod, steps(0, 0)));
    assert!(scene.warnings().is_empty());
    diverge(&mut scene);
    scene.fail(MASTER, 0);
    assert_eq!((scene.state(), scene.warnings().len()), ("Succeeded", 1));

    let spec = in_place().with("run.supervisor.checkpoint.timeoutSeconds", 9);
    let mut scene = start(spec.with("run.supervisor.divergence.action", "Fail"));
    assert_eq!(order(&scene), Some(OnDivergence::Hold));
    diverge(&mut scene);
    assert_eq!((scene.state(), scene.blamed()), ("Failed", (FIRST, Some(1), "NotFinite")));
    assert!(
        scene.message().ends_with(message) && order(&scene) == Some(OnDivergence::Kill),
        "{}",
        scene.message()
    );
}

#[test]
fn a_first_step_that_two_pods_date_differently_is_not_repeated() {
    let mut scene = start(in_place());
    scene.hear_steps(MASTER, StepReport { is_over: true, ..run(1, 0, 1, None) });
    scene.wait(1);
    scene.hear_steps(FIRST, run(2, 0, 1, None));
    scene.wait(30);
    scene.offer_turn();
    assert_eq!(scene.loss(), (1, 0, 0));
}
