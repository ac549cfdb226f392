//! `rerun`: the same job again, as a new one.

use std::process::ExitCode;

use kube::ResourceExt;
use serde_json::{Value, json};
use training_api::{Kind, condition, label};

use crate::cluster::{Cluster, Target, object_name};
use crate::job::JobName;
use crate::job::results::Results;
use crate::submit::launch::{Keeping, Launch};
use crate::submit::{code, names, results, storage, successor};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
    /// The new job's name, in place of a fresh one
    #[arg(long, value_parser = object_name)]
    name: Option<String>,
    /// Print the job's name and return, without following it
    #[arg(short, long)]
    detach: bool,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let old = args.job.find(&cluster).await?;
    anyhow::ensure!(
        old.kind != Kind::JobSet,
        "{old} cannot be rerun from here; create it again as it was made"
    );
    let name = args.name.clone().unwrap_or_else(|| names::fresh_name(names::stem_of(&old.object.name_any())));
    let (kind, mut job) = (old.kind, successor::of(old.kind, &json!(old.object), &name));
    successor::undo_placement(&cluster, &old, &mut job).await;
    job["spec"]["runPolicy"]["suspend"] = false.into();
    if let Some(commit) = old.commit() {
        job["metadata"]["annotations"][label::COMMIT] = commit.into();
    }
    if old.status.holds(condition::SUCCEEDED).is_none() {
        let own = format!("{}-{}", old.object.name_any(), old.object.uid().unwrap_or_default());
        let owner = old.object.annotations().get(label::SNAPSHOTS_OF).unwrap_or(&own);
        job["metadata"]["annotations"][label::SNAPSHOTS_OF] = owner.as_str().into();
    }
    let keeping = match Results::of(&old).inspect(|earlier| results::forget(kind, &mut job, earlier)) {
        Some(earlier) if earlier.has_own_claim() => {
            Keeping::NewClaim(size_of_claim(&cluster, &earlier.claim).await)
        }
        Some(earlier) => Keeping::On(earlier.claim),
        None => Keeping::Not(format!("{old} kept nothing either")),
    };
    if old.status.verdict().is_none()
        && !old.is_told_to_suspend()
        && writes_to_a_claim(&job["spec"][kind.replica_map()])
    {
        anyhow::bail!(
            "{old} has not ended, and the new job would write to the same volumes; suspend or delete it first"
        );
    }
    let archive = code::archive_of(&old, &old.code_versions().running, &cluster).await?;
    Launch::new(kind, job, &archive, keeping).start(&cluster, args.detach).await
}

async fn size_of_claim(cluster: &Cluster, name: &str) -> String {
    let claim = cluster.claims().get(name).await.ok();
    claim
        .and_then(|it| it.spec?.resources?.requests?.remove("storage"))
        .map_or(storage::USUAL_SIZE.into(), |it| it.0)
}

fn writes_to_a_claim(replicas: &Value) -> bool {
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    replicas.as_object().into_iter().flatten().map(|(_, replica)| &replica["template"]["spec"]).any(|pod| {
        let is_writable = |claim: &Value| !claim.is_null() && claim["readOnly"] != true;
        let claims = Vec::from_iter(
            list(&pod["volumes"]).into_iter().filter(|it| is_writable(&it["persistentVolumeClaim"])),
        );
        let mut mounts = list(&pod["containers"]).into_iter().flat_map(|it| list(&it["volumeMounts"]));
        mounts.any(|mount| mount["readOnly"] != true && claims.iter().any(|it| it["name"] == mount["name"]))
    })
}
