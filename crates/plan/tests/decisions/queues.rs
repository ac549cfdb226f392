//! Workloads that the operator makes for Kueue.

use serde_json::{Value, json};
use training_api::kueue;
use training_api::resources::Resource;
use training_plan::Settings;

use crate::fixture::*;

const WORKER: &str = "j-worker-0";

fn labelled(spec: Spec) -> Spec {
    spec.with("metadata.labels", json!({kueue::QUEUE: "team"}))
}

fn queue(spec: Spec) -> Scene {
    let mut scene = spec.stored(Settings { makes_workloads: true, ..Settings::default() });
    scene.cluster.queues.are_workloads_listed = true;
    scene.cluster.queues.flavors.insert("pool".into(), json!({"nodeLabels": {"pool": "a"}}));
    scene.cluster.queues.priorities.insert("urgent".into(), 100);
    scene.settle();
    scene
}

fn workload(scene: &Scene) -> Value {
    // Its name is the one that Kueue would give it.
    let names = ["jaxjob-j-9da02", "pytorchjob-j-16201"];
    names
        .map(|name| scene.object(Resource::Workload, name))
        .into_iter()
        .find(|it| !it.is_null())
        .unwrap_or_default()
}

fn holds(scene: &Scene, kind: &str) -> bool {
    let conditions = workload(scene)["status"]["conditions"].as_array().cloned().unwrap_or_default();
    conditions.iter().any(|it| it["type"] == kind && it["status"] == "True")
}

/// Makes these conditions true, and no others.
fn kueue_says(scene: &mut Scene, kinds: &[&str]) {
    let mut body = workload(scene);
    let assignments = json!([{"name": "worker", "flavors": {"cpu": "pool"}}]);
    let now = scene.now;
    let condition = |kind| json!({"type": kind, "status": "True", "reason": "Preempted", "message": "a rival", "lastTransitionTime": now});
    body["status"] = json!({
        "admission": {"clusterQueue": "all", "podSetAssignments": assignments},
        "conditions": Value::from_iter(kinds.iter().map(condition)),
    });
    scene.put(Resource::Workload, text(&body["metadata"]["name"]), &body);
    scene.settle();
}

fn admitted(spec: Spec) -> Scene {
    let mut scene = queue(labelled(spec));
    kueue_says(&mut scene, &["QuotaReserved", "Admitted"]);
    scene.run_all();
    scene
}

fn why(scene: &Scene) -> &str {
    scene.status.blocked.as_ref().map_or("", |blocked| &blocked.message)
}

#[test]
fn only_a_labelled_job_that_is_not_suspended_gets_a_workload() {
    for (spec, has_workload, pods) in [
        (jax(2), false, 2),
        (labelled(jax(2)), true, 0),
        (labelled(jax(2)).with("run.suspend", true), false, 0),
    ] {
        let scene = queue(spec);
        assert_eq!((!workload(&scene).is_null(), scene.pods().len()), (has_workload, pods));
    }
}

#[test]
fn pods_come_with_admission_and_not_with_quota() {
    let mut scene = queue(labelled(jax(2)).with("run.activeDeadlineSeconds", 5));
    scene.wait(60);
    kueue_says(&mut scene, &["QuotaReserved"]);
    assert_eq!((scene.state(), scene.blocked(), scene.pods().len()), ("Suspended", "Queued", 0));
    kueue_says(&mut scene, &["QuotaReserved", "Admitted"]);
    assert_eq!((scene.blocked(), scene.pods().len(), holds(&scene, "PodsReady")), ("", 2, false));
    scene.run_all();
    assert_eq!((scene.state(), holds(&scene, "PodsReady")), ("Running", true));
}

#[test]
fn an_eviction_is_no_failure_and_the_quota_goes_after_the_last_pod() {
    let mut scene = admitted(jax(2).restart("Never"));
    kueue_says(&mut scene, &["QuotaReserved", "Admitted", "Evicted"]);
    assert!(why(&scene).contains("in queue team: a rival"), "{}", why(&scene));
    scene.fail(WORKER, 143);
    scene.wait(3600);
    assert!(holds(&scene, "QuotaReserved"));
    scene.reap();
    assert!(!holds(&scene, "QuotaReserved") && holds(&scene, "Requeued"));
    assert_eq!((scene.state(), scene.status.failures.len()), ("Suspended", 0));
}

