//! Whose an object is, by its metadata in either encoding.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use training_api::{API_VERSION, Kind, label};
use training_plan::{Object, Resource};

use super::proto::{self, look_up, text, timestamp};
use crate::feeds::{Item, Owner, job_key};

#[derive(Deserialize)]
pub(crate) struct Header<'a> {
    #[serde(borrow)]
    pub(crate) metadata: Meta<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Meta<'a> {
    #[serde(borrow)]
    pub(crate) name: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub(super) uid: Cow<'a, str>,
    pub(super) resource_version: String,
    pub(super) deletion_timestamp: Option<Timestamp>,
    labels: Labels,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labels {
    #[serde(rename = "training.kubeflow.org/job-name")]
    job: String,
    #[serde(rename = "training.kubeflow.org/replica-type")]
    replica_type: Option<String>,
    #[serde(rename = "training.kubeflow.org/replica-index")]
    index: Option<String>,
    #[serde(rename = "training.kubeflow.org/operator-name")]
    operator: Option<IgnoredAny>,
    app: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: String,
    kind: String,
    name: String,
    uid: String,
    controller: bool,
}

impl<'a> From<&'a proto::ObjectMeta> for Meta<'a> {
    fn from(metadata: &'a proto::ObjectMeta) -> Self {
        let label = |key| look_up(&metadata.labels, key);
        let owners = metadata.owner_references.iter().map(|owner| OwnerReference {
            api_version: text(&owner.api_version).into(),
            kind: text(&owner.kind).into(),
            name: text(&owner.name).into(),
            uid: text(&owner.uid).into(),
            controller: owner.controller,
        });
        Meta {
            name: text(&metadata.name),
            namespace: text(&metadata.namespace),
            uid: text(&metadata.uid),
            resource_version: text(&metadata.resource_version).into(),
            deletion_timestamp: timestamp(metadata.deletion_timestamp),
            labels: Labels {
                job: label(label::JOB_NAME).unwrap_or_default().into(),
                replica_type: label(label::REPLICA_TYPE).map(String::from),
                index: label(label::REPLICA_INDEX).map(String::from),
                operator: label(label::OPERATOR_NAME).map(|_| IgnoredAny),
                app: label("app").map(|_| IgnoredAny),
            },
            owner_references: owners.collect(),
        }
    }
}

impl Meta<'_> {
    fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller)
    }

    pub(crate) fn is_controlled_by(&self, uid: &str) -> bool {
        self.controller().is_some_and(|owner| owner.uid == uid)
    }

    pub(crate) fn describe_controller(&self) -> Option<String> {
        self.controller().map(|owner| format!("{} {}", owner.kind, owner.name))
    }

    pub(super) fn owner(&self) -> Option<Owner> {
        let owner = self.controller().filter(|owner| owner.api_version == API_VERSION)?;
        Some(Owner { kind: Kind::from_name(&owner.kind)?, key: job_key(&self.namespace, &owner.uid) })
    }

    /// Whether its labels spell its name, as those of a replica or a shared Service do. A copy's do not.
    pub(super) fn is_member(&self) -> bool {
        let Labels { job, replica_type, index, .. } = &self.labels;
        let Some(rest) = self.name.strip_prefix(job.as_str()).and_then(|rest| rest.strip_prefix('-')) else {
            return false;
        };
        let rest = rest.strip_prefix(replica_type.as_deref().unwrap_or("pods"));
        match index {
            Some(index) => {
                index.parse::<u32>().is_ok() && rest.and_then(|rest| rest.strip_prefix('-')) == Some(index)
            }
            None => rest == Some(""),
        }
    }

    /// Whether it has the labels by which objects of its type reach the index.
    pub(crate) fn is_watched(&self, resource: Resource) -> bool {
        match resource {
            Resource::Pod | Resource::Service => self.labels.operator.is_some() && self.is_member(),
            Resource::ConfigMap | Resource::Role | Resource::RoleBinding => self.labels.app.is_some(),
            _ => true,
        }
    }

    pub(super) fn into_object(
        self,
        resource: Resource,
        owner: Option<Owner>,
        body: Option<Box<str>>,
    ) -> (String, Item) {
        let is_terminating = self.deletion_timestamp.is_some();
        let item = match owner {
            Some(owner) => Item::Object(
                owner,
                Object { resource, name: self.name.into(), uid: self.uid.into(), is_terminating, body },
            ),
            None => Item::Foreign(self.uid.into()),
        };
        (self.resource_version, item)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_objects_whose_labels_spell_their_name_are_members() {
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
            let labels =
                json!({label::JOB_NAME: "j", label::REPLICA_TYPE: replica_type, label::REPLICA_INDEX: index});
            let text = json!({"name": name, "labels": labels}).to_string();
            assert_eq!(serde_json::from_str::<Meta>(&text).unwrap().is_member(), expected, "{name}");
        }
    }
}
