//! The few fields of a pod template that decisions read.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct TemplateView {
    pub(crate) spec: PodView,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodView {
    pub(crate) containers: Vec<ContainerView>,
    pub(crate) init_containers: Vec<ContainerView>,
    pub(crate) volumes: Vec<VolumeView>,
    pub(crate) restart_policy: String,
    pub(crate) host_network: bool,
    pub(crate) node_name: String,
    pub(crate) termination_grace_period_seconds: Option<i64>,
    pub(crate) dns_policy: String,
    pub(crate) scheduler_name: String,
    pub(crate) priority_class_name: String,
    pub(crate) service_account_name: String,
    pub(crate) overhead: BTreeMap<String, Value>,
    pub(crate) resources: Resources,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ContainerView {
    pub(crate) name: String,
    pub(crate) image: String,
    pub(crate) command: Vec<String>,
    pub(crate) args: Vec<String>,
    pub(crate) termination_message_path: String,
    pub(crate) termination_message_policy: String,
    pub(crate) ports: Vec<Port>,
    pub(crate) resources: Resources,
    pub(crate) volume_mounts: Vec<MountView>,
    pub(crate) restart_policy: String,
    pub(crate) restart_policy_rules: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Port {
    pub(crate) name: String,
    pub(crate) container_port: i32,
    pub(crate) protocol: String,
}

impl Port {
    pub(crate) fn protocol(&self) -> &str {
        if self.protocol.is_empty() { "TCP" } else { &self.protocol }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Resources {
    pub(crate) requests: BTreeMap<String, Value>,
    pub(crate) limits: BTreeMap<String, Value>,
    pub(crate) claims: Vec<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct VolumeView {
    pub(crate) name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct MountView {
    pub(crate) name: String,
    pub(crate) mount_path: String,
}
