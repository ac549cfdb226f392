//! A job's folder on the claim for checkpoints.

use anyhow::bail;
use serde_json::{Value, json};
use training_api::Kind;

use super::pod::{PodSpec, escape};
use crate::cluster::Cluster;
use crate::job::results::CLAIM;
use crate::job::{self, Job};

const FOLDER: &str = "/checkpoints";
pub(super) const VARIABLE: &str = "CHECKPOINT_DIR";
/// Programs take a folder that is not empty for one with a checkpoint, so that is only the second choice.
pub(super) const FENCE_FOLDERS: [&str; 2] = ["/var/run/training-checkpoints/.training-attempts", FOLDER];

/// A folder that the kubelet made would be root's, and NFS may not let root make one.
pub(super) fn mount(pod: &mut PodSpec, claim: &str, folder: &str) {
    let volume = pod.mount_claim(claim, json!({"mountPath": CLAIM}));
    pod.mount_claim(claim, json!({"mountPath": FOLDER, "subPath": folder}));
    pod.set_variable(VARIABLE, FOLDER);
    let path = escape(&format!("{CLAIM}/{folder}"));
    // Some volumes have no modes.
    let script = r#"[ -d "$1" ] || { mkdir -p "$1" && { chmod g+w "$1" || true; }; }"#;
    pod.add_first_step(json!({
        "name": "training-checkpoints",
        "command": ["sh", "-c", script, "mkdir", path],
        "volumeMounts": [{"name": volume, "mountPath": CLAIM}],
    }));
}

/// The claim and the folder on it, as in `models/owl`.
pub(super) fn place(kind: Kind, spec: &Value) -> Option<String> {
    let mut spec = spec.clone();
    PodSpec::of_each_role(kind, &mut spec).find_map(|(_, mut pod)| {
        let mount =
            pod.main()["volumeMounts"].as_array()?.iter().find(|it| it["mountPath"] == FOLDER)?.clone();
        let volume = pod.spec["volumes"].as_array()?.iter().find(|it| it["name"] == mount["name"])?;
        let folder = mount["subPath"].as_str().filter(|_| mount["readOnly"] != true)?;
        Some(format!(
            "{}/{}",
            volume["persistentVolumeClaim"]["claimName"].as_str()?,
            folder.trim_end_matches('/')
        ))
    })
}

/// A job that has been suspended is passed over, since that is how a user makes way for its successor.
pub(super) async fn refuse_if_in_use(cluster: &Cluster, wanted: &str) -> anyhow::Result<()> {
    // A user who may only create jobs cannot be told.
    let jobs = job::list(cluster, &job::Scope::default()).await.unwrap_or_default();
    let may_write = |job: &&Job| {
        let has_pods = job.status.replica_statuses.values().any(|it| it.active + it.terminating > 0);
        job.status.verdict().is_none() && (has_pods || !job.is_told_to_suspend())
    };
    if let Some(other) =
        jobs.iter().filter(may_write).find(|it| place(it.kind, it.spec()).as_deref() == Some(wanted))
    {
        bail!(
            "{other} may still write to {wanted}, and two jobs would spoil each other's checkpoints. Suspend or delete \
             it, and let its pods stop. To only read them, mount the claim with --volume and :ro"
        );
    }
    Ok(())
}
