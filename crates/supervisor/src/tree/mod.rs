//! The processes of one attempt, and the role of each. It is pure, and the only place where a role is decided.
//!
//! It is fed with facts: what `/proc` shows of every process, and what the hooks in a Python process say that it has
//! done. Saving, stopping, stacks, preloading and first causes all ask it. Processes that have ended stay in it.

pub(crate) mod program;
mod roles;
mod variables;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub(crate) use program::Program;
pub(crate) use roles::{Rank, Role};
pub(crate) use variables::Variables;

/// A script may start any number of short programs. Past this many, the oldest that have ended are forgotten.
const MAX_ENDED: usize = 256;

/// A process as `/proc` shows it.
#[derive(Clone, Debug)]
pub(crate) struct Sighting {
    pub(crate) pid: i32,
    pub(crate) parent: i32,
    pub(crate) words: Vec<String>,
    pub(crate) variables: Variables,
    /// The process is a fork that has not called `exec`.
    pub(crate) is_fork: bool,
}

/// What the hooks in a process say that it has done.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Deed {
    LoadedHooks,
    SetVariable {
        name: String,
        value: String,
    },
    BecameWarmParent,
    /// The process was forked from a warm parent, to run the program of the process with this pid.
    WasPreloadedFor(i32),
    BeganToJoin(Membership),
    Joined(Membership),
    Reached(Training),
}

/// A process's rank in a process group of PyTorch or JAX.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Membership {
    pub(crate) rank: Option<i32>,
    pub(crate) size: Option<i32>,
}

/// How far a PyTorch process has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Training {
    #[default]
    Unknown,
    ImportedPyTorch,
    MadeOptimizer,
    Stepped,
}

#[derive(Clone, Debug)]
pub(crate) struct Process {
    pub(crate) pid: i32,
    /// Absent for the command, and for a process that had lost its parent when it was first seen.
    pub(crate) parent: Option<i32>,
    pub(crate) program: Program,
    script: Arc<str>,
    /// The rank variables that the process started with. The next field has them after its own changes.
    variables: Variables,
    own_variables: Variables,
    pub(crate) is_fork: bool,
    pub(crate) has_hooks: bool,
    is_warm_parent: bool,
    pub(crate) is_preloaded: bool,
    membership: Option<Membership>,
    pub(crate) is_joining: bool,
    pub(crate) training: Training,
    pub(crate) has_ended: bool,
}

impl Process {
    /// Whether the process has begun to join a process group, or has made an optimizer's step.
    pub(crate) fn has_trained(&self) -> bool {
        self.membership.is_some() || self.training == Training::Stepped
    }
}

/// A launcher that is known to stop all its ranks when one fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Launch {
    pub(crate) launcher: i32,
    pub(crate) max_restarts: u32,
    pub(crate) has_restarts_left: bool,
    /// The launcher is the container's command, with no shell or script around it, so the command fails when it does.
    pub(crate) is_command: bool,
}

#[derive(Default)]
pub(crate) struct ProcessTree {
    command: i32,
    /// A parent comes before its children.
    processes: Vec<Process>,
    positions: HashMap<i32, usize>,
    /// A cache of each process's role, in the order of `processes`. Any new fact clears it.
    roles: OnceCell<Vec<Role>>,
}

impl ProcessTree {
    pub(crate) fn new(command: i32) -> ProcessTree {
        ProcessTree { command, ..ProcessTree::default() }
    }

    /// For a new process, or one that now runs another program. Its parent must have been seen first.
    pub(crate) fn saw(&mut self, sighting: Sighting) {
        let Sighting { pid, parent, words, variables, is_fork } = sighting;
        let known = self.positions.get(&pid).copied().filter(|at| !self.processes[*at].has_ended);
        if known.is_none() {
            self.make_room_for(pid);
        }
        let (program, script) = Program::of(&words);
        let process = Process {
            pid,
            parent: known.map_or(self.get(parent).map(|it| it.pid), |at| self.processes[at].parent),
            program,
            script,
            variables,
            own_variables: variables,
            is_fork,
            has_hooks: false,
            is_warm_parent: false,
            is_preloaded: false,
            membership: None,
            is_joining: false,
            training: Training::Unknown,
            has_ended: false,
        };
        self.roles.take();
        match known {
            Some(at) => self.processes[at] = process,
            None => {
                self.positions.insert(pid, self.processes.len());
                self.processes.push(process);
            }
        }
    }

    /// Forgets an earlier process with this pid, and old ones if there are too many.
    fn make_room_for(&mut self, pid: i32) {
        let ended = || self.processes.iter().filter(|it| it.has_ended);
        let is_leaf = |it: &&Process| !self.processes.iter().any(|other| other.parent == Some(it.pid));
        let mut forgotten = Vec::from_iter(self.get(pid).map(|it| it.pid));
        if ended().count() > MAX_ENDED {
            forgotten.extend(ended().filter(is_leaf).take(MAX_ENDED / 2).map(|it| it.pid));
        }
        if !forgotten.is_empty() {
            self.processes.retain(|it| !forgotten.contains(&it.pid));
            self.processes.iter_mut().for_each(|it| _ = it.parent.take_if(|parent| *parent == pid));
            self.positions = self.processes.iter().enumerate().map(|(at, it)| (it.pid, at)).collect();
        }
    }

