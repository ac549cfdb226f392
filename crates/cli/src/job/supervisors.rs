//! Asks the supervisors of a job's running pods a question, through `exec`.

use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use kube::{Api, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use training_api::label;
use training_api::supervision::HOME;

use super::Job;
use super::replicas::{Replica, main_container};
use crate::cluster::{self, Cluster, refusal_code};
use crate::terminal::{BAD, clean, paint};

const PODS_AT_ONCE: usize = 32;
const TIME_FOR_A_POD: Duration = Duration::from_secs(20);
const MAX_BYTES: u64 = 16 << 20;

pub(crate) const NEEDS: &str = "The job needs the supervisor, and you need the right to exec into its pods.";

pub(crate) struct Answers<'a, T> {
    pub given: Vec<(Replica<'a>, T)>,
    /// A line for each pod that gave none.
    pub troubles: Vec<String>,
}

/// `subject` is the subcommand of `agent` that prints the answer.
pub(crate) async fn ask_all<'a, T: DeserializeOwned>(
    cluster: &Cluster,
    job: &Job,
    mut replicas: Vec<Replica<'a>>,
    subject: &str,
) -> anyhow::Result<Answers<'a, T>> {
    replicas.retain(Replica::is_running);
    let is_supervised = |pod: &Pod| pod.annotations().contains_key(label::OPERATOR_CERTIFICATE);
    if !replicas.is_empty() && !replicas.iter().filter_map(|replica| replica.pod).any(is_supervised) {
        bail!("the pods of {job} have no supervisor; set runPolicy.supervisor to {{}}, and restart the job");
    }
    let api = Api::namespaced(cluster.streams.clone(), &cluster.namespace);
    let asking = replicas.into_iter().filter_map(|replica| {
        let pod = replica.pod.filter(|pod| is_supervised(pod))?.name_any();
        Some((main_container(job, &replica)?.to_owned(), pod, replica))
    });
    let mut replies = stream::iter(asking)
        .map(async |(container, pod, replica)| {
            let reply = tokio::time::timeout(TIME_FOR_A_POD, ask(&api, &pod, &container, subject)).await;
            (replica, reply.context("no answer in time").flatten())
        })
        .buffered(PODS_AT_ONCE);
    let mut answers = Answers { given: Vec::new(), troubles: Vec::new() };
    while let Some((replica, reply)) = replies.next().await {
        match reply {
            Ok(answer) => answers.given.push((replica, answer)),
            Err(error) if error.downcast_ref().is_some_and(is_forbidden) => {
                bail!(
                    "you may not exec into the pods of namespace {}; that takes get and create on pods/exec",
                    cluster.namespace
                )
            }
            Err(error) => {
                let why = clean(&cluster::explain(error.as_ref()));
                answers.troubles.push(format!("{}: {why}\n", paint(BAD, &replica.name)));
            }
        }
    }
    Ok(answers)
}

fn is_forbidden(error: &kube::Error) -> bool {
    use kube::client::UpgradeConnectionError::ProtocolSwitch;
    refusal_code(error) == Some(403)
        || matches!(error, kube::Error::UpgradeConnection(ProtocolSwitch(code)) if *code == 403)
}

async fn ask<T: DeserializeOwned>(
    api: &Api<Pod>,
    pod: &str,
    container: &str,
    subject: &str,
) -> anyhow::Result<T> {
    let command = [&format!("{HOME}/supervisor"), "agent", subject];
    let mut process =
        api.exec(pod, command, &AttachParams::default().container(container).stderr(false)).await?;
    let mut json = Vec::new();
    process.stdout().context("the command has no output")?.take(MAX_BYTES).read_to_end(&mut json).await?;
    serde_json::from_slice(&json).ok().with_context(|| {
        format!("its supervisor gave no {subject}; it may have just ended, or be from an earlier release")
    })
}
