//! What a failed or lost pod leads to.

use serde_json::{Value, json};
use training_api::Kind::{self, *};
use training_plan::{Container, ContainerRole, Observed, Phase, Settings};

use crate::fixture::*;

fn with_policy(policy: Value) -> Spec {
    torch().with("run.failurePolicy", policy)
}

fn whole_job() -> Spec {
    with_policy(json!({"restartScope": "Job"}))
}

fn causes(scene: &Scene) -> Vec<(&str, Option<i32>)> {
    scene.status.failures.iter().map(|failure| (&*failure.pod, failure.exit_code)).collect()
}

#[test]
fn every_kind_follows_one_rule() {
    let cases = [
        ("Never", Some(137), "Failed"),
        ("Never", None, "Failed"),
        ("OnFailure", Some(1), "Restarting"),
        ("Always", None, "Restarting"),
        ("ExitCode", Some(127), "Failed"),
        ("ExitCode", Some(128), "Restarting"),
        ("ExitCode", None, "Restarting"),
    ];
    for (kind, (policy, code, expected)) in
        Kind::V1.into_iter().flat_map(|kind| cases.map(|case| (kind, case)))
    {
        let mut scene = job(kind, &[(kind.replica_types()[0], 1), ("Worker", 2)]).restart(policy).start();
        match code {
            Some(code) => scene.exit("j-worker-1", code),
            None => scene.delete("j-worker-1"),
        }
        scene.decide();
        assert_eq!(
            (scene.state(), causes(&scene)),
            (expected, vec![("j-worker-1", code)]),
            "{kind} {policy} {code:?}"
        );
        assert_eq!(scene.status.completion_time.is_some(), expected == "Failed");
        assert!(scene.message().contains("j-worker-1"), "{}", scene.message());
    }
}

#[test]
fn restarting_lasts_until_the_replacement_starts() {
    let mut scene = torch().start();
    scene.exit("j-worker-0", 1);
    assert!(scene.plan().status.unwrap().must_precede_actions);
    scene.settle();
    scene.reap();
    assert_eq!(scene.conditions(), "Created Restarting");
    scene.run_all();
    assert_eq!(
        (&*scene.conditions(), &*scene.status.failures[0].message),
        ("Created Running", "the log's end")
    );
}

#[test]
fn the_code_is_that_of_the_container_that_failed() {
    let containers = json!([{"name": "istio-proxy", "image": "i"}, {"name": "helper", "image": "h"}, {"name": "jax", "image": "j"}]);
    let cases: [(&[_], _); 5] = [
        (&[("fetch", ContainerRole::Init, 1)], "Failed"),
        (&[("helper", ContainerRole::Regular, 137)], "Restarting"),
        (&[("helper", ContainerRole::Regular, 137), ("jax", ContainerRole::Regular, 1)], "Failed"),
        (&[("proxy", ContainerRole::Sidecar, 1), ("jax", ContainerRole::Regular, 137)], "Restarting"),
        (&[("istio-proxy", ContainerRole::Regular, 1)], "Restarting"),
    ];
    for (exits, expected) in cases {
        let mut scene =
            jax(1).restart("ExitCode").with("R.Worker.pod.containers", containers.clone()).start();
        let exited = |(name, role, code): &(&str, _, _)| Container {
            name: name.to_string(),
            role: *role,
            exit: Some(scene.exit_with(*code)),
            ..Container::default()
        };
        scene.report("j-worker-0", exits.iter().map(exited).collect());
        scene.change("j-worker-0", |pod| pod.phase = Phase::Failed);
        scene.settle();
        assert_eq!(scene.state(), expected, "{exits:?}");
    }
}

#[test]
fn a_limit_of_n_allows_n_replacements_with_growing_delays() {
    let mut scene = jax(1).restart("ExitCode").with("run.backoffLimit", 5).start();
    let mut delays = Vec::new();
    for ran_for in [1, 1, 1, 1, 61] {
        scene.wait(ran_for);
        scene.fail("j-worker-0", 137);
        scene.reap();
        delays.push(scene.seconds_to_wake().unwrap_or(0));
        assert_eq!(scene.pods().is_empty(), delays.last() > Some(&0));
        scene.wait(delays[delays.len() - 1]);
        scene.run_all();
    }
    assert_eq!((delays, scene.status.restarts), (vec![0, 1, 2, 4, 0], Some(5)));
    scene.fail("j-worker-0", 137);
    assert!(scene.state() == "Failed" && scene.message().contains("backoff limit of 5"));
}

#[test]
fn a_drain_of_many_pods_does_not_lengthen_the_delay() {
    let mut scene = jax(12).restart("OnFailure").start();
    for pod in scene.pods() {
        scene.wait(1);
        scene.delete(&pod);
        scene.reap();
    }
    assert_eq!((scene.pods().len(), scene.status.restarts, scene.status.failures.len()), (12, Some(12), 10));
}

#[test]
fn container_restarts_have_their_own_threshold() {
    let cases = [
        ("fetch", ContainerRole::Init, 3, 3, "Failed"),
        ("pytorch", ContainerRole::Regular, 2, 3, "Created"),
        ("pytorch", ContainerRole::Regular, 1, 0, "Failed"),
        ("fetch", ContainerRole::Sidecar, 9, 3, "Created"),
        ("init-pytorch", ContainerRole::Init, 9, 3, "Created"),
    ];
    for (name, role, restarts, limit, expected) in cases {
        let spec = torch()
            .with("run.backoffLimit", limit)
            .with("R.Worker.pod.initContainers", json!([{"name": "fetch"}]));
        let mut scene = spec.submit(Settings::default());
        scene.report(
            "j-worker-0",
            vec![Container { name: name.into(), role, restarts, ..Container::default() }],
        );
        scene.settle();
        assert_eq!(scene.state(), expected, "{name} {restarts}");
    }
}

