//! `logs`: the output of many replicas as one stream.

mod attempts;
mod commentary;
pub(crate) mod excerpt;
mod kept;
mod reader;
mod transcript_files;
mod transcripts;

use std::collections::HashMap;
use std::process::ExitCode;
use std::time::Duration;

use anstyle::AnsiColor;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use tokio_util::sync::CancellationToken;

use self::commentary::{Commentary, PATIENCE};
use self::reader::Reader;
use crate::cluster::{Cluster, Target, object_name};
use crate::job::JobName;
use crate::job::follow::Follower;
use crate::job::replicas::{Replica, chosen, containers, main_container, replicas};
use crate::terminal::{self, BUSY, clean, paint};

const COLOURS: [AnsiColor; 5] =
    [AnsiColor::Cyan, AnsiColor::Green, AnsiColor::Yellow, AnsiColor::Magenta, AnsiColor::Blue];
/// Between the end of a stream and the next try.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Default, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
    /// Go on, across restarts, until the job ends
    #[arg(short, long)]
    follow: bool,
    /// Only these replicas or replica types, as in master,worker-3
    #[arg(short, long, value_delimiter = ',')]
    replica: Vec<String>,
    /// Only the lines of these ranks, as in 0,3. The job needs the supervisor
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = rank, conflicts_with_all = ["previous", "container", "timestamps"])]
    rank: Vec<u32>,
    /// Another container than the main one
    #[arg(short, long, value_name = "NAME", value_parser = object_name)]
    container: Option<String>,
    /// Start with this many of each replica's last lines
    #[arg(long, value_name = "LINES")]
    tail: Option<u32>,
    /// The container's run before its last restart
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    /// Put the time before each line
    #[arg(long)]
    timestamps: bool,
    /// Only this attempt: from the job's claim or the pods that ran it, or else the kept log of its first cause
    #[arg(long, value_name = "N", conflicts_with_all = ["follow", "previous", "container", "timestamps"])]
    attempt: Option<u16>,
}

fn rank(text: &str) -> Result<u32, String> {
    text.parse().map_err(|_| "a rank is a number; choose a replica with --replica".into())
}

