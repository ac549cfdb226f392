//! What an operator's Deployment says of how it runs.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Container;
use kube::ResourceExt;
use training_api::{Kind, installation};

#[derive(Clone, Debug)]
pub(super) struct Setup {
    pub namespace: String,
    pub name: String,
    pub account: String,
    pub kinds: Vec<Kind>,
    /// Whether the flags name the kinds, so that a missing one is surely unintended.
    pub names_kinds: bool,
    pub watched: Option<String>,
    pub lease: Option<String>,
    pub gang_scheduler: String,
    /// False with `--webhook=off`, and for upstream before v1.8.
    pub serves_webhook: bool,
    pub issues_certificate: bool,
    pub port: i32,
    pub service: String,
    pub secret: String,
    pub configuration: String,
}

const CONTAINER: &str = "training-operator";

impl Setup {
    /// None for a Deployment that is no training operator.
    pub(super) fn of(deployment: &Deployment) -> Option<Setup> {
        let pod = deployment.spec.template.spec.as_ref()?;
        let container = pod.containers.iter().find(|container| container.name == CONTAINER)?;
        let namespace = deployment.namespace()?;
        let flags = flags(container, &namespace);
        let all =
            |name: &'static str| flags.iter().filter(move |flag| flag.0 == name).map(|flag| flag.1.as_str());
        let flag = |name, default: &str| all(name).next_back().unwrap_or(default).to_string();
        let named: Vec<Kind> = all("enable-scheme").filter_map(Kind::from_name).collect();
        let watched =
            flag("namespace", &variable(container, "KUBEFLOW_NAMESPACE", &namespace).unwrap_or_default());
        let elects = flag("leader-elect", "false").starts_with(['1', 't', 'T']);
        let port = flag("webhook-server-port", "").parse().unwrap_or(9443);
        let has_port = container.ports.iter().flatten().any(|open| open.container_port == port);
        Some(Setup {
            name: deployment.name_any(),
            account: pod.service_account_name.clone().unwrap_or("default".into()),
            names_kinds: !named.is_empty(),
            kinds: if named.is_empty() { Kind::ALL.into() } else { named },
            watched: Some(watched).filter(|name| !name.is_empty()),
            lease: elects.then(|| flag("leader-election-id", installation::LEASE)),
            gang_scheduler: flag("gang-scheduler-name", ""),
            serves_webhook: has_port && flag("webhook", "on") != "off",
            issues_certificate: flag("cert-source", "self") == "self",
            port,
            service: flag("webhook-service-name", installation::SERVICE),
            secret: flag("webhook-secret-name", installation::SECRET),
            configuration: flag("webhook-configuration-name", installation::WEBHOOK_CONFIGURATION),
            namespace,
        })
    }
}

/// Names and values, in Go's flag syntax and with `$(VARIABLES)` filled in.
fn flags(container: &Container, namespace: &str) -> Vec<(String, String)> {
    let expand = |word: &String| {
        container.env.iter().flatten().fold(word.clone(), |word, entry| {
            match variable(container, &entry.name, namespace) {
                Some(value) => word.replace(&format!("$({})", entry.name), &value),
                None => word,
            }
        })
    };
    let mut words = container.command.iter().chain(&container.args).flatten().map(expand);
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')) else { continue };
        flags.push(match flag.split_once('=') {
            Some((name, value)) => (name.into(), value.into()),
            None if ["leader-elect", "zap-devel"].contains(&flag) => (flag.into(), "true".into()),
            None => (flag.into(), words.next().unwrap_or_default()),
        });
    }
    flags
}

fn variable(container: &Container, name: &str, namespace: &str) -> Option<String> {
    let entry = container.env.iter().flatten().rfind(|entry| entry.name == name)?;
    match entry.value_from.as_ref().and_then(|source| source.field_ref.as_ref()) {
        Some(field) => (field.field_path == "metadata.namespace").then(|| namespace.into()),
        None => entry.value.clone(),
    }
}
