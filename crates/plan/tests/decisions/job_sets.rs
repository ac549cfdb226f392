//! JobSets: their pods, the order of their roles, their policies, and the status that Trainer and Kueue read.

use std::sync::Arc;

use proptest::prelude::*;
use serde_json::{Value, json};
use training_api::supervision::{Cause, Phase, ProcessFailure, SaveState, Step};
use training_api::{Kind, label};
use training_plan::{Container, Settings, review};

use crate::fixture::*;
use crate::supervised::{start, with_agent};

const IN_PLACE: &str = r#"{"failurePolicy": {"restartStrategy": "InPlace"}}"#;
const SAVING: &str = r#"{"supervisor": {"checkpoint": {"timeoutSeconds": 20}}}"#;

/// Each role has its name, its groups and their size.
fn job_set(roles: &[(&str, u32, u32)]) -> Spec {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "node", "image": "i", "command": ["train"]}]});
    let role = |(name, groups, size): &(&str, u32, u32)| json!({"name": name, "replicas": groups, "template": {"spec": {"parallelism": size, "template": {"spec": pod}}}});
    let spec = json!({"managedBy": Kind::JobSet.manager(), "replicatedJobs": Value::from_iter(roles.iter().map(role))});
    let metadata = json!({"name": "j", "namespace": "lab", "uid": JOB_UID, "generation": 1});
    Spec { kind: Kind::JobSet, object: json!({"metadata": metadata, "spec": spec}) }
}

fn nodes() -> Spec {
    job_set(&[("node", 1, 2)])
}

fn after(role: &str, status: &str) -> Value {
    json!([{"name": role, "status": status}])
}

fn with_initializer() -> Spec {
    job_set(&[("init", 1, 1), ("node", 1, 2)]).with("R.1.dependsOn", after("init", "Complete"))
}

impl Scene {
    /// Of each role: active, ready, succeeded, failed and suspended groups.
    fn groups(&self) -> Vec<[i32; 5]> {
        let roles = self.published.replicated_jobs_status.iter();
        roles.map(|it| [it.active, it.ready, it.succeeded, it.failed, it.suspended]).collect()
    }

    fn published_reasons(&self) -> Vec<&str> {
        self.published.conditions.iter().filter(|it| it.is_true()).map(|it| &*it.reason).collect()
    }

    fn fail_and_replace(&mut self, pod: &str, code: i32) {
        self.fail(pod, code);
        self.reap();
        self.wait(400);
        self.run_all();
    }
}

