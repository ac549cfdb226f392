//! What an operator's Deployment says of how it runs.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Container;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use training_api::Kind;
use training_flags::{CertSource, Options};
use training_plan::GangScheduler;

#[derive(Clone, Debug)]
pub(crate) struct Setup {
    pub namespace: String,
    pub name: String,
    pub account: String,
    pub kinds: Vec<Kind>,
    /// Whether the flags name the kinds, so that a missing one is surely unintended.
    pub names_kinds: bool,
    pub watched: Option<String>,
    pub lease: Option<String>,
    pub gang: Option<GangScheduler>,
    pub makes_workloads: bool,
    pub requires_queue: bool,
    pub kueue_namespace_selector: Option<String>,
    /// False with `--webhook=off`, and for upstream before v1.8.
    pub serves_webhook: bool,
    pub issues_certificate: bool,
    pub port: i32,
    /// Absent if no pod can have a supervisor.
    pub supervisor_port: Option<u16>,
    pub supervisor_host: Option<String>,
    pub service: String,
    pub secret: String,
    pub configuration: String,
}

const CONTAINER: &str = "training-operator";

impl Setup {
    /// Kueue has integrations of its own for JobSets, and their CRD is not ours to install.
    pub(super) fn kubeflow_kinds(&self) -> impl Iterator<Item = Kind> {
        self.kinds.iter().copied().filter(|kind| *kind != Kind::JobSet)
    }

    /// The operators of one namespace, or of the whole cluster.
    pub(crate) async fn find_all(
        client: &Client,
        namespace: Option<&str>,
    ) -> kube::Result<Vec<(Setup, Deployment)>> {
        let deployments = match namespace {
            Some(namespace) => Api::<Deployment>::namespaced(client.clone(), namespace),
            None => Api::all(client.clone()),
        };
        let found = deployments.list(&ListParams::default().labels("control-plane")).await?;
        Ok(found.into_iter().filter_map(|deployment| Some((Setup::of(&deployment)?, deployment))).collect())
    }

    /// None for a Deployment that is no training operator.
    pub(super) fn of(deployment: &Deployment) -> Option<Setup> {
        let pod = deployment.spec.template.spec.as_ref()?;
        let container = pod.containers.iter().find(|container| container.name == CONTAINER)?;
        let namespace = deployment.namespace()?;
        let Options { process, jobs, webhook, .. } =
            training_flags::parse_known(&arguments(container, &namespace))?;
        let watched =
            process.namespace.clone().or_else(|| variable(container, "KUBEFLOW_NAMESPACE", &namespace));
        let port = webhook.port.into();
        let has_port = container.ports.iter().flatten().any(|open| open.container_port == port);
        Some(Setup {
            name: deployment.name_any(),
            account: pod.service_account_name.clone().unwrap_or("default".into()),
            names_kinds: process.names_kinds(),
            kinds: process.kinds(),
            watched: watched.filter(|name| !name.is_empty()),
            lease: process.leader_elect.then_some(process.election_id),
            gang: jobs.gang_scheduler.as_deref().and_then(GangScheduler::from_flag),
            makes_workloads: jobs.kueue,
            requires_queue: jobs.kueue_manages_all_jobs,
            kueue_namespace_selector: jobs.kueue_namespace_selector.filter(|it| !it.is_empty()),
            serves_webhook: has_port && webhook.is_on,
            issues_certificate: webhook.cert_source == CertSource::Own,
            port,
            supervisor_port: [jobs.agent_image, jobs.supervisor_image]
                .iter()
                .flatten()
                .any(|image| !image.is_empty())
                .then_some(jobs.supervisor_port),
            supervisor_host: jobs.supervisor_host.filter(|host| !host.is_empty()),
            service: webhook.service,
            secret: webhook.secret,
            configuration: webhook.configuration,
            namespace,
        })
    }
}

/// What follows the program, with `$(VARIABLES)` filled in.
fn arguments(container: &Container, namespace: &str) -> Vec<String> {
    let expand = |word: &String| {
        container.env.iter().flatten().fold(word.clone(), |word, entry| {
            match variable(container, &entry.name, namespace) {
                Some(value) => word.replace(&format!("$({})", entry.name), &value),
                None => word,
            }
        })
    };
    let words = container.command.iter().chain(&container.args).flatten().map(expand);
    words.skip_while(|word| !word.starts_with('-')).collect()
}

fn variable(container: &Container, name: &str, namespace: &str) -> Option<String> {
    let entry = container.env.iter().flatten().rfind(|entry| entry.name == name)?;
    match entry.value_from.as_ref().and_then(|source| source.field_ref.as_ref()) {
        Some(field) => (field.field_path == "metadata.namespace").then(|| namespace.into()),
        None => entry.value.clone(),
    }
}