    pub(crate) fn did(&mut self, pid: i32, deed: Deed) {
        let Some(&at) = self.positions.get(&pid) else { return };
        self.roles.take();
        let (earlier, [process, ..]) = self.processes.split_at_mut(at) else { return };
        process.has_hooks = true;
        match deed {
            Deed::LoadedHooks => {}
            Deed::SetVariable { name, value } => process.own_variables.set(&name, &value),
            Deed::BecameWarmParent => (process.is_warm_parent, process.parent) = (true, None),
            Deed::WasPreloadedFor(stand_in) => {
                if let Some(stand_in) = earlier.iter().find(|it| it.pid == stand_in) {
                    *process =
                        Process { pid, parent: Some(stand_in.pid), is_preloaded: true, ..stand_in.clone() };
                }
            }
            // Only a process's first group gives its rank. A later one may be a subgroup, or belong to something else.
            Deed::BeganToJoin(membership) if process.membership.is_none() => {
                (process.membership, process.is_joining) = (Some(membership), true)
            }
            Deed::Joined(membership) if process.is_joining => {
                (process.membership, process.is_joining) = (Some(membership), false)
            }
            Deed::BeganToJoin(_) | Deed::Joined(_) => {}
            Deed::Reached(training) => process.training = process.training.max(training),
        }
    }

    pub(crate) fn ended(&mut self, pid: i32) {
        if let Some(process) = self.positions.get(&pid).map(|at| &mut self.processes[*at]) {
            process.has_ended = true;
            self.roles.take();
        }
    }

    pub(crate) fn get(&self, pid: i32) -> Option<&Process> {
        self.positions.get(&pid).map(|at| &self.processes[*at])
    }

    fn roles(&self) -> &[Role] {
        self.roles.get_or_init(|| roles::assign(self))
    }

    pub(crate) fn role(&self, pid: i32) -> Option<&Role> {
        self.positions.get(&pid).map(|at| &self.roles()[*at])
    }

    /// Parents come first.
    pub(crate) fn living(&self) -> impl Iterator<Item = (&Process, &Role)> {
        self.processes.iter().zip(self.roles()).filter(|(process, _)| !process.has_ended)
    }

    pub(crate) fn living_ranks(&self) -> impl Iterator<Item = (&Process, &Rank)> {
        self.living().filter_map(|(process, role)| Some((process, role.as_rank()?)))
    }

    /// The process's parent, then that one's parent, and so on.
    pub(crate) fn ancestors(&self, pid: i32) -> impl Iterator<Item = &Process> {
        let parent = |process: &Process| self.get(process.parent?);
        std::iter::successors(self.get(pid).and_then(parent), move |process| parent(process))
    }

    pub(crate) fn is_below(&self, pid: i32, ancestor: i32) -> bool {
        self.ancestors(pid).any(|it| it.pid == ancestor)
    }

    /// The pid that the launcher knows for this process: its own, or if it was preloaded that of its stand-in.
    pub(crate) fn as_started(&self, pid: i32) -> i32 {
        self.get(pid).filter(|it| it.is_preloaded).and_then(|it| it.parent).unwrap_or(pid)
    }

    pub(crate) fn is_command(&self, pid: i32) -> bool {
        self.as_started(pid) == self.command
    }

    /// Whether a process has ended whose group had more ranks than this pod has seen, or a size that is not known.
    pub(crate) fn has_left_a_group_with_other_pods(&self) -> bool {
        let ranks_here: HashSet<i32> = self.processes.iter().filter_map(|it| it.membership?.rank).collect();
        let mut left = self.processes.iter().filter(|it| it.has_ended).filter_map(|it| it.membership);
        left.any(|group| group.size.is_none_or(|size| size as usize > ranks_here.len()))
    }

    /// What is known of the launcher that started this process as a rank.
    pub(crate) fn launch_of(&self, seat: i32) -> Option<Launch> {
        let is_launcher = |it: &Process| matches!(it.program, Program::Launcher(_));
        let (process, launcher) = (self.get(seat)?, self.ancestors(seat).next()?);
        let Variables { restarts, max_restarts, .. } = process.variables;
        // A script of any name may embed torchrun's agent, which shows in the variables of its ranks.
        let is_torchrun = restarts.is_some() && launcher.variables.restarts.is_none();
        (is_torchrun || is_launcher(launcher)).then(|| Launch {
            launcher: launcher.pid,
            max_restarts: max_restarts.unwrap_or(0),
            has_restarts_left: restarts < max_restarts,
            is_command: self.ancestors(seat).all(is_launcher) && self.is_below(seat, self.command),
        })
    }
}

#[cfg(test)]
pub(crate) mod tests;
