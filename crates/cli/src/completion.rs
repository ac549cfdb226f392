//! Shell completion. The shell asks this program at each Tab, so that it can offer the names of jobs.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::env::Shells;
use clap_complete::{CompleteEnv, Shell, engine};

use crate::args::Cli;
use crate::terminal;

/// The shell sets it when it asks.
pub const VARIABLE: &str = "TRAINING_OPERATOR_COMPLETE";
/// The name under which kubectl looks for a plugin's completer.
pub const FOR_KUBECTL: &str = "kubectl_complete-train";

pub(crate) fn print_script(shell: Shell, program: &str) -> anyhow::Result<ExitCode> {
    let (shells, mut script) = (Shells::builtins(), Vec::new());
    let completer = shells.completer(&shell.to_string()).context("that shell has no completion")?;
    completer.write_registration(
        VARIABLE,
        program,
        program,
        &std::env::current_exe()?.to_string_lossy(),
        &mut script,
    )?;
    terminal::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}

/// Ends the process if a shell is asking.
pub(crate) fn answer_shell() {
    CompleteEnv::with_factory(Cli::command).var(VARIABLE).complete();
}

pub(crate) fn answer_kubectl(args: Vec<OsString>) -> anyhow::Result<ExitCode> {
    let last = args.len().saturating_sub(1);
    let candidates = engine::complete(&mut Cli::command(), args, last, None).unwrap_or_default();
    let lines =
        candidates.iter().map(|candidate| terminal::clean(&candidate.get_value().to_string_lossy()) + "\n");
    terminal::print(&(lines.collect::<String>() + ":0\n"))?;
    Ok(ExitCode::SUCCESS)
}
