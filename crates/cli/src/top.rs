//! `top`: each rank's step and phases, with the outliers first.

mod screen;

use std::process::ExitCode;

use anyhow::bail;
use training_api::supervision::PodSteps;

use self::screen::screen;
use crate::cluster::Target;
use crate::job::follow::Follower;
use crate::job::ranks::RanksView;
use crate::job::replicas::{Replica, replicas};
use crate::job::view::JobView;
use crate::job::{JobName, supervisors};
use crate::terminal::{self, Format};

const RANKS_SHOWN: usize = 16;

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
        bail!(cluster.may_not_list_pods());
    }
    let is_live = terminal::is_interactive() && !args.once && args.output.is_none();
    loop {
        let job = &follower.job;
        let replicas = replicas(job, follower.pods());
        if !is_live && !replicas.iter().any(Replica::is_running) {
            bail!("{job} is {} and has no running pod", job.state());
        }
        let answers = supervisors::ask_all::<PodSteps>(&cluster, job, replicas, "steps").await?;
        let view = RanksView::of(job, &answers.given);
        let text =
            screen(&JobView::of(job, &[]), &view, if args.all_ranks { usize::MAX } else { RANKS_SHOWN });
        if !is_live {
            terminal::remark(&String::from_iter(answers.lines_of_trouble()));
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
        terminal::print(&(text + &answers.lines_of_trouble().next().unwrap_or_default()))?;
        if follower.is_over() {
            return Ok(ExitCode::SUCCESS);
        }
        let pause = supervisors::pause_after(answers.given.len());
        follower.follow_for(pause).await?;
    }
}
