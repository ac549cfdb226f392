//! Restarts that a launcher makes by itself, and those that the operator makes in its place.

use serde_json::json;
use training_api::Kind;
use training_api::supervision::{Cause, Evidence, ProcessFailure, Survived};

use crate::fixture::*;
use crate::supervised::*;

fn elastic(least: i32) -> Spec {
    with_command(job(Kind::PyTorch, &[("Worker", 2)]))
        .with("run.failurePolicy.restartStrategy", "InPlace")
        .with("run.failurePolicy.avoidNodes", "Never")
        .with("spec.elasticPolicy", json!({"minReplicas": least, "maxReplicas": 2}))
}

/// Ranks that were started `started` seconds ago, and failed `failed` seconds ago.
fn survived(cause: Cause, rank: i32, started: u64, failed: u64) -> Survived {
    Survived {
        failure: failure(cause, rank, 1).expect("it is a failure"),
        age_millis: failed * 1000,
        start_age_millis: started * 1000,
    }
}

fn recorded(scene: &Scene) -> Vec<(Option<i32>, &str)> {
    assert!(scene.status.failures.iter().all(|it| !it.counted) && scene.status.attempt == Some(0));
    scene.status.failures.iter().filter(|it| it.survived).map(|it| (it.rank, &*it.reason)).collect()
}

#[test]
fn only_a_job_that_can_change_its_size_leaves_restarts_to_torchrun() {
    let is_left = |least| {
        elastic(least).rendered_with(&with_agent(), "Pod", FIRST).to_string().contains("--launcher-restarts")
    };
    assert_eq!([1, 2].map(is_left), [true, false]);
}

#[test]
fn as_many_restarts_are_free_as_torchrun_would_have_made() {
    let rule = json!([{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]);
    let mut scene = start(elastic(2).with("run.failurePolicy.rules", rule));
    let killed = ProcessFailure {
        cause: Cause::Signal,
        exit_code: 137,
        launcher_restarts: 2,
        ..ProcessFailure::default()
    };
    for (exit_code, restarts) in [(42, 0), (137, 0), (137, 1), (42, 1), (137, 1)] {
        scene.suffer(ProcessFailure { exit_code, ..killed.clone() }, Evidence::Steps);
        assert_eq!((scene.restarts_and_epoch(), scene.state()), ((restarts, 0), "Restarting"));
    }
    scene.suffer(ProcessFailure { exit_code: 42, ..killed }, Evidence::Steps);
    assert_eq!(scene.state(), "Failed");
}

#[test]
fn each_restart_of_the_launcher_is_recorded_once_with_its_first_cause() {
    let mut scene = start(elastic(1));
    scene.hear(FIRST, |report| report.survived = vec![survived(Cause::LostPeer, 0, 100, 21)]);
    scene.hear(SECOND, |report| report.survived = vec![survived(Cause::Error, 1, 100, 20)]);
    scene.wait(1);
    assert_eq!((recorded(&scene), scene.state()), (vec![(Some(1), "Error")], "Running"));

    scene.restart_operator();
    scene.hear(SECOND, |report| {
        report.survived = vec![survived(Cause::Error, 1, 101, 21), survived(Cause::Stopped, 1, 9, 2)]
    });
    scene.hear(FIRST, |report| {
        report.survived = vec![survived(Cause::LostPeer, 0, 101, 22), survived(Cause::Signal, 0, 9, 3)]
    });
    scene.wait(20);
    assert_eq!(recorded(&scene), [(Some(1), "Error"), (Some(0), "Error")]);
}

#[test]
fn a_lost_peer_is_recorded_only_if_nothing_explains_it() {
    for (is_pod_deleted, expected) in [(false, vec![(Some(0), "LostPeer")]), (true, vec![])] {
        let free =
            json!({"restartScope": "Pod", "rules": [{"action": "RestartPod", "ignoreBackoffLimit": true}]});
        let mut scene = start(elastic(1).with("run.failurePolicy", free).with("run.supervisor", json!({})));
        is_pod_deleted.then(|| scene.delete(SECOND));
        scene.wait(5);
        scene.hear(FIRST, |report| report.survived = vec![survived(Cause::LostPeer, 0, 100, 4)]);
        scene.wait(9);
        assert_eq!(recorded(&scene), []);
        scene.wait(1);
        assert_eq!(recorded(&scene), expected);
    }
}

#[test]
fn a_job_that_succeeds_at_once_still_tells_of_it() {
    let mut scene = start(with_command(torch()).with("run.supervisor", json!({})));
    scene.hear(MASTER, |report| report.survived = vec![survived(Cause::Error, 0, 9, 0)]);
    scene.exit(MASTER, 0);
    scene.settle();
    assert_eq!((scene.state(), recorded(&scene)), ("Succeeded", vec![(Some(0), "Error")]));
}
