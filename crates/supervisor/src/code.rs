//! Puts a version of the job's code in place between two attempts. `kubectl train update` has staged it.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use training_api::code::{APPLY_SCRIPT, staging_folder};

/// It blocks the supervisor's loop, which would otherwise reap the script. No program runs meanwhile.
pub(crate) fn apply(home: &Path, version: &str) -> anyhow::Result<()> {
    let script = home.join(staging_folder(version)).join(APPLY_SCRIPT);
    ensure!(script.exists(), "it has not been sent to this pod");
    let status = Command::new("sh").arg(script).stdin(Stdio::null()).status().context("sh does not start")?;
    ensure!(status.success(), "unpacking it ended with {status}");
    Ok(())
}
