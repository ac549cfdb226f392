//! The command line's grammar.

use crate::cluster::Target;
use crate::job::JobName;
use crate::{doctor, list, logs, render, stacks, status, validate, wait};

#[derive(clap::Parser)]
#[command(name = "training-operator", version, about = "Check, watch and steer training jobs")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub target: Target,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Check job files as the cluster would, without a cluster
    Validate(validate::Args),
    /// Print the pods, Services and other objects that a job file would get
    Render(render::Args),
    /// List jobs of all kinds
    List(list::Args),
    /// Show a job's ranks, what blocks it and why it failed
    Status(status::Args),
    /// Print the logs of a job's ranks
    Logs(logs::Args),
    /// Print where each rank of a running job is, with equal stacks grouped
    Stacks(stacks::Args),
    /// Wait for a job to end, and exit with its outcome
    Wait(wait::Args),
    /// Remove a job's pods until it is resumed
    Suspend(JobName),
    /// Start a suspended job again
    Resume(JobName),
    /// Start a new attempt of a running job, in new pods from its current template
    Restart(JobName),
    /// Check an installation, and print the cure for what is wrong
    Doctor(doctor::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_grammar_is_consistent() {
        Cli::command().debug_assert();
    }
}
