//! The rules that give each process its role.
//!
//! A *seat* is a process that was started to be a rank: its parent gave it rank variables that the parent does not
//! have itself, or a known launcher started it. The rank is the seat, or the Python below it if the seat is a shell.
//! Joining a process group or making an optimizer's step makes a rank of a process wherever it sits. A job with
//! neither is presumed to train in its topmost Python, or else in its topmost program that is no shell.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Membership, Process, ProcessTree, Program};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    /// It starts ranks and does not train: a launcher, a shell or a script around them, or the stand-in of a
    /// preloaded process. It has a `Rank` if it is itself a seat.
    Launcher(Option<Rank>),
    /// A rank may also be the parent of other ranks, as Lightning's rank 0 is.
    Rank(Rank),
    /// It serves a rank, as a DataLoader's worker does, or runs beside them.
    Helper,
    Janitor,
    WarmParent,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rank {
    /// The global rank, if it is known.
    pub(crate) number: Option<i32>,
    /// The local rank.
    pub(crate) place: i32,
    /// If false, this is only the likeliest process to train, and may be a script that runs before or after the
    /// training.
    pub(crate) is_certain: bool,
    /// The pid that the launcher started for this rank and whose exit it sees: the rank itself, or a shell around it.
    pub(crate) seat: i32,
    script: Arc<str>,
    seats_script: Arc<str>,
}

impl Role {
    pub(crate) fn as_rank(&self) -> Option<&Rank> {
        if let Role::Rank(rank) = self { Some(rank) } else { None }
    }

    /// The rank that fails when this process does.
    pub(crate) fn rank_at_stake(&self) -> Option<&Rank> {
        if let Role::Launcher(seat) = self { seat.as_ref() } else { self.as_rank() }
    }
}

impl Rank {
    pub(crate) fn runs_same_script_as(&self, other: &Rank) -> bool {
        if self.seat == other.seat {
            self.script == other.script
        } else {
            self.seats_script == other.seats_script
        }
    }
}

/// What can be known only from a look at the whole tree.
struct Survey<'a> {
    tree: &'a ProcessTree,
    seats: HashSet<i32>,
    trainers: HashSet<i32>,
    above_ranks: HashSet<i32>,
    above_living_python: HashSet<i32>,
    stand_ins: HashSet<i32>,
    /// The local ranks that each parent has given out.
    given: HashMap<i32, Vec<i32>>,
}

pub(super) fn assign(tree: &ProcessTree) -> Vec<Role> {
    let survey = Survey::of(tree);
    let mut roles: Vec<Role> = Vec::with_capacity(tree.processes.len());
    for process in &tree.processes {
        let parents_role = process.parent.and_then(|parent| roles.get(*tree.positions.get(&parent)?));
        roles.push(survey.role_of(process, parents_role));
    }
    survey.drop_unlikely_ranks(&mut roles);
    roles
}

