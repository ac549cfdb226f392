//! The collections that the controller watches, and what their watches report.

use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use training_api::{Job, JobMeta, Kind, label};
use training_plan::{Object, Pod, Resource};

use crate::api::{Api, ApiError};
use crate::watch::{Decode, Watch};
use crate::wire::Encoding::{Json, Protobuf};
use crate::{Config, wire};

/// Few enough that a long list is never held whole.
const REPORTS_QUEUED: usize = 16;
/// Upstream gave an MPIJob's objects this label and no other.
const MPI_OBJECT_LABEL: &str = "app";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Feed {
    Jobs(Kind),
    Owned(Resource),
    PriorityClasses,
}

pub(crate) struct Report {
    pub(crate) feed: Feed,
    pub(crate) changes: Vec<Change>,
}

pub(crate) enum Change {
    /// Everything that exists follows, as of some time after this instant.
    ListBegan(Instant),
    ListEnded,
    Resumed,
    Saw(Item),
    Lost(Item),
    Failed(ApiError),
}

pub(crate) struct Owner {
    pub(crate) kind: Kind,
    pub(crate) key: String,
}

/// Identifies a job. Without the namespace, a pod anywhere could claim to be part of any job.
pub(crate) fn job_key(namespace: &str, uid: &str) -> String {
    format!("{namespace}/{uid}")
}

pub(crate) enum Item {
    Job(Box<Job>),
    UnreadableJob(Box<JobMeta>, String),
    Pod(Owner, Pod),
    Object(Owner, Object),
    /// An object that belongs to no job, with its UID. It may have until now.
    Foreign(Box<str>),
    Priority(String, i32),
}

impl Feed {
    pub(crate) fn all(config: &Config) -> Vec<Feed> {
        let mut owned = vec![Resource::Pod, Resource::Service];
        if config.kinds.contains(&Kind::PyTorch) {
            owned.push(Resource::Autoscaler);
        }
        if config.kinds.contains(&Kind::Mpi) {
            owned.extend([Resource::ConfigMap, Resource::Role, Resource::RoleBinding]);
        }
        let mut feeds: Vec<Feed> =
            config.kinds.iter().copied().map(Feed::Jobs).chain(owned.into_iter().map(Feed::Owned)).collect();
        if config.settings.gang.is_some() {
            feeds.extend([Feed::Owned(Resource::PodGroup), Feed::PriorityClasses]);
        }
        feeds
    }

    /// Whether jobs of this kind read the feed.
    pub(crate) fn serves(self, kind: Kind) -> bool {
        match self {
            Feed::Jobs(own) => own == kind,
            Feed::Owned(Resource::Autoscaler) => kind == Kind::PyTorch,
            Feed::Owned(Resource::ConfigMap | Resource::Role | Resource::RoleBinding) => kind == Kind::Mpi,
            Feed::Owned(_) | Feed::PriorityClasses => true,
        }
    }

    /// Whether jobs go on without the feed while it cannot be read.
    pub(crate) fn is_optional(self) -> bool {
        !matches!(self, Feed::Jobs(_) | Feed::Owned(Resource::Pod | Resource::Service))
    }
}

pub(crate) fn start(api: &Api, config: &Config, tasks: &mut JoinSet<()>) -> mpsc::Receiver<Report> {
    let (reports, receiver) = mpsc::channel(REPORTS_QUEUED);
    let namespace = config.namespace.as_deref();
    for feed in Feed::all(config) {
        let path = match feed {
            Feed::Jobs(kind) => api.path(Resource::Job, kind, namespace),
            Feed::Owned(resource) => api.path(resource, Kind::PyTorch, namespace),
            Feed::PriorityClasses => "/apis/scheduling.k8s.io/v1/priorityclasses".into(),
        };
        let (selector, encoding, decode): (_, _, Decode) = match feed {
            Feed::Jobs(_) => ("", Json, wire::job),
            Feed::PriorityClasses => ("", Json, wire::priority_class),
            Feed::Owned(Resource::Pod) => (label::OPERATOR_NAME, Protobuf, wire::pod),
            Feed::Owned(Resource::Service) => (label::OPERATOR_NAME, Protobuf, wire::service),
            Feed::Owned(Resource::Autoscaler) => ("", Json, |json| wire::object(Resource::Autoscaler, json)),
            Feed::Owned(Resource::PodGroup) => ("", Json, |json| wire::object(Resource::PodGroup, json)),
            Feed::Owned(Resource::ConfigMap) => {
                (MPI_OBJECT_LABEL, Json, |json| wire::object(Resource::ConfigMap, json))
            }
            Feed::Owned(Resource::Role) => {
                (MPI_OBJECT_LABEL, Json, |json| wire::object(Resource::Role, json))
            }
            Feed::Owned(_) => (MPI_OBJECT_LABEL, Json, |json| wire::object(Resource::RoleBinding, json)),
        };
        tasks.spawn(
            Watch { api: api.clone(), feed, path, selector, encoding, decode, reports: reports.clone() }
                .run(),
        );
    }
    receiver
}
