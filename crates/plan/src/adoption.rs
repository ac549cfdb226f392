//! What to do about an object that a write ran into, and that no watch has shown.

use jiff::SignedDuration;
use serde_json::{Value, json};
use training_api::Kind;
use training_api::resources::Resource;

use crate::action::{Action, Verb};
use crate::model::Metadata;
use crate::observed::{Outcome, Refusal, RefusalCause};

#[derive(Debug, PartialEq)]
pub enum NameClash {
    Settled(Outcome),
    /// The object is the job's. The watch will show it once it has had this patch.
    Adopt(Value),
}

/// For a create that failed because `found` has its name.
pub fn resolve_name_clash(kind: Kind, job_uid: &str, create: &Action, found: &Metadata) -> NameClash {
    let taken = |message: String| {
        let refusal = Refusal { cause: RefusalCause::NameTaken, message, retry_after: SignedDuration::ZERO };
        NameClash::Settled(Outcome::Refused(refusal))
    };
    // JobSets may share a subdomain, and its Service may be the user's own.
    if (create.resource, kind) == (Resource::Service, Kind::JobSet) {
        return NameClash::Settled(Outcome::Done);
    }
    if !belongs_to(job_uid, found) {
        let owner =
            found.controller().map_or("no job".into(), |owner| format!("{} {}", owner.kind, owner.name));
        return taken(format!(
            "the name is taken by an object that belongs to {owner}; delete that, or rename this job"
        ));
    }
    let (Verb::Create(recipe), false) = (&create.verb, is_watched(create.resource, found)) else {
        // The watch will show it in a moment.
        return NameClash::Settled(Outcome::Postponed);
    };
    // The MPI Operator gives its Service none of our labels, and does not list pods that are not ready.
    let is_taken_over = (create.resource, kind) == (Resource::Service, Kind::MpiV2);
    if create.resource != Resource::Pod && !is_taken_over {
        return taken("the existing one has lost the job's labels; delete it".into());
    }
    let mut wanted = recipe.build();
    let mut patch = json!({"metadata": {"uid": found.uid, "labels": wanted["metadata"]["labels"]}});
    if is_taken_over {
        patch["spec"] = wanted["spec"].take();
    }
    NameClash::Adopt(patch)
}

/// The options that delete the batch Job `found` and leave its pod running. Absent if it is not the job's.
pub fn dissolving_options(job_uid: &str, found: &Metadata) -> Option<Value> {
    belongs_to(job_uid, found)
        .then(|| json!({"preconditions": {"uid": found.uid}, "propagationPolicy": "Orphan"}))
}

fn belongs_to(job_uid: &str, object: &Metadata) -> bool {
    object.controller().is_some_and(|owner| owner.uid == job_uid)
}

/// Whether the object has the labels by which the watch of its type selects.
fn is_watched(resource: Resource, metadata: &Metadata) -> bool {
    match resource {
        Resource::Pod | Resource::Service => metadata.is_labelled(),
        Resource::ConfigMap | Resource::Role | Resource::RoleBinding => metadata.labels.mpi_object.is_some(),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::action::Source;

    #[test]
    fn only_the_jobs_own_pod_and_the_mpi_operators_service_are_adopted() {
        let wanted = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"c": "d"}});
        for (kind, resource, owner, expected) in [
            (Kind::Jax, Resource::Pod, "ours", r#"{"metadata":{"labels":{"a":"b"},"uid":"u"}}"#),
            (Kind::Jax, Resource::Pod, "theirs", "belongs to TFJob j"),
            (Kind::Jax, Resource::Service, "ours", "has lost the job's labels"),
            (Kind::MpiV2, Resource::Service, "ours", r#""spec":{"c":"d"}"#),
            (Kind::MpiV2, Resource::Service, "theirs", "belongs to TFJob j"),
            (Kind::PyTorch, Resource::Autoscaler, "ours", "Postponed"),
        ] {
            let owners = json!([{"kind": "TFJob", "name": "j", "uid": owner, "controller": true}]);
            let found = serde_json::from_value(json!({"uid": "u", "ownerReferences": owners})).unwrap();
            let create = Action::create(resource, "j".into(), Source::Ready(Box::new(wanted.clone())));
            let answer = match resolve_name_clash(kind, "ours", &create, &found) {
                NameClash::Adopt(patch) => patch.to_string(),
                NameClash::Settled(outcome) => format!("{outcome:?}"),
            };
            assert!(answer.contains(expected), "{kind} {resource:?} {owner}: {answer}");
            assert_eq!(dissolving_options("ours", &found).is_some(), owner == "ours");
        }
    }
}
