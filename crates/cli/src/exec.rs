//! `exec`: a shell or a command in a replica.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, bail};
use futures::SinkExt;
use kube::api::{AttachParams, TerminalSize};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use training_api::supervision::Stack;

use crate::cluster::{Cluster, Target};
use crate::job::replicas::{Replica, chosen};
use crate::job::shell::{Shell, exit_code};
use crate::job::{Job, JobName, supervisors};

const BEST_SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];

#[derive(clap::Args)]
#[command(after_help = "The exit code is the command's.")]
pub(crate) struct Args {
    #[command(flatten)]
    job: JobName,
    /// In this replica, as in worker-3 [default: the first that runs]
    #[arg(short, long)]
    replica: Option<String>,
    /// In the replica that runs this rank
    #[arg(long, value_name = "N", conflicts_with = "replica")]
    rank: Option<u32>,
    /// The command and its arguments, after -- [default: a shell]
    #[arg(last = true)]
    command: Vec<String>,
}

pub(crate) async fn run(args: &Args, target: &Target) -> anyhow::Result<ExitCode> {
    let cluster = target.connect().await?;
    let job = args.job.find(&cluster).await?;
    let pods = job.listed_pods(&cluster).await?;
    let mut replicas = chosen(&job, &pods, args.replica.as_slice())?;
    if let Some(rank) = args.rank.filter(|_| replicas.iter().any(Replica::is_running)) {
        replicas = vec![replica_of_rank(&cluster, &job, replicas, rank).await?];
    }
    let shell = replicas.iter().find_map(|replica| Shell::of(&cluster, &job, replica));
    let shell = shell.with_context(|| format!("{job} is {} and has no such running pod", job.state()))?;
    let command = Vec::from_iter(args.command.iter().map(String::as_str));
    converse(&shell, if command.is_empty() { &BEST_SHELL } else { &command }).await.map(ExitCode::from)
}

async fn replica_of_rank<'a>(
    cluster: &Cluster,
    job: &Job,
    replicas: Vec<Replica<'a>>,
    rank: u32,
) -> anyhow::Result<Replica<'a>> {
    let answers = supervisors::ask_all::<Vec<Stack>>(cluster, job, replicas, "stacks").await?;
    let has_rank = |stacks: &[Stack]| stacks.iter().any(|it| it.rank == i32::try_from(rank).ok());
    let troubles = String::from_iter(answers.lines_of_trouble());
    match answers.given.into_iter().find(|(_, stacks)| has_rank(stacks)) {
        Some((replica, _)) => Ok(replica),
        None => {
            crate::terminal::remark(&troubles);
            bail!("{job} runs no rank {rank} at present; choose a replica with --replica")
        }
    }
}

/// Hands every key to the pod, until it is dropped.
struct RawTerminal(Termios);

impl RawTerminal {
    fn enter() -> io::Result<RawTerminal> {
        let usual = termios::tcgetattr(io::stdin())?;
        let mut raw = usual.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(RawTerminal(usual))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

async fn pass_on(from: Option<impl AsyncRead + Unpin>, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let Some(mut from) = from else { return Ok(()) };
    tokio::io::copy(&mut from, &mut to).await.map(drop)
}

async fn converse(shell: &Shell, command: &[&str]) -> anyhow::Result<u8> {
    let has_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let streams = AttachParams::default().stdin(true).tty(has_terminal).stderr(!has_terminal);
    let mut process = shell.attach(command, streams).await?;
    let _raw = has_terminal.then(RawTerminal::enter).transpose()?;
    let status = process.take_status().context("the command has no status")?;
    let mut input = process.stdin().context("the command has no input")?;
    tokio::spawn(async move {
        _ = tokio::io::copy(&mut tokio::io::stdin(), &mut input).await;
        _ = input.shutdown().await;
    });
    if let Some(mut sizes) = process.terminal_size() {
        let mut changes = signal(SignalKind::window_change())?;
        tokio::spawn(async move {
            while let Ok(size) = termios::tcgetwinsize(io::stdout()) {
                _ = sizes.send(TerminalSize { width: size.ws_col, height: size.ws_row }).await;
                changes.recv().await;
            }
        });
    }
    tokio::try_join!(
        pass_on(process.stdout(), tokio::io::stdout()),
        pass_on(process.stderr(), tokio::io::stderr())
    )?;
    exit_code(status.await)
}
