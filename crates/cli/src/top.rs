//! `top`: each rank's step and phases, with the outliers first.

mod screen;
mod view;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;

use self::screen::screen;
use self::view::TopView;
use crate::cluster::Target;
use crate::job::follow::Follower;
use crate::job::replicas::{Replica, replicas};
use crate::job::{JobName, supervisors};
use crate::terminal::{self, Format};

const RANKS_SHOWN: usize = 16;
const SHORTEST_PAUSE: Duration = Duration::from_secs(2);
/// Each look is an `exec` for every pod, so a large job is looked at less often.
const PAUSE_FOR_A_POD: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = supervisors::NEEDS)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
    /// Print one screen and exit, as it does when the output is no terminal
    #[arg(long)]
    once: bool,
    /// Show every rank of a large job, not only the slowest
    #[arg(long)]
    all_ranks: bool,
    /// Print the figures of all ranks, and the history of the first
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let mut follower = Follower::with_pods(&cluster, args.job.find(&cluster).await?).await?;
    if !follower.has_pods_in_view {
        bail!("you may not list the pods of namespace {}", cluster.namespace);
    }
    let is_live = terminal::is_interactive() && !args.once && args.output.is_none();
    loop {
        let job = &follower.job;
        let replicas = replicas(job, follower.pods());
        if !is_live && !replicas.iter().any(Replica::is_running) {
            bail!("{job} is {} and has no running pod", job.state());
        }
        let answers = supervisors::ask_all(&cluster, job, replicas, "steps").await?;
        let view = TopView::of(job, &answers.given);
        let text = screen(&view, if args.all_ranks { usize::MAX } else { RANKS_SHOWN });
        if !is_live {
            terminal::remark(&answers.troubles.concat());
            match args.output {
                Some(format) => format.print(&view)?,
                None => terminal::print(&text)?,
            }
            return Ok(if answers.troubles.is_empty() {
                ExitCode::SUCCESS
            } else {
                ExitCode::from(crate::TROUBLE)
            });
        }
        terminal::steer(terminal::CLEAR_SCREEN)?;
        terminal::print(&(text + answers.troubles.first().map_or("", String::as_str)))?;
        if follower.is_over() {
            return Ok(ExitCode::SUCCESS);
        }
        let next_look =
            tokio::time::Instant::now() + SHORTEST_PAUSE.max(PAUSE_FOR_A_POD * answers.given.len() as u32);
        while let Ok(change) = tokio::time::timeout_at(next_look, follower.changed()).await {
            change?;
        }
    }
}
