//! Puts a job's working folders on a claim, so that what it writes there outlives its pods.

use serde_json::{Value, json};
use training_api::{Kind, label};

use super::checkpoints::FENCE_FOLDERS;
use super::pod::{PodSpec, put};
use super::recovery;
use crate::job::results::{CLAIM, PROJECT, Results};

/// The volume for a working folder that goes with its pod.
pub(super) const SCRATCH: &str = "training-project";
pub(super) const POD_VARIABLE: &str = "TRAINING_POD";

pub(super) fn pod_name_in(variable: &str) -> Value {
    json!({"name": variable, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
}

fn retain(list: &mut Value, is_kept: impl Fn(&Value) -> bool) {
    list.as_array_mut().into_iter().for_each(|list| list.retain(&is_kept));
}

pub(super) fn use_scratch(pod: &mut PodSpec) {
    pod.mount(json!({"name": SCRATCH, "emptyDir": {}}), json!({"mountPath": PROJECT}));
}

/// False if the user has put a volume of their own in the working folder's place.
pub(super) fn is_in_scratch(kind: Kind, job: &mut Value) -> bool {
    PodSpec::of_each_role(kind, &mut job["spec"]).all(|(_, mut pod)| {
        pod.main()["volumeMounts"].as_array().into_iter().flatten().any(|it| it["name"] == SCRATCH)
    })
}

pub(super) fn keep(kind: Kind, job: &mut Value, results: &Results) {
    for (_, mut pod) in PodSpec::of_each_role(kind, &mut job["spec"]) {
        pod.mount_claim(&results.claim, json!({"mountPath": CLAIM}));
        let folder = format!("{}/$({POD_VARIABLE})", results.folder);
        pod.mount_claim(&results.claim, json!({"mountPath": PROJECT, "subPathExpr": folder}));
        put(&mut pod.main()["env"], "name", pod_name_in(POD_VARIABLE));
    }
    job["metadata"]["annotations"][label::RESULTS] = results.to_string().into();
    recovery::change_supervisor(job, |supervisor| {
        supervisor.insert("logFolder".into(), format!("{}/.logs", results.path()).into());
        if results.has_own_claim() && !kind.is_mpi() {
            supervisor.insert("fenceFolders".into(), json!(FENCE_FOLDERS[..1]));
        }
    });
}

/// Undoes [`keep`], in a job that is made from a stored one.
pub(crate) fn forget(kind: Kind, job: &mut Value, results: &Results) {
    for (_, mut pod) in PodSpec::of_each_role(kind, &mut job["spec"]) {
        if results.has_own_claim() {
            retain(&mut pod.main()["volumeMounts"], |it| it["mountPath"] != CLAIM);
            retain(&mut pod.spec["volumes"], |it| it["persistentVolumeClaim"]["claimName"] != *results.claim);
        }
        use_scratch(&mut pod);
    }
    recovery::change_supervisor(job, |supervisor| {
        supervisor
            .retain(|field, _| field != "logFolder" && !(results.has_own_claim() && field == "fenceFolders"));
    });
}
