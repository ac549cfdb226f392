//! `wait`: a job's outcome as the exit code.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use training_api::printed::gist;
use training_api::{Failure, condition};

use crate::cluster::Target;
use crate::duration::duration;
use crate::job::follow::Follower;
use crate::job::view::{Holdup, JobView};
use crate::job::{Job, JobName};
use crate::terminal::{self, BAD, BUSY, ERASE_LINE, FAINT, Tone, count, paint, span};

const FAILED: u8 = 1;
const TIMED_OUT: u8 = 3;
const DELETED: u8 = 4;
const FRAME: Duration = Duration::from_millis(120);
const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];
/// A line that wraps could not be erased.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";

#[derive(clap::Args)]
#[command(
    after_help = "Exit code: 0 Succeeded, 1 Failed or edited since it ran, 2 could not ask, 3 timed out, 4 deleted before it ended"
)]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
    /// Give up after this long, as in 2h30m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    timeout: Option<Duration>,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let began = Instant::now();
    let cluster = target.connect().await?;
    let mut follower = Follower::of_job(&cluster, args.job.find(&cluster).await?);
    let is_interactive = terminal::is_interactive();
    let mut shown = String::new();
    while !follower.is_over() && args.timeout.is_none_or(|limit| began.elapsed() < limit) {
        let view = JobView::of(&follower.job, &[]);
        let line = progress(&follower.job, &view);
        if is_interactive {
            let spinner = SPINNER[(began.elapsed().as_millis() / FRAME.as_millis()) as usize % SPINNER.len()];
            terminal::steer(&format!("{ERASE_LINE}{WRAP_OFF}"))?;
            terminal::print(&format!(
                "{spinner} {} {line}",
                paint(FAINT, view.created.map(|created| span(created, Timestamp::now())).unwrap_or_default())
            ))?;
            terminal::steer(WRAP_ON)?;
        } else if line != shown {
            terminal::print(&format!("{line}\n"))?;
            shown = line;
        }
        tokio::time::timeout(FRAME, follower.changed()).await.unwrap_or(Ok(()))?;
    }
    if is_interactive {
        terminal::steer(ERASE_LINE)?;
    }
    conclude(&follower)
}

/// Prints how the job stands, and gives the exit code for that.
pub(crate) fn conclude(follower: &Follower) -> anyhow::Result<ExitCode> {
    let job = &follower.job;
    let (code, outcome) = match job.status.verdict() {
        Some(end) if let Some(edit) = &job.outline.unapplied_edit => {
            (FAILED, paint(BAD, format!("{}, but {edit}", end.kind)))
        }
        Some(end) if end.kind == condition::SUCCEEDED => (0, paint(Tone::Done.style(), &end.kind)),
        Some(end) => (FAILED, paint(BAD, format!("{}: {}", end.kind, end.message))),
        None if follower.is_deleted => (DELETED, paint(BAD, "was deleted before it ended")),
        None => (TIMED_OUT, paint(BUSY, format!("is still {}; gave up waiting", job.state()))),
    };
    terminal::print(&format!("{job} {outcome}\n"))?;
    let has_failed = job.status.verdict().is_some_and(|end| end.kind == condition::FAILED);
    // The verdict names the pod whose failure it follows from.
    let is_cause =
        |it: &&Failure| has_failed && !it.survived && outcome.contains(&format!("pod {} failed", it.pod));
    if let Some(cause) =
        job.status.failures.last().filter(is_cause).map(|it| gist(&it.message)).filter(|it| !it.is_empty())
    {
        terminal::print(&format!("{}\n", terminal::clean(cause)))?;
    }
    Ok(ExitCode::from(code))
}

fn progress(job: &Job, view: &JobView) -> String {
    let mut line =
        format!("{job} {}, {}/{} running", paint(view.tone.style(), view.state), view.running, view.wanted);
    if let Some(progress) = &view.progress {
        line += &format!(", {}", terminal::clean(progress));
    }
    if let restarts @ 1.. = view.restarts + view.container_restarts {
        line += &format!(", {}", count(restarts, "restart"));
    }
    if let Some(Holdup::Blocked(blocked)) = &view.holdup {
        line += &format!(", {}", paint(BAD, format!("blocked: {}: {}", blocked.reason, blocked.message)));
    }
    line
}
