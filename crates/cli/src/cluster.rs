//! Reaching the cluster that kubectl would reach.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use kube::client::retry::RetryPolicy;
use kube::config::{Kubeconfig, KubeconfigError};
use kube::{Api, Client};
use training_api::Kind;
use training_connect::Connection;

/// Longer than the API server waits for any webhook.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Target {
    /// The namespace, in place of the context's
    #[arg(short, long, global = true, value_parser = object_name)]
    pub namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig file, in place of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Clone)]
pub(crate) struct Cluster {
    pub client: Client,
    /// For watches and logs, which may stay silent for long.
    pub streams: Client,
    pub namespace: String,
}

impl Cluster {
    pub(crate) fn in_namespace(&self, namespace: &str) -> Cluster {
        Cluster { namespace: namespace.into(), ..self.clone() }
    }

    pub(crate) fn may_not_list_pods(&self) -> String {
        format!("you may not list the pods of namespace {}", self.namespace)
    }

    pub(crate) fn claims(&self) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

pub(crate) fn dry_run() -> PostParams {
    PostParams { dry_run: true, ..PostParams::default() }
}

impl Target {
    pub(crate) async fn connect(&self) -> anyhow::Result<Cluster> {
        let mut connection = self.connection().await?;
        let config = &mut connection.config;
        (config.default_retry, config.connect_timeout) = (false, Some(Duration::from_secs(10)));
        let namespace = self.namespace.clone().unwrap_or_else(|| config.default_namespace.clone());
        let streams = connection.client()?;
        connection.config.read_timeout = Some(REQUEST_TIMEOUT);
        Ok(Cluster { client: retrying(connection.client()?), streams, namespace })
    }

    /// The same target with its context named, so that it stays in its cluster when the user switches to another.
    pub(crate) fn pinned(&self) -> Target {
        Target { context: self.context.clone().or_else(|| self.file().ok()?.current_context), ..self.clone() }
    }

    fn file(&self) -> Result<Kubeconfig, KubeconfigError> {
        self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)
    }

    async fn connection(&self) -> anyhow::Result<Connection> {
        let file = self.file();
        let is_chosen =
            self.kubeconfig.is_some() || self.context.is_some() || std::env::var_os("KUBECONFIG").is_some();
        if file.is_err()
            && !is_chosen
            && let Ok(connection) = Connection::in_cluster()
        {
            return Ok(connection);
        }
        let file = file.context("cannot read a kubeconfig (name one with --kubeconfig or $KUBECONFIG)")?;
        Connection::from_kubeconfig(file, self.kubeconfig.as_deref(), self.context.clone())
            .await
            .context("cannot use the kubeconfig")
    }
}

/// An API server that is busy, or fills its cache of a kind, gets a few seconds. kube's own default is minutes.
fn retrying(client: Client) -> Client {
    let namespace = client.default_namespace().to_string();
    let send = tower::service_fn(move |request| {
        let client = client.clone();
        async move { client.send(request).await.map_err(tower::BoxError::from) }
    });
    Client::new(tower::retry::Retry::new(RetryPolicy::default(), send), namespace)
}

/// Keeps what goes into a URL or a selector to the characters of a Kubernetes name.
pub(crate) fn object_name(text: &str) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_allowed) {
        Ok(text.to_string())
    } else {
        Err("a name consists of a-z, 0-9, '-' and '.'".into())
    }
}

/// A kind's jobs in one namespace, or in all.
pub(crate) fn jobs(client: &Client, kind: Kind, namespace: Option<&str>) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(kind.group(), kind.version(), kind.name()),
        kind.plural(),
    );
    match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// The HTTP status of a refusal by the API server.
pub(crate) fn refusal_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// An error and its causes as one sentence, without the client library's wrappers.
pub(crate) fn explain(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = || std::iter::successors(Some(error), |error| error.source());
    let mut parts: Vec<String> = Vec::new();
    for cause in causes() {
        match cause.downcast_ref::<kube::Error>() {
            Some(kube::Error::Api(status)) => parts.push(status.message.trim().to_string()),
            Some(kube::Error::Service(_) | kube::Error::HyperError(_)) => {
                parts.push("no answer from the API server".into());
                parts.extend(causes().last().map(ToString::to_string));
            }
            _ => {
                let text = cause.to_string();
                if !parts.last().is_some_and(|outer| outer.contains(&text)) {
                    parts.push(text);
                }
                continue;
            }
        }
        break;
    }
    parts.join(": ")
}
