//! The metadata that says whose an object is.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use training_api::Kind;

use super::pod_name::{self, NameEnd};
use crate::fingerprint;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    #[serde(deserialize_with = "time_or_none")]
    pub creation_timestamp: Option<Timestamp>,
    #[serde(deserialize_with = "time_or_none")]
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: i64,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Labels {
    #[serde(rename = "training.kubeflow.org/job-name")]
    pub job: String,
    #[serde(rename = "training.kubeflow.org/operator-name")]
    pub operator: String,
    #[serde(rename = "training.kubeflow.org/replica-type")]
    pub replica_type: Option<String>,
    #[serde(rename = "training.kubeflow.org/replica-index")]
    pub index: Option<String>,
    #[serde(rename = "training.kubeflow.org/job-role")]
    pub role: Option<String>,
    #[serde(rename = "jobset.sigs.k8s.io/job-index")]
    pub group: Option<String>,
    #[serde(rename = "batch.kubernetes.io/job-completion-index")]
    pub index_in_group: Option<String>,
    #[serde(rename = "training.kubeflow.org/spare-of")]
    pub spare_of: Option<String>,
    #[serde(rename = "app")]
    pub mpi_object: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "training.kubeflow.org/epoch")]
    pub epoch: String,
    #[serde(rename = "training.kubeflow.org/template-hash")]
    pub template_hash: String,
    #[serde(rename = "training.kubeflow.org/spec-hash")]
    pub spec_hash: String,
    #[serde(rename = "training.kubeflow.org/operator-certificate")]
    pub operator_certificate: Option<String>,
    #[serde(rename = "training.kubeflow.org/fenced")]
    pub fenced: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    pub controller: bool,
}

/// Kubernetes stores a few times that we cannot hold. One pod with such a time must not fail the list of all.
pub(crate) fn time_or_none<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(input)?.and_then(|text| text.parse().ok()))
}

/// Stands for an owner's UID, which every pod would otherwise keep a copy of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnerId(u64);

impl OwnerId {
    pub fn of(uid: &str) -> OwnerId {
        OwnerId(fingerprint::of_text(uid))
    }
}

impl Metadata {
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    /// A launcher of the MPI Operator counts as having none, since its batch Job is removed at a takeover.
    fn lasting_controller(&self) -> Option<&OwnerReference> {
        let is_launchers_job = |owner: &OwnerReference| {
            owner.api_version == "batch/v1"
                && self.labels.operator == Kind::MpiV2.operator_name()
                && self.is_labelled()
        };
        self.controller().filter(|owner| !is_launchers_job(owner))
    }

    pub fn owner(&self) -> Option<OwnerId> {
        self.lasting_controller().map(|owner| OwnerId::of(&owner.uid))
    }

    /// The kind and name of the job that owns it, or for an object without an owner, that its labels name.
    pub fn job(&self) -> Option<(Kind, &str)> {
        match self.lasting_controller() {
            Some(owner) => Some((Kind::of(&owner.api_version, &owner.kind)?, &owner.name)),
            None => {
                let kind = Kind::ALL.into_iter().find(|kind| kind.operator_name() == self.labels.operator)?;
                Some((kind, self.labels.spare_of.as_ref().unwrap_or(&self.labels.job)))
            }
        }
    }

    /// The MPI Operator's labels give the role, and an index that may be one higher than the name's.
    fn has_mpi_operators_labels(&self) -> bool {
        let end = |role, is_indexed| pod_name::end_of(&self.name, &self.labels.job, role, is_indexed);
        match self.labels.role.as_deref() {
            None => self.name == self.labels.job,
            Some(role @ "launcher") => end(role, false).is_some(),
            Some(role @ "worker") => matches!(end(role, true), Some(NameEnd::Index(_))),
            Some(_) => false,
        }
    }

    /// The Service of a JobSet may have any name.
    fn has_job_sets_labels(&self) -> bool {
        let Labels { job, replica_type, index, group, index_in_group, .. } = &self.labels;
        match (replica_type, index, group, index_in_group) {
            (Some(role), Some(_), Some(group), Some(index)) => {
                self.name == format!("{job}-{role}-{group}-{index}")
            }
            (None, None, None, None) => !job.is_empty(),
            _ => false,
        }
    }

    /// Whether its labels spell its name, as those of a replica or a shared Service do. A copy's do not.
    pub fn is_labelled(&self) -> bool {
        let Labels { job, operator, replica_type, index, .. } = &self.labels;
        if operator == Kind::MpiV2.operator_name() {
            return self.has_mpi_operators_labels();
        }
        if operator == Kind::JobSet.operator_name() {
            return self.has_job_sets_labels();
        }
        let Some(rest) = self.name.strip_prefix(job.as_str()).and_then(|rest| rest.strip_prefix('-')) else {
            return false;
        };
        let rest = rest.strip_prefix(replica_type.as_deref().unwrap_or("pods"));
        let spells_name = match index {
            Some(index) => {
                index.parse::<u32>().is_ok() && rest.and_then(|rest| rest.strip_prefix('-')) == Some(index)
            }
            None => rest == Some(""),
        };
        spells_name && !operator.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use training_api::label;

    use super::*;

    #[test]
    fn only_labels_that_spell_the_name_count() {
        let cases = [
            ("j-worker-0", Some("worker"), Some("0"), true),
            ("j-launcher", Some("launcher"), None, true),
            ("j-pods", None, None, true),
            ("j-worker--1", Some("worker"), Some("-1"), false),
            ("j-worker-x", Some("worker"), Some("x"), false),
            ("j-worker-99999999999", Some("worker"), Some("99999999999"), false),
            ("j-worker-0-debug", Some("worker"), Some("0"), false),
            ("j-worker-0", Some("worker"), None, false),
        ];
        for (name, replica_type, index, expected) in cases {
            let labels = json!({
                label::JOB_NAME: "j",
                label::OPERATOR_NAME: "jaxjob-controller",
                label::REPLICA_TYPE: replica_type,
                label::REPLICA_INDEX: index,
            });
            let metadata: Metadata = serde_json::from_value(json!({"name": name, "labels": labels})).unwrap();
            assert_eq!(
                (metadata.is_labelled(), metadata.job()),
                (expected, Some((Kind::Jax, "j"))),
                "{name}"
            );
        }
    }
}
