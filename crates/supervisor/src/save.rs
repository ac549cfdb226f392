//! Asks an attempt's processes to save and exit.
//!
//! The signal goes past shells and launchers. A shell would die of it, and torchrun kills its ranks soon after.

use std::collections::HashSet;

use procfs::process::{Process, Stat};
use rustix::process::Signal;

use crate::processes;

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ash", "zsh"];

pub(crate) fn signal_named(name: &str) -> Result<Signal, String> {
    use Signal::*;
    let named = [("TERM", Term), ("INT", Int), ("HUP", Hup), ("QUIT", Quit), ("USR1", Usr1), ("USR2", Usr2)];
    let found = named.into_iter().find(|(short, _)| name.strip_prefix("SIG") == Some(short));
    found.map(|(_, signal)| signal).ok_or("name a signal, as in SIGTERM".into())
}

/// The processes that were asked.
pub(crate) struct Savers(HashSet<i32>);

impl Savers {
    /// `warm` are the processes that hold imported modules.
    pub(crate) fn ask(signal: Signal, ranks: impl Iterator<Item = i32>, warm: &HashSet<i32>) -> Savers {
        let (alive, ranks) = (processes::alive(), HashSet::<i32>::from_iter(ranks));
        let mut asked = HashSet::from_iter(alive.iter().map(|it| it.pid).filter(|pid| ranks.contains(pid)));
        for may_be_shell in [false, true] {
            if asked.is_empty() {
                let is_fit =
                    |it: &Stat| (may_be_shell || !SHELLS.contains(&&*it.comm)) && catches(it.pid, signal);
                asked = topmost(&alive, warm, is_fit);
            }
        }
        asked.iter().for_each(|pid| processes::signal(*pid, signal));
        Savers(asked)
    }

    pub(crate) fn have_ended(&mut self) -> bool {
        self.0.retain(|pid| processes::is_alive(*pid));
        self.0.is_empty()
    }
}

fn catches(pid: i32, signal: Signal) -> bool {
    Process::new(pid)
        .and_then(|it| it.status())
        .is_ok_and(|status| status.sigcgt >> (signal as i32 - 1) & 1 == 1)
}

/// A process that handles the signal looks after its own children, such as data loaders. One that was forked from
/// a warm parent gets it through the process that stands in for it.
fn topmost(parents_first: &[Stat], warm: &HashSet<i32>, is_fit: impl Fn(&Stat) -> bool) -> HashSet<i32> {
    let (mut covered, mut found) = (warm.clone(), HashSet::new());
    for process in parents_first {
        if covered.contains(&process.pid) || covered.contains(&process.ppid) {
            covered.insert(process.pid);
        } else if is_fit(process) {
            covered.insert(process.pid);
            found.insert(process.pid);
        }
    }
    found
}
