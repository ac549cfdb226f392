//! Restarts that users ask for.

use serde_json::json;
use training_api::label;
use training_api::supervision::SaveState;

use crate::fixture::*;
use crate::supervised::*;

fn ask(scene: &mut Scene, value: &str) {
    scene.spec = scene.spec.clone().with("metadata.annotations", json!({label::RESTART: value}));
    scene.settle();
}

#[test]
fn each_request_starts_one_attempt_at_once_and_for_free() {
    let mut scene = jax(2).with("run.backoffLimit", 0).start();
    for attempt in 1..4 {
        scene.wait(10);
        ask(&mut scene, &attempt.to_string());
        assert_eq!(scene.state(), "Restarting");
        scene.fail(FIRST, 143);
        scene.restart_operator();
        scene.reap();
        scene.run_all();
        assert_eq!((scene.state(), scene.status.attempt, scene.pods().len()), ("Running", Some(attempt), 2));
    }
    assert_eq!((scene.status.restarts, scene.status.failures.len()), (Some(0), 0));
}

#[test]
fn a_request_that_comes_with_the_job_or_in_a_suspension_stops_nothing_later() {
    let mut scene = jax(1).with("metadata.annotations", json!({label::RESTART: "copied"})).start();
    scene.edit("run.suspend", true);
    scene.reap();
    ask(&mut scene, "idle");
    scene.edit("run.suspend", false);
    scene.run_all();
    assert_eq!((scene.state(), scene.status.attempt), ("Running", Some(0)));
}

#[test]
fn a_request_waits_while_the_spec_is_invalid() {
    let mut scene = jax(1).start();
    scene.edit("R.Worker.main.image", "");
    ask(&mut scene, "now");
    assert_eq!(scene.status.attempt, Some(0));
    scene.edit("R.Worker.main.image", "train:2");
    assert_eq!(scene.status.attempt, Some(1));
}

#[test]
fn the_ranks_save_first() {
    let mut scene = start(with_command(jax(1)).with("run.supervisor.checkpoint", json!({})));
    scene.hear(FIRST, |report| report.save = Some(SaveState::NotAsked));
    ask(&mut scene, "now");
    assert!(scene.deleted().is_empty() && scene.plan().requests.order.unwrap().save.is_some());
    scene.fail(FIRST, 143);
    assert_eq!(scene.deleted(), [FIRST]);
}
