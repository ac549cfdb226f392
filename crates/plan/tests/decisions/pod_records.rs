//! What is kept of a pod as the API server sends it.

use serde_json::{Value, json};
use training_plan::pod_object::PodObject;
use training_plan::{ContainerRole, NodeObject, Observed, Pod};

fn record(pod: Value) -> Pod {
    serde_json::from_value::<PodObject>(pod).expect("every pod can be read").into_record()
}

fn at(second: u32) -> String {
    format!("2026-01-01T00:01:{second:02}Z")
}

#[test]
fn a_healthy_pod_keeps_no_detail() {
    let pod =
        record(json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}));
    assert_eq!((pod.ready, pod.started, pod.trouble), (true, true, None));
}

#[test]
fn troubled_containers_are_kept_with_their_roles() {
    let status = json!({
        "initContainerStatuses": [
            {"name": "proxy", "restartCount": 2},
            {"name": "fetch", "state": {"waiting": {"reason": "ErrImagePull"}}},
        ],
        "containerStatuses": [
            {"name": "jax", "state": {"terminated": {"exitCode": 137}}},
            {"name": "fine", "state": {"waiting": {"reason": "PodInitializing"}}},
        ],
    });
    let spec = json!({"initContainers": [{"name": "proxy", "restartPolicy": "Always"}, {"name": "fetch"}]});
    let containers = record(json!({"spec": spec, "status": status})).trouble.unwrap().containers;
    let roles = [ContainerRole::Sidecar, ContainerRole::Init, ContainerRole::Regular];
    assert_eq!(Vec::from_iter(containers.iter().map(|container| container.role)), roles);
}

#[test]
fn a_pod_is_interrupted_only_if_deleted_before_it_finished() {
    for (phase, grace, expected) in
        [("Running", 30, true), ("Running", 0, true), ("Succeeded", 30, true), ("Succeeded", 0, false)]
    {
        let metadata = json!({"deletionTimestamp": at(30), "deletionGracePeriodSeconds": grace});
        assert_eq!(
            record(json!({"metadata": metadata, "status": {"phase": phase}})).interrupted,
            expected,
            "{phase} {grace}"
        );
    }
}

#[test]
fn a_container_that_never_ran_has_not_started() {
    for (reason, expected) in [("ContainerStatusUnknown", false), ("OOMKilled", true)] {
        let containers = json!([{"state": {"terminated": {"exitCode": 137, "reason": reason}}}]);
        assert_eq!(
            record(json!({"status": {"phase": "Failed", "containerStatuses": containers}})).started,
            expected
        );
    }
}

#[test]
fn a_node_whose_clock_is_behind_turns_no_interruption_into_a_success() {
    // It was scheduled at 20 and deleted at 29, by the API server's clock.
    for (taken, exited, expected) in [(20, 25, true), (20, 29, false), (10, 19, false), (10, 15, true)] {
        let status = json!({
            "phase": "Succeeded",
            "startTime": at(taken),
            "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": at(20)}],
            "containerStatuses": [{"state": {"terminated": {"exitCode": 0, "finishedAt": at(exited)}}}],
        });
        let metadata = json!({"deletionTimestamp": at(59), "deletionGracePeriodSeconds": 30});
        assert_eq!(
            record(json!({"metadata": metadata, "status": status})).has_succeeded(),
            expected,
            "{taken} {exited}"
        );
    }
}

#[test]
fn the_kubelets_last_deletion_does_not_hide_when_the_first_was_asked_for() {
    // It was deleted at 10, exited on that signal at 20, and was removed at 25.
    let version = |end: u32, grace: u32, status: Value| {
        let metadata =
            json!({"name": "p", "deletionTimestamp": at(end), "deletionGracePeriodSeconds": grace});
        record(json!({"metadata": metadata, "status": status}))
    };
    let containers = json!([{"state": {"terminated": {"exitCode": 0, "finishedAt": at(20)}}}]);
    let mut observed = Observed::default();
    observed.saw_pod(version(40, 30, json!({"phase": "Running"})));
    observed.saw_pod(version(25, 0, json!({"phase": "Succeeded", "containerStatuses": containers})));
    let pod = observed.pod("p").unwrap();
    assert_eq!((pod.deletion, pod.grace_seconds, pod.has_succeeded()), (at(10).parse().ok(), 15, false));
}

