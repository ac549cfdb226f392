//! The annotation that carries our additions to `runPolicy` past clients that drop unknown fields.

use std::sync::LazyLock;

use serde_json::Value;
use training_api::RunPolicyAdditions;

use crate::json;
use crate::model::Policy;
use crate::review::Review;
use crate::schema::Schema;

/// The annotation is held to what the API server applies to the same fields in a spec.
static ADDITIONS: LazyLock<Schema> = LazyLock::new(|| Schema::new(training_api::additions_schema()));

pub(super) fn merge(text: &str, policy: &mut Policy, review: &mut Review) {
    let Some(extra) = read(text, review) else { return };
    let RunPolicyAdditions {
        failure_policy,
        startup_deadline_seconds,
        running_when,
        stop_pods_after_seconds,
        service_mode,
        supervisor,
        succeed_when,
        use_defaults,
    } = extra;
    macro_rules! take {
        ($field:ident, $name:literal) => {
            if $field.is_some() && policy.additions.$field.is_some() {
                let path = format!("{}.{}", Policy::annotation_path(), $name);
                review.forbidden(path, concat!("spec.runPolicy.", $name, " is set too; remove one of them"));
            } else if $field.is_some() {
                policy.additions.$field = $field;
                policy.annotated.push($name);
            }
        };
    }
    take!(failure_policy, "failurePolicy");
    take!(startup_deadline_seconds, "startupDeadlineSeconds");
    take!(running_when, "runningWhen");
    take!(stop_pods_after_seconds, "stopPodsAfterSeconds");
    take!(service_mode, "serviceMode");
    take!(supervisor, "supervisor");
    take!(succeed_when, "succeedWhen");
    take!(use_defaults, "useDefaults");
}

fn read(text: &str, review: &mut Review) -> Option<RunPolicyAdditions> {
    let path = Policy::annotation_path();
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
