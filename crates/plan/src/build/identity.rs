//! The owner reference and the labels that tie an object to its job.

use serde_json::{Value, json};
use training_api::resources::Resource;
use training_api::{jobset, label};

use crate::model::{Job, Replica};

pub(crate) fn owner_references(job: &Job) -> Value {
    json!([{
        "apiVersion": job.kind.api_version(),
        "kind": job.kind.name(),
        "name": job.name,
        "uid": job.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    }])
}

/// An object with its type, its name and the job as its owner.
pub(crate) fn owned_object(job: &Job, resource: Resource, name: &str) -> Value {
    let metadata =
        json!({"name": name, "namespace": job.namespace, "ownerReferences": owner_references(job)});
    Value::from_iter([
        ("apiVersion", resource.api_version().into()),
        ("kind", resource.kind().into()),
        ("metadata", metadata),
    ])
}

/// The labels that select one replica, or the whole job.
pub(crate) fn selector_labels(job: &Job, replica: Option<Replica>) -> Vec<(&'static str, String)> {
    let mut labels =
        vec![(label::JOB_NAME, job.name.clone()), (label::OPERATOR_NAME, job.kind.operator_name().into())];
    if let Some(replica) = replica {
        let role = &job.roles[replica.role];
        let key = if job.description.labels_role_only { label::JOB_ROLE } else { label::REPLICA_TYPE };
        labels.push((key, role.label.clone()));
        labels.extend(
            role.first_index_label.map(|first| (label::REPLICA_INDEX, (first + replica.index).to_string())),
        );
    }
    labels
}

pub(super) fn pod_labels(job: &Job, replica: Replica) -> Vec<(&'static str, String)> {
    let mut labels = selector_labels(job, Some(replica));
    let role = &job.roles[replica.role];
    if let Some((group, index)) = role.grouping.as_ref().map(|it| it.place_of(replica.index)) {
        use jobset::label::{GROUP_INDEX, INDEX_IN_GROUP, NAME, ROLE};
        labels.extend([(NAME, job.name.clone()), (ROLE, role.name.clone())]);
        labels.extend([(GROUP_INDEX, group.to_string()), (INDEX_IN_GROUP, index.to_string())]);
        return labels;
    }
    let leads = (role.name != "Worker" || replica.index == 0) && !job.description.labels_role_only;
    labels.extend(
        (job.leader_position == Some(replica.role) && leads).then(|| (label::JOB_ROLE, "master".into())),
    );
    labels
}

/// A strategic merge patch that gives one version of a pod back its labels and its owner.
pub(crate) fn repair_patch(job: &Job, replica: Replica, version: &str) -> Value {
    let labels: Value = pod_labels(job, replica).into_iter().collect();
    json!({"metadata": {"resourceVersion": version, "labels": labels, "ownerReferences": owner_references(job)}})
}
