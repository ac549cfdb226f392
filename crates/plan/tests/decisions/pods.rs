//! What every kind's pods and Services look like.

use serde_json::json;
use training_api::Kind::*;
use training_api::label;

use crate::fixture::*;

#[test]
fn the_template_passes_through_and_our_labels_win() {
    let metadata =
        json!({"name": "ignored", "labels": {"team": "a", label::JOB_NAME: "x"}, "finalizers": ["keep"]});
    let spec = jax(1).with("R.Worker.template.metadata", metadata).with("R.Worker.pod.fieldOfTheFuture", 7);
    let pod = spec.with("R.Worker.pod.restartPolicy", "Always").rendered("Pod", "j-worker-0");
    let labels = json!({
        "team": "a", label::JOB_NAME: "j", label::OPERATOR_NAME: "jaxjob-controller", label::REPLICA_TYPE: "worker",
        label::REPLICA_INDEX: "0", label::JOB_ROLE: "master",
    });
    assert_eq!((&pod["metadata"]["labels"], &pod["metadata"]["finalizers"]), (&labels, &json!(["keep"])));
    assert_eq!(
        (&pod["spec"]["fieldOfTheFuture"], &pod["spec"]["restartPolicy"]),
        (&json!(7), &json!("Never"))
    );
}

#[test]
fn the_leading_pods_are_labelled_master() {
    let cases = [
        (torch(), "j-master-0"),
        (job(PyTorch, &[("Worker", 2)]), "j-worker-0"),
        (job(TensorFlow, &[("PS", 1), ("Worker", 2)]), "j-worker-0"),
        (job(TensorFlow, &[("chief", 1), ("Worker", 2)]), "j-chief-0"),
        (job(Paddle, &[("Worker", 2)]), "j-worker-0"),
        (job(Paddle, &[("Master", 2), ("Worker", 1)]), "j-master-0 j-master-1"),
        (mpi(1), "j-launcher"),
    ];
    for (spec, expected) in cases {
        let mut pods = spec.clone().start().pods();
        pods.retain(|pod| spec.rendered("Pod", pod)["metadata"]["labels"][label::JOB_ROLE] == "master");
        assert_eq!(pods.join(" "), expected);
    }
}

#[test]
fn service_ports_keep_order_and_protocol_and_are_named_and_distinct() {
    let ports = json!([{"containerPort": 53, "protocol": "UDP"}, {"name": "a", "containerPort": 6666}, {"name": "b", "containerPort": 6666}]);
    let service = jax(1).with("R.Worker.main.ports", ports).rendered("Service", "j-worker-0");
    let expected = json!([{"name": "unnamed-port-udp-53", "port": 53, "protocol": "UDP"}, {"name": "a", "port": 6666, "protocol": "TCP"}]);
    assert_eq!(service["spec"]["ports"], expected);
}

#[test]
fn a_sidecar_listed_first_does_not_take_the_port() {
    let containers = json!([{"name": "istio-proxy", "image": "p"}, {"name": "tensorflow", "image": "t"}]);
    let pod = job(TensorFlow, &[("Worker", 2)])
        .with("R.Worker.pod.containers", containers)
        .rendered("Pod", "j-worker-0");
    assert_eq!(pod["spec"]["containers"][0], json!({"name": "istio-proxy", "image": "p"}));
    assert_eq!(pod["spec"]["containers"][1]["ports"][0]["containerPort"], 2222);
}

#[test]
fn a_failure_policy_takes_restarts_from_the_kubelet() {
    let spec = torch().with("run.failurePolicy", json!({}));
    assert_eq!(spec.rendered("Pod", "j-master-0")["spec"]["restartPolicy"], "Never");
    assert_eq!(spec.variable("j-master-0", "TRAINING_ATTEMPT").unwrap(), "0");
}
