//! What `doctor` knows about a cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Container, Pod, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use training_api::Kind;

use super::needs::Need;

/// A fact, or why it could not be had.
pub(super) type Seen<T> = Result<T, String>;

pub(super) struct Facts {
    pub now: Timestamp,
    /// False when the search for operators was narrowed, so that there may be others.
    pub saw_every_operator: bool,
    pub operators: Vec<Operator>,
    pub crds: BTreeMap<Kind, Seen<Crd>>,
    pub webhooks: Seen<Vec<Entry>>,
    /// Dry-run creates of a job of each kind and of a pod.
    pub trials: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Crd {
    Ours,
    /// Upstream's: without the rules and the added fields.
    Older,
    /// Serves no `v1`, as the MPI Operator's.
    Foreign,
    Terminating,
    Missing,
}

pub(super) struct Operator {
    pub setup: Setup,
    pub deployment: Deployment,
    pub pods: Seen<Vec<Pod>>,
    pub lease: Seen<Option<Lease>>,
    pub denied: Seen<Vec<Need>>,
    pub service: Seen<Option<Service>>,
    pub backend: Seen<Backend>,
    pub certificate: Seen<Certificate>,
    pub policies: Seen<Vec<NetworkPolicy>>,
    /// The entries of its own webhook configuration.
    pub entries: Seen<Option<Vec<ValidatingWebhook>>>,
    pub probe: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Certificate {
    Missing,
    Unreadable,
    Present { names: Vec<String>, expires: Timestamp },
}

/// What stands behind a Service's port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backend {
    Ready,
    NoService,
    NoPort,
    NoEndpoints,
}

/// One entry of any webhook configuration that concerns jobs or pods.
#[derive(Clone)]
pub(super) struct Entry {
    /// `validatingwebhookconfiguration` or `mutatingwebhookconfiguration`.
    pub resource: &'static str,
    pub configuration: String,
    pub hook: ValidatingWebhook,
    /// Unknown for an entry with a URL, or whose Service cannot be read.
    pub backend: Option<Backend>,
}

pub(super) struct Trial {
    pub kind: &'static str,
    pub namespace: String,
    pub outcome: Outcome,
}

/// The API server's answer to a dry-run create.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Admitted { warnings: Vec<String> },
    CallFailed { webhook: String, error: String },
    Denied(String),
    NotTried(String),
}

impl Outcome {
    pub(super) fn of_refusal(message: &str) -> Outcome {
        let failure =
            message.split_once("failed calling webhook \"").and_then(|(_, rest)| rest.split_once("\": "));
        match failure {
            Some((webhook, error)) => Outcome::CallFailed {
                webhook: webhook.into(),
                error: error.trim_start_matches("failed to call webhook: ").into(),
            },
            None if message.contains("denied the request") || message.contains("denied request") => {
                Outcome::Denied(message.into())
            }
            None => Outcome::NotTried(message.into()),
        }
    }
}

/// What a Deployment's flags say.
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

pub(super) const CONTAINER: &str = "training-operator";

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
            lease: elects.then(|| flag("leader-election-id", "1ca428e5.training-operator.kubeflow.org")),
            gang_scheduler: flag("gang-scheduler-name", ""),
            serves_webhook: has_port && flag("webhook", "on") != "off",
            issues_certificate: flag("cert-source", "self") == "self",
            port,
            service: flag("webhook-service-name", "training-operator"),
            secret: flag("webhook-secret-name", "training-operator-webhook-cert"),
            configuration: flag("webhook-configuration-name", "validator.training-operator.kubeflow.org"),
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

/// Whether a webhook entry is a training operator's: ours or upstream's.
pub(super) fn is_training_hook(name: &str) -> bool {
    name.ends_with(".training-operator.kubeflow.org")
}

/// Whether the entry's rules take in the creation of a job or a pod.
pub(super) fn covers_jobs_or_pods(hook: &ValidatingWebhook) -> bool {
    let has = |list: &Option<Vec<String>>, wanted: &str| {
        list.iter().flatten().any(|item| item == wanted || item == "*" || item == "*/*")
    };
    hook.rules.iter().flatten().any(|rule| {
        let covers = |group, resource| has(&rule.api_groups, group) && has(&rule.resources, resource);
        has(&rule.operations, "CREATE")
            && has(&rule.api_versions, training_api::VERSION)
            && (covers("", "pods") || Kind::ALL.iter().any(|kind| covers(training_api::GROUP, kind.plural())))
    })
}

/// Whether the API server calls the entry at this time: it has rules, and its lease, if any, holds.
pub(super) fn is_in_force(hook: &ValidatingWebhook, now: Timestamp) -> bool {
    let expiry = hook.match_conditions.iter().flatten().find_map(|condition| {
        let (_, rest) = condition.expression.split_once("< timestamp('")?;
        rest.split_once('\'')?.0.parse::<Timestamp>().ok()
    });
    hook.rules.as_ref().is_some_and(|rules| !rules.is_empty()) && expiry.is_none_or(|expiry| now < expiry)
}
