//! What `doctor` knows about a cluster.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhook;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use training_api::Kind;
use training_api::installation::read_expiry;

use super::needs::Need;
use super::setup::Setup;

/// A fact, or why it could not be had.
pub(super) type Seen<T> = Result<T, String>;

pub(super) struct Facts {
    pub now: Timestamp,
    /// False when the search for operators was narrowed, so that there may be others.
    pub saw_every_operator: bool,
    /// Whether the user may look for operators at all.
    pub search: Seen<()>,
    pub operators: Vec<Operator>,
    pub crds: BTreeMap<Kind, Seen<Crd>>,
    pub webhooks: Seen<Vec<WebhookEntry>>,
    /// The Leases of the MPI Operator.
    pub mpi_operator: Seen<Vec<Lease>>,
    /// Whether the API server has Workloads in the version that the operator makes.
    pub has_kueue: Seen<bool>,
    pub kueue_settings: Seen<super::kueue::KueueSettings>,
    /// The kinds of which a job with a queue label is admitted, and not suspended by Kueue.
    pub unqueued: Vec<Kind>,
    /// The runtimes and the unfinished JobSets that name this operator.
    pub claimants: Seen<Vec<Claimant>>,
    /// Dry-run creates of a job of each kind and of a pod.
    pub trials: Vec<Trial>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Crd {
    Ours,
    /// Upstream's: without the rules and the added fields.
    Older,
    /// Serves another version, as the MPI Operator's does in place of `v1`.
    Foreign,
    Terminating,
    Missing,
}

pub(super) struct Claimant {
    /// As in `ClusterTrainingRuntime torch-distributed`.
    pub name: String,
    /// Absent for a ClusterTrainingRuntime.
    pub namespace: Option<String>,
    /// Why every job of a runtime would fail, if it would.
    pub fault: Option<String>,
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
    pub probe: DryRunAnswer,
    /// Absent if the port for supervisors was not dialled.
    pub supervisor_dial: Option<Seen<()>>,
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
pub(super) struct WebhookEntry {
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
    pub outcome: DryRunAnswer,
}

/// The API server's answer to a dry-run create.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum DryRunAnswer {
    Admitted { warnings: Vec<String> },
    CallFailed { webhook: String, error: String },
    Denied(String),
    NotTried(String),
}

impl DryRunAnswer {
    pub(super) fn of_refusal(message: &str) -> DryRunAnswer {
        let failure =
            message.split_once("failed calling webhook \"").and_then(|(_, rest)| rest.split_once("\": "));
        match failure {
            Some((webhook, error)) => DryRunAnswer::CallFailed {
                webhook: webhook.into(),
                error: error.trim_start_matches("failed to call webhook: ").into(),
            },
            None if message.contains("denied the request") || message.contains("denied request") => {
                DryRunAnswer::Denied(message.into())
            }
            None => DryRunAnswer::NotTried(message.into()),
        }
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
        let covers = |group, version, resource| {
            has(&rule.api_groups, group) && has(&rule.api_versions, version) && has(&rule.resources, resource)
        };
        has(&rule.operations, "CREATE")
            && (covers("", "v1", "pods")
                || Kind::KUBEFLOW
                    .iter()
                    .any(|kind| covers(training_api::GROUP, kind.version(), kind.plural())))
    })
}

/// Whether the API server calls the entry at this time: it has rules, and its lease, if any, holds.
pub(super) fn is_in_force(hook: &ValidatingWebhook, now: Timestamp) -> bool {
    let expiry =
        hook.match_conditions.iter().flatten().find_map(|condition| read_expiry(&condition.expression));
    hook.rules.as_ref().is_some_and(|rules| !rules.is_empty()) && expiry.is_none_or(|expiry| now < expiry)
}
