//! Saving before a suspension, the loss of a pod and the deadline.

use serde_json::json;
use training_api::supervision::{Cause, Phase, SaveState};

use crate::fixture::*;
use crate::supervised::*;

const PODS: [&str; 3] = [MASTER, FIRST, SECOND];

fn saver(spec: Spec) -> Scene {
    let mut scene = spec.with("run.supervisor.checkpoint.timeoutSeconds", 100).submit(with_agent());
    scene.run_all();
    PODS.iter().for_each(|pod| _ = scene.hear(pod, |report| report.save = Some(SaveState::NotAsked)));
    scene.writes();
    scene
}

impl Scene {
    fn asks_to_save(&self) -> bool {
        self.plan().requests.order.is_some_and(|order| order.save.is_some())
    }

    fn has_saved(&mut self, pod: &str) {
        self.hear(pod, |report| (report.phase, report.save) = (Phase::Stopped, Some(SaveState::Asked)));
    }

    fn active(&self) -> i32 {
        self.status.replica_statuses.values().map(|counts| counts.active).sum()
    }
}

#[test]
fn the_grace_period_covers_the_save_and_a_pattern_reaches_the_supervisor_as_it_is() {
    for (own, expected) in [(None, 130), (Some(5), 130), (Some(900), 900)] {
        let supervisor = json!({"checkpoint": {"signal": "SIGUSR1"}, "stall": {"progressPattern": "$(A)$"}});
        let spec = in_place()
            .with("run.supervisor", supervisor)
            .with("R.Master.pod.terminationGracePeriodSeconds", own);
        let pod = spec.rendered_with(&with_agent(), "Pod", MASTER);
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], expected);
        let flags = r#""--progress-pattern=$$(A)$$","--save-timeout=120","--save-signal=SIGUSR1""#;
        assert!(pod.to_string().contains(flags), "{pod}");
    }
}

#[test]
fn a_suspended_job_keeps_its_pods_and_stays_active_until_all_have_saved_or_their_time_is_up() {
    for is_in_time in [true, false] {
        let mut scene = saver(with_command(torch()));
        scene.edit("run.suspend", true);
        assert!(scene.asks_to_save() && scene.state() == "Suspended");
        scene.has_saved(MASTER);
        scene.has_saved(FIRST);
        scene.wait(109);
        assert_eq!((scene.writes(), scene.active()), (vec![], 3));
        if is_in_time {
            scene.has_saved(SECOND)
        } else {
            scene.wait(1)
        }
        assert_eq!((scene.deleted().len(), scene.active()), (3, 0));
        scene.reap();
        assert!(scene.status.tracking.is_some_and(|tracking| tracking.saving.is_none()));
    }
}

#[test]
fn a_pod_that_cannot_hear_the_order_is_told_by_its_deletion() {
    let mut scene = saver(in_place());
    scene.disconnect(FIRST);
    scene.edit("run.suspend", true);
    assert_eq!((scene.deleted(), scene.active()), (vec![FIRST.to_string()], 3));
}

#[test]
fn the_loss_of_one_pod_has_all_save_and_then_all_restart() {
    let mut scene = saver(with_command(torch()).restart("OnFailure"));
    scene.delete(FIRST);
    scene.wait(50);
    assert!(scene.asks_to_save() && scene.writes().is_empty() && scene.status.failures.is_empty());
    PODS.iter().for_each(|pod| scene.has_saved(pod));
    assert_eq!((scene.deleted().len(), scene.blamed().0, scene.status.attempt), (2, FIRST, Some(1)));
}

#[test]
fn nothing_is_saved_after_a_crash() {
    let mut scene = saver(in_place());
    scene.tell(MASTER, Phase::Running, failure(Cause::Error, 0, 1));
    scene.delete(FIRST);
    scene.settle();
    assert!(!scene.asks_to_save());
    scene.edit("run.suspend", true);
    assert_eq!((scene.asks_to_save(), scene.active()), (false, 0));
}

#[test]
fn a_save_before_the_deadline_ends_the_job_unless_the_deadline_has_been_moved() {
    for (deadline, state) in [(1000, "Failed"), (5000, "Restarting")] {
        let mut scene = saver(with_command(torch()).with("run.activeDeadlineSeconds", 1000));
        assert_eq!(scene.seconds_to_wake(), Some(900));
        scene.wait(900);
        assert!(scene.asks_to_save());
        scene.edit("run.activeDeadlineSeconds", deadline);
        PODS.iter().for_each(|pod| scene.has_saved(pod));
        assert_eq!((scene.state(), scene.status.restarts), (state, Some(0)));
    }
}
