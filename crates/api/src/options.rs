//! The fields of `spec` that belong to one kind.

use k8s_openapi::api::autoscaling::v2::MetricSpec;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PyTorchOptions {
    /// Processes in each pod: auto, cpu, gpu or a number. Defaults to auto.
    pub nproc_per_node: Option<String>,
    /// Makes the job elastic, even when empty.
    pub elastic_policy: Option<ElasticPolicy>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ElasticPolicy {
    /// The fewest pods that train. Defaults to maxReplicas, else to the current number.
    pub min_replicas: Option<i32>,
    /// The most pods that train. Defaults to minReplicas, else to the current number.
    pub max_replicas: Option<i32>,
    /// The rendezvous backend: c10d (default), etcd or etcd-v2.
    pub rdzv_backend: Option<String>,
    /// The rendezvous host. Defaults to Worker 0.
    pub rdzv_host: Option<String>,
    /// The rendezvous port. Defaults to the Worker's pytorchjob-port.
    pub rdzv_port: Option<i32>,
    /// The rendezvous id. Defaults to the job's UID when rdzvHost is set.
    pub rdzv_id: Option<String>,
    /// Further rendezvous settings.
    pub rdzv_conf: Option<Vec<RdzvConf>>,
    /// Runs torchrun with a rendezvous of its own in each pod.
    pub standalone: Option<bool>,
    /// Deprecated: use spec.nprocPerNode.
    pub n_proc_per_node: Option<i32>,
    /// How often torchrun restarts its processes.
    pub max_restarts: Option<i32>,
    /// Scales the Workers on these metrics, through a HorizontalPodAutoscaler.
    #[schemars(with = "Option<Vec<MetricSpec>>")]
    pub metrics: Option<Vec<Value>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct RdzvConf {
    /// The setting's name.
    pub key: Option<String>,
    /// The setting's value.
    pub value: Option<String>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TensorFlowOptions {
    /// Without a Chief or Master, the job succeeds with Worker 0, or with all Workers if this is AllWorkers.
    pub success_policy: Option<String>,
    /// Gives each pod a sparse TF_CONFIG, so that Workers may come and go.
    pub enable_dynamic_worker: Option<bool>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PaddleOptions {
    /// Accepted for compatibility; it has no effect.
    pub elastic_policy: Option<PaddleElasticPolicy>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PaddleElasticPolicy {
    /// Has no effect.
    pub min_replicas: Option<i32>,
    /// Has no effect.
    pub max_replicas: Option<i32>,
    /// Has no effect.
    pub max_restarts: Option<i32>,
    /// Has no effect.
    #[schemars(with = "Option<Vec<MetricSpec>>")]
    pub metrics: Option<Vec<Value>>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MpiOptions {
    /// Slots of each host in the hostfile. Defaults to 1.
    pub slots_per_worker: Option<i32>,
    /// The container that runs MPI. Defaults to the first.
    pub main_container: Option<String>,
    /// An older spelling of runPolicy.cleanPodPolicy, used when that is unset.
    pub clean_pod_policy: Option<String>,
}

pub const ROOTS_SSH_FOLDER: &str = "/root/.ssh";

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MpiV2Options {
    /// Slots of each host in the hostfile.
    #[schemars(extend("default" = 1))]
    pub slots_per_worker: Option<i32>,
    /// OpenMPI (default), Intel or MPICH. It decides the form of the hostfile, and the launcher's variables.
    #[schemars(extend("default" = "OpenMPI"))]
    pub mpi_implementation: Option<MpiImplementation>,
    /// Where the SSH keys are mounted: .ssh in the home folder of the containers' user.
    #[schemars(extend("default" = ROOTS_SSH_FOLDER))]
    pub ssh_auth_mount_path: Option<String>,
    /// Makes the launcher the first host, so that it runs ranks too.
    #[schemars(extend("default" = false))]
    pub run_launcher_as_worker: Option<bool>,
    /// Creates the launcher's pod AtStartup (default), or with WaitForWorkersReady once all workers are ready.
    #[schemars(extend("default" = "AtStartup"))]
    pub launcher_creation_policy: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum MpiImplementation {
    #[default]
    OpenMPI,
    Intel,
    MPICH,
}

pub const LAUNCHER_CREATION_POLICIES: [&str; 2] = ["AtStartup", "WaitForWorkersReady"];

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct NoOptions {}
