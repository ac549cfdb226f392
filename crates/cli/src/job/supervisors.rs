//! Asks the supervisors of a job's running pods a question, through `exec`.

use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use kube::api::AttachParams;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use training_api::supervision::HOME;

use super::Job;
use super::replicas::Replica;
use super::shell::{MayNotExec, PODS_AT_ONCE, Shell};
use crate::cluster::{self, Cluster};
use crate::terminal::{BAD, clean, paint};

const TIME_FOR_A_POD: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
const PAUSE_FOR_A_POD: Duration = Duration::from_millis(50);
const MAX_BYTES: u64 = 16 << 20;

pub(crate) const NEEDS: &str = "The job needs the supervisor, and you need the right to exec into its pods.";

pub(crate) struct Answers<'a, T> {
    pub given: Vec<(Replica<'a>, T)>,
    /// Each replica that gave none, and why.
    pub troubles: Vec<(String, String)>,
}

impl<T> Answers<'_, T> {
    pub(crate) fn lines_of_trouble(&self) -> impl Iterator<Item = String> {
        self.troubles.iter().map(|(replica, why)| format!("{}: {}\n", paint(BAD, replica), clean(why)))
    }
}

/// Each look at a job is an `exec` for every pod, so a large job is looked at less often.
pub(crate) fn pause_after(pods: usize) -> Duration {
    SHORTEST_PAUSE.max(PAUSE_FOR_A_POD * pods as u32)
}

/// `subject` is the subcommand of `agent` that prints the answer.
pub(crate) async fn ask_all<'a, T: DeserializeOwned>(
    cluster: &Cluster,
    job: &Job,
    mut replicas: Vec<Replica<'a>>,
    subject: &str,
) -> anyhow::Result<Answers<'a, T>> {
    let any_runs = replicas.iter().any(Replica::is_running);
    replicas.retain(Replica::has_running_supervisor);
    if any_runs && replicas.is_empty() {
        bail!("the pods of {job} have no supervisor; set runPolicy.supervisor to {{}}, and restart the job");
    }
    let questions =
        Vec::from_iter(replicas.iter().map(|replica| ask(Shell::of(cluster, job, replica), subject)));
    let mut replies = stream::iter(replicas).zip(stream::iter(questions).buffered(PODS_AT_ONCE));
    let mut answers = Answers { given: Vec::new(), troubles: Vec::new() };
    while let Some((replica, reply)) = replies.next().await {
        match reply {
            Ok(answer) => answers.given.push((replica, answer)),
            Err(error) if error.is::<MayNotExec>() => return Err(error),
            Err(error) => {
                answers.troubles.push((replica.name, cluster::explain(error.as_ref())));
            }
        }
    }
    Ok(answers)
}

pub(crate) async fn ask<T: DeserializeOwned>(shell: Option<Shell>, subject: &str) -> anyhow::Result<T> {
    tokio::time::timeout(TIME_FOR_A_POD, read_answer(shell, subject)).await.context("no answer in time")?
}

async fn read_answer<T: DeserializeOwned>(shell: Option<Shell>, subject: &str) -> anyhow::Result<T> {
    let shell = shell.context("its container has ended")?;
    let command = [&format!("{HOME}/supervisor"), "agent", subject];
    let mut process = shell.attach(&command, AttachParams::default().stderr(false)).await?;
    let mut json = Vec::new();
    process.stdout().context("the command has no output")?.take(MAX_BYTES).read_to_end(&mut json).await?;
    serde_json::from_slice(&json).ok().with_context(|| {
        format!("its supervisor gave no {subject}; it may have just ended, or be from an earlier release")
    })
}
