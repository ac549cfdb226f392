//! The stacks of the container's processes.

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;
use procfs::process::Stat;
use training_api::supervision::Stack;

use crate::processes;
use crate::python_stack::PythonStacks;

/// A script may start any number of short Pythons.
const PROCESSES_BEFORE_PRUNING: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Python {
    rank: Option<i32>,
}

#[derive(Default)]
pub(crate) struct Stacks {
    by_pid: Mutex<BTreeMap<i32, Python>>,
    reader: Mutex<PythonStacks>,
}

impl Stacks {
    pub(crate) fn add(&self, pid: i32) {
        let mut known = self.by_pid.lock();
        if known.len() >= PROCESSES_BEFORE_PRUNING {
            known.retain(|pid, _| Path::new(&format!("/proc/{pid}")).exists());
        }
        known.insert(pid, Python { rank: None });
    }

    pub(crate) fn number(&self, pid: i32, rank: i32) {
        self.by_pid.lock().entry(pid).or_default().rank = Some(rank);
    }

    pub(crate) fn clear(&self) {
        self.by_pid.lock().clear();
    }

    /// Of the ranks; or if there are none, of every Python; or else of the processes that have no children.
    pub(crate) fn sample(&self) -> Vec<Stack> {
        let mut reader = self.reader.lock();
        let (alive, known) = (processes::alive(), self.by_pid.lock().clone());
        let is_rank = |it: &Stat| known.get(&it.pid).is_some_and(|python| python.rank.is_some());
        let is_python = |it: &Stat| known.contains_key(&it.pid);
        let is_leaf = |it: &Stat| it.state == 'T' || !alive.iter().any(|other| other.ppid == it.pid);
        let choices: [&dyn Fn(&Stat) -> bool; 3] = [&is_rank, &is_python, &is_leaf];
        let Some(is_chosen) = choices.into_iter().find(|choice| alive.iter().any(choice)) else {
            return Vec::new();
        };

        reader.forget_all_but(|pid| alive.iter().any(|it| it.pid == pid));
        let stacks = alive.iter().filter(|it| is_chosen(it)).map(|process| Stack {
            pid: process.pid,
            rank: known.get(&process.pid).and_then(|python| python.rank),
            name: process.comm.clone(),
            state: process.state,
            frames: if process.state == 'T' { Vec::new() } else { reader.read(process.pid) },
        });
        stacks.collect()
    }
}
