//! Starting, scaling, suspending and explaining a job.

use serde_json::{Value, json};
use training_api::Kind::*;
use training_api::ServiceMode;
use training_plan::{Container, ContainerRole, Lane, Phase, Pod, RefusalCause, Settings, Transition};

use crate::fixture::*;

#[test]
fn a_new_job_needs_no_status_write_before_its_creates() {
    let plan = torch().stored(Settings::default()).plan();
    assert!(plan.actions.count() == 6 && !plan.status.unwrap().must_precede_actions);
}

#[test]
fn creates_that_no_watch_has_shown_are_not_sent_again() {
    let mut scene = torch().stored(Settings::default());
    scene.tracker.saw_job(scene.job(), true, scene.now);
    scene.tracker.pass(&scene.cluster, scene.now);
    assert_eq!(std::iter::from_fn(|| scene.tracker.next_write(Lane::Other, scene.now)).count(), 6);
    assert!(scene.plan().actions.is_empty());
}

#[test]
fn running_follows_the_leader_or_all_replicas() {
    for (when, with_leader) in [("Leader", "Running"), ("AllReplicas", "Created")] {
        let mut scene = torch().with("run.runningWhen", when).submit(Settings::default());
        scene.run("j-master-0");
        scene.settle();
        assert_eq!((scene.state(), scene.status.ready.as_deref()), (with_leader, Some("1/3")));
        assert_eq!(scene.status.replica_statuses["Worker"].pending, 2);
        scene.run_all();
        assert_eq!(scene.conditions(), "Created Running");
    }
}

#[test]
fn scaling_down_is_no_failure_and_fills_no_gap() {
    let mut scene = job(TensorFlow, &[("PS", 0), ("Worker", 5)]).start();
    scene.edit("R.Worker.replicas", 2);
    assert_eq!(scene.status.replica_statuses["Worker"].terminating, 3);
    scene.tracker.observed.lost_pod(scene.pod("j-worker-2"));
    scene.fail("j-worker-3", 143);
    assert_eq!((scene.state(), scene.pods().len()), ("Running", 4));
    scene.edit("R.Worker.replicas", 4);
    scene.reap();
    assert_eq!((scene.state(), scene.pods().len(), scene.status.restarts), ("Running", 4, Some(0)));
}

#[test]
fn a_removed_worker_that_exits_0_is_no_success() {
    let mut scene = job(PyTorch, &[("Worker", 3)]).with("spec.elasticPolicy", json!({})).start();
    scene.edit("R.Worker.replicas", 2);
    scene.fail("j-worker-2", 0);
    assert_eq!(scene.state(), "Running");
    scene.edit("R.Worker.replicas", 0);
    scene.reap();
    assert!(scene.status.verdict().is_none() && scene.tracker.observed.is_empty());
}

#[test]
fn a_type_that_leaves_the_spec_loses_its_pods_and_counts() {
    let mut scene = torch().start();
    scene.writes();
    scene.edit("R", job(PyTorch, &[("Master", 1)]).object["spec"]["pytorchReplicaSpecs"].clone());
    assert_eq!(
        scene.writes(),
        [
            "delete Pod j-worker-0",
            "delete Pod j-worker-1",
            "delete Service j-worker-0",
            "delete Service j-worker-1"
        ]
    );
    assert!(!scene.status.replica_statuses.contains_key("Worker"));
}

#[test]
fn suspension_removes_everything_and_resuming_waits_for_that() {
    let mut scene = jax(2).with("run.activeDeadlineSeconds", 60).start();
    scene.exit("j-worker-0", 0);
    scene.wait(50);
    scene.edit("run.suspend", true);
    assert_eq!(
        (&*scene.conditions(), scene.status.replica_statuses["Worker"].active),
        ("Created !Running Suspended", 0)
    );
    scene.wait(50);
    scene.tracker.observed.lost_pod(scene.pod("j-worker-0"));
    scene.edit("run.suspend", false);
    scene.fail("j-worker-1", 143);
    assert_eq!(scene.pods(), ["j-worker-1"]);
    scene.wait(100);
    scene.reap();
    assert_eq!(scene.seconds_to_wake(), Some(60));
    scene.run_all();
    assert_eq!((&*scene.conditions(), scene.pods().len()), ("Created !Suspended Running", 2));
    assert_eq!(scene.events.iter().filter(|event| event.reason == "JAXJobSuspended").count(), 1);
}

#[test]
fn a_changed_template_replaces_only_pods_that_never_started() {
    let mut scene = jax(2).submit(Settings::default());
    scene.run("j-worker-0");
    scene.writes();
    scene.edit("R.Worker.main.image", "train:2");
    scene.reap();
    assert_eq!(scene.writes(), ["delete Pod j-worker-1", "create Pod j-worker-1"]);
    assert_eq!((scene.state(), scene.status.restarts), ("Running", Some(0)));
}

#[test]
fn upstreams_pods_are_taken_over_as_they_are() {
    let shared = Settings { default_service_mode: ServiceMode::Shared, ..Settings::default() };
    let mut scene = jax(2).stored(shared);
    let stored =
        json!({"conditions": [{"type": "Running", "status": "True"}, {"type": "Created", "status": "True"}]});
    scene.status = serde_json::from_value(stored).unwrap();
    scene.tracker.observed.saw_pod(own_pod("j-worker-0", "a"));
    // This one dates from before a rollback.
    scene.tracker.observed.saw_pod(Pod { epoch: Some(2), ..own_pod("j-worker-1", "b") });
    scene.settle();
    assert_eq!(scene.writes(), ["create Service j-worker-0", "create Service j-worker-1"]);
    assert_eq!((&*scene.conditions(), &*scene.transitions), ("Created Running", &[][..]));
}

