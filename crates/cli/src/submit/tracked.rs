//! The files that Git tracks. An ignore file has no effect on those, and every clone has them.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

/// Those below `root` and the folders on the way to them, as full paths.
pub(super) fn below(root: &Path) -> anyhow::Result<HashSet<PathBuf>> {
    let mut git = Command::new("git");
    // A folder may come from anybody, and that setting names a program.
    git.args(["-c", "core.fsmonitor=false", "ls-files", "-z", "--recurse-submodules"]);
    let listed = git.current_dir(root).env("LC_ALL", "C").output();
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