impl<'a> Survey<'a> {
    fn of(tree: &'a ProcessTree) -> Survey<'a> {
        let having = |holds: &dyn Fn(&Process) -> bool| -> HashSet<i32> {
            tree.processes.iter().filter(|it| holds(it)).map(|it| it.pid).collect()
        };
        let above = |pids: &HashSet<i32>| -> HashSet<i32> {
            pids.iter().flat_map(|pid| tree.ancestors(*pid)).map(|it| it.pid).collect()
        };
        let seats = having(&|it| is_seat(tree, it));
        let trainers = having(&|it| it.has_trained() && !serves_a_trainer(tree, it, &seats));
        let mut given = HashMap::<i32, Vec<i32>>::new();
        for seat in seats.iter().filter_map(|pid| tree.get(*pid)) {
            given.entry(seat.parent.unwrap_or(0)).or_default().extend(seat.variables.local_rank);
        }
        Survey {
            tree,
            above_ranks: above(&(&seats | &trainers)),
            above_living_python: above(&having(&|it| it.program.is_python() && !it.has_ended)),
            stand_ins: tree.processes.iter().filter(|it| it.is_preloaded).flat_map(|it| it.parent).collect(),
            seats,
            trainers,
            given,
        }
    }

    fn role_of(&self, process: &Process, parents_role: Option<&Role>) -> Role {
        let (pid, program) = (process.pid, &process.program);
        let is_seat = self.seats.contains(&pid);
        let rank = || self.rank_of(process);
        let launcher = || Role::Launcher(is_seat.then(rank));
        match program {
            _ if process.is_warm_parent => Role::WarmParent,
            Program::Janitor => Role::Janitor,
            _ if self.stand_ins.contains(&pid) => launcher(),
            _ if self.trainers.contains(&pid) || self.is_first_of_its_own_ranks(process) => {
                Role::Rank(rank())
            }
            _ if self.above_ranks.contains(&pid) => launcher(),
            _ if !is_seat && pid != self.tree.command && !matches!(parents_role, Some(Role::Launcher(_))) => {
                Role::Helper
            }
            Program::Shell => launcher(),
            _ if process.is_fork || *program == Program::PythonWorker => Role::Helper,
            Program::Launcher(_) | Program::RemoteLauncher | Program::Timeout => launcher(),
            Program::Other if !process.has_hooks && self.above_living_python.contains(&pid) => launcher(),
            _ => Role::Rank(rank()),
        }
    }

    /// Whether the process has started local ranks 1 and up and kept 0 for itself, as Lightning does.
    fn is_first_of_its_own_ranks(&self, process: &Process) -> bool {
        let has_kept_0 = |given: &Vec<i32>| !given.is_empty() && !given.contains(&0);
        process.program.is_python() && self.given.get(&process.pid).is_some_and(has_kept_0)
    }

    fn rank_of(&self, process: &Process) -> Rank {
        let tree = self.tree;
        let lineage = || std::iter::once(process).chain(tree.ancestors(process.pid));
        let started = tree.get(tree.as_started(process.pid)).unwrap_or(process);
        let seat = lineage().find(|it| self.seats.contains(&it.pid));
        let launcher = seat.and_then(|seat| tree.ancestors(seat.pid).next());
        let is_launched = seat.is_some_and(|seat| seat.pid == started.pid)
            && launcher.is_some_and(|launcher| launcher.program != Program::Shell);
        let joined = process.membership.and_then(|it| it.rank);
        // `torch.multiprocessing.spawn` starts ranks that all have their parent's variables and script.
        let is_worker = |it: &Process| it.is_fork || it.program == Program::PythonWorker;
        let script = lineage().find(|it| !is_worker(it)).unwrap_or(process).script.clone();
        let local_rank = seat.and_then(|seat| seat.variables.local_rank);
        Rank {
            number: joined.or_else(|| self.number_by_variables(process, seat.zip(launcher))),
            place: joined.filter(|_| is_worker(process)).or(local_rank).unwrap_or(0),
            is_certain: is_launched
                || self.trainers.contains(&process.pid)
                || self.is_first_of_its_own_ranks(process),
            seat: seat.unwrap_or(started).pid,
            seats_script: seat.map_or(script.clone(), |seat| seat.script.clone()),
            script,
        }
    }

    fn number_by_variables(
        &self,
        process: &Process,
        seat_and_launcher: Option<(&Process, &Process)>,
    ) -> Option<i32> {
        let (seat, launcher) = seat_and_launcher.unwrap_or((process, process));
        let variables = seat.variables;
        let has_own_rank =
            self.tree.launch_of(seat.pid).is_some() || variables.rank != launcher.variables.rank;
        if seat_and_launcher.is_some() && has_own_rank {
            return variables.rank.or(variables.local_rank).or(Some(0));
        }
        // A `RANK` that was only inherited is the pod's index, which the operator has set, and not a process's rank.
        let last_local = self.given.get(&launcher.pid).and_then(|given| given.iter().max().copied());
        let Some(local) = variables.local_rank.or(last_local.map(|_| 0)) else {
            return variables.tensorflow_task;
        };
        let first = variables.rank.unwrap_or(0).checked_mul(last_local.unwrap_or(0).checked_add(1)?)?;
        first.checked_add(local)
    }

    /// A monitor in the background, or a `tee`, is no rank beside a process that is likelier to be one.
    fn drop_unlikely_ranks(&self, roles: &mut [Role]) {
        let likelihood = |process: &Process, rank: &Rank| {
            (
                rank.is_certain,
                self.seats.contains(&rank.seat),
                process.program.is_python() || process.has_hooks,
            )
        };
        let living = self.tree.processes.iter().zip(&*roles).filter(|(process, _)| !process.has_ended);
        let living =
            living.filter_map(|(process, role)| role.as_rank().map(|it| (it.place, likelihood(process, it))));
        let living = Vec::from_iter(living);
        for (process, role) in self.tree.processes.iter().zip(roles) {
            let Some(rank) = role.as_rank().filter(|rank| !rank.is_certain) else { continue };
            let has_any_place = !self.seats.contains(&rank.seat);
            let is_likelier = |(place, other): &(i32, _)| {
                (has_any_place || *place == rank.place) && *other > likelihood(process, rank)
            };
            if living.iter().any(is_likelier) {
                *role = Role::Helper;
            }
        }
    }
}

fn is_seat(tree: &ProcessTree, process: &Process) -> bool {
    let Some(parent) = tree.ancestors(process.pid).next() else { return false };
    let is_given_variables = process.variables.local_rank.is_some()
        && ![parent.variables, parent.own_variables].contains(&process.variables);
    match process.program {
        _ if process.is_fork || process.is_preloaded => false,
        Program::Launcher(_) | Program::RemoteLauncher | Program::Janitor | Program::PythonWorker => false,
        // `accelerate launch` gives a single process no variables.
        Program::PythonScript if matches!(parent.program, Program::Launcher(_)) => true,
        _ => is_given_variables,
    }
}

/// A rank may start programs with groups and optimizers of their own, such as an inference server.
fn serves_a_trainer(tree: &ProcessTree, process: &Process, seats: &HashSet<i32>) -> bool {
    let is_peer = |trainer: &Process| match (trainer.membership, process.membership) {
        (Some(Membership { rank, size }), Some(own)) => size == own.size && rank != own.rank,
        _ => false,
    };
    let trainer = tree.ancestors(process.pid).find(|it| it.has_trained());
    trainer.is_some_and(|trainer| !is_peer(trainer)) && !seats.contains(&tree.as_started(process.pid))
}
