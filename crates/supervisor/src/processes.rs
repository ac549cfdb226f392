//! The supervisor's descendants, as Linux shows them: finding, signalling and reaping them.

use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use procfs::process::{Process, Stat};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitOptions, getpid, kill_process, pidfd_open, set_child_subreaper, wait,
};
use tokio::net::unix::pipe;

use crate::tree::{Sighting, Variables};

/// With `shareProcessNamespace` we are not PID 1.
pub(crate) fn adopt_orphans() -> std::io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// A wait status as a shell shows it: 128 plus the signal for a process that was killed.
fn exit_code(status: i32) -> i32 {
    let status = ExitStatus::from_raw(status);
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// The pid and exit code of a child that has ended, if one has.
pub(crate) fn reap() -> Option<(i32, i32)> {
    let (pid, status) = wait(WaitOptions::NOHANG).ok()??;
    Some((pid.as_raw_nonzero().get(), exit_code(status.as_raw() as i32)))
}

pub(crate) fn signal(pid: i32, signal: Signal) {
    // The error is ignored, since the process may have ended meanwhile.
    let _ = Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
}

pub(crate) fn stat(pid: i32) -> Option<Stat> {
    Process::new(pid).and_then(|process| process.stat()).ok()
}

/// Parents come first. torchrun's ranks have sessions of their own, so no process group holds them all.
pub(crate) fn descendants() -> Vec<Stat> {
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    for stat in procfs::process::all_processes().into_iter().flatten().flat_map(|process| process?.stat()) {
        children.entry(stat.ppid).or_default().push(stat);
    }
    let mut found = children.remove(&getpid().as_raw_nonzero().get()).unwrap_or_default();
    let mut position = 0;
    while let Some(parent) = found.get(position) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        position += 1;
    }
    found
}

/// A descendant and those between it and us, parents first. It is empty for any other process.
pub(crate) fn lineage(pid: i32) -> Vec<Stat> {
    let own = getpid().as_raw_nonzero().get();
    let parent = |child: &Stat| stat(child.ppid).filter(|_| child.ppid != own);
    let mut found = Vec::from_iter(std::iter::successors(stat(pid), parent));
    found.reverse();
    if found.first().is_some_and(|top| top.ppid == own) { found } else { Vec::new() }
}

/// A process holds its memory and its GPU until its last thread has gone.
pub(crate) fn has_ended(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

/// The descendants that have not ended, parents first.
pub(crate) fn alive() -> Vec<Stat> {
    descendants().into_iter().filter(|it| !has_ended(it)).collect()
}

/// The exit code of a process that is ending or has ended, and whose parent has yet to reap it. Linux shows 0 to
/// those who may not see it.
pub(crate) fn unreaped_code(stat: &Stat) -> Option<i32> {
    stat.exit_code.filter(|status| stat.state == 'Z' && (*status != 0 || has_ended(stat))).map(exit_code)
}

/// Absent for a process that is exiting or is in the middle of an `exec`.
pub(crate) fn sighting(stat: &Stat, is_fork: bool) -> Option<Sighting> {
    let read = |file: &str| {
        let bytes = std::fs::read(format!("/proc/{}/{file}", stat.pid)).unwrap_or_default();
        Vec::from_iter(String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from))
    };
    let words = Some(read("cmdline")).filter(|words| !words.is_empty())?;
    let mut variables = Variables::default();
    read("environ")
        .iter()
        .filter_map(|entry| entry.split_once('='))
        .for_each(|(name, value)| variables.set(name, value));
    Some(Sighting { pid: stat.pid, parent: stat.ppid, words, variables, is_fork })
}

/// Resolves to the pid when that process has ended, which is mostly before its parent has reaped it.
pub(crate) fn end_of(pid: i32) -> Option<impl Future<Output = i32>> {
    let handle = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    // Tokio has no type for a pidfd, but it becomes readable just as a pipe does.
    let handle = pipe::Receiver::from_owned_fd_unchecked(handle).ok()?;
    Some(async move {
        let _ = handle.readable().await;
        pid
    })
}

pub(crate) fn catches(pid: i32, signal: Signal) -> bool {
    let status = Process::new(pid).and_then(|it| it.status());
    status.is_ok_and(|status| status.sigcgt >> (signal as i32 - 1) & 1 == 1)
}

/// What a process has read and what it has written, through calls or through files that it has mapped.
pub(crate) fn bytes_transferred(pid: i32) -> [u64; 2] {
    let counters = Process::new(pid).and_then(|it| it.io());
    counters.map(|io| [io.rchar.max(io.read_bytes), io.wchar.max(io.write_bytes)]).unwrap_or_default()
}

/// The size of the files that a process has as its standard output and error, if those are regular files.
pub(crate) fn bytes_logged(pid: i32) -> u64 {
    let files = [1, 2].map(|number| std::fs::metadata(format!("/proc/{pid}/fd/{number}")));
    files.iter().flatten().filter(|file| file.is_file()).map(|file| file.len()).sum()
}
