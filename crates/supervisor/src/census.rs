//! Keeps the process tree up to date with what Linux shows. That is all there is of a process without hooks.

use std::collections::HashMap;

use procfs::process::{Stat, StatFlags};

use crate::processes;
use crate::tree::ProcessTree;

/// A process that has ended, with its exit code unless its parent was quicker than we were.
pub(crate) type End = (i32, Option<i32>);

/// A process's start time and the address of its variables. The first changes when a pid is reused, the second at an
/// `exec`.
type Identity = (u64, Option<u64>, bool);

#[derive(Default)]
pub(crate) struct Census(HashMap<i32, Identity>);

impl Census {
    /// Looks at every descendant. Returns those that have ended since the last look.
    pub(crate) fn take(&mut self, tree: &mut ProcessTree) -> Vec<End> {
        let descendants = processes::descendants();
        self.enter(tree, &descendants);
        let is_missing = |pid: &i32| descendants.iter().all(|it| it.pid != *pid || it.state == 'Z');
        let missing = Vec::from_iter(self.0.keys().copied().filter(is_missing));
        missing.into_iter().filter_map(|pid| self.end_of(pid)).collect()
    }

    /// Adds a process that has sent a note. Returns whether it is a descendant of ours.
    pub(crate) fn look_up(&mut self, tree: &mut ProcessTree, pid: i32) -> bool {
        let lineage = processes::lineage(pid);
        self.enter(tree, &lineage);
        !lineage.is_empty()
    }

    pub(crate) fn end_of(&mut self, pid: i32) -> Option<End> {
        let (started, ..) = *self.0.get(&pid)?;
        let code = match processes::stat(pid).filter(|stat| stat.starttime == started) {
            Some(stat) => Some(processes::unreaped_code(&stat)?),
            None => None,
        };
        self.forget(pid);
        Some((pid, code))
    }

    pub(crate) fn forget(&mut self, pid: i32) {
        self.0.remove(&pid);
    }

    fn enter(&mut self, tree: &mut ProcessTree, parents_first: &[Stat]) {
        for stat in parents_first.iter().filter(|it| it.state != 'Z') {
            let is_fork = stat.flags & StatFlags::PF_FORKNOEXEC.bits() != 0;
            let identity = (stat.starttime, stat.env_end.filter(|end| *end != 0), is_fork);
            // Linux shows no address for a process that is exiting or has changed its user. That is no `exec`.
            let is_known = |known: &Identity| *known == identity || (known.0, None, known.2) == identity;
            if !self.0.get(&stat.pid).is_some_and(is_known)
                && let Some(sighting) = processes::sighting(stat, is_fork)
            {
                self.0.insert(stat.pid, identity);
                tree.saw(sighting);
            }
        }
    }
}
