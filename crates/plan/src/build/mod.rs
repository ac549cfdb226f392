//! Builds the objects of a valid job.

mod affinity;
mod env;
mod gang;
pub(crate) mod identity;
pub(crate) mod init;
mod init_template;
mod katib;
pub(crate) mod kueue;
mod pod;
mod service;
mod settings;
pub(crate) mod spare;
pub(crate) mod supervisor;
mod wanted;

use std::sync::Arc;

pub(crate) use affinity::NodeChoice;
pub(crate) use env::EnvVar;
pub(crate) use gang::preempts_unmarked;
pub use init_template::InitTemplate;
use serde_json::Value;
pub(crate) use service::shared_service_name;
pub use settings::{Cluster, GangScheduler, Listener, Queues, Settings};
use training_api::ServiceMode;
pub(crate) use wanted::WantedObject;

use crate::model::{Job, Replica};

/// How far a replica's pod has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Presence {
    /// It has no pod and needs one.
    Missing,
    /// It needs no pod now.
    Done,
    Exists,
    /// It has a node, and holds resources there.
    Placed,
    Running,
}

/// What a framework puts into a job's pods, and beside them.
pub(crate) trait Contents: Send + Sync {
    /// The variables of one replica.
    fn env(&self, builder: &Builder, replica: Replica) -> Vec<EnvVar>;

    /// Adds init containers, volumes and the like to a finished pod spec.
    fn finish_pod(&self, _builder: &Builder, _replica: Replica, _spec: &mut Value) {}

    /// Labels beyond those that tie a pod to its job.
    fn extra_labels(&self, _builder: &Builder, _replica: Replica) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    fn extra_annotations(&self, _builder: &Builder, _replica: Replica) -> Vec<(&'static str, String)> {
        Vec::new()
    }

    /// Objects beyond pods and Services that an unfinished job needs.
    fn objects(&self, _builder: &Builder, _presence: &dyn Fn(Replica) -> Presence) -> Vec<WantedObject> {
        Vec::new()
    }
}

/// All that a job's objects depend on. It is shared, so that a pod is built only when it is sent.
pub(crate) struct Builder {
    /// It has passed every check.
    pub(crate) job: Arc<Job>,
    pub(crate) contents: Arc<dyn Contents>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) service_mode: ServiceMode,
    pub(crate) epoch: i32,
    /// Tells this epoch's meeting point from earlier ones.
    pub(crate) rendezvous: i32,
    pub(crate) attempt: i32,
    /// The version of the job's code.
    pub(crate) code: String,
    /// What supervisors know the operator by, once it has a certificate.
    pub(crate) operator_certificate: Arc<str>,
    pub(crate) nodes: NodeChoice,
    /// Another operator made the first pods of this epoch.
    pub(crate) is_inherited: bool,
    pub(crate) placement: Arc<kueue::Placement>,
}

impl Builder {
    /// For a job that has yet to start.
    pub(crate) fn of_new_job(job: Arc<Job>, contents: Arc<dyn Contents>, settings: Arc<Settings>) -> Builder {
        let service_mode = job.policy.additions.service_mode.unwrap_or(settings.default_service_mode);
        let operator_certificate = Arc::default();
        Builder {
            job,
            contents,
            settings,
            service_mode,
            epoch: 0,
            rendezvous: 0,
            attempt: 0,
            code: String::new(),
            operator_certificate,
            nodes: NodeChoice::default(),
            is_inherited: false,
            placement: Arc::default(),
        }
    }

    /// Everything beyond pods and Services. `is_queued` says that the gang scheduler holds the job back.
    pub(crate) fn other_objects(
        &self,
        cluster: &Cluster,
        is_queued: bool,
        presence: &dyn Fn(Replica) -> Presence,
    ) -> Vec<WantedObject> {
        let mut wanted = self.contents.objects(self, presence);
        let is_held = |replica| is_queued && presence(replica) >= Presence::Placed;
        wanted.extend(
            self.settings.gang_of(&self.job).and_then(|gang| gang.pod_group(self, cluster, &is_held)),
        );
        wanted
    }
}