#[test]
fn a_pod_on_a_lost_node_holds_the_quota_for_its_grace_period() {
    let mut scene = admitted(jax(1));
    scene.change(WORKER, |pod| (pod.is_node_silent, pod.grace_seconds) = (true, 30));
    kueue_says(&mut scene, &["QuotaReserved", "Admitted", "Evicted"]);
    scene.wait(29);
    assert!(holds(&scene, "QuotaReserved"));
    scene.wait(1);
    assert!(!holds(&scene, "QuotaReserved"));
}

#[test]
fn only_an_edit_of_what_kueue_admitted_queues_the_job_again() {
    for (path, value, queues_again) in [
        ("R.Worker.replicas", json!(3), true),
        ("R.Worker.main.resources.limits.cpu", json!(3), true),
        ("R.Worker.pod.nodeSelector.zone", json!("b"), true),
        ("R.Worker.main.image", json!("train:2"), false),
        ("run.backoffLimit", json!(3), false),
        ("metadata.labels", json!({}), false),
    ] {
        let mut scene = admitted(jax(2));
        scene.edit(path, value);
        assert!(holds(&scene, "QuotaReserved"), "{path}");
        scene.reap();
        assert_eq!(
            (holds(&scene, "Admitted"), scene.pods().is_empty()),
            (!queues_again, queues_again),
            "{path}"
        );
        assert!(!workload(&scene).is_null(), "{path}");
    }
}

#[test]
fn the_pods_that_outlive_a_job_are_stopped_before_its_quota_goes() {
    let mut scene = admitted(torch());
    scene.fail("j-master-0", 0);
    scene.wait(30);
    assert!(scene.pod(WORKER).stopping && !holds(&scene, "Finished"));
    scene.exit(WORKER, 143);
    scene.fail("j-worker-1", 143);
    assert_eq!((scene.state(), holds(&scene, "Finished")), ("Succeeded", true));
}

#[test]
fn a_missing_priority_class_is_named_and_a_new_one_is_passed_on() {
    let with_class = |name: &str| json!({kueue::QUEUE: "team", kueue::PRIORITY_CLASS: name});
    let mut scene = queue(jax(1).with("metadata.labels", with_class("typo")));
    assert!(why(&scene).contains("no WorkloadPriorityClass typo") && workload(&scene).is_null());
    scene.edit("metadata.labels", json!({kueue::QUEUE: "other"}));
    scene.edit("metadata.labels", with_class("urgent"));
    let spec = workload(&scene)["spec"].take();
    assert_eq!((&spec["queueName"], &spec["priority"]), (&json!("team"), &json!(100)));
}

#[test]
fn what_the_operator_cannot_read_stops_no_pod_and_starts_none() {
    let mut scene = admitted(jax(1));
    scene.tracker.observed.retain(Resource::Workload, |_| false);
    scene.cluster.queues.are_workloads_listed = false;
    scene.writes();
    scene.wait(60);
    assert_eq!((scene.writes(), scene.state()), (vec![], "Running"));

    let mut scene = queue(labelled(jax(1)));
    scene.cluster.queues.flavors.clear();
    kueue_says(&mut scene, &["QuotaReserved", "Admitted"]);
    assert!(scene.pods().is_empty() && why(&scene).contains("ResourceFlavor pool"));
}

#[test]
fn a_template_that_contradicts_its_flavor_fails_the_job_and_frees_the_quota() {
    let scene = admitted(jax(1).with("R.Worker.pod.nodeSelector.pool", "b"));
    assert!(scene.message().contains("nodeSelector[pool]"), "{}", scene.message());
    assert_eq!((scene.state(), holds(&scene, "Finished")), ("Failed", true));
}

#[test]
fn a_job_that_ran_before_the_flag_runs_on() {
    let mut scene = labelled(jax(1)).start();
    scene.cluster.settings = Settings { makes_workloads: true, ..Settings::default() }.into();
    scene.cluster.queues.are_workloads_listed = true;
    scene.wait(1);
    assert!(scene.state() == "Running" && workload(&scene).is_null());
    assert_eq!(scene.plan().requests.notices[0].reason, "NotQueued");
}

#[test]
fn a_workload_asks_for_nothing_that_the_user_did_not() {
    let scene = queue(labelled(torch().with("R.Worker.main.resources.limits.gpu", 1)));
    let pod = workload(&scene)["spec"]["podSets"][1]["template"]["spec"].take();
    assert_eq!(pod["containers"][0]["resources"], json!({"limits": {"gpu": 1}}));
    assert_eq!(pod["initContainers"], json!([]));
}

