//! The run policy in force: what a job sets itself, filled in from the defaults that it has.

use serde_json::Value;
use serde_json::value::RawValue;
use training_api::{CommonSpec, Job as StoredJob, label};

use crate::dialect::PolicyEntry;
use crate::json;

fn annotation(stored: &StoredJob, key: &str) -> Value {
    let mut value =
        stored.metadata.annotation(key).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    json::drop_nulls(&mut value);
    value
}

fn in_spec(spec: &CommonSpec) -> Value {
    let read =
        |raw: Option<&RawValue>| raw.and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default();
    let mut policy: Value = read(spec.run_policy);
    if policy["cleanPodPolicy"].is_null() {
        json::set(&mut policy, &["cleanPodPolicy"], read(spec.clean_pod_policy));
    }
    policy
}

pub(super) fn in_force(stored: &StoredJob, spec: &CommonSpec, defaults: &Value) -> Value {
    let mut policy = in_spec(spec);
    json::fill(&mut policy, &annotation(stored, label::RUN_POLICY));
    if policy["useDefaults"] != false {
        json::fill(&mut policy, defaults);
    }
    policy
}

pub(crate) fn describe(stored: &StoredJob, spec: &CommonSpec, defaults: &Value) -> Vec<PolicyEntry> {
    let sources = [
        ("spec", in_spec(spec)),
        ("annotation", annotation(stored, label::RUN_POLICY)),
        ("the job's defaults", annotation(stored, label::DEFAULT_RUN_POLICY)),
    ];
    let policy = in_force(stored, spec, defaults);
    let leaves = json::leaves(&policy).into_iter().filter(|(path, _)| !matches!(path[..], [] | ["suspend"]));
    let entries = leaves.flat_map(|(path, value)| {
        let source = sources.iter().find(|(_, fields)| json::get(fields, &path) == value);
        let (source, field) = (source.map_or("the cluster's defaults", |(name, _)| *name), path.join("."));
        let entry = |field, value: &Value| PolicyEntry { field, value: value.clone(), source };
        match value.as_array().filter(|items| items.iter().any(Value::is_object)) {
            Some(items) => {
                items.iter().enumerate().map(|(at, it)| entry(format!("{field}[{at}]"), it)).collect()
            }
            None => vec![entry(field, value)],
        }
    });
    entries.collect()
}
