//! Makes a claim for the results of a job that has none, where the cluster can provide one.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use training_api::{Kind, label};

use super::pod::{PodSpec, count_pods};
use crate::cluster::Cluster;
use crate::cluster::dry_run;

pub(crate) const USUAL_SIZE: &str = "100Gi";
const LONGEST_BINDING: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(200);
/// Any group will do, since the kubelet adds it to those of the pod's user.
const VOLUME_GROUP: u32 = 1000;

/// It has no owner, so that neither a deletion nor a time to live takes the results along. The error says why the
/// cluster has none to give.
pub(super) async fn make_claim(
    cluster: &Cluster,
    kind: Kind,
    job: &Value,
    name: &str,
    size: &str,
) -> anyhow::Result<()> {
    let is_shared = count_pods(kind, &job["spec"]) > 1 || !job["spec"]["elasticPolicy"].is_null();
    let claim = serde_json::from_value(json!({
        "metadata": {"name": name, "labels": {label::RESULTS: job["metadata"]["name"]}},
        "spec": {"accessModes": [if is_shared { "ReadWriteMany" } else { "ReadWriteOnce" }], "resources": {"requests": {"storage": size}}},
    }))?;
    let api = cluster.claims();
    let trial = api.create(&dry_run(), &claim).await.context("a claim for them was refused")?;
    let class = trial.spec.and_then(|it| it.storage_class_name).filter(|it| !it.is_empty());
    let class = class.context("the cluster has no default storage class")?;
    api.create(&PostParams::default(), &claim).await.context("a claim for them was refused")?;
    let usable = await_volume(&api, name, &class, is_shared).await;
    if usable.is_err() {
        api.delete(name, &DeleteParams::default())
            .await
            .with_context(|| format!("claim {name} is of no use"))?;
    }
    usable
}

/// A class that waits for the first pod makes a disk of one zone or one node. That serves only a job of one pod.
async fn await_volume(
    api: &Api<PersistentVolumeClaim>,
    name: &str,
    class: &str,
    is_shared: bool,
) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        let claim = api.get(name).await?;
        if claim.status.as_ref().and_then(|it| it.phase.as_deref()) == Some("Bound") {
            return Ok(());
        }
        // The volume controller sets this at once, unless the class waits for the first pod.
        let is_being_made = claim.annotations().contains_key("volume.kubernetes.io/storage-provisioner");
        if !is_being_made && began.elapsed() > Duration::from_secs(2) {
            ensure!(!is_shared, "storage class {class} gives no volume that several pods can share");
            return Ok(());
        }
        ensure!(
            began.elapsed() < LONGEST_BINDING,
            "storage class {class} has given no volume{} in {} seconds",
            if is_shared { " that several pods can share" } else { "" },
            LONGEST_BINDING.as_secs()
        );
        tokio::time::sleep(PAUSE).await;
    }
}

/// A new disk is root's. But a group makes the kubelet change all the files of other claims, and makes keys readable,
/// which SSH then refuses. OpenShift allows only the group that it sets itself.
pub(super) async fn let_any_user_write(cluster: &Cluster, kind: Kind, job: &mut Value) {
    let pods = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
    for (_, mut pod) in PodSpec::of_each_role(kind, &mut job["spec"]) {
        let mut volumes = pod.spec["volumes"].as_array().into_iter().flatten();
        let mut context = pod.spec.get("securityContext").cloned().unwrap_or_default();
        let minds_modes =
            |it: &Value| !it["persistentVolumeClaim"].is_null() || !it["secret"]["defaultMode"].is_null();
        if kind == Kind::MpiV2 || volumes.any(minds_modes) || !context["fsGroup"].is_null() {
            continue;
        }
        (context["fsGroup"], context["fsGroupChangePolicy"]) = (VOLUME_GROUP.into(), "OnRootMismatch".into());
        let main = pod.main().clone();
        let container = json!({"name": "trial", "image": main["image"], "securityContext": main["securityContext"], "resources": main["resources"]});
        let trial = json!({"metadata": {"generateName": "submit-"}, "spec": {"securityContext": context, "containers": [container]}});
        let Ok(trial) = serde_json::from_value(trial) else { continue };
        let answer = pods.create(&dry_run(), &trial).await;
        if answer.err().is_none_or(|error| !crate::cluster::explain(&error).contains("fsGroup")) {
            pod.spec["securityContext"] = context;
        }
    }
}
