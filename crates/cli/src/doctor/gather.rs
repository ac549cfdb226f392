//! Reads the facts. Its only writes are dry runs and access reviews, which store nothing.

use std::collections::BTreeMap;
use std::fmt::Debug;

use anyhow::Context;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhook, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Secret, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, PostParams};
use kube::core::{NamespaceResourceScope, Selector};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use training_api::Kind;
use x509_parser::extensions::GeneralName;

use super::dry_run::{probe, trials, unqueued_kinds};
use super::facts::{
    Backend, Certificate, Crd, Facts, Operator, Seen, WebhookEntry, covers_jobs_or_pods, is_training_hook,
};
use super::needs::{Need, needs};
use super::setup::Setup;
use crate::cluster::{Cluster, explain, refusal_code};

const REVIEWS_AT_ONCE: usize = 8;

pub(super) async fn gather(
    cluster: &Cluster,
    namespace: Option<&str>,
    name: Option<&str>,
) -> anyhow::Result<Facts> {
    let client = &cluster.client;
    let (mut found, search) = match Setup::find_all(client, namespace).await {
        Err(error) if refusal_code(&error) == Some(403) => (Vec::new(), Err(explain(&error))),
        found => (found.context("cannot look for the operator")?, Ok(())),
    };
    found.retain(|(setup, _)| name.is_none_or(|name| setup.name == name));

    let mut job_namespaces: Vec<String> =
        found.iter().map(|(setup, _)| setup.watched.as_ref().unwrap_or(&cluster.namespace).clone()).collect();
    if job_namespaces.is_empty() {
        job_namespaces.push(cluster.namespace.clone());
    }
    job_namespaces.sort();
    job_namespaces.dedup();

    let (operators, crds, webhooks, trials, mpi_operator) = tokio::join!(
        join_all(found.into_iter().map(|(setup, deployment)| operator(client, setup, deployment))),
        join_all(Kind::ALL.map(async |kind| (kind, crd(client, kind).await))),
        webhooks(client),
        join_all(job_namespaces.iter().map(|namespace| trials(client, namespace))),
        mpi_operator(client),
    );
    let has_kueue = has_kueue(client).await;
    let unqueued =
        if has_kueue == Ok(true) { unqueued_kinds(client, &job_namespaces[0]).await } else { Vec::new() };
    Ok(Facts {
        kueue_settings: if has_kueue == Ok(true) {
            super::kueue::settings(client).await
        } else {
            Ok(Default::default())
        },
        has_kueue,
        unqueued,
        claimants: super::runtimes::claimants(client).await,
        now: Timestamp::now(),
        saw_every_operator: namespace.is_none() && name.is_none() && search.is_ok(),
        search,
        operators,
        crds: crds.into_iter().collect(),
        webhooks,
        mpi_operator,
        trials: trials.into_iter().flatten().collect(),
    })
}

fn seen<T>(result: kube::Result<T>) -> Seen<T> {
    result.map_err(|error| explain(&error))
}

async fn get<K>(client: &Client, namespace: &str, name: &str) -> Seen<Option<K>>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    seen(Api::namespaced(client.clone(), namespace).get_opt(name).await)
}

async fn list<K>(client: &Client, namespace: &str, selector: &str) -> Seen<Vec<K>>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    let api = Api::namespaced(client.clone(), namespace);
    Ok(seen(api.list(&ListParams::default().labels(selector)).await)?.items)
}

async fn operator(client: &Client, setup: Setup, deployment: Deployment) -> Operator {
    let home = &setup.namespace;
    let selector = Selector::try_from(deployment.spec.selector.clone()).unwrap_or_default().to_string();
    let configurations = Api::<ValidatingWebhookConfiguration>::all(client.clone());
    let (pods, lease, denied, service, backend, secret, policies, configuration, probe, supervisor_dial) = tokio::join!(
        list(client, home, &selector),
        async {
            match &setup.lease {
                Some(name) => get(client, home, name).await,
                None => Ok(None),
            }
        },
        denied(client, &setup),
        get(client, home, &setup.service),
        backend(client, home, &setup.service, 443),
        get::<Secret>(client, home, &setup.secret),
        list(client, home, ""),
        configurations.get_opt(&setup.configuration),
        probe(client, home),
        super::dial::supervisor_port(&setup),
    );
    let certificate = secret.map(|secret| certificate(secret.as_ref()));
    let entries = seen(configuration).map(|found| found.map(|found| found.webhooks.unwrap_or_default()));
    Operator {
        setup,
        deployment,
        pods,
        lease,
        denied,
        service,
        backend,
        certificate,
        policies,
        entries,
        probe,
        supervisor_dial,
    }
}

async fn crd(client: &Client, kind: Kind) -> Seen<Crd> {
    let definition = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&definition));
    let Some(crd) = seen(api.get_opt(&format!("{}.{}", kind.plural(), kind.group())).await)? else {
        return Ok(Crd::Missing);
    };
    let mut versions = crd.data["spec"]["versions"].as_array().into_iter().flatten();
    let added_field = "/schema/openAPIV3Schema/properties/status/properties/failures";
    Ok(match versions.find(|version| version["name"] == kind.version() && version["served"] == true) {
        None => Crd::Foreign,
        Some(_) if crd.metadata.deletion_timestamp.is_some() => Crd::Terminating,
        Some(version) if kind == Kind::JobSet || version.pointer(added_field).is_some() => Crd::Ours,
        Some(_) => Crd::Older,
    })
}

