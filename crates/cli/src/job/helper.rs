//! A small pod with a job's claims, through which they are reached while none of the job's pods runs.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::Job;
use super::replicas::Replica;
use super::shell::Shell;
use crate::cluster::Cluster;
use crate::terminal::{self, FAINT, Tone, paint};

const CONTAINER: &str = "files";
/// It ends by itself, in case the command that made it is killed.
const LIFE_SECONDS: u32 = 6 * 3600;
/// The image may have to be pulled.
const LONGEST_START: Duration = Duration::from_secs(600);
const LONGEST_TROUBLE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(250);

/// The pod spec of the job's first role, and its main container.
pub(super) fn first_template(job: &Job) -> Option<(&Value, &Value)> {
    let role = job.outline.roles.first()?;
    let spec = match job.spec()["replicatedJobs"].as_array() {
        Some(sets) => {
            &sets.iter().find(|it| it["name"] == role.label)?["template"]["spec"]["template"]["spec"]
        }
        None => {
            let mut roles = job.spec()[job.kind.replica_map()].as_object()?.iter();
            &roles.find(|(name, _)| name.eq_ignore_ascii_case(&role.label))?.1["template"]["spec"]
        }
    };
    let containers = spec["containers"].as_array()?;
    let main = containers.iter().find(|it| it["name"].as_str() == role.main_container.as_deref());
    Some((spec, main.or(containers.first())?))
}

/// In the job's image and as its user, so that it is admitted where the job is and can read its files.
fn manifest(job: &Job) -> Option<Value> {
    let (spec, main) = first_template(job)?;
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let mut volumes = list(&spec["volumes"]);
    volumes.retain(|it| !it["persistentVolumeClaim"].is_null() || !it["nfs"].is_null());
    let mut mounts = list(&main["volumeMounts"]);
    mounts.retain(|mount| {
        mount["subPathExpr"].is_null() && volumes.iter().any(|it| it["name"] == mount["name"])
    });
    volumes.retain(|volume| mounts.iter().any(|it| it["name"] == volume["name"]));
    let mut pod = json!({
        "metadata": {
            "generateName": format!("{}-files-", job.object.name_any()),
            "labels": {"sidecar.istio.io/inject": "false"},
            "ownerReferences": job.as_owner(),
        },
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "volumes": volumes,
            "containers": [{
                "name": CONTAINER,
                "command": ["sleep", LIFE_SECONDS.to_string()],
                "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}],
                "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}},
                "volumeMounts": mounts,
            }],
        },
    });
    for field in ["securityContext", "serviceAccountName", "imagePullSecrets", "tolerations"] {
        pod["spec"][field] = spec[field].clone();
    }
    for field in ["image", "imagePullPolicy", "securityContext"] {
        pod["spec"]["containers"][0][field] = main[field].clone();
    }
    (!volumes.is_empty()).then_some(pod)
}

pub(super) struct Helper {
    api: Api<Pod>,
    name: String,
}

impl Helper {
    pub(super) async fn create(cluster: &Cluster, job: &Job) -> anyhow::Result<Helper> {
        let pod = manifest(job).with_context(|| {
            format!("{job} is {} and has no running pod, and no claim with its files", job.state())
        })?;
        // The first pod decides in which zone a new disk is made, and this one might choose a zone without GPUs.
        let claims = cluster.claims();
        let volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
        for name in volumes.filter_map(|it| it["persistentVolumeClaim"]["claimName"].as_str()) {
            let volume = claims.get(name).await?.spec.and_then(|it| it.volume_name);
            ensure!(volume.is_some(), "claim {name} has no volume until {job} has started");
        }
        let api = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
        let pod = api.create(&PostParams::default(), &serde_json::from_value(pod)?).await;
        Ok(Helper { name: pod.context("cannot create a pod to reach the job's files")?.name_any(), api })
    }

    pub(super) async fn started(&self, cluster: &Cluster) -> anyhow::Result<Shell> {
        terminal::remark(
            &(paint(FAINT, format!("Starting pod {} to reach the job's files.", self.name)) + "\n"),
        );
        let began = Instant::now();
        loop {
            let pod = self.api.get(&self.name).await?;
            let replica = Replica { name: String::new(), replica_type: String::new(), pod: Some(&pod) };
            let (tone, state) = replica.state();
            let is_stuck = matches!(tone, Tone::Bad) || state == "Unschedulable";
            if replica.is_running() {
                return Ok(Shell::new(cluster, self.name.clone(), CONTAINER.into()));
            } else if began.elapsed() > if is_stuck { LONGEST_TROUBLE } else { LONGEST_START } {
                let conditions = pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
                let why = conditions.filter_map(|it| it.message.as_deref()).next_back().unwrap_or_default();
                bail!("the pod to reach the job's files has not started: {state}. {why}");
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub(super) async fn remove(self) {
        if self.api.delete(&self.name, &DeleteParams::default()).await.is_err() {
            terminal::remark(&format!("Pod {} could not be deleted. It ends by itself.\n", self.name));
        }
    }
}
