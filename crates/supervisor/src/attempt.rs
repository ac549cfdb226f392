//! One run of the command: it takes in what happens to the processes, and tells `Conduct` what that comes to.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{FutureExt, LocalBoxFuture};
use futures::stream::FuturesUnordered;
use rustix::process::Signal;
use training_api::supervision::{Awaited, Cause, Evidence, ProcessFailure, Symptom};

use crate::causes::{Causes, Circumstances, Sequel};
use crate::census::{Census, End};
use crate::exception::{Exception, Link};
use crate::last_words::signature;
use crate::notes::{Content, Note};
use crate::save::Savers;
use crate::stacks::Subject;
use crate::survived::SurvivedFailures;
use crate::sweep::Sweep;
use crate::tree::{Deed, Membership, ProcessTree, Role, Training};
use crate::watch::Watch;
use crate::{ABORTED, Args, Conduct, KILLED, memory, preload, processes};

/// Processes with hooks announce themselves. Others are looked for: often while they start, and then now and again.
const CENSUS_WHILE_STARTING: Duration = Duration::from_millis(100);
const CENSUS_LATER: Duration = Duration::from_secs(2);
const STARTING_LASTS: Duration = Duration::from_secs(60);
/// A Python that has not spoken by then has no hooks.
const HOOKS_LOAD_WITHIN: Duration = Duration::from_secs(3);

/// A launcher that is kept from learning of a rank's failure, until its connection is closed.
struct Held {
    _connection: UnixStream,
    /// It is itself saving, and may have to wait for that rank before it exits.
    is_saver: bool,
}

pub(crate) struct Attempt {
    args: Arc<Args>,
    watch: Arc<Watch>,
    began: Duration,
    /// Until it has been reaped.
    command: Option<i32>,
    tree: ProcessTree,
    census: Census,
    last_census: Duration,
    causes: Causes,
    /// The ranks and their seats, each with when it was first seen as one.
    watched: HashMap<i32, Duration>,
    /// Each resolves to the pid of one of those when it ends.
    pub(crate) ends: FuturesUnordered<LocalBoxFuture<'static, i32>>,
    /// Ranks without hooks that their launcher reaped before we could read their exit codes.
    unexplained: Vec<i32>,
    held: Vec<Held>,
    /// The ending of a launcher's ranks after one has failed, and the ending of all processes.
    hurry: Option<Sweep>,
    sweep: Option<Sweep>,
    savers: Option<Savers>,
    memory_kills_before: u64,
    pub(crate) survived: SurvivedFailures,
    /// Lines for the log.
    pub(crate) remarks: Vec<String>,
}