/// One container with a log to read.
struct LogSource {
    uid: String,
    /// Its restart count, if it has ended: the log of that run is complete.
    ended_run: Option<i32>,
    /// Its pod is being deleted, so its log may go at any moment.
    is_leaving: bool,
    first_attempt: Option<i32>,
    reader: Reader,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let job = args.job.find(&cluster).await?;
    if let Some(attempt) = args.attempt.filter(|it| i32::from(*it) > job.status.attempt.unwrap_or(0)) {
        anyhow::bail!("{job} has no attempt {attempt}; it is at attempt {}", job.status.attempt.unwrap_or(0));
    }
    if !args.rank.is_empty() {
        transcripts::print_ranks(&cluster, job, args).await?;
        return Ok(ExitCode::SUCCESS);
    } else if transcripts::print_in_place_of_pods(&cluster, &job, args).await? {
        return Ok(ExitCode::SUCCESS);
    }
    // A pod that restarts in place has the logs of all its attempts. With --tail it is unknown whose the lines are.
    let reads_pods = job.outline.restarts_in_place && args.tail.is_none();
    if let Some(attempt) = args.attempt.filter(|_| !reads_pods)
        && kept::print(&cluster, &job, attempt.into(), args, &[]).await?
    {
        return Ok(ExitCode::SUCCESS);
    }
    let api = Api::namespaced(cluster.streams.clone(), &cluster.namespace);
    let mut follower = Follower::with_pods(&cluster, job).await?;
    if let Some(attempt) = args.attempt.filter(|_| reads_pods && !follower.has_pods_in_view)
        && kept::print(&cluster, &follower.job, attempt.into(), args, &[]).await?
    {
        return Ok(ExitCode::SUCCESS);
    }
    anyhow::ensure!(follower.has_pods_in_view, cluster.may_not_list_pods());
    check_choice(args, &follower)?;
    if args.follow && !follower.is_over() {
        stream_until_end(args, &api, &mut follower, Commentary::new(false)).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut sources = sources(args, &api, &follower, args.tail);
    if let Some(attempt) = args.attempt.map(i32::from).filter(|_| reads_pods) {
        sources.retain_mut(|source| {
            source.first_attempt.is_some_and(|first| source.reader.limit_to(attempt, first))
        });
        let in_pods = Vec::from_iter(sources.iter().map(|source| &*source.reader.pod));
        if kept::print(&cluster, &follower.job, attempt, args, &in_pods).await? && sources.is_empty() {
            return Ok(ExitCode::SUCCESS);
        }
    }
    if sources.is_empty() {
        let why = match follower.pods().next() {
            None => "it has no pods",
            Some(_) if args.previous => "no such container has restarted",
            Some(_) => "no such container has started",
        };
        anyhow::bail!("{} is {} and has no logs: {why}", follower.job, follower.job.state());
    }
    let mut code = ExitCode::SUCCESS;
    for mut source in sources {
        if let Err(reason) = source.reader.read(false, &CancellationToken::new()).await? {
            complain(&source.reader, &reason);
            code = ExitCode::from(crate::TROUBLE);
        }
    }
    Ok(code)
}

/// A mistyped choice would otherwise follow nothing, for ever.
fn check_choice(args: &Args, follower: &Follower) -> anyhow::Result<()> {
    let job = &follower.job;
    chosen(job, follower.pods(), &args.replica)?;
    let specs = follower.pods().filter_map(|pod| pod.spec.as_ref());
    let all = specs.flat_map(|spec| spec.init_containers.iter().flatten().chain(&spec.containers));
    let names: std::collections::BTreeSet<&str> = all.map(|container| container.name.as_str()).collect();
    if let Some(name) = args.container.as_deref().filter(|name| !names.is_empty() && !names.contains(name)) {
        anyhow::bail!("{job} has no container {name}; it has {}", Vec::from_iter(names).join(", "));
    }
    Ok(())
}

fn sources(args: &Args, api: &Api<Pod>, follower: &Follower, tail: Option<u32>) -> Vec<LogSource> {
    let mut replicas = replicas(&follower.job, follower.pods());
    replicas.retain(|replica| {
        args.replica.is_empty() || args.replica.iter().any(|choice| replica.answers_to(choice))
    });
    let width = replicas.iter().map(|replica| replica.name.len()).max().unwrap_or(0);
    let source = |(number, replica): (usize, &Replica)| {
        let pod = replica.pod?;
        let name = args.container.as_deref().or(main_container(&follower.job, replica))?;
        let status = containers(pod).find(|container| container.name == name)?;
        let (state, has_restarted) =
            (status.state.as_ref()?, status.last_state.iter().any(|last| last.terminated.is_some()));
        if !has_restarted && (args.previous || state.waiting.is_some()) {
            return None;
        }
        let prefix =
            paint(COLOURS[number % COLOURS.len()].on_default(), format!("{:width$} |", replica.name));
        let reader = Reader::new(api.clone(), pod.name_any(), name, prefix, args, tail);
        Some(LogSource {
            uid: pod.uid()?,
            ended_run: state.running.is_none().then_some(status.restart_count),
            is_leaving: pod.metadata.deletion_timestamp.is_some(),
            first_attempt: attempts::first_of(pod, name),
            reader,
        })
    };
    replicas.iter().enumerate().filter_map(source).collect()
}

fn complain(reader: &Reader, reason: &str) {
    terminal::remark(&format!("{}: {}: {}\n", paint(BUSY, "warning"), reader.pod, clean(reason)));
}

/// What has become of one pod's log.
enum LogState {
    Reading,
    Resting { reader: Box<Reader>, complete_run: Option<i32>, has_complained: bool },
}

/// Prints all the logs, and what becomes of the job, until it ends.
pub(crate) async fn stream_new_job(cluster: &Cluster, follower: &mut Follower) -> anyhow::Result<()> {
    let api = Api::namespaced(cluster.streams.clone(), &cluster.namespace);
    stream_until_end(&Args::default(), &api, follower, Commentary::new(true)).await
}

async fn stream_until_end(
    args: &Args,
    api: &Api<Pod>,
    follower: &mut Follower,
    mut commentary: Commentary,
) -> anyhow::Result<()> {
    let stop = &CancellationToken::new();
    let mut logs = HashMap::<String, LogState>::new();
    let mut reading = FuturesUnordered::new();
    let mut tail = args.tail;
    let mut is_last_round = false;
    loop {
        commentary.tell_what_changed(&follower.job);
        if follower.is_over() {
            // Pods may outlive the job. End their streams, then read once what they have left.
            stop.cancel();
            is_last_round |= reading.is_empty();
        }
        let can_start = !stop.is_cancelled() || (is_last_round && reading.is_empty());
        for source in if can_start { sources(args, api, follower, tail.take()) } else { Vec::new() } {
            let LogSource { uid, ended_run, is_leaving, reader, .. } = source;
            let (mut reader, has_complained) = match logs.insert(uid.clone(), LogState::Reading) {
                None => (reader, false),
                Some(LogState::Resting { reader, complete_run, has_complained })
                    if ended_run.is_none() || complete_run != ended_run =>
                {
                    (*reader, has_complained)
                }
                Some(unchanged) => {
                    logs.insert(uid, unchanged);
                    continue;
                }
            };
            reading.push(
                async move {
                    let outcome = reader.read(ended_run.is_none() && !is_last_round, stop).await?;
                    // A log fails briefly whenever its pod goes, as it does in every restart.
                    let is_news = !has_complained && !is_leaving && (is_last_round || reader.failures > 3);
                    let complaint = outcome.as_ref().err().filter(|_| is_news);
                    complaint.inspect(|reason| complain(&reader, reason));
                    stop.run_until_cancelled(tokio::time::sleep(PAUSE * reader.failures.clamp(1, 20))).await;
                    let (complete_run, has_complained) =
                        (ended_run.filter(|_| outcome.is_ok()), has_complained || complaint.is_some());
                    anyhow::Ok((
                        uid,
                        LogState::Resting { reader: reader.into(), complete_run, has_complained },
                    ))
                }
                .boxed_local(),
            );
        }
        if is_last_round {
            while reading.next().await.transpose()?.is_some() {}
            return Ok(());
        }
        tokio::select! {
            changed = follower.changed(), if !stop.is_cancelled() => changed?,
            Some(done) = reading.next() => logs.extend([done?]),
            () = tokio::time::sleep(PATIENCE), if reading.is_empty() => {}
        }
    }
}
