//! Creates a job with its code, and follows it. The code travels in ConfigMaps that the job owns.

use std::process::ExitCode;

use anyhow::Context;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};
use training_api::Kind;

use super::checkpoints;
use super::pod::{PROJECT, PodSpec, put};
use crate::cluster::{self, Cluster, refusal_code};
use crate::job::Job;
use crate::job::follow::Follower;
use crate::{logs, terminal, wait};

/// The name of the volume with the archive, and of the init container that unpacks it.
const CODE: &str = "training-code";
/// A ConfigMap holds 1 MiB.
const PART_BYTES: usize = 900 << 10;
const SUFFIX_LENGTH: usize = 5;
const LONGEST_STEM: usize = 36;
/// What a shell reports for a program that SIGINT ended.
const INTERRUPTED: u8 = 130;

pub(crate) struct Launch {
    kind: Kind,
    pub job: Value,
    parts: Vec<Value>,
}

/// As in Kubernetes' own, it has no vowels and so spells nothing.
pub(super) fn suffix() -> String {
    (0..SUFFIX_LENGTH)
        .filter_map(|_| fastrand::choice(*b"bcdfghjklmnpqrstvwxz2456789").map(char::from))
        .collect()
}

pub(crate) fn fresh_name(stem: &str) -> String {
    let stem = stem.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let stem = stem.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    let stem = stem[..stem.len().min(LONGEST_STEM)].trim_end_matches('-');
    format!("{}-{}", if stem.is_empty() { "job" } else { stem }, suffix())
}

/// The archive that a job was submitted with; empty if it was not made that way.
pub(crate) async fn code_of(job: &Job, cluster: &Cluster) -> anyhow::Result<Vec<u8>> {
    let replicas = job.spec()[job.kind.replica_map()].as_object().into_iter().flatten();
    let mut volumes = replicas.filter_map(|(_, it)| it["template"]["spec"]["volumes"].as_array()).flatten();
    let sources =
        volumes.find(|volume| volume["name"] == CODE).and_then(|it| it["projected"]["sources"].as_array());
    let (api, mut archive) =
        (Api::<ConfigMap>::namespaced(cluster.client.clone(), &cluster.namespace), Vec::new());
    for name in sources.into_iter().flatten().filter_map(|source| source["configMap"]["name"].as_str()) {
        let part = api.get(name).await.with_context(|| format!("cannot read the code of {job}"))?;
        archive.extend(part.binary_data.into_iter().flatten().flat_map(|(_, bytes)| bytes.0));
    }
    Ok(archive)
}

fn add_unpacking(mut pod: PodSpec, sources: &Value) {
    pod.add_first_step(json!({
        "name": CODE,
        "command": ["sh", "-c", format!("cat /{CODE}/* | tar -xzp -o -f - -C {PROJECT}")],
        "volumeMounts": [{"name": CODE, "mountPath": format!("/{CODE}")}, {"name": "training-project", "mountPath": PROJECT}],
    }));
    put(&mut pod.spec["volumes"], "name", json!({"name": CODE, "projected": {"sources": sources}}));
}

impl Launch {
    pub(crate) fn new(kind: Kind, mut job: Value, archive: Vec<u8>) -> Launch {
        // The code of an earlier job of this name may not have gone yet.
        let prefix = format!("{}-code-{}", job["metadata"]["name"].as_str().unwrap_or_default(), suffix());
        let parts = Vec::from_iter(archive.chunks(PART_BYTES).enumerate().map(|(number, bytes)| {
            json!({
                "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("{prefix}-{number}")},
                "immutable": true, "binaryData": {format!("part-{number}"): ByteString(bytes.to_vec())},
            })
        }));
        let sources =
            parts.iter().map(|part| json!({"configMap": {"name": part["metadata"]["name"]}})).collect();
        if !parts.is_empty() {
            PodSpec::of_each_role(kind, &mut job["spec"]).for_each(|(_, pod)| add_unpacking(pod, &sources));
        }
        Launch { kind, job, parts }
    }

    pub(super) fn objects(self, namespace: Option<&str>) -> impl Iterator<Item = Value> {
        [self.job].into_iter().chain(self.parts).map(move |mut object| {
            namespace.inspect(|namespace| object["metadata"]["namespace"] = (*namespace).into());
            object
        })
    }

