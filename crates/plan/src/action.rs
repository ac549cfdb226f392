//! The writes that a plan asks for.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use training_api::API_VERSION;

use crate::Settings;
use crate::build::Builder;
use crate::job::Seat;

/// A job, or a type of object that jobs own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Pod,
    Service,
    Autoscaler,
    PodGroup,
    ConfigMap,
    Role,
    RoleBinding,
    ServiceAccount,
    Job,
}

impl Resource {
    pub fn kind(self) -> &'static str {
        match self {
            Resource::Pod => "Pod",
            Resource::Service => "Service",
            Resource::Autoscaler => "HorizontalPodAutoscaler",
            Resource::PodGroup => "PodGroup",
            Resource::ConfigMap => "ConfigMap",
            Resource::Role => "Role",
            Resource::RoleBinding => "RoleBinding",
            Resource::ServiceAccount => "ServiceAccount",
            Resource::Job => "Job",
        }
    }

    pub fn api_version(self, settings: &Settings) -> String {
        match self {
            Resource::Pod | Resource::Service | Resource::ConfigMap | Resource::ServiceAccount => "v1".into(),
            Resource::Autoscaler => "autoscaling/v2".into(),
            Resource::Role | Resource::RoleBinding => "rbac.authorization.k8s.io/v1".into(),
            Resource::Job => API_VERSION.into(),
            Resource::PodGroup => {
                let (group, version) =
                    settings.gang.as_ref().map(|gang| gang.pod_group_api()).unwrap_or_default();
                format!("{group}/{version}")
            }
        }
    }
}

/// One write to an object in the job's namespace.
#[derive(Clone, Debug)]
pub struct Action {
    pub resource: Resource,
    pub name: String,
    pub verb: Verb,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Create(Recipe),
    /// Replaces the object. The body holds the resource version that it was read at.
    Update(Box<Value>),
    /// Only the object with this UID, and this resource version if one is given.
    Delete {
        uid: Box<str>,
        version: Option<Box<str>>,
    },
    /// Removes a pod without waiting for its kubelet, only if `node` is gone or not ready.
    ForceDelete {
        uid: Box<str>,
        node: Box<str>,
    },
    /// Ends a pod's containers and keeps the pod, and so its logs.
    Stop {
        uid: Box<str>,
    },
}

/// How to make an object. Pods are built one at a time as they are sent: all the pods of a large
/// TFJob at once would take memory in the square of their number.
#[derive(Clone)]
pub struct Recipe(pub(crate) Source);

#[derive(Clone)]
pub(crate) enum Source {
    Pod(Arc<Builder>, Seat),
    Service(Arc<Builder>, Option<Seat>),
    Ready(Box<Value>),
}

impl Recipe {
    pub fn build(&self) -> Value {
        match &self.0 {
            Source::Pod(builder, seat) => builder.pod(*seat),
            Source::Service(builder, seat) => builder.service(*seat),
            Source::Ready(object) => (**object).clone(),
        }
    }
}

impl fmt::Debug for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Action {
    pub(crate) fn create(resource: Resource, name: String, source: Source) -> Action {
        Action { resource, name, verb: Verb::Create(Recipe(source)) }
    }

    pub fn is_create(&self) -> bool {
        matches!(self.verb, Verb::Create(_))
    }

    /// The role whose replica this creates. What refuses one of them would refuse the next.
    pub(crate) fn role(&self) -> Option<usize> {
        match &self.verb {
            Verb::Create(Recipe(Source::Pod(_, seat) | Source::Service(_, Some(seat)))) => Some(seat.role),
            _ => None,
        }
    }

    /// The epoch of the pod that this creates.
    pub(crate) fn epoch(&self) -> Option<i32> {
        match &self.verb {
            Verb::Create(Recipe(Source::Pod(builder, _))) => Some(builder.epoch),
            _ => None,
        }
    }
}
