//! What the operator adds to a pod does not change what the pod may do.

use serde_json::{Value, json};
use training_api::Kind::{self, *};
use training_plan::{Settings, Verb};

use crate::fixture::*;

/// Every init container that the operator can add, each to a template with these fields.
fn injected(fields: &[(&str, Value)]) -> Vec<Value> {
    let agent = Settings { agent_image: Some("us:1".into()), ..Settings::default() };
    let boost = job(XGBoost, &[("Master", 1), ("Worker", 1)]);
    let mut all = Vec::new();
    for (spec, role, pod) in [
        (torch(), "Worker", "j-worker-0"),
        (boost, "Worker", "j-worker-0"),
        (mpi(1), "Launcher", "j-launcher"),
    ] {
        let spec = fields
            .iter()
            .fold(spec, |spec, (path, value)| spec.with(&format!("R.{role}.{path}"), value.clone()));
        for settings in [&Settings::default(), &agent] {
            let pod = spec.rendered_with(settings, "Pod", pod);
            all.extend(pod["spec"]["initContainers"].as_array().into_iter().flatten().cloned());
        }
    }
    assert_eq!(all.len(), 6);
    all
}

#[test]
fn they_run_as_the_main_container_does_and_with_no_privilege() {
    let restricted =
        json!({"runAsUser": 7, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    for (theirs, inherited) in
        [(json!({}), json!({})), (json!({"privileged": true}), json!({})), (restricted.clone(), restricted)]
    {
        for mut container in injected(&[("main.securityContext", theirs.clone())]) {
            let mut expected = inherited.clone();
            (expected["allowPrivilegeEscalation"], expected["capabilities"]) =
                (json!(false), json!({"drop": ["ALL"]}));
            container["securityContext"].as_object_mut().unwrap().remove("readOnlyRootFilesystem");
            assert_eq!(container["securityContext"], expected);
        }
    }
}

#[test]
fn a_user_is_named_only_where_a_root_image_could_not_start() {
    for (context, names_one) in
        [(json!({"runAsNonRoot": true}), true), (json!({"runAsNonRoot": true, "runAsUser": 7}), false)]
    {
        for container in injected(&[("pod.securityContext", context)]) {
            let expected = (names_one && container["image"] != "us:1").then_some(65532);
            assert_eq!(container["securityContext"]["runAsUser"].as_u64(), expected);
        }
    }
}

#[test]
fn a_platform_that_refuses_that_user_gets_the_pod_without_it() {
    let own = json!([{"name": "own", "image": "o", "securityContext": {"runAsUser": 65532}}]);
    let scene = torch()
        .with("R.Worker.pod.securityContext.runAsNonRoot", true)
        .with("R.Worker.pod.initContainers", own)
        .stored(Settings::default());
    let mut actions = scene.plan().actions;
    let action = actions.find(|action| action.name == "j-worker-0").unwrap();
    let Verb::Create(recipe) = &action.verb else { panic!("{action:?}") };
    assert!(recipe.build_after("exceeded quota").is_none());
    let pod = recipe.build_after("runAsUser: Invalid value: 65532: must be in the ranges").unwrap();
    let users = [0, 1]
        .map(|position| pod["spec"]["initContainers"][position]["securityContext"]["runAsUser"].as_u64());
    assert_eq!(users, [Some(65532), None], "the user's own container is left alone");
}

#[test]
fn the_pod_keeps_its_class_of_service() {
    assert!(injected(&[]).iter().all(|container| container["resources"].is_null()));
    for container in injected(&[("main.resources.limits", json!({"cpu": 2, "memory": "1Gi"}))]) {
        let resources = &container["resources"];
        assert_eq!(resources["requests"], resources["limits"]);
        assert!(
            text(&resources["limits"]["cpu"]).ends_with('m') && resources["limits"]["memory"].is_string()
        );
    }
}

#[test]
fn init_containers_get_the_ranks_and_keep_their_own_values() {
    let cases: [(Kind, &str); 5] = [
        (PyTorch, "RANK"),
        (TensorFlow, "TF_CONFIG"),
        (XGBoost, "WORLD_SIZE"),
        (Paddle, "PADDLE_NNODES"),
        (Jax, "PROCESS_ID"),
    ];
    for (kind, name) in cases {
        let spec = if kind == Jax { jax(2) } else { job(kind, &[("Master", 1), ("Worker", 2)]) };
        let own = json!([{"name": "a", "image": "i"}, {"name": "b", "image": "i", "env": [{"name": name, "value": "mine"}]}]);
        let pod = spec.with("R.Worker.pod.initContainers", own).rendered("Pod", "j-worker-1");
        let values = |list: &str, position: usize| -> Vec<Value> {
            let env = pod["spec"][list][position]["env"].as_array().unwrap().iter();
            env.filter(|entry| entry["name"] == name).map(|entry| entry["value"].clone()).collect()
        };
        assert_eq!(
            (values("initContainers", 0), values("containers", 0).len()),
            (values("containers", 0), 1),
            "{kind}"
        );
        assert_eq!(values("initContainers", 1), ["mine"], "{kind}");
    }
}

#[test]
fn a_pod_on_the_hosts_network_resolves_its_peers() {
    let cases = [
        (jax(1), json!(null), json!("ClusterFirstWithHostNet")),
        (jax(1), json!("ClusterFirst"), json!("ClusterFirstWithHostNet")),
        (jax(1), json!("None"), json!("None")),
        (mpi(1), json!(null), json!(null)),
    ];
    for (spec, theirs, expected) in cases {
        let spec = spec.with("R.Worker.pod.hostNetwork", true).with("R.Worker.pod.dnsPolicy", theirs);
        assert_eq!(spec.rendered("Pod", "j-worker-0")["spec"]["dnsPolicy"], expected);
    }
}

#[test]
fn a_trials_script_stays_one_word_when_katib_joins_the_command() {
    let script = "train --lr=$(LR) 'a b'; echo done";
    let spec = jax(1).with("run.supervisor", json!({})).with("R.Worker.main.command", json!(["bash", "-c"]));
    let spec = spec.with("R.Worker.main.args", json!([script]));
    let settings = Settings { agent_image: Some("agent".into()), ..Settings::default() };
    let main =
        |spec: &Spec| spec.rendered_with(&settings, "Pod", "j-worker-0")["spec"]["containers"][0].take();
    assert_eq!(main(&spec)["args"], json!([script]));

    let trial = main(&spec.with("metadata.ownerReferences", json!([{"kind": "Trial"}])));
    assert_eq!((&trial["command"][1], &trial["args"]), (&json!("-c"), &json!(null)));
    assert!(text(&trial["command"][2]).ends_with(r#" -- bash -c "$TRAINING_WORD_0""#), "{trial}");
    assert!(trial["env"].as_array().unwrap().contains(&json!({"name": "TRAINING_WORD_0", "value": script})));
}
