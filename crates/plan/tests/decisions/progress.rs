//! `status.trainerStatus` and `status.timeSpent`.

use jiff::Timestamp;
use training_api::supervision::{Awaited, Cause, Phase, Pulse, TrainerReport};
use training_api::{Activity, TrainerStatus};

use crate::fixture::*;
use crate::supervised::*;

fn post(percentage: i32) -> Pulse {
    let status = TrainerStatus {
        progress_percentage: Some(percentage),
        estimated_remaining_seconds: Some(90),
        ..TrainerStatus::default()
    };
    Pulse { trainer: Some(TrainerReport { status, age_millis: 0 }), ..steps(0, 0) }
}

impl Scene {
    /// What the controller does every second.
    pub(crate) fn offer_turn(&mut self) -> Option<&str> {
        if self.tracker.progress_awaits_turn(self.now).is_some() {
            self.tracker.give_progress_its_turn();
        }
        self.settle();
        self.status.progress.as_deref()
    }

    /// Queued, starting, training, stalled and recovering.
    fn time(&self) -> [i64; 5] {
        self.status.time_spent.as_ref().expect("time is counted").totals(self.now)
    }
}

#[test]
fn progress_wakes_no_job_and_is_stored_every_30_seconds_and_at_the_end() {
    let mut scene = start(in_place());
    scene.hear_pulse(MASTER, post(1));
    scene.wait(1);
    assert_eq!(scene.offer_turn(), Some("1%, 1m30s left"));
    scene.wait(29);
    assert!(!scene.hear_pulse(MASTER, post(2)));
    assert_eq!(scene.offer_turn(), Some("1%, 1m30s left"));
    scene.wait(1);
    assert_eq!(scene.offer_turn(), Some("2%, 1m30s left"));
    scene.hear_pulse(MASTER, post(100));
    scene.fail(MASTER, 0);
    assert_eq!((scene.state(), scene.status.progress.as_deref()), ("Succeeded", Some("100%")));
}

#[test]
fn time_adds_up_to_the_age_and_costs_no_write_of_its_own() {
    let created = Timestamp::constant(1_800_000_000 - 7, 0);
    let spec = torch().with("run.failurePolicy.restartScope", "Job").with("run.suspend", true);
    let mut scene = spec.with("metadata.creationTimestamp", created.to_string()).submit(with_agent());
    scene.edit("run.suspend", false);
    scene.wait(20);
    scene.run_all();
    scene.log.clear();
    scene.wait(1000);
    scene.restart_operator();
    scene.wait(1000);
    assert_eq!((scene.time(), scene.log.len()), ([7, 20, 2000, 0, 0], 0));
    scene.exit(FIRST, 1);
    scene.wait(3);
    scene.reap();
    scene.wait(8);
    scene.run_all();
    scene.wait(5);
    scene.fail(MASTER, 0);
    scene.wait(999);
    assert_eq!(scene.time(), [7, 20, 2005, 0, 11]);
    assert!(scene.status.time_spent.is_some_and(|spent| spent.lower_bound && spent.activity.is_none()));
}

#[test]
fn the_programs_steps_date_the_start_the_loss_and_the_recovery() {
    let mut scene = start(in_place().with("run.supervisor.stall.progressPattern", "step"));
    let activity = |scene: &Scene| scene.status.time_spent.as_ref().and_then(|spent| spent.activity);
    scene.wait(42);
    scene.hear_pulse(MASTER, steps(2, 0));
    assert_eq!(scene.time(), [0, 40, 2, 0, 0]);

    // The last step comes a minute before anything fails.
    scene.wait(160);
    scene.tell(FIRST, Phase::Running, failure(Cause::Error, 1, 1));
    for (pod, pulse) in [(MASTER, steps(162, 60)), (SECOND, Pulse::default()), (FIRST, Pulse::default())] {
        scene.hear(pod, |report| {
            (report.heard, report.phase, report.pulse) = (1, Phase::Stopped, pulse);
        });
    }
    [MASTER, FIRST, SECOND].iter().for_each(|pod| _ = scene.hear_pulse(pod, Pulse::default()));
    scene.wait(30);
    assert_eq!((scene.state(), activity(&scene)), ("Running", Some(Activity::Recovering)));
    scene.hear_pulse(MASTER, steps(1, 0));
    assert_eq!(scene.time(), [0, 40, 103, 0, 89]);
    assert!(scene.status.time_spent.is_some_and(|spent| !spent.lower_bound));
}

#[test]
fn a_program_that_is_setting_up_does_not_train_unless_it_never_shows_a_step() {
    for (seconds, makes_step, expected) in
        [(300, false, [0, 300, 0, 0, 0]), (300, true, [0, 300, 0, 0, 0]), (1800, false, [0, 0, 1800, 0, 0])]
    {
        let mut scene = start(in_place());
        scene.hear_pulse(MASTER, Pulse { awaits: Some(Awaited::Setup), ..Pulse::default() });
        scene.wait(seconds);
        makes_step.then(|| scene.hear_pulse(MASTER, steps(0, 0)));
        let is_training = scene.status.time_spent.as_ref().unwrap().activity == Some(Activity::Training);
        assert_eq!((scene.time(), is_training), (expected, makes_step || seconds == 1800));
    }
}

#[test]
fn a_restart_takes_the_last_attempts_progress_away() {
    let mut scene = start(in_place());
    scene.hear_pulse(MASTER, post(40));
    assert!(scene.offer_turn().is_some());
    scene.fail_and_stop(&[(MASTER, None), (FIRST, failure(Cause::Error, 1, 1)), (SECOND, None)]);
    scene.pods().iter().for_each(|pod| scene.tell(pod, Phase::Stopped, None));
    scene.wait(60);
    assert_eq!((scene.status.attempt, scene.offer_turn()), (Some(1), None));
}
