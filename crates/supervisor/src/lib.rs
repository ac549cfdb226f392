//! The supervisor: the first process of a training container, which sees each rank and restarts the program in place.
//!
//! ```text
//! the operator ◀── link ──▶ run ──▶ processes ──▶ the command ──▶ its ranks
//!                          ▲ │                                       │
//!                   conduct, ranks ◀───────── notes ◀──── hooks in Python
//! ```
//!
//! The program writes straight to the container's output, so nothing here can slow it.

mod conduct;
mod install;
mod link;
mod lookup;
mod memory;
mod notes;
mod port;
mod processes;
mod program;
mod ranks;
mod run;

use std::ffi::OsString;
use std::path::PathBuf;

pub use conduct::{Conduct, Next};
pub use install::install;
pub use lookup::print_addresses;
pub use run::supervise;

/// The exit codes of a process that SIGKILL and SIGTERM ended.
const KILLED: i32 = 137;
const TERMINATED: i32 = 143;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The operator's host and port
    #[arg(long)]
    operator: String,
    #[arg(long)]
    kind: String,
    #[arg(long)]
    job: String,
    #[arg(long)]
    job_uid: String,
    /// The generation of pods that this one belongs to
    #[arg(long)]
    epoch: i32,
    /// The attempt to start at once
    #[arg(long)]
    attempt: i32,
    /// The port on which the program may listen for its peers
    #[arg(long)]
    port: Option<u16>,
    /// After the program ends, wait for the operator to restart it
    #[arg(long)]
    in_place: bool,
    /// The launcher restarts failed ranks, so only the command's exit ends an attempt
    #[arg(long)]
    launcher_restarts: bool,
    /// Keep tracebacks out of reports and of the termination message
    #[arg(long)]
    hide_exceptions: bool,
    /// A Python module to keep imported for the next attempt
    #[arg(long, value_name = "MODULE")]
    preload: Vec<String>,
    #[arg(long, value_name = "FILE", default_value = "/dev/termination-log")]
    termination_message: PathBuf,
    /// The folder with the pod's token and the operator's certificate
    #[arg(long, value_name = "FOLDER", default_value = training_api::supervision::IDENTITY)]
    identity: PathBuf,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}
