//! The supervisor's loop: it gathers what happens, and does what `Conduct` says.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::{FutureExt, LocalBoxFuture, OptionFuture};
use futures::stream::{self, Stream, StreamExt};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use training_api::supervision::{ATTEMPT_MARK, Cause, Newcomer, ProcessFailure, Report};

use crate::link::{Dated, Link};
use crate::notes::{self, Note};
use crate::processes::{self, Sweep};
use crate::ranks::Ranks;
use crate::{Args, Conduct, KILLED, Next, lookup, memory, port, program};

struct Supervisor {
    args: Args,
    home: PathBuf,
    born: Instant,
    conduct: Conduct,
    attempt: Attempt,
    newcomers: Vec<Newcomer>,
    /// Why there is no connection to the operator, if there is none.
    link_trouble: Option<String>,
}

/// What starts afresh with each attempt.
#[derive(Default)]
struct Attempt {
    /// Until it has been reaped.
    command_pid: Option<i32>,
    ranks: Ranks,
    /// Each keeps a launcher from learning of a rank's failure, until it is closed.
    held: Vec<UnixStream>,
    /// The processes with imported modules that this attempt has used.
    warm: HashSet<i32>,
    sweep: Option<Sweep>,
    memory_kills_before: u64,
    port_lingers: bool,
}

pub async fn supervise(args: Args) -> anyhow::Result<ExitCode> {
    let home = std::env::current_exe()?.parent().context("the supervisor is in no folder")?.to_owned();
    processes::adopt_orphans().context("cannot adopt orphans")?;
    let mut signals = catch_signals().context("cannot catch signals")?;
    let mut notes = notes::listen(&home).with_context(|| format!("cannot listen in {}", home.display()))?;
    let mut supervisor = Supervisor {
        conduct: Conduct::new(args.in_place, args.epoch, args.attempt),
        args,
        home,
        born: Instant::now(),
        attempt: Attempt::default(),
        newcomers: Vec::new(),
        link_trouble: None,
    };
    supervisor.start(supervisor.args.attempt);

    let (reports, unsent) = watch::channel((supervisor.conduct.report(Duration::ZERO), Instant::now()));
    let (heard, mut orders) = mpsc::channel(4);
    tokio::spawn(Link::new(supervisor.args.clone(), unsent, heard).keep_up());
    let mut starting: Option<(i32, LocalBoxFuture<()>)> = None;
    loop {
        let next_look = supervisor.stop_if_due();
        supervisor.publish(&reports);
        let now = supervisor.born.elapsed();
        match supervisor.conduct.next(now) {
            Next::Exit => return Ok(supervisor.exit().await),
            Next::Start(attempt) if starting.as_ref().is_some_and(|(known, _)| *known == attempt) => {}
            Next::Start(attempt) => {
                let newcomers = supervisor.newcomers.clone();
                let ready = async move {
                    lookup::await_newcomers(newcomers).await;
                    program::say(format!("{ATTEMPT_MARK}{attempt}")).await;
                };
                starting = Some((attempt, ready.boxed_local()));
            }
            Next::Wait | Next::Stop => starting = None,
        }
        let pause = next_look.or(supervisor.conduct.next_deadline(now).map(|deadline| deadline - now));
        tokio::select! {
            Some(signal) = signals.next() => supervisor.take_signal(signal),
            Some((note, sender)) = notes.recv() => supervisor.take_note(note, sender),
            Some(order) = orders.recv() => {
                supervisor.link_trouble = order.as_ref().err().cloned();
                if let Ok(order) = order {
                    supervisor.conduct.hear(&order, supervisor.born.elapsed());
                    supervisor.newcomers = order.newcomers;
                }
            }
            Some(()) = OptionFuture::from(starting.as_mut().map(|(_, ready)| ready)) => {
                if let Some((attempt, _)) = starting.take() {
                    program::clear_termination_message(&supervisor.args);
                    supervisor.start(attempt);
                }
            }
            Some(()) = OptionFuture::from(pause.map(sleep)) => {}
        }
    }
}

fn catch_signals() -> std::io::Result<impl Stream<Item = Signal> + Unpin> {
    use Signal::*;
    let streams = [Child, Term, Int, Hup, Quit, Usr1, Usr2].map(|caught| {
        let mut arrivals = signal(SignalKind::from_raw(caught as i32))?;
        Ok(stream::poll_fn(move |task| arrivals.poll_recv(task)).map(move |()| caught))
    });
    Ok(stream::select_all(streams.into_iter().collect::<std::io::Result<Vec<_>>>()?))
}

