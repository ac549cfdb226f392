//! Completes the flags from the environment and the cluster.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, anyhow, bail};
use k8s_openapi::api::core::v1::Pod;
use kube::config::Kubeconfig;
use kube::{Api, Client};
use tracing::{info, warn};
use training_api::resources::{Facts, Resource};
use training_connect::Connection;
use training_flags::Options;
use training_plan::nodes::FaultSigns;
use training_plan::{GangScheduler, InitTemplate, Settings};

/// An empty variable counts as unset.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().filter(|text| !text.is_empty())
}

pub(crate) fn is_in_pod() -> bool {
    variable("KUBERNETES_SERVICE_HOST").is_some()
}

/// Who and where this replica is.
pub(crate) struct Identity {
    pub(crate) pod: String,
    pub(crate) namespace: String,
    pub(crate) lease_namespace: String,
}

impl Identity {
    pub(crate) fn new(cluster: &kube::Config) -> Identity {
        let host = || Some(std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?.trim().to_string());
        let namespace = variable("MY_POD_NAMESPACE");
        Identity {
            pod: variable("MY_POD_NAME").or_else(host).unwrap_or_else(|| "training-operator".into()),
            lease_namespace: namespace.clone().unwrap_or_else(|| cluster.default_namespace.clone()),
            namespace: namespace.unwrap_or_else(|| "kubeflow".into()),
        }
    }
}

pub(crate) async fn cluster(options: &Options) -> anyhow::Result<Connection> {
    let path = given(&options.process.kubeconfig).map(Path::new);
    let kubeconfig = match path {
        Some(path) => Kubeconfig::read_from(path),
        None if variable("KUBECONFIG").is_none() && is_in_pod() => {
            return Connection::in_cluster()
                .context("cannot read the pod's service account; is its token mounted?");
        }
        None => Kubeconfig::read(),
    };
    let kubeconfig =
        kubeconfig.map_err(|error| anyhow!("no cluster to work on: {error}; pass --kubeconfig"))?;
    Connection::from_kubeconfig(kubeconfig, path, None)
        .await
        .map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
}

pub(crate) fn watched_namespace(options: &Options) -> Option<String> {
    options
        .process
        .namespace
        .clone()
        .or_else(|| variable("KUBEFLOW_NAMESPACE"))
        .filter(|name| !name.is_empty())
}

pub(crate) fn default_run_policy(options: &Options) -> Result<serde_json::Value, String> {
    let text = given(&options.jobs.default_run_policy).unwrap_or("{}");
    training_plan::read_defaults(
        text,
        given(&options.jobs.agent_image).or(given(&options.jobs.supervisor_image)).is_some(),
    )
    .map_err(|error| format!("invalid value for flag --default-run-policy: {error}"))
}

pub(crate) fn fault_signs(options: &Options) -> Result<FaultSigns, String> {
    options
        .jobs
        .node_fault_signs
        .parse()
        .map_err(|error| format!("invalid value for flag --node-fault-signs: {error}"))
}

pub(crate) async fn resolve(
    options: &Options,
    identity: &Identity,
    client: &Client,
) -> anyhow::Result<Settings> {
    let service = format!("{}.{}.svc", options.webhook.service, identity.namespace);
    let default_run_policy = default_run_policy(options).map_err(anyhow::Error::msg)?;
    let options = &options.jobs;
    let supervisor_address =
        format!("{}:{}", given(&options.supervisor_host).unwrap_or(&service), options.supervisor_port);
    let gang = given(&options.gang_scheduler).and_then(GangScheduler::from_flag);
    if let Some(pod_groups) = gang.as_ref().and_then(GangScheduler::resource) {
        require_pod_groups(client, pod_groups).await?;
    }
    let agent_image = match given(&options.agent_image) {
        Some("self") => Some(own_image(client, identity).await?),
        other => other.map(String::from),
    };
    let supervisor_image = match given(&options.supervisor_image).filter(|_| agent_image.is_none()) {
        Some("self") => own_image_if_in_pod(client, identity).await,
        other => other.map(String::from),
    };
    let defaults = Settings::default();
    let detected_domain = || domain_in(&std::fs::read_to_string("/etc/resolv.conf").ok()?);
    Ok(Settings {
        gang,
        makes_workloads: options.kueue,
        requires_queue: options.kueue_manages_all_jobs,
        kueue_namespace_selector: options.kueue_namespace_selector.clone().filter(|it| !it.is_empty()),
        agent_image,
        supervisor_image,
        supervisor_address,
        pytorch_init_image: options.init_image.clone(),
        pytorch_init_max_tries: options.init_max_tries,
        pytorch_init_template: init_template(Path::new(&options.init_template_file))?,
        mpi_delivery_image: options.delivery_image.clone(),
        default_service_mode: options.service_mode,
        default_run_policy,
        cluster_domain: given(&options.cluster_domain)
            .map(String::from)
            .or_else(detected_domain)
            .unwrap_or(defaults.cluster_domain),
        mpi_host_domain: given(&options.cluster_domain).map(String::from),
        tf_config_domain: variable("CUSTOM_CLUSTER_DOMAIN"),
    })
}

