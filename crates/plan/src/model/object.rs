//! What is kept of a job's objects other than pods.

use training_api::resources::Resource;

use super::metadata::{Metadata, OwnerId};

/// Any object other than a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub resource: Resource,
    pub name: Box<str>,
    pub uid: Box<str>,
    pub owner: Option<OwnerId>,
    pub is_terminating: bool,
    /// The whole object as JSON, for the types that get updated.
    pub body: Option<Box<str>>,
}

impl Object {
    pub fn new(resource: Resource, metadata: &Metadata, body: Option<Box<str>>) -> Object {
        Object {
            resource,
            name: metadata.name.as_str().into(),
            uid: metadata.uid.as_str().into(),
            owner: metadata.owner(),
            is_terminating: metadata.deletion_timestamp.is_some(),
            body,
        }
    }
}
