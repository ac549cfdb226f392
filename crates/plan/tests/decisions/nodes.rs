//! Nodes that are given up, and nodes that are avoided.

use serde_json::{Value, json};
use training_api::supervision::Cause;
use training_plan::Verb;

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
fn two_failures_blame_a_node_and_one_that_follows_the_rank_clears_it() {
    for (failures, expected) in [
        (&[("a", 1)][..], ""),
        (&[("a", 1), ("b", 1)], ""),
        (&[("a", 1), ("a", 139)], "a"),
        (&[("b", 1), ("a", 1), ("a", 1)], "a"),
        (&[("a", 1), ("a", 1), ("b", 1)], ""),
        (&[("a", 1), ("a", 1), ("b", 1), ("b", 1), ("a", 1)], ""),
        (&[("a", 1), ("a", 1), ("b", 139), ("b", 139)], "a b"),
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
        scene.fail_on("a", 1);
        scene.run_all();
        scene.refusals.push(("create Pod", training_plan::RefusalCause::Quota));
        scene.fail_on("a", 1);
        scene.now += jiff::SignedDuration::from_mins(10);
        let action = scene.plan().actions.find(|action| action.name == MASTER).unwrap();
        let Verb::Create(recipe) = &action.verb else { panic!("{action:?}") };
        assert_eq!(recipe.build()["spec"]["affinity"]["nodeAffinity"], expected);
    }
}

#[test]
fn when_the_blame_expires_pods_that_it_stranded_are_replaced() {
    let mut scene = whole_job().with("run.failurePolicy.avoidNodes", "Require").start();
    scene.fail_on("a", 1);
    scene.run_all();
    scene.fail_on("a", 1);
    scene.writes();
    scene.wait(scene.seconds_to_wake().unwrap());
    assert_eq!((&*scene.avoided(), scene.deleted().len()), ("", 3));
}

#[test]
fn a_restart_in_place_replaces_the_pods_of_a_blamed_node() {
    let mut scene = start(in_place());
    scene.change(FIRST, |pod| pod.node = "a".into());
    let replaced = [(); 2].map(|()| {
        scene.fail_and_stop(&[(FIRST, failure(Cause::Error, 1, 1)), (MASTER, None), (SECOND, None)]);
        scene.deleted()
    });
    assert_eq!(replaced, [vec![], vec![FIRST]]);
}

#[test]
fn a_silent_node_is_given_up_in_time_and_as_a_disruption() {
    let rule = json!([{"action": "RestartJob", "ignoreBackoffLimit": true, "onPodConditions": [{"type": "DisruptionTarget"}]}]);
    let spec =
        whole_job().with("run.failurePolicy.nodeLostAfterSeconds", 20).with("run.failurePolicy.rules", rule);
    let mut scene = spec.start();
    let now = scene.now;
    scene.change(FIRST, |pod| (pod.is_node_silent, pod.node_silent_since) = (true, Some(now)));
    scene.wait(19);
    assert_eq!((scene.blocked(), scene.seconds_to_wake()), ("NodeSilent", Some(1)));
    scene.wait(1);
    assert_eq!((scene.blamed(), &*scene.avoided()), ((FIRST, None, "NodeLost"), "n1"));
    assert_eq!((scene.status.restarts, scene.deleted().len()), (Some(0), 3));
}