impl Attempt {
    /// `command` is absent if it could not be started.
    pub(crate) fn new(args: Arc<Args>, watch: Arc<Watch>, command: Option<i32>) -> Attempt {
        let mut attempt = Attempt {
            began: watch.now(),
            last_census: watch.now(),
            args,
            watch,
            command,
            tree: ProcessTree::new(command.unwrap_or(0)),
            census: Census::default(),
            causes: Causes::default(),
            watched: HashMap::new(),
            ends: FuturesUnordered::new(),
            unexplained: Vec::new(),
            held: Vec::new(),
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

    pub(crate) fn take_note(
        &mut self,
        Note { pid, content }: Note,
        mut sender: UnixStream,
        conduct: &mut Conduct,
    ) {
        self.census.look_up(&mut self.tree, pid);
        let now = self.watch.now();
        let deed = match content {
            Content::Started => Deed::LoadedHooks,
            Content::SetVariable { name, value } => Deed::SetVariable { name, value },
            Content::IsWarmParent => Deed::BecameWarmParent,
            Content::WasPreloaded { stand_in } => Deed::WasPreloadedFor(stand_in),
            Content::Joining { rank, size } => Deed::BeganToJoin(Membership { rank, size }),
            Content::Joined { rank, size } => Deed::Joined(Membership { rank, size }),
            Content::CountsSteps => Deed::Reached(Training::ImportedPyTorch),
            Content::MadeOptimizer => Deed::Reached(Training::MadeOptimizer),
            Content::Stepped { counter_address } => Deed::Reached(Training::Stepped { counter_address }),
            Content::Raised { exceptions } => {
                let exception = self.exception_of(pid, &exceptions);
                return self.causes.raised(&self.tree, pid, exception, now);
            }
            Content::Exiting { exit_code, exceptions } => {
                let exception = self.exception_of(pid, &exceptions);
                return self.causes.exiting(pid, exit_code.into(), exception, now);
            }
            Content::ShuttingDown => return self.causes.shutting_down(pid, now),
            Content::WaitsToExit => return self.causes.waits_to_exit(&self.tree, pid, now),
            Content::Forwarding { target, signal } => {
                if self.savers.as_ref().is_some_and(|it| it.is_repeated(&self.tree, pid, target, signal)) {
                    let _ = sender.write_all(b"had");
                }
                return;
            }
            Content::ChildEnded { child, exit_code, is_main_thread } => {
                self.census.forget(child);
                if self.take_end((child, Some(exit_code.into()))) || self.is_rank_or_seat(child) {
                    let is_saver = is_main_thread && self.savers.as_ref().is_some_and(|it| it.includes(pid));
                    self.held.push(Held { _connection: sender, is_saver });
                }
                return;
            }
            Content::StoodAside { hook, why } => {
                return self
                    .remarks
                    .push(format!("the hook for {hook:.40} stands aside, after {:.200?}", why));
            }
            Content::WantsStacks => {
                self.take_census(conduct);
                let watch = self.watch.clone();
                tokio::task::spawn_blocking(move || {
                    let stacks = Vec::from_iter(watch.sample().into_iter().map(|sample| sample.stack));
                    serde_json::to_writer(std::io::BufWriter::new(sender), &stacks)
                });
                return;
            }
        };
        let (is_start, is_step) =
            (deed == Deed::LoadedHooks, matches!(deed, Deed::Reached(Training::Stepped { .. })));
        self.tree.did(pid, deed);
        self.review_tree(conduct);
        if is_start && self.args.in_place {
            let _ = sender.write_all(preload::answer(&self.tree, pid, &self.args.preload).as_bytes());
        }
        if is_step && self.tree.role(pid).is_some_and(|role| role.as_rank().is_some()) {
            self.watch.advance(Evidence::Steps);
        }
    }

    fn is_rank_or_seat(&self, pid: i32) -> bool {
        self.tree.role(pid).and_then(Role::rank_at_stake).is_some_and(|rank| rank.is_certain)
    }

    fn exception_of(&mut self, pid: i32, chain: &[Link]) -> Option<Exception> {
        let exception = Exception::new(chain)?;
        self.savers.iter_mut().for_each(|savers| savers.raised(pid, &exception, self.args.hide_exceptions));
        Some(exception)
    }

    /// For a pid from `ends`.
    pub(crate) fn process_ended(&mut self, pid: i32) {
        self.census.end_of(pid).map(|end| self.take_end(end));
    }

    /// Returns whether a rank has failed with it.
    fn take_end(&mut self, (pid, code): End) -> bool {
        if code.is_none() && self.tree.get(pid).is_some_and(|it| !it.has_hooks) && self.is_rank_or_seat(pid) {
            self.unexplained.push(pid);
        }
        let printed = code.and_then(|code| self.printed_cause(pid, code));
        let has_failed = self.causes.ended(&self.tree, pid, code, printed, self.watch.now());
        self.savers.as_mut().zip(code).map(|(savers, code)| savers.ended(pid, code));
        self.tree.ended(pid);
        self.watched.remove(&pid);
        has_failed
    }

    /// What the output says of a failure that no hook could tell of.
    fn printed_cause(&self, pid: i32, code: i32) -> Option<Exception> {
        let (process, rank) = (self.tree.get(pid)?, self.tree.role(pid)?.as_rank()?);
        let mut last_words = self.watch.last_words.lock();
        match code {
            ABORTED => {
                Exception::new(&[Link { summary: last_words.collective_timeout.clone()?, ..Link::default() }])
            }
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

    /// Follows up on any change in the ranks.
    fn review_tree(&mut self, conduct: &mut Conduct) {
        let now = self.watch.now();
        if self.causes.review_ranks(&self.tree, now) && conduct.is_undisturbed() {
            conduct.recovered();
            self.unexplained.clear();
            (self.hurry, self.memory_kills_before) = (None, memory::kills_so_far());
            self.watch.progress.lock().begin(true, now);
            self.watch.last_words.lock().collective_timeout = None;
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
        *self.watch.subjects.lock() = Subject::all_of(&self.tree);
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
            // The operator must still know a timeout, to look for the rank that hung.
            let is_timeout = Symptom::of(&failure.exception) == Some(Symptom::Timeout);
            failure.exception =
                if is_timeout { "collective operation timeout".into() } else { String::new() };
        }
        failure
    }

    pub(crate) fn fail(&self, conduct: &mut Conduct, failure: ProcessFailure, at: Duration) {
        conduct.fail(self.presentable(failure), at);
    }

    /// Does what the failures so far call for. Returns the time until it should be called again.
    pub(crate) fn tend(&mut self, conduct: &mut Conduct, given: Circumstances) -> Duration {
        let now = self.watch.now();
        let is_starting = now < self.began + STARTING_LASTS
            && !self.tree.living_ranks().any(|(process, rank)| process.has_hooks && rank.is_certain);
        let interval = if is_starting { CENSUS_WHILE_STARTING } else { CENSUS_LATER };
        if now >= self.last_census + interval {
            self.take_census(conduct);
        }
        let mut next_look = (self.last_census + interval).saturating_sub(now);

        let awaits_cause = self
            .causes
            .awaits_cause_until(&self.tree, given)
            .filter(|until| now < *until && conduct.is_undisturbed());
        match self.causes.sequel(given).filter(|_| conduct.is_undisturbed()) {
            Some((first, Sequel::EndAttempt { launcher_restarts })) => {
                self.fail(conduct, ProcessFailure { launcher_restarts, ..first.failure.clone() }, first.at)
            }
            Some((_, Sequel::HurryLauncher(launcher))) if awaits_cause.is_none() => {
                if self.hurry.is_none() {
                    self.take_census(conduct);
                    self.causes.launcher_was_told();
                }
                let hurry = self
                    .hurry
                    .get_or_insert_with(|| Sweep::below(launcher, &self.tree, self.args.stop_grace()));
                next_look = hurry.advance(&self.tree).unwrap_or(next_look);
            }
            _ => {}
        }
        if self.causes.first().is_some_and(|first| first.failure.cause.may_be_symptom())
            && awaits_cause.is_some()
        {
            self.watch.progress.lock().ranks_are_failing(now);
        }

        let (held, is_saving) = (self.held.len(), conduct.is_saving());
        let holds = conduct.holds_launcher(now) || awaits_cause.is_some();
        self.held.retain(|it| holds && !(is_saving && it.is_saver));
        if self.held.len() < held {
            self.causes.launcher_was_told();
        }
        awaits_cause.map_or(next_look, |until| next_look.min(until - now))
    }

    pub(crate) fn ask_to_save(&mut self, conduct: &mut Conduct) {
        self.take_census(conduct);
        conduct.asked_to_save(self.watch.now());
        self.watch.progress.lock().end(self.watch.now());
        self.savers = Some(Savers::ask(&self.tree, self.args.save_signal));
    }

    pub(crate) fn has_saved(&self) -> bool {
        self.savers.as_ref().is_some_and(Savers::have_ended)
    }

    pub(crate) fn save_failure(&self) -> String {
        self.savers.as_ref().and_then(|savers| savers.failure.clone()).unwrap_or_default()
    }

    /// Ends all processes. Returns the time until it should be called again, or nothing once they have gone.
    pub(crate) fn stop(&mut self, conduct: &mut Conduct) -> Option<Duration> {
        if self.sweep.is_none() {
            if conduct.is_undisturbed() {
                self.watch.progress.lock().end(self.watch.now());
            }
            // A rank may have failed unnoticed, or its shell may not have given up yet, and it may be the cause.
            self.take_census(conduct);
            self.reap(conduct);
            self.read_exit_codes_from_output();
            self.causes.first().inspect(|first| {
                if conduct
                    .report(Duration::ZERO)
                    .failure
                    .is_none_or(|known| first.failure.cause < known.cause)
                {
                    self.fail(conduct, first.failure.clone(), first.at);
                }
            });
            conduct.stopping(self.watch.now());
            self.savers.iter_mut().for_each(Savers::close);
        }
        self.sweep
            .get_or_insert_with(|| Sweep::of_attempt(&self.tree, self.args.stop_grace()))
            .advance(&self.tree)
    }
}
