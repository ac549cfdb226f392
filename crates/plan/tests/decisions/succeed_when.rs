//! `succeedWhen`.

use serde_json::{Value, json};
use training_api::Kind;
use training_plan::pod_object::PodObject;

use crate::fixture::*;

fn with_evaluator() -> Spec {
    job(Kind::TensorFlow, &[("Chief", 1), ("Worker", 2), ("Evaluator", 1)])
}

#[test]
fn the_job_succeeds_with_the_last_pod_that_the_rule_needs() {
    for (rule, order) in [
        (json!({}), &["evaluator-0", "chief-0"][..]),
        (json!({"replicaTypes": ["Chief", "Evaluator"]}), &["chief-0", "worker-0", "evaluator-0"]),
        (json!({"replicaTypes": ["Worker"]}), &["chief-0", "worker-0", "worker-1"]),
        (json!({"replicaTypes": ["Evaluator", "Worker"], "operator": "Any"}), &["chief-0", "worker-1"]),
    ] {
        let annotated = with_evaluator().annotated(&json!({"succeedWhen": rule}).to_string());
        for spec in [with_evaluator().with("run.succeedWhen", rule.clone()), annotated] {
            let mut scene = spec.start();
            for pod in order {
                assert_eq!(scene.state(), "Running", "{rule} before {pod}");
                scene.fail(&format!("j-{pod}"), 0);
            }
            assert_eq!(scene.state(), "Succeeded", "{rule}");
        }
    }
}

#[test]
fn admission_names_the_choices_and_warns_of_a_success_policy() {
    let with = |rule: Value| with_evaluator().with("run.succeedWhen", rule);
    let error = with(json!({"replicaTypes": ["PS"]})).review().message();
    assert!(
        error.starts_with("spec.runPolicy.succeedWhen.replicaTypes[0]") && error.contains("\"Evaluator\"")
    );
    let error = with_evaluator().annotated(r#"{"succeedWhen": {"judgeBy": "Main"}}"#).review().message();
    assert!(
        error.contains("succeedWhen.judgeBy: Unsupported") && error.contains("\"MainContainer\""),
        "{error}"
    );
    for (types, warnings) in [(json!(["Worker"]), 0), (json!(["Chief"]), 1)] {
        let spec = with(json!({"replicaTypes": types})).with("spec.successPolicy", "AllWorkers");
        assert_eq!(spec.review().warnings.len(), warnings, "{types}");
    }
}

/// Reports the pod's containers as the kubelet does: each with its exit code, or running.
fn report(scene: &mut Scene, containers: &[(&str, Option<i32>)], mut status: Value) {
    let state = |code: &Option<i32>| match code {
        Some(code) => json!({"terminated": {"exitCode": code, "finishedAt": scene.now}}),
        None => json!({"running": {}}),
    };
    status["containerStatuses"] =
        containers.iter().map(|(name, it)| json!({"name": name, "state": state(it)})).collect();
    let read: PodObject = serde_json::from_value(json!({"status": status})).expect("every pod can be read");
    let read = read.into_record();
    scene.change("j-worker-0", |pod| {
        (pod.phase, pod.trouble, pod.completed) = (read.phase, read.trouble, read.completed)
    });
    scene.decide();
}

fn by_main_container() -> Scene {
    jax(1).with("run.succeedWhen.judgeBy", "MainContainer").start()
}

#[test]
fn a_main_container_decides_only_if_it_finished_by_itself() {
    let (running, failed) = (json!({"phase": "Running"}), json!({"phase": "Failed"}));
    for (main, proxy, status, state) in [
        (Some(0), None, running.clone(), "Succeeded"),
        (Some(0), Some(1), failed, "Succeeded"),
        (None, Some(0), running.clone(), "Running"),
        (Some(1), None, running.clone(), "Failed"),
        // The kubelet may be about to say that it stopped both.
        (Some(0), Some(143), running, "Running"),
        (Some(0), Some(143), json!({"phase": "Failed", "reason": "Terminated"}), "Failed"),
        (Some(0), Some(143), json!({"phase": "Failed", "reason": "DeadlineExceeded"}), "Failed"),
    ] {
        let mut scene = by_main_container();
        scene.change("j-worker-0", |pod| pod.restarts_containers = false);
        report(&mut scene, &[("jax", main), ("proxy", proxy)], status.clone());
        assert_eq!(scene.state(), state, "{main:?} {proxy:?} {status}");
    }
    let mut scene = by_main_container();
    scene.delete("j-worker-0");
    report(&mut scene, &[("jax", Some(0)), ("proxy", None)], json!({"phase": "Running"}));
    assert_eq!(scene.state(), "Failed");
}

#[test]
fn the_proxy_is_stopped_after_the_end_and_without_the_rule_nothing_ends() {
    for (mut scene, state) in [(by_main_container(), "Succeeded"), (jax(1).start(), "Running")] {
        report(&mut scene, &[("jax", Some(0)), ("proxy", None)], json!({"phase": "Running"}));
        scene.wait(30);
        assert_eq!((scene.state(), scene.pod("j-worker-0").stopping), (state, state == "Succeeded"));
    }
}

#[test]
fn katibs_collector_gets_a_minute_to_report() {
    let with_collector = |code| [("jax", Some(0)), ("proxy", None), ("metrics-logger-and-collector", code)];
    for has_reported in [true, false] {
        let mut scene = by_main_container();
        report(&mut scene, &with_collector(None), json!({"phase": "Running"}));
        assert_eq!((scene.state(), scene.seconds_to_wake()), ("Running", Some(60)));
        match has_reported {
            true => report(&mut scene, &with_collector(Some(0)), json!({"phase": "Running"})),
            false => scene.wait(60),
        }
        assert_eq!(scene.state(), "Succeeded");
    }
}
