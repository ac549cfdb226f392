//! Builds each kind's CustomResourceDefinition from the Rust types.

mod cel;
mod pod_template;
mod schema;

use serde_json::{Value, json};

use crate::limits::{MAX_CONTAINERS, MAX_REPLICA_TYPES};
use crate::options::{MpiOptions, MpiV2Options, NoOptions, PaddleOptions, PyTorchOptions, TensorFlowOptions};
use crate::{GROUP, JobStatus, Kind, ReplicaSpec, RunPolicy, RunPolicyAdditions};

pub fn crd(kind: Kind) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{GROUP}", kind.plural())},
        "spec": {
            "group": GROUP,
            "names": {
                "kind": kind.name(),
                "listKind": format!("{kind}List"),
                "plural": kind.plural(),
                "singular": kind.singular(),
            },
            "scope": "Namespaced",
            "versions": [{
                "name": kind.version(),
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns(kind),
                "subresources": subresources(kind),
                "schema": {"openAPIV3Schema": root(kind)},
            }],
        },
    })
}

/// The schema of the run-policy annotation's JSON.
pub fn additions_schema() -> Value {
    schema::of::<RunPolicyAdditions>()
}

/// Upstream's two columns keep their places, since scripts pick them by position.
fn columns(kind: Kind) -> Vec<Value> {
    let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
    let mut columns = vec![
        column("State", "string", ".status.conditions[-1:].type"),
        column("Age", "date", ".metadata.creationTimestamp"),
        column("Ready", "string", ".status.ready"),
        column("Restarts", "integer", ".status.restarts"),
        column("Blocked", "string", ".status.blocked.reason"),
        json!({"name": "Progress", "type": "string", "jsonPath": ".status.progress", "priority": 1}),
    ];
    if kind == Kind::Mpi {
        columns.swap(0, 1);
    }
    columns
}

fn subresources(kind: Kind) -> Value {
    let mut subresources = json!({"status": {}});
    if kind.is_scalable() {
        subresources["scale"] = json!({
            "specReplicasPath": format!(".spec.{}.Worker.replicas", kind.replica_map()),
            "statusReplicasPath": ".status.replicaStatuses.Worker.active",
            "labelSelectorPath": ".status.replicaStatuses.Worker.selector",
        });
    }
    subresources
}

fn root(kind: Kind) -> Value {
    let mut root = json!({
        "description": format!("{kind} runs one distributed training job."),
        "type": "object",
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": spec(kind),
            "status": status(),
        },
    });
    cel::attach(kind, &mut root);
    root
}

fn spec(kind: Kind) -> Value {
    let mut spec = match kind {
        Kind::PyTorch => schema::of::<PyTorchOptions>(),
        Kind::TensorFlow => schema::of::<TensorFlowOptions>(),
        Kind::Paddle => schema::of::<PaddleOptions>(),
        Kind::Mpi => schema::of::<MpiOptions>(),
        Kind::MpiV2 => schema::of::<MpiV2Options>(),
        Kind::XGBoost | Kind::Jax | Kind::JobSet => schema::of::<NoOptions>(),
    };
    if let Some(metric) = spec.pointer_mut("/properties/elasticPolicy/properties/metrics/items") {
        pod_template::restore_markers(metric);
    }
    spec["description"] = "The job's replicas and how to run them.".into();
    spec["required"] = json!([kind.replica_map()]);
    spec["properties"]["runPolicy"] = run_policy_schema();
    spec["properties"][kind.replica_map()] = replica_map(kind);
    spec
}

pub fn run_policy_schema() -> Value {
    let mut policy = schema::of::<RunPolicy>();
    if let (Some(fields), Some(ours)) =
        (policy["properties"].as_object_mut(), additions_schema()["properties"].as_object_mut())
    {
        fields.append(ours);
    }
    // The Python SDK cannot read a job that has no runPolicy.
    policy["default"] = json!({});
    policy
}

fn replica_map(kind: Kind) -> Value {
    let mut replica = schema::of::<ReplicaSpec>();
    let template = &mut replica["properties"]["template"];
    pod_template::restore_markers(template);
    template["description"] = "The template of the pods. See `kubectl explain pod` for its fields.".into();
    template["properties"]["spec"]["properties"]["containers"]["maxItems"] = MAX_CONTAINERS.into();
    json!({
        "description": format!("The replicas by type: {}.", kind.replica_types().join(", ")),
        "type": "object",
        "maxProperties": MAX_REPLICA_TYPES,
        "additionalProperties": replica,
    })
}

fn status() -> Value {
    let mut status = schema::of::<JobStatus>();
    let counts = &mut status["properties"]["replicaStatuses"]["additionalProperties"];
    let selector = &mut counts["properties"]["labelSelector"];
    pod_template::restore_markers(selector);
    selector["description"] = "Deprecated: use selector.".into();
    selector["x-kubernetes-map-type"] = "atomic".into();
    // They were checked as a run policy before they were stored.
    let defaults = &mut status["properties"]["defaults"];
    *defaults = json!({"description": defaults["description"], "type": "object", "x-kubernetes-preserve-unknown-fields": true});
    status
}
