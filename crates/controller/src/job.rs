//! The names by which the controller refers to a job.

use std::sync::Arc;

use training_api::Kind;
use training_api::resources::Resource;

/// A job's name, which one job after another may have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JobKey {
    pub(crate) kind: Kind,
    pub(crate) namespace: Arc<str>,
    pub(crate) name: Arc<str>,
}

/// One job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct JobRef {
    pub(crate) key: JobKey,
    pub(crate) uid: Arc<str>,
}

impl JobKey {
    pub(crate) fn new(kind: Kind, namespace: &str, name: &str) -> JobKey {
        JobKey { kind, namespace: namespace.into(), name: name.into() }
    }

    pub(crate) fn with_uid(&self, uid: &str) -> JobRef {
        JobRef { key: self.clone(), uid: uid.into() }
    }

    /// The URL path of these objects in the job's namespace.
    pub(crate) fn collection(&self, resource: Resource) -> String {
        resource.collection_for(Some(self.kind), Some(&self.namespace))
    }

    pub(crate) fn path(&self, resource: Resource, name: &str) -> String {
        format!("{}/{}", self.collection(resource), escape(name))
    }
}

/// Escapes text for a path segment or a query value.
pub(crate) fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
