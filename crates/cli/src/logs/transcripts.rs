//! Logs from the files that supervisors keep, which know each line's rank and, on a claim, outlive the pods.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{bail, ensure};
use training_api::condition;
use training_api::supervision::ATTEMPT_MARK;

use super::transcript_files::{self, Selection};
use super::{Args, COLOURS, attempts};
use crate::cluster::{Cluster, explain};
use crate::job::Job;
use crate::job::files::{self, Interrupted, Site, with_sites};
use crate::job::follow::Follower;
use crate::job::replicas::{Replica, chosen, main_container, replicas};
use crate::terminal::{self, BUSY, FAINT, clean_output, paint};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

struct Transcripts<'a> {
    args: &'a Args,
    /// The job's log folder.
    folder: Option<String>,
    /// By replica: the bytes that have been read, and the attempt of the last line.
    cursors: HashMap<String, (u64, Option<i32>)>,
    /// The replicas that have had a matching line.
    matched: HashSet<String>,
}

impl Transcripts<'_> {
    fn new<'a>(job: &Job, args: &'a Args) -> Transcripts<'a> {
        Transcripts {
            args,
            folder: job.outline.log_folder.clone(),
            cursors: HashMap::new(),
            matched: HashSet::new(),
        }
    }

    async fn print_all(&mut self, sites: &[Site]) -> anyhow::Result<()> {
        let width = sites.iter().map(|site| site.replica.len()).max().unwrap_or(0);
        for (number, site) in sites.iter().enumerate() {
            if site.is_own || self.folder.is_some() {
                self.print_new_lines(site, number, width).await?;
            }
        }
        Ok(())
    }

    async fn print_new_lines(&mut self, site: &Site, number: usize, width: usize) -> anyhow::Result<()> {
        let cursor = self.cursors.get(&site.replica).copied();
        let selection = Selection {
            folder: self.folder.as_deref(),
            attempt: self.args.attempt,
            ranks: &self.args.rank,
            from: cursor.map(|(bytes, _)| bytes),
            most: self.args.tail.filter(|_| cursor.is_none()).map(|lines| lines.max(1) as usize),
        };
        // One line is read even for a tail of none, to learn that the replica has the rank.
        let (is_hidden, mut attempt) =
            (cursor.is_none() && self.args.tail == Some(0), cursor.and_then(|it| it.1));
        let size = transcript_files::read(site, &selection, |line| {
            self.matched.insert(site.replica.clone());
            let (number, name) = match line.rank.filter(|_| !self.args.rank.is_empty()) {
                Some(rank) => (rank.unsigned_abs() as usize, format!("rank {rank} |")),
                None => (number, format!("{:width$} |", site.replica)),
            };
            let prefix = paint(COLOURS[number % COLOURS.len()].on_default(), name);
            let is_next = attempt.replace(line.attempt).is_some_and(|it| it != line.attempt);
            let mark = is_next
                .then(|| format!("{prefix} {}\n", paint(FAINT, format!("{ATTEMPT_MARK}{}", line.attempt))));
            match is_hidden {
                true => Ok(()),
                false => terminal::print(&format!(
                    "{}{prefix} {}\n",
                    mark.unwrap_or_default(),
                    clean_output(line.text)
                )),
            }
        })
        .await?;
        self.cursors.insert(site.replica.clone(), (size, attempt));
        Ok(())
    }
}

/// Whether the pods lack a part of what is asked for, which the claim has.
fn are_pods_short(job: &Job, wanted: &[Replica], args: &Args) -> bool {
    let is_at_rest = job.status.verdict().is_some() || (job.state() == condition::SUSPENDED && !args.follow);
    let first = |replica: &Replica| attempts::first_of(replica.pod?, main_container(job, replica)?);
    let from = args.attempt.map(i32::from).or(is_at_rest.then_some(0));
    let is_plain = args.container.is_none() && !args.previous && !args.timestamps;
    is_plain && from.is_some_and(|from| wanted.iter().any(|it| first(it).is_none_or(|first| first > from)))
}

/// Returns false if it has printed nothing, so that the pods and the operator's kept logs should be read.
pub(super) async fn print_in_place_of_pods(
    cluster: &Cluster,
    job: &Job,
    args: &Args,
) -> anyhow::Result<bool> {
    if job.outline.log_folder.is_none() || job.status.start_time.is_none() && job.status.time_spent.is_none()
    {
        return Ok(false);
    }
    let pods = job.pods(cluster).await?.unwrap_or_default();
    let (all, wanted) = (replicas(job, &pods), chosen(job, &pods, &args.replica)?);
    if !are_pods_short(job, &wanted, args) {
        return Ok(false);
    }
    let mut transcripts = Transcripts::new(job, args);
    match with_sites(cluster, job, [&all, &wanted], async |sites| transcripts.print_all(&sites).await).await {
        Err(error) if transcripts.matched.is_empty() && !error.is::<Interrupted>() => {
            let why = explain(error.as_ref());
            terminal::remark(
                &(paint(BUSY, format!("The logs on the job's claim cannot be read: {why}")) + "\n"),
            );
        }
        outcome => outcome?,
    }
    Ok(!transcripts.matched.is_empty())
}

pub(super) async fn print_ranks(cluster: &Cluster, job: Job, args: &Args) -> anyhow::Result<()> {
    ensure!(
        job.outline.has_supervisor,
        "{job} has no supervisor to tell its ranks apart; choose with --replica"
    );
    let mut transcripts = Transcripts::new(&job, args);
    let mut follower = Follower::with_pods(cluster, job).await?;
    let mut last_attempt = None;
    while args.follow && !follower.is_over() {
        let (job, wanted) = (&follower.job, chosen(&follower.job, follower.pods(), &args.replica)?);
        // The next attempt may have its ranks in other replicas.
        if std::mem::replace(&mut last_attempt, job.status.attempt) != job.status.attempt {
            transcripts.matched.clear();
        }
        let mut sites = files::sites(cluster, job, &wanted, None);
        sites.retain(|it| {
            transcripts.matched.len() < args.rank.len() || transcripts.matched.contains(&it.replica)
        });
        // Any restart may take a pod away in the middle of a read.
        if let Err(error) = transcripts.print_all(&sites).await
            && (error.is::<std::io::Error>() || error.is::<crate::job::shell::MayNotExec>())
        {
            return Err(error);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
        tokio::time::timeout(Duration::ZERO, follower.changed()).await.unwrap_or(Ok(()))?;
    }
    let job = &follower.job;
    let (all, wanted) = (replicas(job, follower.pods()), chosen(job, follower.pods(), &args.replica)?);
    if follower.is_deleted {
        return Ok(());
    } else if transcripts.folder.is_none() && !wanted.iter().any(Replica::is_running) {
        let lines = if transcripts.cursors.is_empty() { "lines" } else { "last lines" };
        bail!(
            "{job} is {} and has no claim for its logs, so its {lines} cannot be told apart by rank; choose with --replica",
            job.state()
        );
    }
    with_sites(cluster, job, [&all, &wanted], async |sites| transcripts.print_all(&sites).await).await?;
    if transcripts.matched.is_empty() {
        terminal::remark(&format!("{job} has no lines of such a rank.\n"));
    }
    Ok(())
}
