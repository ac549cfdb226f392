//! The rules that a job must meet. The webhook, `validate` and the controller all apply these.

pub(crate) mod defaults;
mod edits;
mod host_network;
mod replicas;
mod run_policy;
mod scheduling;
mod success;
mod supervisor;
mod variables;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use training_api::{Job as StoredJob, JobStatus, Kind, kueue, label};

use crate::build::{Builder, Settings};
use crate::dialect::{self, Reading};
use crate::json;
use crate::review::Review;
pub(crate) use scheduling::why_unqueued;

/// Judges a new job, or an update of `old`.
pub fn review(kind: Kind, new: &Value, old: Option<&Value>, settings: &Arc<Settings>) -> Review {
    let Reading { job, framework, mut review } = examine(kind, new, settings);
    supervisor::compile_pattern(&job, &mut review);
    drop_warnings_that_defaults_cure(kind, new, settings, &mut review);
    let new = Arc::new(job);
    if review.errors.is_empty() {
        variables::check(&Builder::of_new_job(new.clone(), framework, settings.clone()), &mut review);
    }
    let Some(old) = old else {
        why_unqueued(&new, settings)
            .inspect(|why| review.warn(format!("metadata.labels[{}]", kueue::QUEUE), why));
        return review;
    };
    let status = JobStatus::deserialize(&old["status"]).unwrap_or_default();
    let Reading { job: old, review: mut known, .. } = examine(kind, old, settings);
    if !review.errors.is_empty() {
        supervisor::compile_pattern(&old, &mut known);
    }
    // A stored job that breaks a rule must stay editable, or it could not even be suspended.
    let known: HashSet<_> = known.errors.iter().map(|error| (&*error.path, &*error.problem)).collect();
    review.errors.retain(|error| !known.contains(&(&*error.path, &*error.problem)));
    run_policy::check_update(kind, &old.policy, &new.policy, &mut review);
    edits::check(&old, &new, &status, &mut review);
    review
}

/// The defaults draw no warning of their own, since the user did not write them.
fn drop_warnings_that_defaults_cure(kind: Kind, object: &Value, settings: &Settings, review: &mut Review) {
    let has_own = !object["metadata"]["annotations"][label::DEFAULT_RUN_POLICY].is_null();
    if has_own || !review.warnings.is_empty() {
        let (_, applied) = with_defaults(kind, object, settings, review);
        review.warnings.retain(|warning| applied.reading.review.warnings.contains(warning));
    }
}

/// A job as a user wrote it or read it back, under the defaults that it has or would get.
pub(crate) fn with_defaults(
    kind: Kind,
    object: &Value,
    settings: &Settings,
    review: &mut Review,
) -> (StoredJob, defaults::Applied) {
    let job = as_stored(object, &mut Review::default());
    let offered = defaults::offered(&job, settings, review);
    let is_new = object["status"]["conditions"].is_null();
    let applied =
        defaults::apply(kind, &job, if is_new { &offered } else { &object["status"]["defaults"] }, settings);
    (job, applied)
}

/// Decodes all of a job that [`review`] reads, which spares its largest part, `managedFields`.
pub fn reviewed_part(job: &str) -> serde_json::Result<Value> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Reviewed<'a> {
        #[serde(borrow)]
        metadata: Option<BTreeMap<String, &'a RawValue>>,
        spec: Value,
        status: Value,
    }
    let Reviewed { metadata, spec, status } = serde_json::from_str(job)?;
    let fields = metadata.into_iter().flatten().filter(|(name, _)| name != "managedFields");
    let metadata = fields.map(|(name, raw)| Ok((name, serde_json::from_str::<Value>(raw.get())?)));
    Ok(Value::from_iter([
        ("metadata", metadata.collect::<serde_json::Result<_>>()?),
        ("spec", spec),
        ("status", status),
    ]))
}

/// Reads a job as a user wrote it. The webhook gives it only the [`reviewed_part`].
fn examine(kind: Kind, object: &Value, settings: &Settings) -> Reading {
    let mut review = Review::default();
    let mut reading = dialect::read(kind, &as_stored(object, &mut review));
    reading.review.errors.splice(..0, review.errors);
    check(&mut reading, settings);
    reading
}

fn as_stored(object: &Value, review: &mut Review) -> StoredJob {
    let field = |name: &str| {
        let mut value = object.get(name).filter(|value| !value.is_null()).cloned()?;
        json::drop_nulls(&mut value);
        Some(value)
    };
    let mut job = StoredJob {
        metadata: field("metadata")
            .and_then(|value| review.decode("metadata", &value.to_string()))
            .unwrap_or_default(),
        spec: field("spec").and_then(|value| serde_json::value::to_raw_value(&value).ok()),
        ..StoredJob::default()
    };
    if let (true, Some(prefix)) = (job.metadata.name.is_empty(), object["metadata"]["generateName"].as_str())
    {
        // The API server keeps 58 characters and adds five.
        job.metadata.name = format!("{}xxxxx", &prefix[..prefix.floor_char_boundary(58)]);
    }
    job
}

/// The rules beyond those that reading the job already applied.
fn check(Reading { job, framework, review }: &mut Reading, settings: &Settings) {
    replicas::check(job, review);
    run_policy::check(job, review);
    success::check(job, review);
    host_network::check(job, review);
    supervisor::check(job, review);
    framework.check(job, review);
    supervisor::check_operator(job, settings, review);
    scheduling::check(job, settings, review);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn all_that_a_user_wrote_is_reviewed() {
        let written = json!({"metadata": {"name": "owl", "annotations": {"a": "b"}}, "spec": {"runPolicy": {}}, "status": {"restarts": 1}});
        let mut stored = written.clone();
        stored["metadata"]["managedFields"] = json!([{"manager": "kubectl"}]);
        assert_eq!(reviewed_part(&stored.to_string()).unwrap(), written);
    }
}
