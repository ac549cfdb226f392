//! One of Trainer's runtimes is checked as the JobSet that a TrainJob would make of it.

use serde_json::{Value, json};
use training_api::Kind;

/// A TrainJob brings the command and may bring the image, so the runtime is not faulted for lacking them.
pub(crate) fn as_job_set(runtime: &Value) -> Value {
    let template = &runtime["spec"]["template"];
    let mut job_set = json!({
        "apiVersion": Kind::JobSet.api_version(),
        "kind": Kind::JobSet.name(),
        "metadata": {"name": "train", "annotations": template["metadata"]["annotations"]},
        "spec": template["spec"],
    });
    let roles =
        job_set.pointer_mut("/spec/replicatedJobs").and_then(Value::as_array_mut).into_iter().flatten();
    let containers =
        roles.filter_map(|role| role.pointer_mut("/template/spec/template/spec/containers")?.as_array_mut());
    for container in containers.flatten().filter_map(Value::as_object_mut) {
        container.entry("command").or_insert(json!(["train"]));
        container.entry("image").or_insert("image".into());
    }
    job_set
}