#[test]
fn a_time_that_cannot_be_held_hides_no_pod() {
    let pod = record(json!({"metadata": {"name": "p"}, "status": {"startTime": "9999-12-31T23:59:59Z"}}));
    assert_eq!(&*pod.name, "p");
}

#[test]
fn only_a_pod_that_would_not_show_its_nodes_silence_has_the_node_read() {
    let placed = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": at(0)});
    let ready = |status, reason, second| json!({"type": "Ready", "status": status, "reason": reason, "lastTransitionTime": at(second)});
    let containers_ready = json!({"type": "ContainersReady", "status": "True"});
    for (node, phase, conditions, expected) in [
        ("a", "Pending", json!([placed]), true),
        ("a", "Running", json!([placed, ready("False", "ContainersNotReady", 10)]), true),
        ("a", "Running", json!([placed, ready("False", "ContainersNotReady", 11)]), false),
        ("a", "Running", json!([placed, ready("True", "", 1)]), false),
        ("a", "Running", json!([placed, ready("False", "", 1), containers_ready]), true),
        ("a", "Failed", json!([placed, ready("False", "PodFailed", 1)]), false),
        ("", "Pending", json!([]), false),
    ] {
        let mut observed = Observed::default();
        let status = json!({"phase": phase, "conditions": conditions});
        observed.saw_pod(record(
            json!({"metadata": {"creationTimestamp": at(0)}, "spec": {"nodeName": node}, "status": status}),
        ));
        assert_eq!(
            observed.nodes_in_doubt(at(30).parse().unwrap()).count(),
            usize::from(expected),
            "{status}"
        );
    }
}

#[test]
fn a_reading_of_the_node_holds_until_the_pod_is_ready() {
    let version = |ready| {
        let conditions = json!([{"type": "Ready", "status": ready, "lastTransitionTime": at(0)}]);
        record(
            json!({"metadata": {"name": "p"}, "spec": {"nodeName": "a"}, "status": {"conditions": conditions}}),
        )
    };
    let node = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown", "lastTransitionTime": at(5)}]}});
    let reading = serde_json::from_value::<NodeObject>(node).unwrap().reading(at(30).parse().unwrap());
    let mut observed = Observed::default();
    observed.saw_pod(version("False"));
    assert!(observed.saw_nodes(&[("a".into(), reading)].into()));
    let silence = ["False", "True", "False"].map(|ready| {
        observed.saw_pod(version(ready));
        observed.pod("p").unwrap().node_silent_since
    });
    assert_eq!(silence, [at(5).parse().ok(), None, None]);
}

#[test]
fn only_a_silent_node_with_kubernetes_taint_is_abandoned() {
    for (ready, key, effect, expected) in [
        ("Unknown", "node.kubernetes.io/unreachable", "NoExecute", true),
        ("False", "node.kubernetes.io/not-ready", "NoExecute", true),
        ("Unknown", "node.kubernetes.io/unreachable", "NoSchedule", false),
        ("Unknown", "gpu", "NoExecute", false),
        ("True", "node.kubernetes.io/unreachable", "NoExecute", false),
    ] {
        let spec = json!({"taints": [{"key": key, "effect": effect, "timeAdded": at(9)}]});
        let node = json!({"spec": spec, "status": {"conditions": [{"type": "Ready", "status": ready}]}});
        let reading = serde_json::from_value::<NodeObject>(node).unwrap().reading(at(30).parse().unwrap());
        assert_eq!(
            reading.abandoned_since,
            at(9).parse().ok().filter(|_| expected),
            "{ready} {key} {effect}"
        );
    }
}

#[test]
fn a_helper_that_has_exited_0_leaves_the_other_containers_ready() {
    for (helper, expected) in [
        (json!({"state": {"terminated": {"exitCode": 0}}}), true),
        (json!({"state": {"terminated": {"exitCode": 1}}}), false),
        (json!({"state": {"running": {}}}), false),
    ] {
        let pod = record(json!({"status": {"containerStatuses": [{"ready": true}, helper]}}));
        assert_eq!(pod.are_running_containers_ready, expected, "{helper}");
    }
}
