//! Status names whatever holds a job up, keeps the cause of a restart, and owns up to edits that do not run.

use serde_json::json;
use training_plan::{Container, Phase, PodEvent, RefusalCause, Settings, outline, review};

use crate::fixture::*;

fn assert_blocked(scene: &Scene, reason: &str, words: &[&str]) {
    let message = scene.status.blocked.as_ref().map_or("", |blocked| &blocked.message);
    assert!(
        scene.blocked() == reason && words.iter().all(|word| message.contains(word)),
        "{:?}",
        scene.status.blocked
    );
}

#[test]
fn a_crash_loop_shows_its_pod_its_restarts_and_its_last_exit() {
    let mut scene = torch().start();
    let waiting = Some(("CrashLoopBackOff".into(), "back-off 5m0s".into()));
    let looping = Container { restarts: 9, previous_exit: Some(scene.exit_with(2)), waiting, ..scene.main() };
    scene.report("j-worker-1", vec![looping.clone()]);
    scene.settle();
    assert_blocked(&scene, "CrashLoop", &["j-worker-1", "9 times", "code 2", "the log's end"]);
    scene.wait(30);
    assert_eq!((scene.status.container_restarts, scene.logs_read.len()), (9, 1));
    scene.report("j-worker-1", vec![Container { waiting: None, ..looping }]);
    scene.settle();
    assert_eq!((scene.blocked(), scene.status.container_restarts), ("", 9));
}

#[test]
fn a_pod_that_does_not_start_is_explained_by_its_latest_event() {
    for (event, seconds, expected) in [
        ("FailedMount", 0, "VolumeMount"),
        ("FailedCreatePodSandBox", 0, "PodSandbox"),
        ("Pulling", 0, ""),
        ("Pulling", 50, "SlowStart"),
    ] {
        let mut scene = jax(1).submit(Settings::default());
        let now = scene.now;
        scene.change("j-worker-0", |pod| (pod.node, pod.creating_since) = ("n1".into(), Some(now)));
        assert_eq!((scene.plan().requests.wants_events_of, scene.seconds_to_wake()), (None, Some(10)));
        scene.wait(10);
        let (pod_uid, read_at) = (scene.plan().requests.wants_events_of.unwrap(), scene.now);
        let (reason, message) = (event.into(), "the kubelet's words".into());
        scene.tracker.observed.pod_event = Some(Box::new(PodEvent { pod_uid, reason, message, read_at }));
        scene.wait(seconds);
        assert_blocked(
            &scene,
            expected,
            if expected.is_empty() { &[] } else { &["j-worker-0", "kubelet's words"] },
        );
    }
}

#[test]
fn a_silent_node_is_named_and_so_is_its_pod_that_will_not_go() {
    let mut scene = torch().start();
    scene.change("j-worker-1", |pod| pod.is_node_silent = true);
    scene.settle();
    assert_blocked(&scene, "NodeSilent", &["n1", "j-worker-1"]);
    scene.delete("j-worker-1");
    scene.settle();
    assert_blocked(&scene, "PodStuckTerminating", &["j-worker-1", "forceDeleteAfterSeconds"]);
}

#[test]
fn a_refused_update_is_named() {
    let mut scene = mpi(1).start();
    scene.refusals.push(("update ConfigMap", RefusalCause::Rejected));
    scene.edit("R.Worker.replicas", 2);
    assert_blocked(&scene, "UpdateRejected", &["ConfigMap j-config"]);
}

#[test]
fn a_launcher_does_not_wait_in_silence_for_a_worker_that_has_ended() {
    let mut scene = mpi(2).submit(Settings::default());
    scene.run("j-worker-1");
    scene.fail("j-worker-1", 0);
    assert_blocked(&scene, "WorkerEnded", &["j-launcher", "j-worker-1"]);
}

#[test]
fn the_pods_of_an_earlier_job_block_their_names_at_no_request() {
    let mut scene = jax(2).stored(Settings::default());
    let mut earlier = own_pod("j-worker-0", "old");
    (earlier.owner, earlier.phase) = (Some(training_plan::OwnerId::of("earlier")), Phase::Succeeded);
    scene.tracker.observed.saw_pod(earlier.clone());
    scene.settle();
    assert_blocked(&scene, "NameConflict", &["j-worker-0", "earlier job"]);
    assert!(!scene.writes().contains(&"create Pod j-worker-0".into()));
    scene.tracker.observed.lost_pod(earlier);
    scene.settle();
    assert_eq!((scene.writes(), scene.blocked()), (vec!["create Pod j-worker-0".into()], ""));
}

#[test]
fn a_pod_that_loses_its_owner_or_its_annotations_runs_on() {
    let mut scene = torch().with("run.failurePolicy.restartScope", "Job").start();
    scene.fail("j-master-0", 1);
    scene.reap();
    scene.run_all();
    scene.writes();
    let mut restored = scene.pod("j-worker-0");
    (restored.uid, restored.owner, restored.epoch) = ("restored".into(), None, None);
    scene.tracker.observed = Default::default();
    scene.tracker.observed.saw_pod(restored);
    for name in ["j-master-0", "j-worker-1"] {
        scene.tracker.observed.saw_pod(own_pod(name, name));
    }
    scene.run_all();
    let writes: Vec<String> = scene.writes().into_iter().filter(|write| write.contains("Pod")).collect();
    assert_eq!(
        (writes, scene.state(), scene.status.restarts),
        (vec!["repair Pod j-worker-0".into()], "Running", Some(1))
    );
}

#[test]
fn the_log_of_a_first_cause_is_read_unless_the_template_keeps_it_out() {
    for (policy, expected) in [("FallbackToLogsOnError", &["j-worker-1"][..]), ("File", &[])] {
        let spec = torch().with("run.failurePolicy.restartScope", "Job");
        let mut scene = spec.with("R.Worker.main.terminationMessagePolicy", policy).start();
        scene.exit("j-worker-1", 137);
        scene.fail("j-master-0", 1);
        assert_eq!(Vec::from_iter(scene.logs_read.iter().map(|log| &*log.pod)), expected);
    }
}

#[test]
fn of_a_thousand_failures_three_logs_are_read() {
    let mut scene = jax(1000).restart("ExitCode").start();
    scene.pods().iter().for_each(|pod| scene.exit(pod, 137));
    scene.settle();
    assert_eq!((scene.status.restarts, scene.logs_read.len()), (Some(1000), 3));
}

#[test]
fn an_edit_that_will_not_run_says_so_and_a_queues_edit_does_not_count() {
    let edits = [
        ("R.Worker.main.command", json!(["python", "other.py"]), true),
        ("R.Worker.pod.nodeSelector", json!({"flavor": "spot"}), false),
        ("R.Worker.pod.tolerations", json!([{"key": "spot"}]), false),
        ("run.ttlSecondsAfterFinished", json!(600), false),
    ];
    for ((path, value, counts), is_finished) in
        edits.into_iter().flat_map(|edit| [(edit.clone(), true), (edit, false)])
    {
        let mut scene = jax(1).start();
        if is_finished {
            scene.fail("j-worker-0", 0);
        }
        let old = scene.spec.clone().with("status", json!(scene.status));
        scene.edit(path, value);
        let warnings = review(old.kind, &scene.spec.object, Some(&old.object), &Default::default()).warnings;
        let shown = [scene.status.unapplied_edit.clone(), outline(old.kind, &scene.job()).unapplied_edit];
        assert_eq!(
            (warnings.len(), shown.map(|it| it.is_some())),
            (counts.into(), [counts; 2]),
            "{path} {is_finished}"
        );
    }
}