    /// The job comes first, so that no code is ever without its owner.
    async fn create(self, cluster: &Cluster) -> anyhow::Result<Job> {
        let (kind, post) = (self.kind, PostParams::default());
        let jobs = cluster::jobs(&cluster.client, kind, Some(&cluster.namespace));
        let job = match jobs.create(&post, &serde_json::from_value(self.job)?).await {
            Err(kube::Error::Api(status)) if status.code == 404 && !status.message.contains("namespaces") => {
                let cure = match kind {
                    Kind::Mpi => "try --kind mpi-v2beta1, or ask the doctor subcommand what it has",
                    Kind::MpiV2 => "try --kind mpi, or ask the doctor subcommand what it has",
                    _ => "the doctor subcommand says what it has",
                };
                anyhow::bail!("this cluster has no {kind} of {}; {cure}", kind.api_version())
            }
            created => Job::new(kind, created.context("cannot create the job")?)?,
        };
        let owner = json!({"apiVersion": kind.api_version(), "kind": kind.name(), "name": job.object.name_any(), "uid": job.object.uid()});
        let api = Api::<ConfigMap>::namespaced(cluster.client.clone(), &cluster.namespace);
        for mut part in self.parts {
            part["metadata"]["ownerReferences"] = json!([owner]);
            // A conflict is our own request, sent again after its reply was lost.
            if let Some(error) = api
                .create(&post, &serde_json::from_value(part)?)
                .await
                .err()
                .filter(|it| refusal_code(it) != Some(409))
            {
                let fate = match job.delete(cluster).await {
                    Ok(()) => "so the job was deleted again".into(),
                    Err(_) => format!("so {job} will not start; delete it"),
                };
                return Err(error).context(format!("cannot store the code, {fate}"));
            }
        }
        Ok(job)
    }

    pub(crate) async fn start(self, cluster: &Cluster, detach: bool) -> anyhow::Result<ExitCode> {
        if let Some(place) = checkpoints::place(self.kind, &self.job["spec"]) {
            checkpoints::refuse_if_in_use(cluster, &place).await?;
            terminal::remark(&format!("Its checkpoints are in {}.\n", terminal::clean(&place)));
        }
        // From here on Ctrl-C waits for the upload, without which the job could never start.
        let mut interrupts = signal(SignalKind::interrupt())?;
        let job = self.create(cluster).await?;
        let name = job.object.name_any();
        if detach {
            terminal::print(&format!("{job}\n"))?;
            return Ok(ExitCode::SUCCESS);
        }
        terminal::remark(&format!("{job} is created in namespace {}.\n", cluster.namespace));
        let follow = async {
            let mut follower = Follower::with_pods(cluster, job).await?;
            logs::stream_new_job(cluster, &mut follower).await?;
            wait::conclude(&follower)
        };
        tokio::select! {
            outcome = follow => outcome,
            _ = interrupts.recv() => {
                let (program, place) = (crate::usage_name(), &cluster.namespace);
                terminal::remark(&format!(
                    "\nThe job runs on.\n  To return:     {program} logs {name} -n {place} --follow\n  To delete it:  {program} delete {name} -n {place}\n"
                ));
                Ok(ExitCode::from(INTERRUPTED))
            }
        }
    }
}

/// The name without what [`fresh_name`] added to it.
pub(crate) fn stem_of(name: &str) -> &str {
    let is_suffix = |end: &str| end.len() == SUFFIX_LENGTH && !end.contains(['a', 'e', 'i', 'o', 'u', 'y']);
    name.rsplit_once('-').filter(|(_, end)| is_suffix(end)).map_or(name, |(stem, _)| stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_file_gives_a_name_that_a_service_can_have() {
        let long = "a".repeat(99);
        for (stem, expected) in
            [("Fine_Tune", "fine-tune"), ("01 train.v2", "train-v2"), ("訓練", "job"), (&long, &long[..36])]
        {
            assert_eq!(stem_of(&fresh_name(stem)), expected);
        }
        assert_eq!(stem_of("gpt-large"), "gpt-large");
    }
}