async fn has_kueue(client: &Client) -> Seen<bool> {
    match client.list_api_group_resources(&training_api::resources::Resource::Workload.api_version()).await {
        Err(error) if refusal_code(&error) == Some(404) => Ok(false),
        served => seen(served).map(|_| true),
    }
}

/// It always elects a leader, through a Lease of a fixed name, however it was installed.
async fn mpi_operator(client: &Client) -> Seen<Vec<Lease>> {
    let named = ListParams::default().fields("metadata.name=mpi-operator");
    Ok(seen(Api::all(client.clone()).list(&named).await)?.items)
}

async fn denied(client: &Client, setup: &Setup) -> Seen<Vec<Need>> {
    let reviews = &Api::<SubjectAccessReview>::all(client.clone());
    let review = async |need: Need| {
        let (resource, subresource) = need.resource.split_once('/').unwrap_or((&need.resource, ""));
        let groups = ["system:authenticated", "system:serviceaccounts"].map(String::from);
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{}:{}", setup.namespace, setup.account)),
            groups: Some([&groups[..], &[format!("system:serviceaccounts:{}", setup.namespace)]].concat()),
            resource_attributes: Some(ResourceAttributes {
                verb: Some(need.verb.into()),
                group: Some(need.group.into()),
                resource: Some(resource.into()),
                subresource: Some(subresource.into()),
                name: need.name.clone(),
                namespace: need.namespace.clone(),
                ..Default::default()
            }),
            ..Default::default()
        };
        let answer =
            reviews.create(&PostParams::default(), &SubjectAccessReview { spec, ..Default::default() }).await;
        Ok::<_, String>((!seen(answer)?.status.is_some_and(|status| status.allowed)).then_some(need))
    };
    let answers: Vec<_> =
        stream::iter(needs(setup)).map(review).buffered(REVIEWS_AT_ONCE).try_collect().await?;
    Ok(answers.into_iter().flatten().collect())
}

async fn backend(client: &Client, namespace: &str, name: &str, port: i32) -> Seen<Backend> {
    let Some(service) = get::<Service>(client, namespace, name).await? else { return Ok(Backend::NoService) };
    let spec = service.spec.unwrap_or_default();
    if spec.external_name.is_some() {
        return Ok(Backend::Ready);
    }
    if !spec.ports.iter().flatten().any(|open| open.port == port) {
        return Ok(Backend::NoPort);
    }
    let slices =
        list::<EndpointSlice>(client, namespace, &format!("kubernetes.io/service-name={name}")).await?;
    let mut endpoints = slices.iter().flat_map(|slice| slice.endpoints.iter().flatten());
    let is_ready =
        endpoints.any(|endpoint| endpoint.conditions.as_ref().and_then(|is| is.ready) != Some(false));
    Ok(if is_ready { Backend::Ready } else { Backend::NoEndpoints })
}

fn certificate(secret: Option<&Secret>) -> Certificate {
    let pem = secret.and_then(|secret| secret.data.as_ref()?.get("tls.crt")).filter(|pem| !pem.0.is_empty());
    let Some(pem) = pem else { return Certificate::Missing };
    let read = || {
        let (_, block) = x509_parser::pem::parse_x509_pem(&pem.0).ok()?;
        let certificate = block.parse_x509().ok()?;
        let alternatives = certificate.subject_alternative_name().ok()?;
        let names = alternatives.iter().flat_map(|extension| &extension.value.general_names);
        let names = names.filter_map(|name| {
            if let GeneralName::DNSName(name) = name { Some(name.to_string()) } else { None }
        });
        let expires =
            Timestamp::from_second(certificate.validity().not_after.timestamp()).unwrap_or(Timestamp::MAX);
        Some(Certificate::Present { names: names.collect(), expires })
    };
    read().unwrap_or(Certificate::Unreadable)
}

async fn webhooks(client: &Client) -> Seen<Vec<WebhookEntry>> {
    let mut entries = Vec::new();
    let definitions = [
        ("mutatingwebhookconfiguration", ApiResource::erase::<MutatingWebhookConfiguration>(&())),
        ("validatingwebhookconfiguration", ApiResource::erase::<ValidatingWebhookConfiguration>(&())),
    ];
    for (resource, definition) in definitions {
        let api = Api::<DynamicObject>::all_with(client.clone(), &definition);
        for found in seen(api.list(&ListParams::default()).await)? {
            // A mutating entry has every field of a validating one.
            let hooks: Vec<ValidatingWebhook> =
                serde_json::from_value(found.data["webhooks"].clone()).unwrap_or_default();
            let hooks =
                hooks.into_iter().filter(|hook| is_training_hook(&hook.name) || covers_jobs_or_pods(hook));
            entries.extend(hooks.map(|hook| WebhookEntry {
                resource,
                configuration: found.name_any(),
                hook,
                backend: None,
            }));
        }
    }
    let mut backends = BTreeMap::new();
    for entry in &mut entries {
        let Some(service) = &entry.hook.client_config.service else { continue };
        let key = (service.namespace.clone(), service.name.clone(), service.port.unwrap_or(443));
        if !backends.contains_key(&key) {
            backends.insert(key.clone(), backend(client, &key.0, &key.1, key.2).await.ok());
        }
        entry.backend = backends[&key];
    }
    Ok(entries)
}
