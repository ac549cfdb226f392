//! Starts the container's command for one attempt, and leaves word of how it ended.

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use training_api::supervision::ProcessFailure;

use crate::output::Output;
use crate::{Args, install, shell};

/// Tells the hooks in Python which signal means "save".
const SAVE_SIGNAL: &str = "TRAINING_SUPERVISOR_SAVE_SIGNAL";
const TORCHRUNS_GRACE: &str = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT";

/// What every attempt's command is given.
pub(crate) struct Surroundings {
    pub(crate) home: PathBuf,
    pub(crate) output: Output,
    pub(crate) variables: Vec<(&'static str, String)>,
}

/// Returns the pid of the command.
pub(crate) fn start(args: &Args, surroundings: &Surroundings, attempt: i32) -> Result<i32, ProcessFailure> {
    let Surroundings { home, output, variables } = surroundings;
    let mut python_path = OsString::from(home.join(install::HOOKS));
    if let Some(own) = std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty()) {
        python_path.extend([":".into(), own]);
    }
    let words = shell::shielded(&args.command);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env("PYTHONPATH", python_path).envs(variables.iter().cloned());
    let defaults = [
        // Output that waits in a buffer would look like a stall.
        ("PYTHONUNBUFFERED", Some("1".into())),
        // Without `NODE_RANK`, Lightning's own launcher takes every pod for the first.
        ("NODE_RANK", std::env::var("PET_NODE_RANK").ok()),
        // Elastic torchrun kills its ranks when a peer that has saved leaves. This gives them the time to finish their
        // save.
        (TORCHRUNS_GRACE, args.save_timeout.map(|seconds| seconds.to_string())),
    ];
    let unset = defaults.into_iter().filter(|(name, _)| std::env::var_os(name).is_none());
    command.envs(unset.filter_map(|(name, value)| Some((name, value?))));
    command.envs(args.save_timeout.map(|_| (SAVE_SIGNAL, (args.save_signal as i32).to_string())));
    command.envs(args.snapshots.variable());
    if args.in_place {
        command.env("TRAINING_ATTEMPT", attempt.to_string());
        // torchrun closes a rendezvous for good, so each attempt needs a new id. An id that the user chose is left
        // alone.
        if let Some(id) =
            std::env::var("PET_RDZV_ID").ok().filter(|id| attempt > 0 && id.starts_with(&args.job_uid))
        {
            command.env("PET_RDZV_ID", format!("{id}-attempt-{attempt}"));
        }
    }
    let started = output.connect(&mut command).and_then(|()| command.spawn());
    started.map(|child| child.id() as i32).map_err(|error| ProcessFailure {
        exit_code: if error.kind() == ErrorKind::NotFound { 127 } else { 126 },
        exception: format!("cannot start {:.200?}: {error}", args.command[0]),
        ..ProcessFailure::default()
    })
}

/// Writes the failure into the termination message, unless the program has written one itself.
pub(crate) fn leave_termination_message(args: &Args, message: &str) {
    if std::fs::metadata(&args.termination_message).is_ok_and(|file| file.len() == 0) {
        let _ = std::fs::write(&args.termination_message, message);
    }
}

pub(crate) fn clear_termination_message(args: &Args) {
    let _ = std::fs::File::options().write(true).truncate(true).open(&args.termination_message);
}

pub(crate) async fn remark(text: &str) {
    say(format!("training-supervisor: {text}")).await;
}

/// Puts a line into the container's log, and goes on without it if the log's reader has stalled.
pub(crate) async fn say(line: String) {
    let writing = tokio::task::spawn_blocking(move || std::io::stderr().write_all((line + "\n").as_bytes()));
    let _ = tokio::time::timeout(Duration::from_millis(100), writing).await;
}