#[test]
fn a_job_without_a_label_is_treated_as_kueue_treats_its_own_kinds() {
    let (labelled, waits, runs) = ((true, "Queued", 0), (false, "Queued", 0), (false, "", 1));
    for (has_default, requires_queue, selected, owner, expected) in [
        (false, false, None, "", runs),
        (true, false, None, "", labelled),
        (true, true, Some("lab"), "", labelled),
        (false, true, None, "", waits),
        (true, true, Some("other"), "", runs),
        (true, true, None, "AppWrapper", runs),
    ] {
        let kueue_namespace_selector = selected.map(String::from);
        let settings = Settings {
            makes_workloads: true,
            requires_queue,
            kueue_namespace_selector,
            ..Settings::default()
        };
        let mut scene = jax(1).with("metadata.ownerReferences", json!([{"kind": owner}])).stored(settings);
        scene.cluster.queues.with_default_queue.extend(has_default.then(|| "lab".into()));
        scene.cluster.queues.selected_namespaces.extend(selected.map(String::from));
        scene.settle();
        let was_labelled = scene.writes().contains(&"label Job j".into());
        assert_eq!(
            (was_labelled, scene.blocked(), scene.pods().len()),
            expected,
            "{has_default} {requires_queue} {selected:?}"
        );
    }
}

#[test]
fn a_running_job_gets_its_label_back_and_does_not_escape_at_an_eviction() {
    let mut scene = admitted(jax(1));
    scene.edit("metadata.labels", json!({}));
    assert!(scene.writes().contains(&"label Job j".into()));
    kueue_says(&mut scene, &["QuotaReserved", "Admitted", "Evicted"]);
    scene.reap();
    scene.wait(60);
    assert_eq!((scene.pods().len(), holds(&scene, "QuotaReserved")), (0, true), "it waits for its label");
    scene.edit("metadata.labels", json!({kueue::QUEUE: "team"}));
    assert_eq!((scene.pods().len(), holds(&scene, "QuotaReserved")), (0, false));
}

#[test]
fn where_nothing_queues_its_kind_a_labelled_job_waits_if_the_cluster_has_kueue() {
    for (has_kueue, was_suspended, pods) in [(true, false, 0), (true, true, 1), (false, false, 1)] {
        let mut scene = labelled(jax(1)).with("run.suspend", was_suspended).stored(Settings::default());
        scene.cluster.queues.is_installed = has_kueue;
        scene.settle();
        scene.edit("run.suspend", false);
        assert_eq!((scene.pods().len(), scene.blocked()), (pods, if pods == 0 { "NotQueued" } else { "" }));
        scene.edit("metadata.labels", json!({}));
        assert_eq!(scene.pods().len(), 1);
    }
}

#[test]
fn a_gate_that_is_lifted_from_the_job_is_lifted_from_its_workload() {
    let mut scene =
        queue(labelled(jax(1)).with("metadata.annotations", json!({kueue::GATED_BY: "a.io/x, b.io/y"})));
    for (wanted, expected) in [(json!("b.io/y,c.io/z"), json!("b.io/y")), (json!(""), Value::Null)] {
        scene.edit("metadata.annotations", json!({kueue::GATED_BY: wanted}));
        assert_eq!(workload(&scene)["metadata"]["annotations"][kueue::GATED_BY], expected);
    }
}

#[test]
fn a_helper_that_has_finished_does_not_make_the_workload_unready() {
    let mut scene = admitted(jax(1));
    scene.change(WORKER, |pod| (pod.ready, pod.are_running_containers_ready) = (false, true));
    scene.settle();
    assert!(holds(&scene, "PodsReady"));
}

#[test]
fn a_priority_class_named_default_is_the_default() {
    let mut scene = queue(labelled(jax(1)));
    scene.cluster.queues.priorities.insert("default".into(), 7);
    scene.settle();
    assert_eq!(workload(&scene)["spec"]["priority"], 7);
}

#[test]
fn a_suspension_does_not_reset_the_time_that_a_job_may_be_admitted() {
    let mut scene =
        queue(jax(1).with("metadata.labels", json!({kueue::QUEUE: "team", kueue::MAX_SECONDS: "100"})));
    for left in [70, 40] {
        kueue_says(&mut scene, &["QuotaReserved", "Admitted"]);
        scene.wait(30);
        scene.edit("run.suspend", true);
        scene.reap();
        scene.edit("run.suspend", false);
        assert_eq!(workload(&scene)["spec"]["maximumExecutionTimeSeconds"], left);
    }
}
