//! Whether an object is a job, a list or somebody else's.

use serde_json::Value;
use training_api::{GROUP, Kind, jobset};
use training_plan::closest;

use super::Fault;
use crate::job::job_sets::names_us;

pub(super) enum Class {
    Job(Kind),
    /// One of Trainer's runtimes that names this operator.
    Runtime,
    List,
    /// A training job of an API that this operator does not serve, and why it is skipped.
    ForeignJob(String),
    Other,
}

/// A mistyped kind or version must not pass as somebody else's object.
pub(super) fn classify(object: &Value) -> Result<Class, Fault> {
    let fault = |field: &str, message: String| Fault { field: field.into(), message };
    if !object.is_object() {
        return Err(fault("", "expected a Kubernetes object, with apiVersion and kind".into()));
    }
    let text = |field| {
        let value = object[field].as_str().filter(|text| !text.is_empty());
        value.ok_or_else(|| fault(field, "Required value: every Kubernetes object has one".into()))
    };
    let (version, kind) = (text("apiVersion")?, text("kind")?);
    if object["items"].is_array() {
        return Ok(Class::List);
    }
    let group = version.split_once('/').map_or(version, |(group, _)| group);
    let is_ours = !group.contains('.') || group.ends_with(GROUP) || closest(group, [GROUP]).is_some();
    let foreign =
        |whose: &str| Ok(Class::ForeignJob(format!("this {kind} is not checked: {version} is {whose}")));
    let not_ours =
        |field| format!("this {kind} is not checked: its {field} is not {}", Kind::JobSet.manager());
    match (group, kind) {
        (jobset::GROUP, "JobSet") if !names_us(&object["spec"]) => {
            return Ok(Class::ForeignJob(not_ours("spec.managedBy")));
        }
        (jobset::TRAINER_GROUP, "TrainJob") => {
            let why = "a TrainJob is not checked, since Trainer makes its JobSet; check its runtime, or that JobSet";
            return Ok(Class::ForeignJob(why.into()));
        }
        (jobset::TRAINER_GROUP, "TrainingRuntime" | "ClusterTrainingRuntime") => {
            return Ok(if names_us(&object["spec"]["template"]["spec"]) {
                Class::Runtime
            } else {
                Class::Other
            });
        }
        _ => {}
    }
    if let Some(known) = Kind::of(version, kind) {
        return Ok(Class::Job(known));
    }
    match Kind::V1.into_iter().find(|known| known.name() == kind) {
        Some(_) if is_ours => {
            let served = Kind::KUBEFLOW.into_iter().filter(|known| known.name() == kind);
            let served =
                Vec::from_iter(served.map(|known| format!("{:?}", known.api_version()))).join(" or ");
            Err(fault("apiVersion", format!("Unsupported value: {version:?}: a {kind} has {served}")))
        }
        None if group == GROUP && is_meant_as_job(kind) => {
            let names = Kind::V1.map(Kind::name);
            let hint = match closest(kind, names) {
                Some(name) => format!("did you mean {name:?}?"),
                None => format!("the kinds are {}", names.join(", ")),
            };
            Err(fault("kind", format!("Unsupported value: {kind:?}: {hint}")))
        }
        Some(_) => foreign("another project's API"),
        None => Ok(Class::Other),
    }
}

/// The group has other projects' kinds too, such as Notebook and Profile.
fn is_meant_as_job(kind: &str) -> bool {
    let names = Kind::V1.map(Kind::name);
    kind.to_lowercase().contains("job")
        || !kind.chars().all(|c| c.is_ascii_alphanumeric())
        || closest(kind, names).or(closest(&format!("{kind}Job"), names)).is_some()
}
