//! What the operator's flags and the cluster contribute to a plan.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use training_api::{ServiceMode, installation, supervision};

use super::InitTemplate;
use crate::model::Job;
use crate::nodes::{NodeHealth, NodeMemory};

#[derive(Clone, Debug)]
pub struct Settings {
    pub gang: Option<GangScheduler>,
    /// Whether jobs with a queue label get a Workload from the operator.
    pub makes_workloads: bool,
    /// Whether a job without that label waits, in the namespaces that Kueue manages.
    pub requires_queue: bool,
    /// A label selector for those namespaces, if they are not the usual ones.
    pub kueue_namespace_selector: Option<String>,
    /// An image with this binary at `/manager`, for the injected init containers.
    pub agent_image: Option<String>,
    /// The same for the supervisor and for spares alone, which only the jobs that ask for them get.
    pub supervisor_image: Option<String>,
    /// The host and port at which supervisors reach the operator.
    pub supervisor_address: String,
    pub pytorch_init_image: String,
    /// Lookups of the Master before a Worker gives up; `None` waits without limit.
    pub pytorch_init_max_tries: Option<u32>,
    pub pytorch_init_template: Option<InitTemplate>,
    pub mpi_delivery_image: String,
    pub default_service_mode: ServiceMode,
    /// Null, or what [`crate::read_defaults`] gave.
    pub default_run_policy: serde_json::Value,
    /// The cluster's DNS domain, for the search entry of `serviceMode: Shared`.
    pub cluster_domain: String,
    /// Follows `.svc` in the hostfile of a v2beta1 MPIJob.
    pub mpi_host_domain: Option<String>,
    /// Follows `.svc` in `TF_CONFIG`.
    pub tf_config_domain: Option<String>,
}

impl Settings {
    pub fn image_of_supervisor(&self) -> Option<&str> {
        self.agent_image.as_deref().or(self.supervisor_image.as_deref())
    }

    /// A JobSet has no gang of ours. Trainer makes its PodGroup, and its templates name their scheduler.
    pub(crate) fn gang_of(&self, job: &Job) -> Option<&GangScheduler> {
        self.gang.as_ref().filter(|_| job.set.is_none())
    }
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            gang: None,
            makes_workloads: false,
            requires_queue: false,
            kueue_namespace_selector: None,
            agent_image: None,
            supervisor_image: None,
            supervisor_address: format!("{}.kubeflow.svc:{}", installation::SERVICE, supervision::PORT),
            pytorch_init_image: "alpine:3.22".into(),
            pytorch_init_max_tries: None,
            pytorch_init_template: None,
            mpi_delivery_image: "ghcr.io/kubeflow/training-v1/kubectl-delivery:latest".into(),
            default_service_mode: ServiceMode::PerReplica,
            default_run_policy: serde_json::Value::Null,
            cluster_domain: "cluster.local".into(),
            mpi_host_domain: None,
            tf_config_domain: None,
        }
    }
}

/// What all jobs share.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub settings: Arc<Settings>,
    /// The value of each PriorityClass that could be read.
    pub priorities: HashMap<String, i32>,
    pub queues: Queues,
    pub node_health: NodeHealth,
    pub node_memory: NodeMemory,
    /// Absent while supervisors cannot connect.
    pub listener: Option<Listener>,
    /// When this operator began to lead, if it is to listen for supervisors.
    pub opening_port_since: Option<Timestamp>,
}

/// This operator's port for supervisors.
#[derive(Clone, Debug)]
pub struct Listener {
    /// DER in base64.
    pub certificate: Arc<str>,
    pub since: Timestamp,
}

/// What is known of the objects that all queued jobs share.
#[derive(Clone, Debug, Default)]
pub struct Queues {
    /// Without a complete list, a Workload that is not there may exist all the same.
    pub are_workloads_listed: bool,
    /// Whether the cluster has Kueue. It is looked up only while the operator makes no Workloads.
    pub is_installed: bool,
    /// The namespaces with a LocalQueue named `default`.
    pub with_default_queue: HashSet<String>,
    /// The namespaces that match the operator's selector, if it has one.
    pub selected_namespaces: HashSet<String>,
    /// The `spec` of each ResourceFlavor.
    pub flavors: HashMap<String, Value>,
    /// The value of each WorkloadPriorityClass.
    pub priorities: HashMap<String, i32>,
    /// The value of each PriorityClass that is marked as the default.
    pub default_priorities: HashMap<String, i32>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GangScheduler {
    Volcano,
    Kai,
    SchedulerPlugins { scheduler_name: String },
}