async fn require_pod_groups(client: &Client, pod_groups: Resource) -> anyhow::Result<()> {
    let Facts { group, version, .. } = pod_groups.facts();
    match client.list_api_group_resources(&format!("{group}/{version}")).await {
        Ok(served) if served.resources.iter().any(|resource| resource.name == "podgroups") => return Ok(()),
        Ok(_) => {}
        Err(kube::Error::Api(status)) if status.code == 404 => {}
        Err(error) => return Err(error).context("cannot look for the PodGroup CRD"),
    }
    bail!(
        "the CRD podgroups.{group} ({version}) is missing: install the scheduler, or drop --gang-scheduler-name"
    )
}

async fn own_image(client: &Client, Identity { pod, namespace, .. }: &Identity) -> anyhow::Result<String> {
    let cure = "set MY_POD_NAME and MY_POD_NAMESPACE, or name the image";
    let found = Api::<Pod>::namespaced(client.clone(), namespace).get(pod).await;
    let image = operator_image(
        found.with_context(|| format!("--agent-image=self needs the pod {namespace}/{pod}; {cure}"))?,
    );
    image.with_context(|| {
        format!("--agent-image=self: no container of {namespace}/{pod} runs /manager; {cure}")
    })
}

/// The manifests ask for it by default. So it waits for an API server that is down, and lets an operator run that
/// is beside the cluster.
async fn own_image_if_in_pod(client: &Client, Identity { pod, namespace, .. }: &Identity) -> Option<String> {
    let image = loop {
        match Api::<Pod>::namespaced(client.clone(), namespace).get(pod).await {
            Ok(found) => break operator_image(found),
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => break None,
            Err(error) => warn!(%error, "cannot read the operator's own pod; trying again"),
        }
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    };
    if image.is_none() {
        info!(
            "no job can have a supervisor, since the pod {namespace}/{pod} is not to be found; name an image in --supervisor-image"
        );
    }
    image
}

/// A mesh may have put its proxy first.
fn operator_image(pod: Pod) -> Option<String> {
    let containers = pod.spec?.containers;
    let is_alone = containers.len() == 1;
    let mut ours = containers.into_iter().filter(|container| {
        is_alone
            || container.name == "training-operator"
            || container.command.iter().flatten().any(|word| word == "/manager")
    });
    ours.next()?.image
}

fn init_template(path: &Path) -> anyhow::Result<Option<InitTemplate>> {
    let file = path.display();
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.with_context(|| format!("cannot read the init container template {file}"))?,
    };
    info!(%file, "using this template for PyTorch's init container");
    InitTemplate::parse(&text)
        .map(Some)
        .map_err(|error| anyhow!("bad init container template {file}: {error}"))
}

/// The kubelet gives a pod the search list `<namespace>.svc.<domain> svc.<domain> <domain>`.
fn domain_in(resolv_conf: &str) -> Option<String> {
    let list = resolv_conf.lines().rev().find_map(|line| line.trim().strip_prefix("search"))?;
    let entries: Vec<_> = list.split_whitespace().map(|entry| entry.trim_end_matches('.')).collect();
    entries.windows(3).find_map(|three| {
        let is_child = |child: &str, parent| child.split_once('.').is_some_and(|(_, rest)| rest == parent);
        (three[1].strip_prefix("svc.") == Some(three[2]) && is_child(three[0], three[1]))
            .then(|| three[2].into())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_defaults_are_those_that_render_uses() {
        let (flags, settings) = (training_flags::parse_known(&[]).unwrap().jobs, Settings::default());
        assert_eq!(
            (flags.init_image, flags.delivery_image, flags.init_max_tries, flags.service_mode),
            (
                settings.pytorch_init_image,
                settings.mpi_delivery_image,
                settings.pytorch_init_max_tries,
                settings.default_service_mode
            )
        );
    }

    #[test]
    fn the_domain_comes_from_the_kubelets_search_list() {
        for (text, expected) in [
            (
                "search kubeflow.svc.k8s.example svc.k8s.example k8s.example corp\nnameserver 10.0.0.10",
                Some("k8s.example"),
            ),
            ("search svc.svc.cluster.local svc.cluster.local cluster.local", Some("cluster.local")),
            ("search old\nsearch\ta.svc.east. svc.east. east.", Some("east")),
            ("search svc.corp.example corp.example", None),
            ("# search a.svc.b svc.b b", None),
            ("", None),
        ] {
            assert_eq!(domain_in(text).as_deref(), expected, "{text}");
        }
    }

    #[test]
    fn our_container_is_found_among_sidecars() {
        let proxy = json!({"name": "istio-proxy", "image": "proxy"});
        for (containers, expected) in [
            (json!([{"name": "renamed", "image": "ours"}]), Some("ours")),
            (json!([proxy, {"name": "training-operator", "image": "ours"}]), Some("ours")),
            (json!([proxy, {"name": "renamed", "command": ["/manager"], "image": "ours"}]), Some("ours")),
            (json!([proxy, {"name": "renamed", "image": "ours"}]), None),
        ] {
            let pod = serde_json::from_value(json!({"spec": {"containers": containers}})).unwrap();
            assert_eq!(operator_image(pod).as_deref(), expected, "{containers}");
        }
    }
}