impl Supervisor {
    fn start(&mut self, attempt: i32) {
        self.conduct.started(attempt);
        self.attempt = Attempt { memory_kills_before: memory::kills_so_far(), ..Attempt::default() };
        match program::start(&self.args, &self.home, attempt) {
            Ok(pid) => self.attempt.command_pid = Some(pid),
            Err(failure) => {
                let code = failure.exit_code;
                self.fail((failure, self.born.elapsed()));
                self.conduct.command_ended(code);
            }
        }
    }

    fn fail(&mut self, (mut failure, at): (ProcessFailure, Duration)) {
        if failure.exit_code == KILLED && memory::kills_so_far() > self.attempt.memory_kills_before {
            failure.cause = Cause::OutOfMemory;
        }
        if self.args.hide_exceptions {
            failure.exception.clear();
        }
        self.conduct.fail(failure, at);
    }

    fn fail_if_lost(&mut self) {
        if let Some(failure) = self.attempt.ranks.fatal_failure() {
            self.fail(failure);
        }
    }

    fn take_signal(&mut self, signal: Signal) {
        if signal != Signal::Child {
            if matches!(signal, Signal::Term | Signal::Int) {
                self.conduct.terminate();
            }
            return self.attempt.command_pid.into_iter().for_each(|pid| processes::signal(pid, signal));
        }
        while let Some((pid, code)) = processes::reap() {
            self.attempt.warm.remove(&pid);
            if self.attempt.command_pid.take_if(|command| *command == pid).is_some() {
                if code != 0 {
                    self.fail(self.attempt.ranks.failure_of_command(code, self.born.elapsed()));
                }
                self.conduct.command_ended(code);
            }
        }
    }

    fn take_note(&mut self, note: Note, sender: UnixStream) {
        let (ranks, now) = (&mut self.attempt.ranks, self.born.elapsed());
        match note {
            Note::RankStarted { pid, mut rank } => {
                rank.is_fatal &= !self.args.launcher_restarts;
                ranks.started(pid, rank);
            }
            Note::Raised { pid, is_command, brief, whole } => {
                ranks.raised(pid, is_command, &brief, &whole, now)
            }
            Note::Ended { pid, exit_code } => {
                self.attempt.held.extend(ranks.ended(pid, exit_code, now).then_some(sender))
            }
            Note::Warm { pid } => _ = self.attempt.warm.insert(pid),
        }
        self.fail_if_lost();
    }

    /// Returns the time until processes that are ending should be looked at again.
    fn stop_if_due(&mut self) -> Option<Duration> {
        let (now, mut next_look) = (self.born.elapsed(), None);
        if self.conduct.next(now) == Next::Stop {
            if self.conduct.is_undisturbed() {
                // A launcher looks at its ranks only now and then, and one of them may be the cause.
                processes::unnoticed_exits()
                    .for_each(|(pid, code)| _ = self.attempt.ranks.ended(pid, code, now));
                self.fail_if_lost();
                self.take_signal(Signal::Child);
            }
            self.conduct.stopping();
            let Attempt { sweep, ranks, warm, .. } = &mut self.attempt;
            next_look = sweep.get_or_insert_with(|| Sweep::new(ranks.launcher_pids())).advance(warm);
            if next_look.is_none() {
                self.attempt.port_lingers = self.args.port.is_some_and(port::lingers);
                self.conduct.stopped();
            }
        }
        if !self.attempt.held.is_empty() && !self.conduct.holds_launcher(now) {
            self.attempt.held.clear();
            self.attempt.ranks.launcher_was_told();
        }
        next_look
    }

    fn publish(&self, reports: &watch::Sender<Dated>) {
        let report =
            Report { port_lingers: self.attempt.port_lingers, ..self.conduct.report(self.born.elapsed()) };
        reports.send_if_modified(|known| {
            let is_news =
                Report { failure_age_millis: known.0.failure_age_millis, ..report.clone() } != known.0;
            *known = (report, Instant::now());
            is_news
        });
    }

    async fn exit(&self) -> ExitCode {
        let (code, failure) = self.conduct.outcome();
        if let Some(failure) = failure {
            program::leave_termination_message(
                &self.args,
                &failure.termination_message(self.conduct.attempt()),
            );
            if let Some(trouble) = self.link_trouble.as_ref().filter(|_| self.args.in_place) {
                let operator = &self.args.operator;
                program::say(format!(
                    "training-supervisor: no restart in place without the operator at {operator}: {trouble}"
                ))
                .await;
            }
        }
        ExitCode::from(code as u8)
    }
}
