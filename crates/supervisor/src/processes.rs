//! The supervisor's descendants: finding, reaping and ending them.

use std::collections::{HashMap, HashSet};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use procfs::process::{Process, Stat};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};

/// Between SIGTERM and SIGKILL. After a crash the ranks cannot save together, so more would only delay the restart.
const GRACE: Duration = Duration::from_secs(2);

/// A pod that shares its processes gives the first place to another.
pub(crate) fn adopt_orphans() -> std::io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// As a shell gives it.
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
    // It may have ended meanwhile.
    let _ = Pid::from_raw(pid).map(|pid| kill_process(pid, signal));
}

/// Parents come first. torchrun's ranks have sessions of their own, so no process group holds them all.
fn descendants() -> Vec<Stat> {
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

/// A process holds its memory and its GPU until its last thread has gone.
fn has_ended(stat: &Stat) -> bool {
    matches!(stat.state, 'Z' | 'X') && stat.num_threads <= 1
}

/// The descendants that have not ended, parents first.
pub(crate) fn alive() -> Vec<Stat> {
    descendants().into_iter().filter(|it| !has_ended(it)).collect()
}

pub(crate) fn is_alive(pid: i32) -> bool {
    Process::new(pid).and_then(|process| process.stat()).is_ok_and(|stat| !has_ended(&stat))
}

/// What the descendants have read and written, through calls or through files that they have mapped.
pub(crate) fn bytes_transferred() -> u64 {
    let counters = descendants().into_iter().flat_map(|stat| Process::new(stat.pid)?.io());
    counters.map(|io| io.rchar.max(io.read_bytes) + io.wchar.max(io.write_bytes)).sum()
}

/// The pids and exit codes of descendants that have ended, and whose parents have yet to notice.
pub(crate) fn unnoticed_exits() -> impl Iterator<Item = (i32, i32)> {
    let ended = descendants().into_iter().filter(|stat| stat.state == 'Z');
    ended.filter_map(|stat| Some((stat.pid, exit_code(stat.exit_code?))))
}

/// The ending of one attempt's processes.
pub(crate) struct Sweep {
    began: Instant,
    /// They get no grace, for they would only take their time to report the stop as a failure.
    launchers: HashSet<i32>,
    asked: HashSet<i32>,
}

impl Sweep {
    pub(crate) fn new(launchers: impl Iterator<Item = i32>) -> Sweep {
        Sweep { began: Instant::now(), launchers: launchers.collect(), asked: HashSet::new() }
    }

    /// Signals what is left. Returns the time until the next look, or nothing once only `spared` remain.
    pub(crate) fn advance(&mut self, spared: &HashSet<i32>) -> Option<Duration> {
        let alive = || {
            let alive = alive().into_iter().filter(|it| !spared.contains(&it.pid));
            Some(Vec::from_iter(alive)).filter(|alive| !alive.is_empty())
        };
        let taken = self.began.elapsed();
        // One look can miss a process whose parent ends during it.
        let (launchers, others): (Vec<i32>, _) =
            alive().or_else(alive)?.iter().map(|it| it.pid).partition(|pid| self.launchers.contains(pid));
        // Frozen, a launcher reports none of this, and a shell around it goes on to no further command.
        launchers.iter().for_each(|pid| signal(*pid, Signal::Stop));
        for pid in others {
            if taken >= GRACE {
                signal(pid, Signal::Kill);
            } else if self.asked.insert(pid) {
                signal(pid, Signal::Term);
            }
        }
        launchers.iter().for_each(|pid| signal(*pid, Signal::Kill));
        Some((taken / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)))
    }
}
