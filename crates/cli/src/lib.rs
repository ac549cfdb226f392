//! Subcommands for people.

use std::ffi::OsString;
use std::process::ExitCode;

const SUBCOMMANDS: [&str; 0] = [];

/// Whether the program's first argument names one of the subcommands.
pub fn handles(first_argument: &str) -> bool {
    SUBCOMMANDS.contains(&first_argument)
}

/// Runs a subcommand. `args[0]` is the program.
pub fn main(args: Vec<OsString>) -> ExitCode {
    clap::Command::new("training-operator").subcommand_required(true).get_matches_from(args);
    ExitCode::SUCCESS
}
