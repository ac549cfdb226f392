//! A new job from a stored one or a template, without what was about that one alone.

use kube::ResourceExt;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::{Value, json};
use training_api::resources::Resource;
use training_api::{Kind, kueue, label};

use crate::cluster::Cluster;
use crate::job::Job;

const OF_ONE_JOB: [&str; 10] = [
    label::RESTART,
    label::CODE,
    label::CODE_COMMITS,
    label::COMMIT,
    label::RESULTS,
    label::SUBMITTED_BY,
    label::SNAPSHOTS_OF,
    "kubectl.kubernetes.io/last-applied-configuration",
    "kueue.x-k8s.io/prebuilt-workload-name",
    "kueue.x-k8s.io/multikueue-origin",
];
/// Kueue's own integrations write these into the templates of a job that they admit.
const OF_ONE_ADMISSION: [&str; 5] = [
    kueue::WORKLOAD,
    "kueue.x-k8s.io/podset",
    "kueue.x-k8s.io/local-queue-name",
    "kueue.x-k8s.io/cluster-queue-name",
    "kueue.x-k8s.io/topology",
];

pub(crate) fn of(kind: Kind, old: &Value, name: &str) -> Value {
    let mut job = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "metadata": {"name": name}, "spec": old["spec"]});
    for map in ["labels", "annotations"] {
        let entries = old["metadata"][map].as_object().into_iter().flatten();
        for (key, value) in entries.filter(|(key, _)| !OF_ONE_JOB.contains(&key.as_str())) {
            job["metadata"][map][key] = value.clone();
        }
    }
    for (_, template) in templates(kind, &mut job) {
        for path in ["/metadata/labels", "/metadata/annotations", "/spec/schedulingGates"] {
            match template.pointer_mut(path) {
                Some(Value::Object(map)) => map.retain(|key, _| !OF_ONE_ADMISSION.contains(&key.as_str())),
                Some(Value::Array(gates)) => {
                    gates.retain(|gate| !OF_ONE_ADMISSION.iter().any(|it| gate["name"] == *it))
                }
                _ => {}
            }
        }
    }
    job
}

fn templates(kind: Kind, job: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    let replicas = job["spec"][kind.replica_map()].as_object_mut().into_iter().flatten();
    replicas.map(|(role, replica)| (role, &mut replica["template"]))
}

/// Takes out the flavor and the provisioned nodes of the old job too. Only its Workload knows what was there before.
pub(crate) async fn undo_placement(cluster: &Cluster, old: &Job, job: &mut Value) {
    let facts = Resource::Workload.facts();
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(facts.group, facts.version, facts.kind));
    let api = Api::<DynamicObject>::namespaced_with(cluster.client.clone(), &cluster.namespace, &resource);
    let of_job =
        ListParams::default().labels(&format!("{}={}", kueue::JOB_UID, old.object.uid().unwrap_or_default()));
    // The cluster may have no Kueue, and the user no right to read its objects.
    let mut workloads = api.list(&of_job).await.into_iter().flatten();
    let Some(kueues) = workloads.find(|it| !it.annotations().contains_key(label::WORKLOAD_NUMBER)) else {
        return;
    };
    for (role, template) in templates(old.kind, job) {
        let mut sets = kueues.data["spec"]["podSets"].as_array().into_iter().flatten();
        let Some(set) = sets.find(|it| it["name"] == role.to_lowercase()) else { continue };
        for [part, field] in [
            ["metadata", "labels"],
            ["metadata", "annotations"],
            ["spec", "nodeSelector"],
            ["spec", "tolerations"],
        ] {
            template[part][field] = set["template"][part][field].clone();
        }
    }
}
