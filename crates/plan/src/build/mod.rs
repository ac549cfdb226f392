//! Builds the objects of a valid job.

mod env;
pub(crate) mod init;
mod init_template;
mod pod;
mod service;
mod wanted;

use std::sync::Arc;

pub(crate) use env::EnvVar;
pub use init_template::InitTemplate;
use serde_json::{Value, json};
pub(crate) use service::shared_service_name;
use training_api::{API_VERSION, ServiceMode, label};
pub(crate) use wanted::Wanted;

use crate::job::{Seat, ValidJob};
use crate::{Resource, Settings};

/// All that a job's objects depend on. It is shared, so that a pod is built only when it is sent.
pub(crate) struct Builder {
    pub(crate) job: ValidJob,
    pub(crate) settings: Arc<Settings>,
    pub(crate) service_mode: ServiceMode,
    pub(crate) epoch: i32,
    pub(crate) attempt: i32,
}

impl Builder {
    /// An object with its type, its name and the job as its owner.
    fn object(&self, resource: Resource, name: &str) -> Value {
        let job = &self.job;
        let mut object = json!({
            "apiVersion": resource.api_version(&self.settings),
            "kind": resource.kind(),
            "metadata": {
                "name": name,
                "ownerReferences": [{
                    "apiVersion": API_VERSION,
                    "kind": job.kind.name(),
                    "name": job.name,
                    "uid": job.uid,
                    "controller": true,
                    "blockOwnerDeletion": true,
                }],
            },
        });
        object["metadata"]["namespace"] = job.namespace.as_str().into();
        object
    }

    /// The labels of one replica, or of the whole job.
    fn labels(&self, seat: Option<Seat>) -> Vec<(&'static str, String)> {
        let job = &self.job;
        let mut labels =
            vec![(label::JOB_NAME, job.name.clone()), (label::OPERATOR_NAME, job.kind.controller().into())];
        if let Some(seat) = seat {
            let role = &job.roles[seat.role];
            labels.push((label::REPLICA_TYPE, role.label.clone()));
            labels.extend(
                job.framework.is_indexed(role).then(|| (label::REPLICA_INDEX, seat.index.to_string())),
            );
        }
        labels
    }

    /// The Services that the job needs: one for each seat, or one for none.
    pub(crate) fn service_seats(&self) -> Vec<Option<Seat>> {
        match self.service_mode {
            _ if self.job.framework.default_port().is_none() => Vec::new(),
            ServiceMode::PerReplica => self.job.seats().map(Some).collect(),
            ServiceMode::Shared => vec![None],
        }
    }
}
