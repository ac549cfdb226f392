//! The supervisor: the first process of a training container, which sees each rank and restarts the program in place.
//!
//! ```text
//! the operator ◀── link ──▶ run ◀──▶ conduct: what to do next
//!                            │
//!                         attempt ──▶ save, sweep ──▶ the command and its ranks
//!                          │   │                        │       │         │
//!                      causes  tree ◀── census ◀── /proc ┘       │         │
//!                               ▲────── notes ◀── hooks ────────┘         │
//!                         watch: progress, examination ◀── output, trainer, stacks, steps
//! ```

mod attempt;
mod causes;
mod census;
mod code;
mod conduct;
mod examination;
mod exception;
mod fence;
mod install;
mod last_words;
mod link;
mod lookup;
mod memory;
mod notes;
mod output;
mod pattern;
mod port;
mod preload;
mod processes;
mod program;
mod progress;
mod python_stack;
mod run;
mod save;
mod shell;
mod signals;
mod snapshots;
mod stacks;
mod steps;
mod survived;
mod sweep;
mod trainer;
mod transcript;
mod tree;
mod watch;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

pub use conduct::{Conduct, Next};
pub use install::install;
pub use lookup::print_addresses;
pub use notes::{print_stacks, print_steps};
pub use progress::Progress;
pub use run::supervise;
use training_api::supervision::{STOP_GRACE_SECONDS, WAIT_FOR_CAUSE_SECONDS};

/// The exit codes of a process that SIGABRT, SIGKILL and SIGTERM ended.
const ABORTED: i32 = 134;
const KILLED: i32 = 137;
const TERMINATED: i32 = 143;
const WAIT_FOR_CAUSE: Duration = Duration::from_secs(WAIT_FOR_CAUSE_SECONDS);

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
    /// The job may change its size, so its launcher restarts the ranks and only the command's exit ends an attempt
    #[arg(long)]
    launcher_restarts: bool,
    /// Keep tracebacks out of reports and of the termination message
    #[arg(long)]
    hide_exceptions: bool,
    /// A Python module to keep imported for the next attempt
    #[arg(long, value_name = "MODULE")]
    preload: Vec<String>,
    /// Learn those modules from the first attempt
    #[arg(long)]
    auto_preload: bool,
    /// The version of the job's code that the pod has started with
    #[arg(long, value_name = "VERSION", default_value = "")]
    code: String,
    /// A folder to keep the program's output in
    #[arg(long, value_name = "FOLDER")]
    logs: Option<PathBuf>,
    /// The name of its files there
    #[arg(long, value_name = "NAME", default_value = training_api::supervision::transcript::OWN_NAME)]
    logs_as: String,
    /// Only the lines of output that match this count as progress
    #[arg(long, value_name = "REGEX")]
    progress_pattern: Option<String>,
    /// Before the program is stopped, give its ranks this long to save
    #[arg(long, value_name = "SECONDS")]
    save_timeout: Option<u32>,
    /// The signal on which they save
    #[arg(long, value_name = "NAME", default_value = "SIGTERM", value_parser = save::signal_named)]
    save_signal: rustix::process::Signal,
    /// The time between SIGTERM and SIGKILL when an attempt is ended
    #[arg(long, value_name = "SECONDS", default_value_t = STOP_GRACE_SECONDS)]
    stop_grace: u32,
    /// A folder that all pods share. The first writable one gets the mark of the latest attempt
    #[arg(long, value_name = "FOLDER")]
    fence: Vec<PathBuf>,
    /// The name under which this pod claims its place in that folder
    #[arg(long, value_name = "NAME", default_value = "replica")]
    fence_as: String,
    #[command(flatten)]
    snapshots: snapshots::Settings,
    #[arg(long, value_name = "FILE", default_value = "/dev/termination-log")]
    termination_message: PathBuf,
    /// The folder with the pod's token and the operator's certificate
    #[arg(long, value_name = "FOLDER", default_value = training_api::supervision::IDENTITY)]
    identity: PathBuf,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Args {
    fn stop_grace(&self) -> Duration {
        Duration::from_secs(self.stop_grace.into())
    }
}

/// The folder that the supervisor was installed in.
fn home() -> anyhow::Result<PathBuf> {
    let program = std::env::current_exe()?;
    Ok(program.parent().ok_or_else(|| anyhow::anyhow!("the supervisor is in no folder"))?.to_owned())
}
