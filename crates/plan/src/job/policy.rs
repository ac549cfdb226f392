//! A job's run policy, from its spec and its annotation.

use std::sync::LazyLock;

use serde_json::Value;
use serde_json::value::RawValue;
use training_api::{CommonSpec, Job, RestartScope, RunPolicy, RunPolicyAdditions, label};

use crate::admission::{Review, Schema};
use crate::json;

const DEFAULT_BACKOFF_LIMIT: i32 = 6;
/// The annotation is held to what the API server applies to the same fields in a spec.
static ADDITIONS: LazyLock<Schema> = LazyLock::new(|| Schema::new(training_api::additions_schema()));

/// Whatever cannot be read is left at its default, so that even an invalid job suspends and expires.
#[derive(Debug, Default)]
pub(crate) struct Policy {
    pub(crate) run: RunPolicy,
    pub(crate) ours: RunPolicyAdditions,
    pub(crate) older_clean_pods: Option<String>,
    annotated: Vec<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CleanPods {
    None,
    Running,
    All,
}

impl Policy {
    pub(crate) fn read(job: &Job, spec: &CommonSpec, review: &mut Review) -> Policy {
        let run_policy = spec.run_policy.map_or("{}", RawValue::get);
        let mut policy = Policy {
            run: review.decode("spec.runPolicy", run_policy).unwrap_or_default(),
            ours: review.decode("spec.runPolicy", run_policy).unwrap_or_default(),
            older_clean_pods: spec
                .clean_pod_policy
                .and_then(|raw| review.decode("spec.cleanPodPolicy", raw.get())),
            annotated: Vec::new(),
        };
        if let Some(extra) =
            job.metadata.annotation(label::RUN_POLICY).and_then(|text| read_annotation(text, review))
        {
            policy.merge(extra, review);
        }
        policy
    }

    fn merge(&mut self, extra: RunPolicyAdditions, review: &mut Review) {
        let RunPolicyAdditions {
            failure_policy,
            startup_deadline_seconds,
            running_when,
            stop_pods_after_seconds,
            service_mode,
        } = extra;
        macro_rules! take {
            ($field:ident, $name:literal) => {
                if $field.is_some() && self.ours.$field.is_some() {
                    let path = format!("{}.{}", annotation_path(), $name);
                    review.forbidden(
                        path,
                        concat!("spec.runPolicy.", $name, " is set too; remove one of them"),
                    );
                } else if $field.is_some() {
                    self.ours.$field = $field;
                    self.annotated.push($name);
                }
            };
        }
        take!(failure_policy, "failurePolicy");
        take!(startup_deadline_seconds, "startupDeadlineSeconds");
        take!(running_when, "runningWhen");
        take!(stop_pods_after_seconds, "stopPodsAfterSeconds");
        take!(service_mode, "serviceMode");
    }

    /// Where the user wrote one of our additions.
    pub(crate) fn path_of(&self, field: &str) -> String {
        match self.annotated.contains(&field) {
            true => format!("{}.{field}", annotation_path()),
            false => format!("spec.runPolicy.{field}"),
        }
    }

    /// An unknown policy keeps the pods, and with them the logs.
    pub(crate) fn clean_pods(&self) -> CleanPods {
        match self.run.clean_pod_policy.as_deref().or(self.older_clean_pods.as_deref()) {
            Some("All") => CleanPods::All,
            Some("Running") => CleanPods::Running,
            _ => CleanPods::None,
        }
    }

    pub(crate) fn restart_limit(&self) -> Option<i32> {
        self.run.backoff_limit.or(self.ours.failure_policy.as_ref().map(|_| DEFAULT_BACKOFF_LIMIT))
    }

    pub(crate) fn restart_scope(&self) -> RestartScope {
        self.ours.failure_policy.as_ref().and_then(|policy| policy.restart_scope).unwrap_or(RestartScope::Pod)
    }
}

fn annotation_path() -> String {
    format!("metadata.annotations[{}]", label::RUN_POLICY)
}

fn read_annotation(text: &str, review: &mut Review) -> Option<RunPolicyAdditions> {
    let path = annotation_path();
    let mut value = match serde_json::from_str::<Value>(text) {
        Ok(value) => value,
        Err(error) => {
            review.invalid(path, text, format!("must be a JSON object: {error}"));
            return None;
        }
    };
    json::drop_nulls(&mut value);
    let errors_before = review.errors.len();
    ADDITIONS.conform(&path, &mut value, review);
    (review.errors.len() == errors_before).then(|| review.decode(path, &value.to_string())).flatten()
}
