//! What the operator's flags contribute to a plan.

use training_api::ServiceMode;

use crate::InitTemplate;

#[derive(Clone, Debug)]
pub struct Settings {
    pub gang: Option<GangScheduler>,
    /// An image with this binary at `/manager`, for the injected init containers.
    pub agent_image: Option<String>,
    pub pytorch_init_image: String,
    /// Lookups of the Master before a Worker gives up; `None` waits without limit.
    pub pytorch_init_max_tries: Option<u32>,
    pub pytorch_init_template: Option<InitTemplate>,
    pub mpi_delivery_image: String,
    pub default_service_mode: ServiceMode,
    /// The cluster's DNS domain, for the search entry of `serviceMode: Shared`.
    pub cluster_domain: String,
    /// Follows `.svc` in `TF_CONFIG`.
    pub tf_config_domain: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            gang: None,
            agent_image: None,
            pytorch_init_image: "alpine:3.22".into(),
            pytorch_init_max_tries: None,
            pytorch_init_template: None,
            mpi_delivery_image: "ghcr.io/kubeflow/training-v1/kubectl-delivery:latest".into(),
            default_service_mode: ServiceMode::PerReplica,
            cluster_domain: "cluster.local".into(),
            tf_config_domain: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GangScheduler {
    Volcano,
    SchedulerPlugins { scheduler_name: String },
}

impl GangScheduler {
    /// Reads `--gang-scheduler-name`. Exactly `None` means off, as it does upstream.
    pub fn from_flag(name: &str) -> Option<GangScheduler> {
        match name {
            "" | "None" => None,
            _ if name.eq_ignore_ascii_case("volcano") => Some(GangScheduler::Volcano),
            _ => Some(GangScheduler::SchedulerPlugins { scheduler_name: name.into() }),
        }
    }

    /// The API group and version of this scheduler's PodGroup.
    pub fn pod_group_api(&self) -> (&'static str, &'static str) {
        match self {
            GangScheduler::Volcano => ("scheduling.volcano.sh", "v1beta1"),
            GangScheduler::SchedulerPlugins { .. } => ("scheduling.x-k8s.io", "v1alpha1"),
        }
    }

    pub(crate) fn scheduler_name(&self) -> &str {
        match self {
            GangScheduler::Volcano => "volcano",
            GangScheduler::SchedulerPlugins { scheduler_name } => scheduler_name,
        }
    }
}
