//! One run of the command: it takes in what happens to the processes, and tells `Conduct` what that comes to.

mod acting;
mod listening;

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{FutureExt, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use rustix::process::Signal;
use training_api::supervision::{Awaited, Cause, ProcessFailure, Symptom};

use crate::causes::Causes;
use crate::census::{Census, End};
use crate::exception::{ChainedException, Exception};
use crate::last_words::signature;
use crate::output::Output;
use crate::save::Savers;
use crate::snapshots::Snapshots;
use crate::stacks::Subject;
use crate::survived::SurvivedFailures;
use crate::sweep::Sweep;
use crate::tree::{ProcessTree, Role, Training};
use crate::watch::Watch;
use crate::{ABORTED, Args, Conduct, KILLED, memory, preload, processes};

/// A Python that has sent no note by then runs without our hooks.
const HOOKS_LOAD_WITHIN: Duration = Duration::from_secs(3);

/// A launcher whose `waitpid` hook waits for our answer, so that it has yet to learn of a rank's failure.
struct Held {
    _connection: UnixStream,
    /// The launcher is itself a rank that is saving, and may have to wait for the failed rank before it exits.
    is_saver: bool,
}

pub(crate) struct Attempt {
    args: Arc<Args>,
    watch: Arc<Watch>,
    output: Output,
    began: Duration,
    /// The command's pid, until it has been reaped.
    command: Option<i32>,
    tree: ProcessTree,
    census: Census,
    last_census: Duration,
    causes: Causes,
    /// The pids of ranks and of their seats (see `tree/roles.rs`), each with when it was first seen in that role.
    watched: HashMap<i32, Duration>,
    /// One future for each watched process, which gives its pid when it ends.
    pub(crate) ends: FuturesUnordered<LocalBoxFuture<'static, i32>>,
    /// Ranks without hooks that their launcher reaped before we could read their exit codes.
    unexplained: Vec<i32>,
    held: Vec<Held>,
    /// The connections of ranks that have diverged. Each such rank waits until its connection is closed.
    pub(crate) diverged: Vec<UnixStream>,
    /// `hurry` ends one launcher's other ranks after a failure. The other sweep ends all processes.
    hurry: Option<Sweep>,
    sweep: Option<Sweep>,
    savers: Option<Savers>,
    pub(crate) snapshots: Snapshots,
    memory_kills_before: u64,
    pub(crate) survived: SurvivedFailures,
    /// Lines for the log.
    pub(crate) remarks: Vec<String>,
}

impl Attempt {
    /// `command` is absent if it could not be started.
    pub(crate) fn new(
        args: Arc<Args>,
        watch: Arc<Watch>,
        output: Output,
        command: Option<i32>,
        snapshots: Snapshots,
    ) -> Attempt {
        let mut attempt = Attempt {
            began: watch.now(),
            last_census: watch.now(),
            snapshots,
            args,
            watch,
            output,
            command,
            tree: ProcessTree::new(command.unwrap_or(0)),
            census: Census::default(),
            causes: Causes::default(),
            watched: HashMap::new(),
            ends: FuturesUnordered::new(),
            unexplained: Vec::new(),
            held: Vec::new(),
            diverged: Vec::new(),
            hurry: None,
            sweep: None,
            savers: None,
            memory_kills_before: memory::kills_so_far(),
            survived: SurvivedFailures::default(),
            remarks: Vec::new(),
        };
        command.inspect(|pid| _ = attempt.census.look_up(&mut attempt.tree, *pid));
        attempt
    }

    pub(crate) fn signal_command(&self, signal: Signal) {
        self.command.inspect(|pid| processes::signal(*pid, signal));
    }

    pub(crate) fn has_process(&mut self, pid: i32) -> bool {
        self.tree.get(pid).is_some() || self.census.look_up(&mut self.tree, pid)
    }

    fn is_rank_or_seat(&self, pid: i32) -> bool {
        self.tree.role(pid).and_then(Role::rank_at_stake).is_some_and(|rank| rank.is_certain)
    }

    /// Handles a pid that `ends` has given.
    pub(crate) fn process_ended(&mut self, pid: i32) {
        self.census.end_of(pid).map(|end| self.take_end(end));
    }

    /// Records the end of a process. Returns whether that means that a rank has failed.
    fn take_end(&mut self, (pid, code): End) -> bool {
        if code.is_none() && self.tree.get(pid).is_some_and(|it| !it.has_hooks) && self.is_rank_or_seat(pid) {
            self.unexplained.push(pid);
        }
        let printed = code.and_then(|code| self.printed_cause(pid, code));
        let has_failed = self.causes.ended(&self.tree, pid, code, printed, self.watch.now());
        if let Some((savers, code)) = self.savers.as_mut().zip(code) {
            savers.ended(pid, code);
        }
        self.tree.ended(pid);
        self.watched.remove(&pid);
        has_failed
    }

    /// The traceback in the program's output, for a process that has no hooks to report it.
    fn printed_cause(&self, pid: i32, code: i32) -> Option<Exception> {
        let (process, rank) = (self.tree.get(pid)?, self.tree.role(pid)?.as_rank()?);
        let mut last_words = self.watch.last_words.lock();
        match code {
            ABORTED => Exception::new(&[ChainedException {
                summary: last_words.collective_timeout.clone()?,
                ..ChainedException::default()
            }]),
            1 if !process.has_hooks => Exception::printed_by(rank.number, &last_words.text()),
            _ => None,
        }
    }

    fn read_exit_codes_from_output(&mut self) {
        for pid in std::mem::take(&mut self.unexplained) {
            let number = self.tree.role(pid).and_then(Role::rank_at_stake).and_then(|rank| rank.number);
            let code = number.and_then(|number| self.watch.last_words.lock().exit_code_of(number));
            code.inspect(|code| _ = self.take_end((pid, Some(*code))));
        }
    }

    /// Reaps the supervisor's own children.
    pub(crate) fn reap(&mut self, conduct: &mut Conduct) {
        while let Some((pid, code)) = processes::reap() {
            self.census.forget(pid);
            if self.command.take_if(|command| *command == pid).is_none() {
                self.take_end((pid, Some(code)));
                continue;
            }
            self.take_census(conduct);
            self.read_exit_codes_from_output();
            let printed = self.printed_cause(pid, code);
            self.savers.iter_mut().for_each(|savers| savers.ended(pid, code));
            if let Some((failure, at)) =
                self.causes.command_ended(&self.tree, pid, code, printed, self.watch.now())
            {
                self.fail(conduct, failure, at);
            }
            self.tree.ended(pid);
            self.collect_survived(conduct);
            conduct.command_ended(code);
        }
    }

    fn take_census(&mut self, conduct: &mut Conduct) {
        let ends = self.census.take(&mut self.tree);
        ends.into_iter().for_each(|end| _ = self.take_end(end));
        self.last_census = self.watch.now();
        self.review_tree(conduct);
    }

    /// Acts on ranks that have appeared or changed their role.
    fn review_tree(&mut self, conduct: &mut Conduct) {
        let now = self.watch.now();
        if self.causes.review_ranks(&self.tree, now) && conduct.is_undisturbed() {
            conduct.recovered();
            self.unexplained.clear();
            (self.hurry, self.memory_kills_before) = (None, memory::kills_so_far());
            self.watch.begin_again();
            self.snapshots = Snapshots::begin(&self.args.snapshots);
        }
        self.collect_survived(conduct);
        for (process, rank) in self.tree.living_ranks() {
            for pid in [process.pid, rank.seat] {
                self.watched.entry(pid).or_insert_with(|| {
                    self.ends.extend(processes::end_of(pid).map(FutureExt::boxed_local));
                    now
                });
            }
            let is_past_its_start = now >= self.watched[&process.pid] + HOOKS_LOAD_WITHIN;
            let wants_preload = rank.is_certain && self.args.in_place && !self.args.preload.is_empty();
            let obstacle = preload::obstacle(process, is_past_its_start).filter(|_| wants_preload);
            self.remarks
                .extend(obstacle.map(|why| format!("starting a rank without preload, because {why}")));
        }
        let awaited = self.tree.living_ranks().filter_map(|(process, _)| match process.training {
            Training::MadeOptimizer => Some(Awaited::FirstStep),
            Training::ImportedPyTorch => Some(Awaited::Setup),
            _ => process.is_joining.then_some(Awaited::Setup),
        });
        self.watch.progress.lock().awaits(awaited.max_by_key(|it| *it == Awaited::FirstStep));
        self.watch.see_ranks(Subject::all_of(&self.tree));
        self.name_ranks_in_output();
    }

    fn name_ranks_in_output(&self) {
        let ranks = self.tree.living_ranks().map(|(process, rank)| {
            // A preloaded rank writes to the pipes of its stand-in.
            let writer = process.parent.filter(|_| process.is_preloaded).unwrap_or(process.pid);
            ([writer, rank.seat], rank.number)
        });
        self.output.name_ranks(&Vec::from_iter(ranks));
    }

    fn collect_survived(&mut self, conduct: &Conduct) {
        for survived in self.causes.take_survived().into_iter().filter(|_| conduct.is_undisturbed()) {
            self.survived.add(self.presentable(survived.failure), survived.at, survived.started);
        }
    }

    fn presentable(&self, mut failure: ProcessFailure) -> ProcessFailure {
        if failure.exit_code == KILLED && memory::kills_so_far() > self.memory_kills_before {
            failure.cause = Cause::OutOfMemory;
        }
        failure.signature = match (&*failure.exception, failure.cause) {
            ("", Cause::Error) => signature(&self.watch.last_words.lock().text()),
            (exception, _) => signature(exception),
        };
        if self.args.hide_exceptions {
            // Even when exceptions are hidden, the operator must learn that this was a timeout, to look for the rank
            // that hung.
            let is_timeout = Symptom::of(&failure.exception) == Some(Symptom::Timeout);
            failure.exception =
                if is_timeout { "collective operation timeout".into() } else { String::new() };
        }
        failure
    }

    pub(crate) fn fail(&self, conduct: &mut Conduct, failure: ProcessFailure, at: Duration) {
        conduct.fail(self.presentable(failure), at);
    }
}
