//! Kueue's own settings, from the ConfigMap of its manager.

use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ListParams;
use kube::core::Selector;
use kube::{Api, Client};
use serde::Deserialize;

use crate::cluster::explain;

const FILE: &str = "controller_manager_config.yaml";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct KueueSettings {
    pub manage_jobs_without_queue_name: bool,
    managed_jobs_namespace_selector: Option<LabelSelector>,
    pub integrations: Integrations,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Integrations {
    pub frameworks: Vec<String>,
    pub external_frameworks: Vec<String>,
}

impl KueueSettings {
    pub(super) fn read(text: &str) -> Result<KueueSettings, String> {
        serde_saphyr::from_str(text).map_err(|error| format!("cannot read Kueue's {FILE}: {error}"))
    }

    /// As the operator's flag takes it. Absent if it is the usual one.
    pub(super) fn namespace_selector(&self) -> Option<String> {
        let selector = Selector::try_from(self.managed_jobs_namespace_selector.clone()?).ok()?.to_string();
        let usual = ["kube-system,kueue-system", "kueue-system,kube-system"]
            .map(|it| format!("kubernetes.io/metadata.name notin ({it})"));
        (!selector.is_empty() && !usual.contains(&selector)).then_some(selector)
    }
}

pub(super) async fn settings(client: &Client) -> Result<KueueSettings, String> {
    let all = Api::<ConfigMap>::all(client.clone());
    // Helm puts the release's name before this one.
    for selection in [
        ListParams::default().fields("metadata.name=kueue-manager-config"),
        ListParams::default().labels("app.kubernetes.io/name=kueue"),
    ] {
        let found = all.list(&selection).await.map_err(|error| explain(&error))?;
        if let Some(text) = found.into_iter().find_map(|map| map.data?.remove(FILE)) {
            return KueueSettings::read(&text);
        }
    }
    Err("no ConfigMap of Kueue's has its settings".into())
}
