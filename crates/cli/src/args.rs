//! The command line's grammar.

use crate::cluster::Target;
use crate::job::JobName;
use crate::{
    copy, delete, doctor, exec, list, logs, nodes, render, rerun, stacks, status, submit, top, ui, update,
    usage, validate, wait,
};

#[derive(clap::Parser)]
#[command(name = "training-operator", version, about = "Submit, watch and steer training jobs")]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub target: Target,
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a program of the working folder as a job, and follow it
    #[command(args_override_self = true)]
    Submit(Box<submit::Args>),
    /// Send the working folder again to a submitted job, which restarts on the new code
    Update(update::Args),
    /// Copy files from or to a job, also one that is suspended or has ended
    Cp(copy::Args),
    /// Open a shell or run a command in a replica, or beside a rank
    Exec(exec::Args),
    /// Check job files as the cluster would, without a cluster
    Validate(validate::Args),
    /// Print the pods, Services and other objects that a job file would get
    Render(render::Args),
    /// List jobs of all kinds
    List(list::Args),
    /// Show a job's replicas, what blocks it and why it failed
    Status(status::Args),
    /// Print the logs of a job's replicas
    Logs(logs::Args),
    /// Print where each rank of a running job is, with equal stacks grouped
    Stacks(stacks::Args),
    /// Show each rank's step and phases, live, with the outliers first
    Top(top::Args),
    /// Add up the GPU hours that jobs have held, kept and lost
    Usage(usage::Args),
    /// Show jobs, their ranks and GPU time on a web page, which changes nothing in the cluster
    Ui(ui::Args),
    /// Wait for a job to end, and exit with its outcome
    Wait(wait::Args),
    /// Remove a job's pods until it is resumed
    Suspend(JobName),
    /// Start a suspended job again
    Resume(JobName),
    /// Start a new attempt of a running job, in new pods from its current template
    Restart(JobName),
    /// Run a job again as a new one, with the same code and volumes, and follow it
    Rerun(rerun::Args),
    /// Delete jobs, with their pods and their code
    Delete(delete::Args),
    /// List the nodes that jobs' failures point at, show the evidence against one, or clear it
    Nodes(nodes::Args),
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
