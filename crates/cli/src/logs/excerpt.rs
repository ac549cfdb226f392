//! The last lines of one replica, as data, from whichever source has them. It starts no pod to reach a claim.

use std::collections::VecDeque;
use std::pin::pin;

use anyhow::Context;
use futures::{AsyncBufReadExt, AsyncReadExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use kube::{Api, ResourceExt};
use serde::{Deserialize, Serialize};
use training_plan::kept_logs;

use super::attempts::{self, OneAttempt};
use super::kept;
use super::reader::MAX_LINE_BYTES;
use super::transcript_files::{self, Selection};
use crate::cluster::{Cluster, explain, refusal_code};
use crate::job::replicas::{Replica, main_container, replicas};
use crate::job::shell::Shell;
use crate::job::{Job, files};
use crate::terminal::{clean_output, states_of_line};

const MOST_LINES: usize = 1000;
const LONGEST_LINE: usize = 4 << 10;

#[derive(Deserialize)]
pub(crate) struct Choice {
    pub replica: String,
    rank: Option<u32>,
    attempt: Option<u16>,
    /// The cursor of an earlier excerpt, to get only the lines since.
    from: Option<u64>,
}

#[derive(Default, Serialize)]
pub(crate) struct Excerpt {
    lines: VecDeque<ExcerptLine>,
    /// Present if the lines come from a supervisor's files, and then they follow those up to `from`.
    cursor: Option<u64>,
    /// Says how the lines differ from those that were asked for.
    note: Option<String>,
}

#[derive(Serialize)]
struct ExcerptLine {
    attempt: Option<i32>,
    rank: Option<i32>,
    text: String,
}

impl Excerpt {
    /// Each state of a progress bar becomes a line.
    fn push(&mut self, attempt: Option<i32>, rank: Option<i32>, text: &str) {
        for part in states_of_line(text) {
            let text = clean_output(&part[..part.floor_char_boundary(LONGEST_LINE)]);
            self.lines.push_back(ExcerptLine { attempt, rank, text });
        }
        self.lines.drain(..self.lines.len().saturating_sub(MOST_LINES));
    }
}

pub(crate) async fn read(cluster: &Cluster, job: &Job, choice: &Choice) -> anyhow::Result<Excerpt> {
    let pods = job.pods_near(cluster, &choice.replica).await?;
    let replica = replicas(job, &pods).into_iter().find(|replica| replica.name == choice.replica);
    let replica = replica.with_context(|| format!("{job} has no replica {}", choice.replica))?;
    let why_unranked = match from_supervisor(cluster, job, &replica, choice).await {
        Some(Ok(excerpt)) if !excerpt.lines.is_empty() || choice.from.is_some() => return Ok(excerpt),
        // The supervisor's files go back to the start of its pod, and on a claim further.
        Some(Ok(excerpt)) if began_before(job, &replica, choice.attempt) => return Ok(excerpt),
        Some(Ok(_)) => "the pod of that attempt is gone".into(),
        Some(Err(error)) => explain(error.as_ref()),
        None if job.outline.has_supervisor => "the replica does not run".into(),
        None => "the job has no supervisor".into(),
    };
    let mut excerpt = from_kubelet(cluster, job, &replica, choice.attempt).await?;
    if excerpt.lines.is_empty() {
        excerpt = from_operator(cluster, job, &replica, choice.attempt).await?;
    }
    if excerpt.lines.is_empty() && job.outline.log_folder.is_some() && job.status.start_time.is_some() {
        let attempt = choice.attempt.map(|it| format!(" --attempt {it}")).unwrap_or_default();
        excerpt.note = Some(format!(
            "No pod has these lines. They may be on the job's claim, which this command reads: kubectl train logs -n {} {job} -r {}{attempt}",
            cluster.namespace, replica.name
        ));
    } else if choice.rank.is_some() && !excerpt.lines.is_empty() {
        excerpt.note =
            Some(format!("These are the lines of all ranks of {}, since {why_unranked}.", replica.name));
    }
    Ok(excerpt)
}

/// Whether the replica's pod has been there since this attempt.
fn began_before(job: &Job, replica: &Replica, attempt: Option<u16>) -> bool {
    attempt.is_none_or(|wanted| first_attempt(job, replica).is_some_and(|first| first <= wanted.into()))
}

/// A pod without the variable is of the present attempt, since its job never restarts as a whole.
fn first_attempt(job: &Job, replica: &Replica) -> Option<i32> {
    Some(attempts::first_of(replica.pod?, main_container(job, replica)?).or(job.status.attempt).unwrap_or(0))
}

/// Nothing unless the replica runs under a supervisor.
async fn from_supervisor(
    cluster: &Cluster,
    job: &Job,
    replica: &Replica<'_>,
    choice: &Choice,
) -> Option<anyhow::Result<Excerpt>> {
    Shell::of(cluster, job, replica).filter(|_| replica.is_supervised())?;
    let site = files::sites(cluster, job, std::slice::from_ref(replica), None).pop()?;
    let selection = Selection {
        folder: job.outline.log_folder.as_deref(),
        attempt: choice.attempt,
        ranks: choice.rank.as_slice(),
        from: choice.from,
        most: Some(MOST_LINES),
    };
    let mut excerpt = Excerpt::default();
    let read = transcript_files::read(&site, &selection, |line| {
        excerpt.push(Some(line.attempt), line.rank, line.text);
        Ok(())
    });
    Some(read.await.map(|cursor| Excerpt { cursor: Some(cursor), ..excerpt }))
}

async fn from_kubelet(
    cluster: &Cluster,
    job: &Job,
    replica: &Replica<'_>,
    attempt: Option<u16>,
) -> anyhow::Result<Excerpt> {
    let mut excerpt = Excerpt::default();
    let Some((pod, first)) = replica.pod.zip(first_attempt(job, replica)) else { return Ok(excerpt) };
    if !began_before(job, replica, attempt) {
        return Ok(excerpt);
    }
    let parameters = LogParams {
        container: main_container(job, replica).map(String::from),
        // Only the marks from the log's start on tell whose its lines are.
        tail_lines: (attempt.is_none() || !job.outline.restarts_in_place).then_some(MOST_LINES as i64),
        ..LogParams::default()
    };
    let api = Api::<Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
    let mut log = pin!(match api.log_stream(&pod.name_any(), &parameters).await {
        // The container has not started, or the pod has just gone.
        Err(error) if matches!(refusal_code(&error), Some(400 | 404)) => return Ok(excerpt),
        log => log?,
    });
    let (mut only, mut bytes) = (attempt.map(|wanted| OneAttempt::new(wanted.into(), first)), Vec::new());
    while (&mut log).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await? > 0 {
        let line = String::from_utf8_lossy(&bytes);
        if let Some(text) = only.as_mut().map_or(Some(&*line), |only| only.part_of(&line)) {
            excerpt.push(None, None, text);
        }
        bytes.clear();
    }
    Ok(excerpt)
}

/// The log that the operator kept when this replica was a first cause.
async fn from_operator(
    cluster: &Cluster,
    job: &Job,
    replica: &Replica<'_>,
    attempt: Option<u16>,
) -> anyhow::Result<Excerpt> {
    let (mut excerpt, pod) = (Excerpt::default(), replica.pod_name(job));
    let failures = kept_logs::failures(&job.status).filter(|failure| failure.pod == pod);
    let failure = failures
        .filter(|it| attempt.is_none_or(|wanted| it.attempt == i32::from(wanted)))
        .max_by_key(|it| it.time);
    if let Some(failure) = failure
        && let Some(log) = kept::read(cluster, job).await?.get(&kept_logs::key(failure))
    {
        kept_logs::of_last_attempt(log)
            .lines()
            .for_each(|line| excerpt.push(Some(failure.attempt), None, line));
        excerpt.note = Some(format!(
            "This is the end of the log that the operator kept of attempt {}.",
            failure.attempt
        ));
    }
    Ok(excerpt)
}
