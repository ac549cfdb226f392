//! What Git knows of the working folder.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, ensure};

fn git(folder: &Path, arguments: &[&str]) -> std::io::Result<Output> {
    // A folder may come from anybody, and that setting names a program.
    Command::new("git")
        .args(["-c", "core.fsmonitor=false"])
        .args(arguments)
        .current_dir(folder)
        .env("LC_ALL", "C")
        .output()
}

/// The commit that is checked out. Asking for changes since then could run a filter that the folder names.
pub(crate) fn commit(folder: &Path) -> Option<String> {
    let answer =
        git(folder, &["rev-parse", "--verify", "--quiet", "HEAD"]).ok().filter(|it| it.status.success())?;
    Some(String::from_utf8_lossy(&answer.stdout).trim().into())
}

/// The files below `root` that Git tracks and the folders on the way to them, as full paths. An ignore file has no
/// effect on those, and every clone has them.
pub(super) fn below(root: &Path) -> anyhow::Result<HashSet<PathBuf>> {
    let listed = git(root, &["ls-files", "-z", "--recurse-submodules"]);
    let listed =
        listed.context("the folder is in a Git repository, and only git can list its files; install git")?;
    let complaint = String::from_utf8_lossy(&listed.stderr);
    ensure!(
        listed.status.success() || complaint.contains("not a git repository"),
        "git cannot list the files that it tracks: {}",
        complaint.trim()
    );
    let files = listed.stdout.split(|byte| *byte == 0).map(|name| Path::new(OsStr::from_bytes(name)));
    Ok(files.flat_map(Path::ancestors).map(|path| root.join(path)).collect())
}