#[test]
fn a_pod_deleted_before_it_started_is_simply_replaced() {
    let mut scene = jax(1).submit(Settings::default());
    scene.delete("j-worker-0");
    scene.reap();
    assert_eq!((scene.state(), scene.pods().len()), ("Created", 1));
}

#[test]
fn a_deletion_counts_before_the_first_status_but_not_when_taking_over_from_upstream() {
    for (conditions_kept, expected) in [(0, "Failed"), (2, "Running")] {
        let mut scene = jax(2).start();
        scene.status.tracking = None;
        scene.status.conditions.truncate(conditions_kept);
        scene.restart_operator();
        scene.delete("j-worker-1");
        scene.settle();
        assert_eq!(scene.state(), expected);
    }
}

#[test]
fn a_pod_that_went_while_no_operator_ran_is_a_failure() {
    let mut scene = jax(2).start();
    let survivor = scene.pod("j-worker-0");
    scene.tracker.observed = Observed::default();
    scene.tracker.observed.saw_pod(survivor);
    assert!(scene.plan().status.unwrap().missing.unwrap().names().eq(["j-worker-1"]));
    scene.settle();
    assert_eq!((scene.state(), scene.status.replica_statuses["Worker"].failed), ("Failed", 1));
}

#[test]
fn the_whole_job_restarts_once_all_its_pods_are_gone() {
    let mut scene = whole_job().start();
    scene.writes();
    scene.exit("j-master-0", 1);
    scene.exit("j-worker-1", 137);
    scene.settle();
    scene.fail("j-worker-0", 143);
    assert_eq!(scene.writes(), ["delete Pod j-master-0", "delete Pod j-worker-0", "delete Pod j-worker-1"]);
    scene.reap();
    assert_eq!(scene.writes(), ["create Pod j-master-0", "create Pod j-worker-0", "create Pod j-worker-1"]);
    assert_eq!((scene.status.attempt, scene.status.restarts), (Some(1), Some(1)));
    assert_eq!(causes(&scene), [("j-worker-1", Some(137))]);
}

#[test]
fn a_first_cause_that_is_reported_late_takes_its_place() {
    let mut scene = whole_job().start();
    let killed = Container { exit: Some(scene.exit_with(137)), ..scene.main() };
    scene.wait(1);
    scene.fail("j-master-0", 1);
    scene.report("j-worker-0", vec![killed]);
    scene.settle();
    assert_eq!((causes(&scene), scene.status.restarts), (vec![("j-worker-0", Some(137))], Some(1)));
}

#[test]
fn with_a_policy_the_main_containers_exit_does_not_wait_for_the_phase() {
    let mut scene = whole_job().start();
    scene.report("j-worker-0", vec![Container { exit: Some(scene.exit_with(1)), ..scene.main() }]);
    scene.settle();
    assert_eq!(scene.status.attempt, Some(1));
}

#[test]
fn the_first_rule_that_matches_decides() {
    let rules = json!([
        {"action": "RestartJob", "ignoreBackoffLimit": true, "onPodConditions": [{"type": "DisruptionTarget"}]},
        {"action": "FailJob", "replicaTypes": ["Worker"], "onExitCodes": {"containerName": "pytorch", "operator": "In", "values": [42]}},
        {"action": "RestartPod", "onExitCodes": {"operator": "NotIn", "values": [1, 42]}},
    ]);
    // The state, the attempt and the restarts counted.
    let cases = [
        ("j-worker-0", 42, true, ("Restarting", 1, 0)),
        ("j-worker-0", 42, false, ("Failed", 0, 0)),
        ("j-master-0", 42, false, ("Restarting", 1, 1)),
        ("j-worker-0", 7, false, ("Restarting", 0, 1)),
    ];
    for (pod, code, is_disrupted, expected) in cases {
        let mut scene = with_policy(json!({"restartScope": "Job", "rules": rules})).start();
        scene.mark(pod, "DisruptionTarget", if is_disrupted { "True" } else { "False" }, "Preempted");
        scene.fail(pod, code);
        assert_eq!(
            (scene.state(), scene.status.attempt.unwrap(), scene.status.restarts.unwrap()),
            expected,
            "{pod} {code}"
        );
    }
}

#[test]
fn a_policy_allows_six_restarts_by_default() {
    let mut scene = whole_job().start();
    for _ in 0..7 {
        assert_eq!(scene.state(), "Running");
        scene.fail("j-master-0", 1);
        scene.reap();
        scene.wait(100);
        scene.run_all();
    }
    assert_eq!((scene.state(), scene.status.restarts), ("Failed", Some(6)));
}

#[test]
fn a_pod_that_will_not_go_is_forced_out_after_the_wait() {
    let mut scene = with_policy(json!({"forceDeleteAfterSeconds": 120})).start();
    scene.delete("j-worker-0");
    scene.writes();
    scene.wait(119);
    assert_eq!((scene.writes().len(), scene.seconds_to_wake()), (0, Some(1)));
    scene.wait(1);
    assert_eq!(scene.writes(), ["forcedelete Pod j-worker-0", "create Pod j-worker-0"]);
}

#[test]
fn a_retried_type_does_not_hide_another_types_failure() {
    let mut scene =
        job(TensorFlow, &[("PS", 1), ("Worker", 2)]).with("R.PS.restartPolicy", "ExitCode").start();
    scene.fail("j-ps-0", 137);
    scene.fail("j-worker-1", 1);
    assert_eq!(scene.conditions(), "Created Failed");
}
