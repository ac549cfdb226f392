//! `status`: where a job stands and why, on one screen.

mod last_output;
mod progress;
mod screen;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use serde_json::json;

use self::last_output::LastOutput;
use self::screen::{choose, screen};
use crate::cluster::{Cluster, Target};
use crate::job::JobName;
use crate::job::follow::Follower;
use crate::job::replicas::replicas;
use crate::job::view::JobView;
use crate::terminal::{self, Format};

const REPLICAS_SHOWN: usize = 16;
/// While watching, the logs are asked no more often.
const LAST_OUTPUT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
    /// Keep it up to date until the job ends
    #[arg(short, long, conflicts_with = "output")]
    watch: bool,
    /// Show every replica of a large job, not only the most telling
    #[arg(long)]
    all_replicas: bool,
    /// Also show the run policy in force, and where each part of it comes from
    #[arg(long)]
    policy: bool,
    /// Print the job and its pods themselves, as a List
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let job = args.job.find(&cluster).await?;
    let room = if args.all_replicas { usize::MAX } else { REPLICAS_SHOWN };
    if args.watch {
        watch(&cluster, Follower::with_pods(&cluster, job).await?, room, args.policy).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let pods = job.pods(&cluster).await?;
    if let Some(format) = args.output {
        let without_bookkeeping = |mut pod: Pod| {
            pod.metadata.managed_fields = None;
            json!(pod)
        };
        let items: Vec<_> = [json!(job.object)]
            .into_iter()
            .chain(pods.into_iter().flatten().map(without_bookkeeping))
            .collect();
        format.print(&json!({"apiVersion": "v1", "kind": "List", "items": items}))?;
    } else {
        let replicas = pods.as_ref().map(|pods| replicas(&job, pods)).unwrap_or_default();
        let mut view = JobView::of(&job, &replicas);
        view.policy.retain(|_| args.policy);
        let shown = choose(&view.replicas, room)[0].iter().map(|position| &replicas[*position]).collect();
        view.add_last_output(&last_output::read(&cluster, &job, shown).await);
        terminal::print(&screen(&view, room, Timestamp::now()))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn watch(
    cluster: &Cluster,
    mut follower: Follower,
    room: usize,
    with_policy: bool,
) -> anyhow::Result<()> {
    let (mut shown, mut last_output, mut next_read) = (String::new(), LastOutput::new(), Instant::now());
    loop {
        let job = &follower.job;
        let replicas = if follower.has_pods_in_view { replicas(job, follower.pods()) } else { Vec::new() };
        let mut view = JobView::of(job, &replicas);
        view.policy.retain(|_| with_policy);
        // Drawn at a fixed time and without the logs' times, so that the clock alone adds no screen to a file.
        let timeless = screen(&view, room, Timestamp::UNIX_EPOCH);
        if Instant::now() >= next_read {
            let shown = choose(&view.replicas, room)[0].iter().map(|position| &replicas[*position]).collect();
            last_output = last_output::read(cluster, job, shown).await;
            next_read = Instant::now() + LAST_OUTPUT_INTERVAL;
        }
        view.add_last_output(&last_output);
        if terminal::is_interactive() {
            terminal::steer(terminal::CLEAR_SCREEN)?;
            terminal::print(&screen(&view, room, Timestamp::now()))?;
        } else if timeless != shown {
            terminal::print(&(screen(&view, room, Timestamp::now()) + "\n"))?;
            shown = timeless;
        }
        if follower.is_deleted {
            terminal::print("The job was deleted.\n")?;
        }
        if follower.is_over() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
        tokio::time::timeout(Duration::from_millis(800), follower.changed()).await.unwrap_or(Ok(()))?;
    }
}
