//! Verdicts, deadlines, clean-up and the time to live.

use serde_json::json;
use training_api::JobStatus;
use training_api::Kind::*;
use training_plan::{RefusalCause, Settings};

use crate::fixture::*;

#[test]
#[rustfmt::skip]
fn each_kind_ends_by_its_own_rule() {
    let tf = |replicas| job(TensorFlow, replicas);
    let workers = || tf(&[("PS", 1), ("Worker", 2)]);
    let dynamic = || workers().with("spec.enableDynamicWorker", true);
    let all_workers = |spec: Spec| spec.with("spec.successPolicy", "AllWorkers");
    let cases: [(_, &[_], _); 19] = [
        (torch(), &[("master-0", 0)], "Succeeded"),
        (torch(), &[("worker-0", 0), ("worker-1", 0)], "Running"),
        (torch().restart("Never"), &[("master-0", 0), ("worker-0", 1)], "Succeeded"),
        (job(PyTorch, &[("Worker", 2)]), &[("worker-0", 0)], "Running"),
        (job(PyTorch, &[("Worker", 2)]).with("spec.elasticPolicy", json!({})), &[("worker-0", 1), ("worker-1", 0)], "Succeeded"),
        (workers(), &[("worker-0", 0)], "Succeeded"),
        (workers(), &[("worker-1", 0)], "Running"),
        (workers(), &[("ps-0", 1)], "Failed"),
        (all_workers(workers()), &[("worker-0", 0)], "Running"),
        (tf(&[("Chief", 1), ("Worker", 1)]), &[("worker-0", 0)], "Running"),
        (tf(&[("Evaluator", 1)]), &[("evaluator-0", 0)], "Succeeded"),
        (tf(&[("Worker", 1), ("Extra", 1)]), &[("extra-0", 1)], "Running"),
        (dynamic(), &[("worker-0", 1)], "Running"),
        (dynamic(), &[("worker-0", 1), ("worker-1", 0)], "Succeeded"),
        (dynamic(), &[("worker-0", 1), ("worker-1", 1)], "Failed"),
        (all_workers(dynamic()), &[("worker-0", 0), ("worker-1", 1)], "Failed"),
        (job(Paddle, &[("Master", 2), ("Worker", 1)]), &[("master-0", 0)], "Running"),
        (jax(2), &[("worker-0", 0), ("worker-1", 0)], "Succeeded"),
        (mpi(2), &[("launcher", 0)], "Succeeded"),
    ];
    for (spec, exits, expected) in cases {
        let mut scene = spec.start();
        exits.iter().for_each(|(pod, code)| scene.exit(&format!("j-{pod}"), *code));
        scene.decide();
        let ended = if expected == "Running" { "" } else { " !Running" };
        assert_eq!(scene.conditions(), format!("Created{ended} {expected}"), "{} {exits:?}", scene.spec.kind);
    }
}

#[test]
fn success_counts_running_pods_as_succeeded_and_is_final() {
    let mut scene = torch().start();
    scene.wait(5);
    scene.fail("j-master-0", 0);
    let status = scene.status.clone();
    assert_eq!(
        (status.replica_statuses["Worker"].succeeded, status.replica_statuses["Worker"].active),
        (2, 0)
    );
    assert_eq!(status.conditions[1].last_transition_time, status.completion_time);
    scene.fail("j-worker-0", 1);
    scene.edit("run.suspend", true);
    assert_eq!(scene.status, JobStatus { observed_generation: Some(2), ..status });
}

#[test]
fn an_xgboost_job_that_ends_unseen_still_shows_running() {
    let mut scene = job(XGBoost, &[("Master", 1)]).submit(Settings::default());
    scene.fail("j-master-0", 0);
    assert_eq!(scene.conditions(), "Created !Running Succeeded");
}

#[test]
fn a_finished_replica_is_remembered_without_its_pod() {
    let mut scene = jax(2).start();
    scene.exit("j-worker-1", 0);
    scene.delete("j-worker-1");
    scene.reap();
    assert_eq!((scene.pods().len(), &*scene.status.replica_statuses["Worker"].succeeded_indexes), (1, "1"));
    scene.fail("j-worker-0", 0);
    assert_eq!(scene.state(), "Succeeded");
}

