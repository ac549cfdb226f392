//! Subcommands for people, which also make up the kubectl plugin `kubectl train`.

mod args;
mod cluster;
mod completion;
mod copy;
mod delete;
mod doctor;
mod duration;
mod exec;
mod job;
mod list;
mod logs;
mod manifest;
mod nodes;
mod policy;
mod render;
mod rerun;
mod restart;
mod stacks;
mod status;
mod submit;
mod suspend;
mod terminal;
mod top;
mod ui;
mod update;
mod usage;
mod validate;
mod wait;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};

use crate::args::{Cli, Command};
pub use crate::completion::{FOR_KUBECTL as KUBECTL_COMPLETER, VARIABLE as COMPLETION_VARIABLE};
use crate::terminal::{BAD, clean, paint};

/// The command could not do its work, as opposed to finding fault with a job. clap uses it too.
const TROUBLE: u8 = 2;
/// What a shell reports for a program that SIGINT ended.
const INTERRUPTED: u8 = 130;
/// What a shell reports for a program that SIGPIPE ended.
const BROKEN_PIPE: u8 = 141;

/// Whether the arguments name a subcommand: first, or as in kubectl after the flags that choose a cluster.
pub fn handles(arguments: &[&str]) -> bool {
    let is_cluster_flag = |word: &str| matches!(word, "-n" | "--namespace" | "--context" | "--kubeconfig");
    match arguments {
        [flag, _, rest @ ..] if is_cluster_flag(flag) => handles(rest),
        [word, rest @ ..] if word.split_once('=').is_some_and(|(flag, _)| is_cluster_flag(flag)) => {
            handles(rest)
        }
        [word, ..] => *word == "help" || Cli::command().find_subcommand(word).is_some(),
        [] => false,
    }
}

fn is_called(name: &str) -> bool {
    std::env::args_os().next().is_some_and(|path| Path::new(&path).file_name().is_some_and(|it| it == name))
}

/// What the user types to run this program.
fn usage_name() -> &'static str {
    if is_called("kubectl-train") { "kubectl train" } else { "training-operator" }
}

/// Runs a subcommand. `args[0]` is the program.
pub fn main(args: Vec<OsString>) -> ExitCode {
    completion::answer_shell();
    let outcome = if is_called(KUBECTL_COMPLETER) {
        completion::answer_kubectl(args)
    } else {
        let matches = Cli::command().bin_name(usage_name()).get_matches_from(args);
        run(&Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()))
    };
    outcome.unwrap_or_else(|error| report(&error))
}

/// Prints an error, and gives the exit code for it.
fn report(error: &anyhow::Error) -> ExitCode {
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::from(BROKEN_PIPE);
    } else if error.is::<job::files::Interrupted>() {
        return ExitCode::from(INTERRUPTED);
    }
    terminal::remark(&format!("{}: {}\n", paint(BAD, "error"), clean(&cluster::explain(error.as_ref()))));
    ExitCode::from(TROUBLE)
}

fn run(cli: &Cli) -> anyhow::Result<ExitCode> {
    let target = &cli.target;
    match &cli.command {
        Command::Submit(args) => block_on(submit::run(args, target)),
        Command::Rerun(args) => block_on(rerun::run(args, target)),
        Command::Update(args) => block_on(update::run(args, target)),
        Command::Cp(args) => block_on(copy::run(args, target)),
        Command::Exec(args) => block_on(exec::run(args, target)),
        Command::Delete(args) => block_on(delete::run(args, target)),
        Command::Validate(args) => validate::run(args),
        Command::Render(args) => render::run(args, target),
        Command::List(args) => block_on(list::run(args, target)),
        Command::Status(args) => block_on(status::run(args, target)),
        Command::Logs(args) => block_on(logs::run(args, target)),
        Command::Stacks(args) => block_on(stacks::run(args, target)),
        Command::Top(args) => block_on(top::run(args, target)),
        Command::Usage(args) => block_on(usage::run(args, target)),
        Command::Ui(args) => block_on_threads(ui::run(args, target)),
        Command::Wait(args) => block_on(wait::run(args, target)),
        Command::Suspend(job) => block_on(suspend::run(job, true, target)),
        Command::Resume(job) => block_on(suspend::run(job, false, target)),
        Command::Restart(job) => block_on(restart::run(job, target)),
        Command::Nodes(args) => block_on(nodes::run(args, target)),
        Command::Doctor(args) => block_on(doctor::run(args, target)),
        Command::Completions { shell } => completion::print_script(*shell, &usage_name().replace(' ', "-")),
    }
}

fn block_on<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    run_in(&mut tokio::runtime::Builder::new_current_thread(), command)
}

/// For a server, which must answer while it reads the pods of a large job.
fn block_on_threads<T>(command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    run_in(tokio::runtime::Builder::new_multi_thread().worker_threads(4), command)
}

fn run_in<T>(
    builder: &mut tokio::runtime::Builder,
    command: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(command);
    // A thread that reads standard input would hold up the exit.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_subcommand_after_cluster_flags_starts_no_operator() {
        for (line, expected) in [
            ("status owl", true),
            ("-n lab status owl", true),
            ("--kubeconfig file --namespace=lab list", true),
            ("--kubeconfig=file", false),
            ("--namespace status", false),
            ("--namespace lab --leader-elect", false),
            ("stauts owl", false),
        ] {
            assert_eq!(super::handles(&Vec::from_iter(line.split(' '))), expected, "{line}");
        }
    }
}