#[test]
fn a_pod_knows_its_place() {
    let spec = job_set(&[("a", 2, 1), ("b", 1, 1), ("c", 3, 2)])
        .with("R.1.groupName", "other")
        .with("spec.network.subdomain", "net")
        .with("spec.coordinator", json!({"replicatedJob": "a", "jobIndex": 1}));
    let pod = spec.rendered("Pod", "j-c-2-1");
    for (key, expected) in [
        ("jobset-name", "j"),
        ("replicatedjob-name", "c"),
        ("replicatedjob-replicas", "3"),
        ("job-index", "2"),
        ("global-replicas", "6"),
        ("job-global-index", "5"),
        ("group-name", "default"),
        ("group-replicas", "5"),
        ("job-group-index", "4"),
        ("restart-attempt", "0"),
        ("coordinator", "j-a-1-0.net"),
    ] {
        for map in ["labels", "annotations"] {
            assert_eq!(pod["metadata"][map][format!("jobset.sigs.k8s.io/{key}")], expected, "{key}");
        }
    }
    assert_eq!(pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"], "1");
    assert_eq!((text(&pod["spec"]["hostname"]), text(&pod["spec"]["subdomain"])), ("j-c-2-1", "net"));
    assert_eq!(spec.rendered("Service", "net")["spec"]["publishNotReadyAddresses"], true);
    let nameless = spec.with("spec.network.enableDNSHostnames", false);
    assert!(
        nameless.rendered("Service", "net").is_null()
            && nameless.rendered("Pod", "j-a-0-0")["spec"]["subdomain"].is_null()
    );
}

#[test]
fn a_claim_comes_before_the_pods_that_mount_it() {
    let claims = json!([
        {"templates": [{"metadata": {"name": "data"}, "spec": {}}]},
        {"templates": [{"metadata": {"name": "kept"}, "spec": {}}], "retentionPolicy": {"whenDeleted": "Retain"}},
    ]);
    let spec = nodes()
        .with("spec.volumeClaimPolicies", claims)
        .with("R.0.template.spec.main.volumeMounts", json!([{"name": "data", "mountPath": "/data"}]));
    let has_owner =
        |name| !spec.rendered("PersistentVolumeClaim", name)["metadata"]["ownerReferences"].is_null();
    assert_eq!((has_owner("data-j"), has_owner("kept-j")), (true, false));
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data-j"}}]);
    assert_eq!(spec.rendered("Pod", "j-node-0-1")["spec"]["volumes"], volumes);

    let mut scene = spec.stored(Settings::default());
    scene.refusals.push(("create PersistentVolumeClaim data-j", training_plan::RefusalCause::Quota));
    scene.settle();
    assert_eq!((scene.pods().len(), scene.blocked()), (0, "QuotaExceeded"));
}

#[test]
fn what_is_not_supported_is_refused_by_name_and_gets_no_pods() {
    let exclusive = json!({"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"});
    let ignoring = json!({label::RUN_POLICY: r#"{"failurePolicy": {"rules": [{"action": "Ignore"}]}}"#});
    let group = "spec.replicatedJobs[0].template.spec";
    for (path, value, named) in [
        ("metadata.annotations", exclusive.clone(), "metadata.annotations[alpha.jobset".into()),
        ("R.0.template.metadata.annotations", exclusive, "template.metadata.annotations[alpha".into()),
        ("metadata.annotations", ignoring, "failurePolicy.rules[0].action".into()),
        ("spec.scheduling", json!({}), "spec.scheduling: Forbidden".into()),
        (
            "spec.failurePolicy.restartStrategy",
            json!("InPlaceRestart"),
            "spec.failurePolicy.restartStrategy".into(),
        ),
        (
            "spec.failurePolicy.rules",
            json!([{"action": "RestartJob"}]),
            "spec.failurePolicy.rules[0].action".into(),
        ),
        ("R.0.template.spec.backoffLimitPerIndex", json!(1), format!("{group}.backoffLimitPerIndex")),
        ("R.0.template.spec.completions", json!(9), format!("{group}.completions")),
        ("R.0.template.spec.completionMode", json!("NonIndexed"), format!("{group}.completionMode")),
        ("R.0.template.spec.parallelism", json!(0), format!("{group}.parallelism")),
        ("R.0.template.spec.parallelism", json!(i32::MAX), "at most".into()),
        ("R.0.dependsOn", after("node", "Ready"), "dependsOn[0].name".into()),
        ("spec.successPolicy.targetReplicatedJobs", json!(["nod"]), "targetReplicatedJobs[0]".into()),
    ] {
        let scene = nodes().with(path, value).submit(Settings::default());
        let message = &scene.published.conditions[0].message;
        assert!(message.contains::<&String>(&named), "{path}: {message}");
        assert_eq!((&*scene.published.terminal_state, scene.pods().len()), ("Failed", 0), "{path}");
    }
}

#[test]
fn anothers_job_set_is_left_alone() {
    for manager in [Value::Null, "kueue.x-k8s.io/multikueue".into(), "kubeflow.org/training-operator".into()]
    {
        let scene = nodes().with("spec.managedBy", manager).submit(Settings::default());
        assert!(scene.log.is_empty() && scene.job().is_anothers_job_set());
    }
}

#[test]
fn roles_start_in_order_and_an_initializer_runs_once() {
    let spec = job_set(&[("init", 1, 1), ("node", 1, 2), ("launcher", 1, 1)])
        .with("R.1.dependsOn", after("init", "Complete"))
        .with("R.2.dependsOn", after("node", "Ready"));
    let mut scene = spec.start();
    assert_eq!(
        (scene.pods().join(" "), scene.groups()),
        ("j-init-0-0".into(), vec![[1, 1, 0, 0, 0], [0; 5], [0; 5]])
    );
    scene.exit("j-init-0-0", 0);
    scene.settle();
    scene.run("j-node-0-0");
    scene.settle();
    assert_eq!((scene.pods().len(), scene.groups()[1]), (3, [1, 0, 0, 0, 0]));
    scene.run_all();
    assert!(scene.pods().contains(&"j-launcher-0-0".into()));

    scene.edit("spec.suspend", true);
    scene.reap();
    assert_eq!(scene.groups(), [[0, 0, 1, 0, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 1]]);
    assert_eq!((scene.pods().len(), scene.published_reasons()), (0, vec!["SuspendedJobs"]));
    scene.edit("spec.suspend", false);
    assert_eq!(
        (scene.pods().join(" "), scene.published_reasons().len()),
        ("j-node-0-0 j-node-0-1".into(), 0)
    );
}

#[test]
fn the_startup_deadline_of_a_role_runs_from_its_turn() {
    let mut scene = with_initializer().annotated(r#"{"startupDeadlineSeconds": 60}"#).start();
    scene.wait(3600);
    scene.exit("j-init-0-0", 0);
    scene.settle();
    scene.wait(59);
    assert_eq!(scene.state(), "Running");
    scene.wait(1);
    assert_eq!(scene.published_reasons(), ["DeadlineExceeded"]);
}

#[test]
fn success_is_counted_in_groups() {
    for (policy, finishing, is_complete) in [
        (json!({}), &["j-a-0-0", "j-a-0-1", "j-a-1-0", "j-a-1-1"][..], false),
        (json!({"operator": "All", "targetReplicatedJobs": ["b"]}), &["j-b-0-0"], true),
        (
            json!({"operator": "Any", "targetReplicatedJobs": ["a"]}),
            &["j-a-0-0", "j-a-1-1", "j-b-0-0"],
            false,
        ),
        (json!({"operator": "Any"}), &["j-a-1-0", "j-a-1-1"], true),
    ] {
        let mut scene =
            job_set(&[("a", 2, 2), ("b", 1, 1)]).with("spec.successPolicy", policy.clone()).start();
        finishing.iter().for_each(|pod| scene.exit(pod, 0));
        scene.settle();
        scene.reap();
        let left = if is_complete { finishing.len() } else { 5 };
        assert_eq!(
            (scene.published.terminal_state == "Completed", scene.pods().len()),
            (is_complete, left),
            "{policy}"
        );
    }
}

#[test]
fn each_group_has_its_own_backoff_limit_and_a_restart_renews_it() {
    let spec = job_set(&[("node", 2, 1)])
        .with("R.0.template.spec.backoffLimit", 1)
        .with("spec.failurePolicy.maxRestarts", 1);
    let mut scene = spec.start();
    for (pod, restarts) in [("j-node-0-0", 0), ("j-node-1-0", 0), ("j-node-0-0", 1), ("j-node-1-0", 1)] {
        scene.fail_and_replace(pod, 1);
        assert_eq!(
            (scene.published.restarts, scene.published.restarts_count_towards_max),
            (restarts, restarts)
        );
    }
    scene.fail("j-node-1-0", 1);
    assert_eq!(
        (scene.published_reasons(), scene.groups()),
        (vec!["ReachedMaxRestarts"], vec![[0, 0, 0, 1, 0]])
    );
    assert!(scene.pod("j-node-0-0").stopping, "the other pods are stopped, and keep their logs");
}

#[test]
fn a_failed_group_meets_the_first_rule_that_matches() {
    let pod_rules = json!([
        {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42, 43]}},
        {"action": "Ignore", "onExitCodes": {"operator": "In", "values": [7]}},
    ]);
    let rules = json!([
        {"name": "other", "action": "FailJobSet", "targetReplicatedJobs": ["other"]},
        {"name": "fatal", "action": "FailJobSet", "onJobFailureMessagePatterns": ["^Container node for pod lab/j-node-0-1 failed with exit code 42 matching FailJob rule at index 0$"]},
        {"name": "free", "action": "RestartJobSetAndIgnoreMaxRestarts", "onJobFailureReasons": ["PodFailurePolicy"]},
    ]);
    for (code, reasons, restarts, counted) in [
        (42, &["FailJobSetFailurePolicyAction"][..], 0, 0),
        (43, &["FailurePolicy_free"], 1, 0),
        (1, &["DefaultFailurePolicy"], 1, 1),
        (7, &[], 0, 0),
    ] {
        let spec = nodes()
            .with("R.0.template.spec.backoffLimit", 0)
            .with("R.0.template.spec.podFailurePolicy.rules", pod_rules.clone());
        let mut scene = spec.with("spec.failurePolicy", json!({"maxRestarts": 1, "rules": rules})).start();
        scene.fail("j-node-0-1", code);
        let found =
            (scene.published_reasons(), scene.published.restarts, scene.published.restarts_count_towards_max);
        assert_eq!(found, (reasons.to_vec(), restarts, counted), "{code}");
    }
}

#[test]
fn restarts_of_containers_and_a_deadline_fail_a_group() {
    let mut scene =
        job_set(&[("node", 2, 2)]).with("R.0.template.spec.pod.restartPolicy", "OnFailure").start();
    let looping = Container { restarts: 3, previous_exit: Some(scene.exit_with(1)), ..scene.main() };
    ["j-node-0-0", "j-node-1-0"].iter().for_each(|pod| scene.report(pod, vec![looping.clone()]));
    scene.decide();
    assert_eq!(scene.state(), "Running");
    scene.report("j-node-1-1", vec![looping]);
    scene.decide();
    assert_eq!(scene.published_reasons(), ["FailedJobs"]);

    let rules = json!([{"name": "late", "action": "RestartJobSetAndIgnoreMaxRestarts", "onJobFailureReasons": ["DeadlineExceeded"]}]);
    let mut scene = nodes()
        .with("R.0.template.spec.activeDeadlineSeconds", 100)
        .with("spec.failurePolicy.rules", rules)
        .start();
    for restarts in 0..2 {
        scene.wait(99);
        assert_eq!((scene.published.restarts, scene.seconds_to_wake()), (restarts, Some(1)));
        scene.wait(1);
        assert_eq!(scene.published_reasons(), ["FailurePolicy_late"]);
        scene.reap();
        scene.run_all();
    }
}

#[test]
fn only_the_role_that_trains_restarts_in_place_and_the_end_quotes_its_exception() {
    let spec = with_initializer().annotated(IN_PLACE).with("R.1.template.spec.backoffLimit", 1);
    assert!(!spec.rendered_with(&with_agent(), "Pod", "j-init-0-0").to_string().contains("supervis"));
    let mut scene = spec.submit(with_agent());
    scene.run_all();
    scene.exit("j-init-0-0", 0);
    scene.settle();
    scene.run_all();
    let exception = "ValueError: bad batch".to_string();
    let raised =
        ProcessFailure { cause: Cause::Error, rank: Some(3), exit_code: 1, exception, ..Default::default() };
    scene.writes();
    scene.fail_and_stop(&[("j-node-0-1", Some(raised.clone())), ("j-node-0-0", None)]);
    assert_eq!(
        (scene.order(), scene.writes().len(), scene.groups()),
        ((Step::Run, 1), 0, vec![[0, 0, 1, 0, 0], [1, 1, 0, 0, 0]])
    );

    scene.fail_and_stop(&[("j-node-0-1", Some(raised)), ("j-node-0-0", None)]);
    let message = &scene.published.conditions.iter().find(|it| it.kind == "Failed").unwrap().message;
    assert!(message.contains("rank 3") && message.ends_with("ValueError: bad batch"), "{message}");
}

#[test]
fn a_job_that_cannot_restart_in_place_still_runs_and_says_why() {
    let trainer = json!({"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"});
    let two_roles = || {
        job_set(&[("node", 1, 1), ("launcher", 1, 1)]).with("R.1.template.metadata.labels", trainer.clone())
    };
    for (spec, why, supervised) in [
        (nodes().with("R.0.template.spec.main.command", json!([])), "has no command", 0),
        (two_roles(), "lacks the label", 1),
        (
            two_roles().with("R.1.template.spec.pod.volumes", json!([{"name": "mpi-hostfile"}])),
            "its launcher",
            1,
        ),
    ] {
        let spec = spec.annotated(IN_PLACE);
        let warnings = review(Kind::JobSet, &spec.object, None, &Arc::new(with_agent())).warnings;
        assert!(warnings[0].contains(why), "{warnings:?}");
        let mut scene = spec.submit(with_agent());
        scene.run_all();
        assert_eq!(
            scene.pods().iter().filter(|pod| scene.pod(pod).supervision.is_some()).count(),
            supervised
        );
        scene.fail("j-node-0-0", 1);
        assert_eq!(scene.restarts_and_epoch(), (1, 1), "{why}");
    }
}

fn able_to_save(spec: Spec) -> Scene {
    let mut scene = start(spec.annotated(SAVING));
    scene.pods().iter().for_each(|pod| _ = scene.hear(pod, |report| report.save = Some(SaveState::NotAsked)));
    scene
}

#[test]
fn a_suspended_job_set_is_active_while_it_saves() {
    let mut scene = able_to_save(nodes());
    scene.edit("spec.suspend", true);
    assert_eq!((scene.groups(), scene.deleted().len()), (vec![[1, 0, 0, 0, 1]], 0));
    for pod in scene.pods() {
        scene.hear(&pod, |report| (report.save, report.phase) = (Some(SaveState::Asked), Phase::Stopped));
    }
    assert_eq!((scene.groups(), scene.deleted().len()), (vec![[0, 0, 0, 0, 1]], 2));
}

#[test]
fn the_ranks_save_before_the_deadline_of_a_train_job_or_of_their_group() {
    let of_train_job = nodes().with("metadata.ownerReferences", json!([{"kind": "TrainJob"}]));
    let of_group = nodes().with("R.0.template.spec.activeDeadlineSeconds", 100);
    for (spec, reason) in [(of_train_job, "DeadlineExceeded"), (of_group, "FailedJobs")] {
        let mut scene = able_to_save(spec);
        let metadata = serde_json::from_value(json!({"name": "j", "creationTimestamp": scene.now})).unwrap();
        scene.tracker.observed.saw_train_job(&metadata, &json!({"spec": {"activeDeadlineSeconds": 100}}));
        scene.wait(79);
        assert!(scene.plan().requests.order.unwrap().save.is_none());
        scene.wait(1);
        assert!(scene.plan().requests.order.unwrap().save.is_some());
        for pod in scene.pods() {
            scene.hear(&pod, |report| (report.save, report.phase) = (Some(SaveState::Asked), Phase::Stopped));
        }
        scene.decide();
        assert_eq!(scene.published_reasons(), [reason]);
    }
}

#[test]
fn the_time_to_live_waits_until_the_end_is_published() {
    let mut scene = job_set(&[("node", 1, 1)]).with("spec.ttlSecondsAfterFinished", 0).start();
    scene.refusals.push(("updatestatus Job", training_plan::RefusalCause::Unknown));
    scene.writes();
    scene.exit("j-node-0-0", 0);
    scene.settle();
    assert!(scene.state() == "Succeeded" && !scene.writes().contains(&"delete Job j".into()));
    scene.refusals.clear();
    scene.wait(10);
    assert!(scene.published.has_ended() && scene.writes().contains(&"delete Job j".into()));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn every_pod_is_known_by_its_name_also_after_a_resize(groups in 1..5u32, size in 1..5u32, later in 1..5u32) {
        let mut scene = job_set(&[("a", groups, size), ("a-1", 1, 1)]).start();
        scene.edit("R.0.template.spec.parallelism", later);
        scene.reap();
        scene.run_all();
        prop_assert_eq!(scene.pods().len() as u32, groups * later + 1);
        prop_assert_eq!((scene.groups()[0], scene.status.failures.len()), ([groups as i32, groups as i32, 0, 0, 0], 0));
    }
}
