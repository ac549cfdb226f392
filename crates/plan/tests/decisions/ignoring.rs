//! The action `Ignore`.

use serde_json::json;
use training_api::Kind;
use training_api::supervision::{Cause, Phase, Step};

use crate::fixture::*;
use crate::supervised::*;

fn ignoring(spec: Spec) -> Spec {
    spec.with("run.failurePolicy.rules", json!([{"action": "Ignore", "replicaTypes": ["Worker"]}]))
}

#[test]
fn the_job_goes_on_without_the_replica_and_can_succeed() {
    for spec in [jax(2), job(Kind::TensorFlow, &[("Worker", 2)])] {
        let mut scene = ignoring(spec).start();
        scene.fail(FIRST, 1);
        scene.reap();
        scene.restart_operator();
        scene.wait(600);
        assert_eq!(
            (scene.state(), scene.pods(), scene.status.restarts),
            ("Running", vec![SECOND.into()], Some(0))
        );
        assert_eq!((scene.status.replica_statuses["Worker"].failed, scene.status.failures.len()), (1, 1));
        scene.fail(SECOND, 0);
        assert_eq!(scene.state(), "Succeeded");
    }
}

#[test]
fn it_fails_past_the_limit_below_its_minimum_or_with_nobody_left() {
    let elastic = job(Kind::PyTorch, &[("Worker", 3)]).with("spec.elasticPolicy.minReplicas", 2);
    for (spec, ignored, why) in [
        (jax(4).with("run.failurePolicy.maxIgnoredFailures", 2), 2, "maxIgnoredFailures of 2"),
        (jax(4).with("run.failurePolicy.maxIgnoredFailures", 0), 0, "maxIgnoredFailures of 0"),
        (elastic, 1, "needs at least 2 replicas"),
        (mpi(2), 0, "needs at least 3 replicas"),
        (jax(2), 1, "no replica is left"),
    ] {
        let mut scene = ignoring(spec).start();
        for index in 0..=ignored {
            assert_eq!(scene.state(), "Running", "{why}");
            scene.fail(&format!("j-worker-{index}"), 1);
        }
        assert!(scene.state() == "Failed" && scene.message().contains(why), "{}", scene.message());
    }
}

#[test]
fn a_restart_in_place_waits_for_a_new_pod_of_the_replica_that_was_ignored() {
    let mut scene = start(ignoring(in_place()));
    scene.tell(FIRST, Phase::Stopped, failure(Cause::Error, 1, 1));
    assert_eq!((scene.deleted(), scene.order()), (vec![FIRST.into()], (Step::Run, 0)));
    scene.reap();
    scene.fail_and_stop(&[(MASTER, failure(Cause::Error, 0, 1)), (SECOND, None)]);
    assert_eq!((scene.order(), scene.pods().len()), ((Step::Prepare, 1), 3));
    scene.run_all();
    assert_eq!(scene.order(), (Step::Run, 1));
}
