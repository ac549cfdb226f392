//! Nodes that are given up, and nodes that are avoided.

use jiff::Timestamp;
use serde_json::{Value, json};
use training_api::supervision::Cause;
use training_plan::nodes::{FaultSigns, NodeHealth};
use training_plan::{NodeReading, Outages, Settings, Verb, is_outage};

use crate::fixture::*;
use crate::supervised::*;

fn whole_job() -> Spec {
    torch().with("run.failurePolicy.restartScope", "Job").with("run.backoffLimit", 99)
}

impl Scene {
    fn fail_on(&mut self, node: &str, code: i32) {
        self.change(FIRST, |pod| pod.node = node.into());
        self.fail(FIRST, code);
        self.wait(100);
        self.reap();
    }

    fn avoided(&self) -> String {
        Vec::from_iter(self.status.avoided_nodes.iter().map(|node| &*node.name)).join(" ")
    }
}

#[test]
fn two_crashes_blame_a_node_and_one_that_follows_the_rank_clears_it() {
    for (failures, expected) in [
        (&[("a", 137)][..], ""),
        (&[("a", 137), ("b", 137)], ""),
        (&[("a", 137), ("a", 139)], "a"),
        (&[("a", 137), ("a", 1)], ""),
        (&[("a", 1), ("a", 1), ("a", 42), ("a", 143)], ""),
        (&[("b", 137), ("a", 137), ("a", 137)], "a"),
        (&[("a", 137), ("a", 137), ("b", 137)], ""),
        (&[("a", 137), ("a", 137), ("b", 137), ("b", 137), ("a", 137)], ""),
        (&[("a", 137), ("a", 137), ("b", 139), ("b", 139)], "a b"),
    ] {
        let mut scene = whole_job().start();
        for (node, code) in failures {
            scene.fail_on(node, *code);
            scene.run_all();
        }
        assert_eq!(scene.avoided(), expected, "{failures:?}");
    }
}

#[test]
fn a_drain_blames_no_node() {
    let mut scene = whole_job().start();
    for _ in 0..2 {
        scene.mark(FIRST, "DisruptionTarget", "True", "EvictionByEvictionAPI");
        scene.delete(FIRST);
        scene.wait(100);
        scene.reap();
        scene.run_all();
    }
    assert_eq!((scene.status.failures.len(), &*scene.avoided()), (2, ""));
}

