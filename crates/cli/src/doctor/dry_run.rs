//! Creates that store nothing, and show what admission does with the real thing.

use futures::future::join_all;
use kube::Client;
use serde_json::{Value, json};
use training_api::resources::Resource;
use training_api::{Kind, installation, kueue};

use super::facts::{DryRunAnswer, Trial};
use crate::cluster::{explain, jobs};

/// The same probe as the leader sends.
pub(super) async fn probe(client: &Client, namespace: &str) -> DryRunAnswer {
    let (collection, lease) = installation::probe(namespace);
    dry_run(client, &collection, &lease).await
}

/// Meets restricted Pod Security, which would otherwise refuse it before any webhook is called.
fn pod_spec(container: &str) -> Value {
    json!({
        "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [{
            "name": container,
            "image": "doctor.invalid/never-pulled:1",
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        }],
    })
}

fn job(kind: Kind) -> Value {
    let replica = json!({"replicas": 1, "template": {"spec": pod_spec(kind.framework())}});
    let spec = json!({kind.replica_map(): {kind.replica_types()[0]: replica}});
    json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"generateName": "doctor-"}, "spec": spec})
}

pub(super) async fn unqueued_kinds(client: &Client, namespace: &str) -> Vec<Kind> {
    let starts_at_once = async |kind| {
        let mut job = job(kind);
        job["metadata"]["labels"] = json!({kueue::QUEUE: "doctor"});
        let (api, parameters) = (jobs(client, kind, Some(namespace)), crate::cluster::dry_run());
        let admitted = api.create(&parameters, &serde_json::from_value(job).ok()?).await.ok()?;
        (admitted.data["spec"]["runPolicy"]["suspend"] != true).then_some(kind)
    };
    join_all(Kind::KUBEFLOW.map(starts_at_once)).await.into_iter().flatten().collect()
}

pub(super) async fn trials(client: &Client, namespace: &str) -> Vec<Trial> {
    let jobs = Kind::KUBEFLOW
        .map(|kind| (kind.name(), Resource::Job.collection_for(Some(kind), Some(namespace)), job(kind)));
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "doctor-"}, "spec": pod_spec("doctor")});
    let objects = jobs.into_iter().chain([("Pod", format!("/api/v1/namespaces/{namespace}/pods"), pod)]);
    join_all(objects.map(async |(kind, path, object)| Trial {
        kind,
        namespace: namespace.into(),
        outcome: dry_run(client, &path, &object).await,
    }))
    .await
}

/// Sent by hand, because the typed client drops the answer's warnings.
async fn dry_run(client: &Client, path: &str, object: &Value) -> DryRunAnswer {
    let send = async {
        let parameters = crate::cluster::dry_run();
        let request = kube::core::Request::new(path).create(&parameters, serde_json::to_vec(object)?)?;
        let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
        if head.status.is_success() {
            let warnings = head.headers.get_all("warning").into_iter().filter_map(|text| text.to_str().ok());
            return anyhow::Ok(DryRunAnswer::Admitted { warnings: warnings.map(String::from).collect() });
        }
        let status: Value = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
        Ok(DryRunAnswer::of_refusal(status["message"].as_str().unwrap_or(head.status.as_str())))
    };
    send.await.unwrap_or_else(|error| DryRunAnswer::NotTried(explain(error.as_ref())))
}
