//! Creates that store nothing, and show what admission does with the real thing.

use futures::future::join_all;
use kube::Client;
use kube::api::PostParams;
use serde_json::{Value, json};
use training_api::resources::Resource;
use training_api::{Kind, installation};

use super::facts::{Outcome, Trial};
use crate::cluster::explain;

/// The same probe as the leader sends.
pub(super) async fn probe(client: &Client, namespace: &str) -> Outcome {
    let (collection, lease) = installation::probe(namespace);
    dry_run(client, &collection, &lease).await
}

pub(super) async fn trials(client: &Client, namespace: &str) -> Vec<Trial> {
    let metadata = json!({"generateName": "doctor-"});
    // Meets restricted Pod Security, which would otherwise refuse it before any webhook is called.
    let pod = |container: &str| {
        json!({
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": container,
                "image": "doctor.invalid/never-pulled:1",
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        })
    };
    let jobs = Kind::ALL.map(|kind| {
        let replica = json!({"replicas": 1, "template": {"spec": pod(kind.framework())}});
        let spec = json!({kind.replica_map(): {kind.replica_types()[0]: replica}});
        let job = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": metadata, "spec": spec});
        (kind.name(), Resource::Job.collection(kind, Some(namespace)), job)
    });
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod("doctor")});
    let objects = jobs.into_iter().chain([("Pod", format!("/api/v1/namespaces/{namespace}/pods"), pod)]);
    join_all(objects.map(async |(kind, path, object)| Trial {
        kind,
        namespace: namespace.into(),
        outcome: dry_run(client, &path, &object).await,
    }))
    .await
}

/// Sent by hand, because the typed client drops the answer's warnings.
async fn dry_run(client: &Client, path: &str, object: &Value) -> Outcome {
    let send = async {
        let parameters = PostParams { dry_run: true, ..Default::default() };
        let request = kube::core::Request::new(path).create(&parameters, serde_json::to_vec(object)?)?;
        let (head, body) = client.send(request.map(Into::into)).await?.into_parts();
        if head.status.is_success() {
            let warnings = head.headers.get_all("warning").into_iter().filter_map(|text| text.to_str().ok());
            return anyhow::Ok(Outcome::Admitted { warnings: warnings.map(String::from).collect() });
        }
        let status: Value = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or_default();
        Ok(Outcome::of_refusal(status["message"].as_str().unwrap_or(head.status.as_str())))
    };
    send.await.unwrap_or_else(|error| Outcome::NotTried(explain(error.as_ref())))
}