#[test]
fn a_job_that_is_delegated_or_being_deleted_is_left_alone() {
    let cases = [
        jax(1).with("run.managedBy", "kueue.x-k8s.io/multikueue"),
        mpi(1).with("run.managedBy", ""),
        jax(1).with("metadata.deletionTimestamp", "2026-01-01T00:00:00Z"),
    ];
    for spec in cases {
        assert_eq!(spec.submit(Settings::default()).log, [""; 0]);
    }
}

#[test]
fn an_invalid_job_fails_unless_it_has_had_pods() {
    let never_ran = jax(1).with("R.Worker.template", Value::Null).submit(Settings::default());
    assert_eq!(never_ran.status.verdict().unwrap().reason, "JAXJobFailedValidation");

    let mut scene = jax(2).start();
    scene.writes();
    for replicas in [i32::MAX, -1] {
        scene.edit("R.Worker.replicas", replicas);
        assert_eq!((scene.writes().len(), scene.blocked()), (0, "InvalidSpec"));
    }
    scene.edit("run.suspend", true);
    assert_eq!((scene.writes().len(), scene.state()), (4, "Suspended"));
}

#[test]
fn a_stored_job_runs_in_spite_of_what_only_admission_minds() {
    let mut scene = job(PyTorch, &[("master", 1), ("worker", 1)]).with("run.cleanPodPolicy", "none").start();
    scene.writes();
    scene.fail("j-master-0", 0);
    assert_eq!((scene.writes().len(), scene.status.replica_statuses["Master"].succeeded), (0, 1));
}

#[test]
fn refused_creates_show_in_status_and_are_retried_ever_more_slowly() {
    for (cause, reason) in [(RefusalCause::Quota, "QuotaExceeded"), (RefusalCause::Rejected, "PodRejected")] {
        let mut scene = torch().stored(Settings::default());
        scene.refusals.push(("create Pod j-worker", cause));
        scene.settle();
        assert!(scene.blocked() == reason && scene.status.start_time.is_some());
        let waits = [10; 7].map(|seconds| {
            scene.wait(seconds);
            scene.seconds_to_wake().unwrap()
        });
        assert_eq!(waits, [0, 1, 2, 4, 8, 10, 10]);
        assert_eq!(scene.events.iter().filter(|event| event.reason == reason).count(), 1);
        scene.fail("j-master-0", 0);
        assert_eq!((scene.state(), scene.blocked()), ("Succeeded", ""));
    }
}

#[test]
fn what_keeps_a_pod_from_starting_shows_until_it_starts() {
    let cases = [
        ("ImagePullBackOff", "ImagePull"),
        ("InvalidImageName", "ImagePull"),
        ("CreateContainerConfigError", "ContainerConfig"),
    ];
    for (waiting, reason) in cases {
        let mut scene = jax(2).submit(Settings::default());
        scene.mark("j-worker-0", "PodScheduled", "False", "Unschedulable");
        scene.settle();
        assert_eq!(scene.blocked(), "Unschedulable");
        let waiting = Some((waiting.into(), "the cause".into()));
        scene.report(
            "j-worker-1",
            vec![Container {
                name: "fetch".into(),
                role: ContainerRole::Init,
                waiting,
                ..Container::default()
            }],
        );
        scene.settle();
        let message = scene.status.blocked.clone().unwrap().message;
        assert!(
            scene.blocked() == reason && message.contains("j-worker-1") && message.contains("the cause"),
            "{message}"
        );
        scene
            .pods()
            .iter()
            .for_each(|pod| scene.change(pod, |pod| (pod.trouble, pod.phase) = (None, Phase::Running)));
        scene.settle();
        assert_eq!(scene.blocked(), "");
    }
}

#[test]
fn transitions_are_counted_once() {
    let mut scene = jax(1).restart("ExitCode").submit(Settings::default());
    scene.wait(3);
    scene.run_all();
    scene.fail("j-worker-0", 137);
    scene.reap();
    scene.wait(5);
    scene.run_all();
    scene.fail("j-worker-0", 1);
    scene.wait(5);
    let seconds = jiff::SignedDuration::from_secs;
    use Transition::*;
    assert_eq!(
        scene.transitions,
        [
            Created,
            AllStarted(seconds(3)),
            Restarted { cause: training_plan::RestartCause::Error },
            Recovered(seconds(5)),
            Failed
        ]
    );
}

#[test]
fn a_first_status_waits_ten_seconds_for_the_jobs_turn_and_then_one_for_its_pods() {
    let mut scene = jax(2).stored(Settings::default());
    scene.tracker.saw_job(scene.job(), true, scene.now);
    let seconds_to_status = |scene: &mut Scene| {
        let step = scene.tracker.pass(&scene.cluster, scene.now);
        assert!(step.store.is_none());
        step.requests.wake_at.unwrap().duration_since(scene.now).as_secs()
    };
    assert_eq!(seconds_to_status(&mut scene), 10);
    scene.now += jiff::SignedDuration::from_secs(4);
    assert_eq!(seconds_to_status(&mut scene), 6);
    scene.tracker.next_write(training_plan::Lane::Other, scene.now).unwrap();
    assert_eq!(seconds_to_status(&mut scene), 1);
}