#[test]
fn clean_up_follows_the_stored_verdict() {
    let cases = [
        ("None", "", ""),
        ("Running", "worker-0 worker-1", "worker-0 worker-1"),
        ("All", "master-0 worker-0 worker-1", "master-0 worker-0 worker-1"),
    ];
    for (policy, pods, services) in cases {
        let mut scene = torch().with("run.cleanPodPolicy", policy).start();
        scene.writes();
        scene.exit("j-master-0", 0);
        assert!(scene.plan().actions.is_empty());
        scene.settle();
        let writes = scene.writes();
        let deleted =
            |prefix| writes.iter().filter_map(|line| line.strip_prefix(prefix)).collect::<Vec<_>>().join(" ");
        assert_eq!((&*deleted("delete Pod j-"), &*deleted("delete Service j-")), (pods, services));
    }
}

#[test]
fn the_deadline_sets_a_timer_and_stops_the_pods_in_whatever_way_works() {
    let mut scene = torch().with("run.activeDeadlineSeconds", 60).submit(Settings::default());
    scene.run("j-master-0");
    scene.run("j-worker-0");
    scene.refusals.push(("stop Pod j-worker-0", RefusalCause::Quota));
    scene.wait(59);
    assert_eq!((scene.state(), scene.seconds_to_wake()), ("Running", Some(1)));
    scene.writes();
    scene.wait(1);
    assert_eq!(scene.writes(), ["stop Pod j-master-0", "delete Pod j-worker-1", "delete Pod j-worker-0"]);
    scene.fail("j-master-0", 143);
    assert_eq!((scene.state(), scene.status.replica_statuses["Master"].active), ("Failed", 0));
}

#[test]
fn pods_are_stopped_after_the_end_only_on_request() {
    let mut scene = job(PyTorch, &[("Master", 1), ("Worker", 1)]).start();
    scene.fail("j-master-0", 0);
    scene.writes();
    scene.wait(20);
    scene.edit("run.stopPodsAfterSeconds", 30);
    assert_eq!((scene.writes().len(), scene.seconds_to_wake()), (0, Some(10)));
    scene.wait(10);
    assert_eq!(scene.writes(), ["stop Pod j-worker-0"]);
}

#[test]
fn the_startup_deadline_applies_to_each_attempt_until_all_have_started() {
    let spec = jax(2).with("run.startupDeadlineSeconds", 10);
    let mut started = spec.clone().start();
    started.edit("R.Worker.replicas", 3);
    started.wait(100);
    assert_eq!(started.state(), "Running");

    let mut late = spec.clone().submit(Settings::default());
    late.run("j-worker-0");
    late.wait(10);
    assert!(late.state() == "Failed" && late.message().contains("j-worker-1"));

    let spec = spec.with("run.failurePolicy.restartScope", "Job").with("run.backoffLimit", 1);
    let mut retried = spec.submit(Settings::default());
    retried.wait(10);
    retried.reap();
    assert_eq!((retried.state(), retried.seconds_to_wake()), ("Restarting", Some(10)));
    retried.wait(10);
    assert_eq!(retried.state(), "Failed");
}

#[test]
fn a_job_that_ended_under_upstream_keeps_its_pods_and_still_expires() {
    let mut scene = jax(1).start();
    let failed = json!({"type": "Failed", "status": "True", "lastTransitionTime": scene.now});
    scene.status =
        serde_json::from_value(json!({"conditions": [failed], "replicaStatuses": {"Worker": {"active": 1}}}))
            .unwrap();
    scene.log.clear();
    scene.restart_operator();
    scene.edit("run", json!({"suspend": true, "ttlSecondsAfterFinished": 30}));
    assert_eq!((scene.log.len(), scene.seconds_to_wake()), (0, Some(30)));
    scene.wait(30);
    assert_eq!(scene.writes(), ["delete Job j"]);
}
