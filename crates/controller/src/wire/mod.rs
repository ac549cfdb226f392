//! Reads watched objects straight into compact records; fields that nothing reads are never built.

mod pod;

use std::borrow::Cow;

use jiff::Timestamp;
pub(crate) use pod::pod;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use training_api::{API_VERSION, Job, JobMeta, Kind};
use training_plan::{Object, Resource};

use crate::feeds::{Item, Owner, job_key};

type Decoded = serde_json::Result<(String, Item)>;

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
    uid: Cow<'a, str>,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: i64,
    labels: Labels,
    annotations: Annotations,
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
#[serde(default)]
struct Annotations {
    #[serde(rename = "training.kubeflow.org/epoch")]
    epoch: String,
    #[serde(rename = "training.kubeflow.org/template-hash")]
    template_hash: String,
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

    fn owner(&self) -> Option<Owner> {
        let owner = self.controller().filter(|owner| owner.api_version == API_VERSION)?;
        Some(Owner { kind: Kind::from_name(&owner.kind)?, key: job_key(&self.namespace, &owner.uid) })
    }

    /// Whether its labels spell its name, as those of a replica or a shared Service do. A copy's do not.
    fn is_member(&self) -> bool {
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

    fn into_object(self, resource: Resource, owner: Option<Owner>, body: Option<Box<str>>) -> (String, Item) {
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

pub(crate) fn job(json: &str) -> Decoded {
    #[derive(Deserialize)]
    struct Unreadable {
        metadata: Box<JobMeta>,
    }
    match serde_json::from_str::<Box<Job>>(json) {
        Ok(job) => Ok((job.metadata.resource_version.clone(), Item::Job(job))),
        Err(error) => {
            let Unreadable { metadata } = serde_json::from_str(json)?;
            Ok((metadata.resource_version.clone(), Item::UnreadableJob(metadata, error.to_string())))
        }
    }
}

pub(crate) fn service(json: &str) -> Decoded {
    let Header { metadata } = serde_json::from_str(json)?;
    let owner = metadata.owner().filter(|_| metadata.is_member());
    Ok(metadata.into_object(Resource::Service, owner, None))
}

/// An object that gets updated is kept whole, since upstream's role may replace it but not patch it.
pub(crate) fn object(resource: Resource, json: &str) -> Decoded {
    let Header { metadata } = serde_json::from_str(json)?;
    let Some(owner) = metadata.owner() else { return Ok(metadata.into_object(resource, None, None)) };
    let mut body: Value = serde_json::from_str(json)?;
    if let Some(metadata) = body["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    Ok(metadata.into_object(resource, Some(owner), Some(body.to_string().into())))
}

pub(crate) fn priority_class(json: &str) -> Decoded {
    #[derive(Deserialize)]
    struct PriorityClass<'a> {
        #[serde(borrow)]
        metadata: Meta<'a>,
        #[serde(default)]
        value: i32,
    }
    let PriorityClass { metadata, value } = serde_json::from_str(json)?;
    Ok((metadata.resource_version, Item::Priority(metadata.name.into(), value)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use training_api::label;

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

    #[test]
    fn a_job_with_an_unreadable_status_is_still_identified() {
        let text = r#"{"metadata": {"name": "j", "resourceVersion": "7"}, "status": {"startTime": "soon"}}"#;
        assert!(
            matches!(job(text).unwrap(), (version, Item::UnreadableJob(meta, _)) if version == "7" && meta.name == "j")
        );
    }
}
