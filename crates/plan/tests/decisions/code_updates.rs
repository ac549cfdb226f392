//! New code for a running job.

use serde_json::json;
use training_api::code::CodeVersions;
use training_api::label;
use training_api::supervision::{Ability, Cause, Phase, Report, SaveState, Step};

use crate::fixture::*;
use crate::supervised::*;

fn send(scene: &mut Scene, version: &str) {
    scene.spec = scene.spec.clone().with("metadata.annotations", json!({label::CODE: version}));
    scene.settle();
}

fn versions(scene: &Scene) -> CodeVersions {
    scene.status.tracking.as_ref().and_then(|it| it.code.as_deref()).cloned().unwrap_or_default()
}

/// The supervisors hear the order to stop, and have stopped.
fn stop(scene: &mut Scene, failed: Option<&str>) {
    for (phase, ahead) in [(Phase::Running, 0), (Phase::Stopped, 1)] {
        for pod in scene.pods() {
            scene.hear(&pod, |report: &mut Report| {
                (report.phase, report.heard) = (phase, report.attempt + ahead);
                report.abilities = vec![Ability::UpdatesCode];
                report.failure = failure(Cause::Error, 1, 1).filter(|_| failed == Some(&pod));
            });
        }
    }
}

fn on_trial() -> Scene {
    let mut scene = start(in_place().with("run.backoffLimit", 0));
    send(&mut scene, "new:1");
    stop(&mut scene, None);
    assert_eq!(scene.deleted(), [""; 0]);
    scene
}

#[test]
fn new_code_starts_one_attempt_in_the_same_pods_and_is_no_failure() {
    let mut scene = on_trial();
    scene.restart_operator();
    assert_eq!((scene.order(), scene.plan().requests.order.unwrap().code), ((Step::Run, 1), "new:1".into()));
    assert_eq!(
        (scene.deleted().len(), scene.status.failures.len(), scene.restarts_and_epoch()),
        (0, 0, (0, 0))
    );
}

#[test]
fn code_that_fails_before_its_first_step_is_taken_back_for_free() {
    let mut scene = on_trial();
    stop(&mut scene, Some(FIRST));
    scene.wait(60);
    assert_eq!(
        (scene.status.attempt, scene.status.restarts, &*versions(&scene).running),
        (Some(2), Some(0), "")
    );
    assert!(
        scene.status.verdict().is_none()
            && scene.status.warnings.iter().any(|it| it.reason == "UpdateTakenBack")
    );
}

#[test]
fn after_its_first_step_a_failure_counts() {
    let mut scene = on_trial();
    scene.hear_pulse(FIRST, steps(1, 0));
    assert_eq!(versions(&scene).fallback, None);
    stop(&mut scene, Some(FIRST));
    assert_eq!(scene.state(), "Failed");
}

#[test]
fn a_supervisor_of_an_earlier_release_gets_the_code_in_a_new_pod() {
    let mut scene = start(in_place());
    send(&mut scene, "new:1");
    scene.pods().iter().for_each(|pod| scene.tell(pod, Phase::Stopped, None));
    assert_eq!((scene.deleted().len(), &*versions(&scene).running), (3, "new:1"));
}

#[test]
fn the_ranks_save_first() {
    let mut scene = start(in_place().with("run.supervisor.checkpoint", json!({})));
    scene.pods().iter().for_each(|pod| _ = scene.hear(pod, |report| report.save = Some(SaveState::NotAsked)));
    send(&mut scene, "new:1");
    assert!(scene.plan().requests.order.unwrap().save.is_some() && scene.status.attempt == Some(0));
}

#[test]
fn a_job_that_cannot_restart_in_place_gets_new_pods_and_nonsense_changes_nothing() {
    for (version, attempt) in [("new:2", 1), ("new:0", 0), ("new:99", 0), ("../x:1", 0), ("", 0)] {
        let mut scene = jax(1).start();
        send(&mut scene, version);
        assert_eq!((scene.status.attempt, scene.status.restarts), (Some(attempt), Some(0)), "{version}");
    }
}