#[test]
fn new_pods_keep_away_and_keep_their_own_affinity() {
    let own = json!({"matchExpressions": [{"key": "gpu", "operator": "Exists"}]});
    let away = json!([{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]);
    let (required, preferred) =
        ("requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution");
    let template = json!({required: {"nodeSelectorTerms": [own]}});
    let both = json!({"matchExpressions": own["matchExpressions"], "matchFields": away});
    for (mode, expected) in [
        (
            Value::Null,
            json!({required: template[required], preferred: [{"weight": 100, "preference": {"matchFields": away}}]}),
        ),
        ("Require".into(), json!({required: {"nodeSelectorTerms": [both]}})),
        ("Never".into(), template.clone()),
    ] {
        let spec = whole_job().with("run.failurePolicy.avoidNodes", mode);
        let mut scene = spec.with("R.Master.pod.affinity.nodeAffinity", template.clone()).start();
        scene.fail_on("a", 139);
        scene.run_all();
        scene.refusals.push(("create Pod", training_plan::RefusalCause::Quota));
        scene.fail_on("a", 139);
        scene.now += jiff::SignedDuration::from_mins(10);
        let action = scene.plan().actions.find(|action| action.name == MASTER).unwrap();
        let Verb::Create(recipe) = &action.verb else { panic!("{action:?}") };
        assert_eq!(recipe.build()["spec"]["affinity"]["nodeAffinity"], expected);
    }
}

#[test]
fn when_the_blame_expires_pods_that_it_stranded_are_replaced() {
    let mut scene = whole_job().with("run.failurePolicy.avoidNodes", "Require").start();
    scene.fail_on("a", 139);
    scene.run_all();
    scene.fail_on("a", 139);
    scene.writes();
    scene.wait(scene.seconds_to_wake().unwrap());
    assert_eq!((&*scene.avoided(), scene.deleted().len()), ("", 3));
}

#[test]
fn a_restart_in_place_replaces_the_pods_of_a_blamed_node_and_of_no_other() {
    let (kill, error) = (failure(Cause::Signal, 1, 137), failure(Cause::Error, 1, 1));
    for (causes, expected) in
        [([&kill, &kill], vec![FIRST]), ([&kill, &error], vec![]), ([&error, &error], vec![])]
    {
        let mut scene = start(in_place());
        scene.change(FIRST, |pod| pod.node = "a".into());
        let replaced = causes.map(|cause| {
            scene.fail_and_stop(&[(FIRST, cause.clone()), (MASTER, None), (SECOND, None)]);
            scene.deleted()
        });
        assert_eq!(replaced, [vec![], expected]);
    }
}

#[test]
fn a_node_that_has_gone_is_avoided_no_longer_also_by_the_next_operator() {
    let mut scene = whole_job().start();
    scene.fail_on("a", 139);
    scene.run_all();
    scene.fail_on("a", 139);
    scene.writes();
    let readings = [("a".into(), NodeReading::of_unknown_node(true, scene.now))].into();
    assert!(scene.tracker.observed.saw_avoided_nodes(&scene.status.avoided_nodes, &readings));
    scene.settle();
    assert_eq!((&*scene.avoided(), scene.deleted().len()), ("", 3));
    scene.tracker.observed.saw_avoided_nodes(&[], &Default::default());
    scene.wait(1);
    assert_eq!(scene.avoided(), "");
}

#[test]
fn a_silent_node_is_given_up_in_time_and_as_a_disruption() {
    let rule = json!([{"action": "RestartJob", "ignoreBackoffLimit": true, "onPodConditions": [{"type": "DisruptionTarget"}]}]);
    let spec =
        whole_job().with("run.failurePolicy.nodeLostAfterSeconds", 20).with("run.failurePolicy.rules", rule);
    let mut scene = spec.start();
    let now = scene.now;
    scene.silence(FIRST);
    scene.wait(19);
    scene.read_node(Some(now));
    assert_eq!(scene.blocked(), "NodeSilent");
    scene.wait(1);
    scene.read_node(Some(now));
    assert_eq!((scene.blamed(), &*scene.avoided()), ((FIRST, None, "NodeLost"), "a"));
    assert_eq!((scene.status.restarts, scene.deleted().len()), (Some(0), 3));
}

#[test]
fn a_fresh_taint_is_not_believed_however_short_the_jobs_limit_is() {
    for limit in [1, 5, 10] {
        let mut scene = whole_job().with("run.failurePolicy.nodeLostAfterSeconds", limit).start();
        let now = scene.now;
        scene.silence(FIRST);
        scene.wait(9);
        scene.read_node(Some(now));
        assert_eq!((scene.blocked(), scene.status.failures.len()), ("NodeSilent", 0), "{limit}");
        scene.wait(1);
        scene.read_node(Some(now));
        assert_eq!(scene.blamed(), (FIRST, None, "NodeLost"), "{limit}");
    }
}

impl Scene {
    /// Puts a pod on node `a`, where it stays unready.
    fn strand(&mut self, name: &str) {
        let now = self.now;
        self.change(name, |pod| (pod.node, pod.ready, pod.unready_since) = ("a".into(), false, Some(now)));
    }

    fn read_node(&mut self, silent_since: Option<Timestamp>) {
        self.read_abandoned_node(silent_since, silent_since);
    }

    /// As Kubernetes marks a running pod.
    fn silence(&mut self, name: &str) {
        let now = self.now;
        self.change(name, |pod| {
            (pod.node, pod.is_node_silent, pod.node_silent_since) = ("a".into(), true, Some(now))
        });
    }

    fn read_abandoned_node(&mut self, silent_since: Option<Timestamp>, abandoned_since: Option<Timestamp>) {
        let reading = NodeReading { silent_since, abandoned_since, is_gone: false, read_at: self.now };
        self.tracker.observed.saw_nodes(&[("a".into(), reading)].into());
        self.settle();
    }
}

fn giving_up() -> Spec {
    whole_job()
        .with("run.failurePolicy.nodeLostAfterSeconds", 30)
        .with("run.failurePolicy.forceDeleteAfterSeconds", 5)
}

#[test]
fn a_pod_that_has_yet_to_start_leaves_a_lost_node_at_no_cost() {
    let mut scene = giving_up().submit(Settings::default());
    let since = scene.now;
    scene.strand(FIRST);
    scene.writes();
    scene.wait(20);
    scene.read_node(Some(since));
    assert_eq!((scene.writes().len(), scene.blocked()), (0, "NodeSilent"));
    scene.wait(10);
    assert_eq!(scene.writes().len(), 0, "the reading is from before the limit");
    scene.read_node(Some(since));
    assert_eq!(scene.blocked(), "PodStuckTerminating");
    scene.wait(5);
    assert_eq!(scene.writes(), ["delete", "forcedelete", "create"].map(|verb| format!("{verb} Pod {FIRST}")));
    assert_eq!((scene.status.failures.len(), scene.status.restarts.unwrap_or(0)), (0, 0));
}

#[test]
fn a_pod_that_runs_unready_on_a_lost_node_is_a_failure() {
    let mut scene = giving_up().start();
    let since = scene.now;
    scene.strand(FIRST);
    scene.wait(30);
    scene.read_node(Some(since));
    assert_eq!((scene.blamed(), &*scene.avoided()), ((FIRST, None, "NodeLost"), "a"));
}

#[test]
fn a_pod_stays_if_its_node_comes_back_or_the_job_sets_no_limit() {
    for (spec, is_back) in [(giving_up(), true), (whole_job(), false), (torch(), false)] {
        let mut scene = spec.submit(Settings::default());
        let since = scene.now;
        scene.strand(FIRST);
        scene.writes();
        scene.wait(20);
        scene.read_node(Some(since));
        scene.wait(1000);
        scene.read_node((!is_back).then_some(since));
        assert_eq!((scene.writes().len(), scene.blocked()), (0, if is_back { "" } else { "NodeSilent" }));
    }
}

#[test]
fn a_new_operator_calls_the_node_silent_until_it_has_read_it() {
    let mut scene = torch().submit(Settings::default());
    scene.strand(FIRST);
    let (since, unread) = (scene.now, scene.tracker.observed.clone());
    scene.wait(20);
    scene.read_node(Some(since));
    scene.tracker.observed = unread;
    scene.wait(1);
    assert_eq!(scene.blocked(), "NodeSilent");
    scene.read_node(None);
    assert_eq!(scene.blocked(), "");
}

#[test]
fn a_node_that_kubernetes_has_not_abandoned_keeps_its_pods() {
    let mut scene = giving_up().start();
    let since = scene.now;
    scene.silence(FIRST);
    scene.wait(3600);
    scene.read_abandoned_node(Some(since), None);
    let tainted = scene.now;
    for (seconds, has_failed) in [(9, false), (1, true)] {
        scene.wait(seconds);
        scene.read_abandoned_node(Some(since), Some(tainted));
        assert_eq!(!scene.status.failures.is_empty(), has_failed);
    }
}

#[test]
fn a_pod_that_trains_on_without_its_kubelet_is_not_lost() {
    let mut scene = start(in_place().with("run.failurePolicy.nodeLostAfterSeconds", 20));
    let since = scene.now;
    scene.silence(FIRST);
    scene.wait(100);
    scene.hear_pulse(FIRST, steps(100, 0));
    for (seconds, is_lost) in [(100, false), (21, true)] {
        scene.wait(seconds);
        scene.read_node(Some(since));
        assert_eq!(scene.order().1 > 0, is_lost);
    }
}

#[test]
fn most_nodes_falling_silent_is_an_outage() {
    for (silent, all, expected) in
        [(1, 1, false), (2, 2, false), (3, 3, true), (3, 6, false), (55, 100, true)]
    {
        let mut observed = training_plan::Observed::default();
        for node in 0..all {
            let name = node.to_string();
            observed.saw_pod(training_plan::Pod {
                node: (*name).into(),
                is_node_silent: node < silent,
                ..own_pod(&name, &name)
            });
        }
        assert_eq!(is_outage(false, [&observed].into_iter()), expected, "{silent} of {all}");
    }
}

#[test]
fn a_cluster_without_a_ready_node_is_in_an_outage_however_small_it_is() {
    for (is_listed, readiness, expected) in [
        (true, &["Unknown"][..], true),
        (true, &["Unknown", "False"], true),
        (true, &["Unknown", "Unknown", "True"], false),
        (true, &[], false),
        (false, &["Unknown"], false),
    ] {
        let mut health = NodeHealth::default();
        health.is_listed = is_listed;
        for (number, status) in readiness.iter().enumerate() {
            let node = json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
            let node = serde_json::from_value(node).unwrap();
            health.saw(&number.to_string(), &node, &FaultSigns::default(), Timestamp::UNIX_EPOCH);
        }
        assert_eq!(is_outage(health.is_no_node_ready(), [].into_iter()), expected, "{readiness:?}");
    }
}

#[test]
fn a_taint_counts_only_from_the_end_of_an_outage() {
    let mut scene = giving_up().start();
    let (since, mut outages) = (scene.now, Outages::default());
    scene.silence(FIRST);
    for (seconds, is_outage, has_failed) in [
        (5, false, false),
        (60, true, false),
        (200, true, false),
        (5, false, false),
        (9, false, false),
        (1, false, true),
    ] {
        scene.wait(seconds);
        let mut reading = NodeReading {
            silent_since: Some(since),
            abandoned_since: Some(since),
            is_gone: false,
            read_at: scene.now,
        };
        outages.saw(is_outage, scene.now);
        outages.discount(&mut reading);
        scene.read_abandoned_node(reading.silent_since, reading.abandoned_since);
        assert_eq!(!scene.status.failures.is_empty(), has_failed, "after {seconds} s more");
    }
}

#[test]
fn by_default_only_a_fenced_pod_is_deleted_by_force() {
    for (folders, expected) in [(json!(["/saves/marks"]), true), (Value::Null, false)] {
        let mut spec = with_command(jax(1)).with("run.supervisor.fenceFolders", folders);
        spec = spec.with("R.Worker.main.volumeMounts", json!([{"name": "saves", "mountPath": "/saves"}]));
        let mut scene = start(spec.with("run.failurePolicy.restartScope", "Job"));
        scene.delete(FIRST);
        scene.settle();
        scene.wait(30);
        assert_eq!(scene.writes().contains(&format!("forcedelete Pod {FIRST}")), expected);
    }
    let unmounted = with_command(jax(1)).with("run.supervisor.fenceFolders", json!(["/saves"]));
    assert!(
        unmounted.review().message().contains("fenceFolders[0]: Invalid value: \"/saves\": is on no volume")
    );
}
