//! The supervisor's loop: it gathers what happens, and does what `Conduct` says.

use std::collections::HashSet;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::future::{FutureExt, LocalBoxFuture, OptionFuture};
use futures::stream::{self, Stream, StreamExt};
use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;
use training_api::supervision::{ATTEMPT_MARK, Cause, Newcomer, PULSE_SECONDS, ProcessFailure, Report};

use crate::link::{Dated, Link};
use crate::notes::{self, Note};
use crate::output::Output;
use crate::processes::{self, Sweep};
use crate::program::Surroundings;
use crate::ranks::Ranks;
use crate::save::Savers;
use crate::watch::Watch;
use crate::{Args, Conduct, KILLED, Next, lookup, memory, port, program, trainer};

/// How often the signs of progress are looked at.
const TICK: Duration = Duration::from_secs(1);
/// Less than torchrun takes to see that its ranks have exited, so that a shell goes on to no further command.
const LOOK_AT_SAVERS: Duration = Duration::from_millis(20);
/// The longest waits for a log that is slow to take the program's last output.
const DRAIN_BEFORE_START: Duration = Duration::from_millis(200);
const DRAIN_BEFORE_EXIT: Duration = Duration::from_secs(5);
/// For the program's last report to leave.
const LAST_REPORT: Duration = Duration::from_millis(50);

struct Supervisor {
    args: Args,
    surroundings: Surroundings,
    watch: Arc<Watch>,
    conduct: Conduct,
    attempt: Attempt,
    newcomers: Vec<Newcomer>,
    /// Why there is no connection to the operator, if there is none.
    link_trouble: Option<String>,
    last_sent: Duration,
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
    savers: Option<Savers>,
}

pub async fn supervise(args: Args) -> anyhow::Result<ExitCode> {
    let home = crate::home()?;
    processes::adopt_orphans().context("cannot adopt orphans")?;
    let mut signals = catch_signals().context("cannot catch signals")?;
    let mut notes = notes::listen(&home).with_context(|| format!("cannot listen in {}", home.display()))?;
    let watch = Watch::start(args.hide_exceptions).context("cannot watch for progress")?;
    let save_timeout = args.save_timeout.map(|seconds| Duration::from_secs(seconds.into()));
    let mut supervisor = Supervisor {
        conduct: Conduct::new(args.in_place, args.epoch, args.attempt).with_save_timeout(save_timeout),
        surroundings: surroundings(&args, home, &watch).await?,
        args,
        watch,
        attempt: Attempt::default(),
        newcomers: Vec::new(),
        link_trouble: None,
        last_sent: Duration::ZERO,
    };
    supervisor.start(supervisor.args.attempt);

    let (reports, unsent) = watch::channel((supervisor.report(), Instant::now()));
    let (heard, mut orders) = mpsc::channel(4);
    tokio::spawn(Link::new(supervisor.args.clone(), unsent, heard).keep_up());
    let mut starting: Option<(i32, LocalBoxFuture<()>)> = None;
    loop {
        let next_look = supervisor.save_if_due().into_iter().chain(supervisor.stop_if_due()).min();
        supervisor.publish(&reports);
        let now = supervisor.watch.now();
        match supervisor.conduct.next(now) {
            Next::Exit => return Ok(supervisor.exit().await),
            Next::Start(attempt) if starting.as_ref().is_some_and(|(known, _)| *known == attempt) => {}
            Next::Start(attempt) => {
                let newcomers = supervisor.newcomers.clone();
                let drained = supervisor.surroundings.output.drained(DRAIN_BEFORE_START);
                let ready = async move {
                    drained.await;
                    lookup::await_newcomers(newcomers).await;
                    program::say(format!("{ATTEMPT_MARK}{attempt}")).await;
                };
                starting = Some((attempt, ready.boxed_local()));
            }
            Next::Wait | Next::Save | Next::Stop => starting = None,
        }
        let pause = next_look.or(supervisor.conduct.next_deadline(now).map(|deadline| deadline - now));
        tokio::select! {
            Some(signal) = signals.next() => supervisor.take_signal(signal),
            Some((note, sender)) = notes.recv() => supervisor.take_note(note, sender),
            Some(order) = orders.recv() => {
                supervisor.link_trouble = order.as_ref().err().cloned();
                if let Ok(order) = order {
                    supervisor.conduct.hear(&order, supervisor.watch.now());
                    supervisor.watch.progress.lock().hear(&order);
                    supervisor.newcomers = order.newcomers;
                }
            }
            Some(()) = OptionFuture::from(starting.as_mut().map(|(_, ready)| ready)) => {
                if let Some((attempt, _)) = starting.take() {
                    program::clear_termination_message(&supervisor.args);
                    supervisor.start(attempt);
                }
            }
            () = sleep(pause.unwrap_or(TICK).min(TICK)) => {}
        }
    }
}

/// Both the program's output and its posts go to the watch.
async fn surroundings(
    args: &Args,
    home: std::path::PathBuf,
    watch: &Arc<Watch>,
) -> anyhow::Result<Surroundings> {
    let pattern = args.progress_pattern.as_deref().map(regex::bytes::Regex::new).transpose()?;
    let (of_output, of_posts) = (watch.clone(), watch.clone());
    let output =
        Output::relay(pattern, move |evidence| of_output.progress.lock().advance(evidence, of_output.now()))
            .context("cannot pass the program's output on")?;
    let serving =
        trainer::serve(&home, move |status| of_posts.progress.lock().post(status, of_posts.now())).await;
    if let Err(error) = &serving {
        program::say(format!("training-supervisor: the program cannot report its progress: {error}")).await;
    }
    Ok(Surroundings { home, output, variables: serving.unwrap_or_default() })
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
        self.watch.stacks.clear();
        self.watch.progress.lock().begin(attempt > 0 || self.args.epoch > 0, self.watch.now());
        match program::start(&self.args, &self.surroundings, attempt) {
            Ok(pid) => self.attempt.command_pid = Some(pid),
            Err(failure) => {
                let code = failure.exit_code;
                self.fail((failure, self.watch.now()));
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
                self.conduct.terminate(self.watch.now());
                // The ranks get theirs when the other pods' do.
                if self.args.save_timeout.is_some() {
                    return;
                }
            }
            return self.attempt.command_pid.into_iter().for_each(|pid| processes::signal(pid, signal));
        }
        while let Some((pid, code)) = processes::reap() {
            self.attempt.warm.remove(&pid);
            if self.attempt.command_pid.take_if(|command| *command == pid).is_some() {
                if code != 0 {
                    self.fail(self.attempt.ranks.failure_of_command(code, self.watch.now()));
                }
                self.conduct.command_ended(code);
            }
        }
    }

    fn take_note(&mut self, note: Note, sender: UnixStream) {
        let (ranks, now) = (&mut self.attempt.ranks, self.watch.now());
        match note {
            Note::RankStarted { pid, mut rank } => {
                rank.is_fatal &= !self.args.launcher_restarts;
                ranks.started(pid, rank);
                self.watch.stacks.number(pid, rank.number);
            }
            Note::Raised { pid, is_command, brief, whole } => {
                ranks.raised(pid, is_command, &brief, &whole, now)
            }
            Note::Ended { pid, exit_code } => {
                self.attempt.held.extend(ranks.ended(pid, exit_code, now).then_some(sender))
            }
            Note::Warm { pid } => _ = self.attempt.warm.insert(pid),
            Note::Python { pid } => self.watch.stacks.add(pid),
            Note::WantsStacks => {
                let watch = self.watch.clone();
                tokio::task::spawn_blocking(move || {
                    serde_json::to_writer(std::io::BufWriter::new(sender), &watch.stacks.sample())
                });
            }
        }
        self.fail_if_lost();
    }

    /// Returns the time until processes that are saving should be looked at again.
    fn save_if_due(&mut self) -> Option<Duration> {
        let (Attempt { savers, ranks, warm, .. }, now) = (&mut self.attempt, self.watch.now());
        if self.conduct.next(now) == Next::Save {
            self.conduct.asked_to_save(now);
            self.watch.progress.lock().end();
            *savers = Some(Savers::ask(self.args.save_signal, ranks.pids(), warm));
        }
        if savers.take_if(Savers::have_ended).is_some() {
            self.conduct.saved();
        }
        savers.as_ref().map(|_| LOOK_AT_SAVERS)
    }

    /// Returns the time until processes that are ending should be looked at again.
    fn stop_if_due(&mut self) -> Option<Duration> {
        let (now, mut next_look) = (self.watch.now(), None);
        if self.conduct.next(now) == Next::Stop {
            if self.conduct.is_undisturbed() {
                // A launcher looks at its ranks only now and then, and one of them may be the cause.
                processes::unnoticed_exits()
                    .for_each(|(pid, code)| _ = self.attempt.ranks.ended(pid, code, now));
                self.fail_if_lost();
                self.take_signal(Signal::Child);
            }
            self.conduct.stopping(now);
            let Attempt { sweep, ranks, warm, .. } = &mut self.attempt;
            next_look = sweep.get_or_insert_with(|| Sweep::new(ranks.launcher_pids())).advance(warm);
            if next_look.is_none() {
                self.conduct.stopped(self.args.port.is_some_and(port::lingers));
            }
        }
        if !self.attempt.held.is_empty() && !self.conduct.holds_launcher(now) {
            self.attempt.held.clear();
            self.attempt.ranks.launcher_was_told();
        }
        next_look
    }

    fn report(&self) -> Report {
        let (mut progress, now) = (self.watch.progress.lock(), self.watch.now());
        if self.conduct.is_attempt_lost() {
            progress.end();
        }
        Report { pulse: Some(Box::new(progress.pulse(now))), ..self.conduct.report(now) }
    }

    /// Changes go at once, and mere progress now and then.
    fn publish(&mut self, reports: &watch::Sender<Dated>) {
        let (report, now) = (self.report(), self.watch.now());
        let is_examined = report.pulse.as_ref().is_some_and(|pulse| pulse.examination.is_some());
        let has_more = is_examined || self.watch.progress.lock().last_progress() > self.last_sent;
        let is_due = has_more && now >= self.last_sent + Duration::from_secs(PULSE_SECONDS);
        if reports.send_if_modified(|known| {
            let is_news = report.is_news_after(&known.0);
            *known = (report, Instant::now());
            is_news || is_due
        }) {
            self.last_sent = now;
        }
    }

    async fn exit(&self) -> ExitCode {
        self.surroundings.output.drained(DRAIN_BEFORE_EXIT).await;
        if self.report().pulse.is_some_and(|pulse| pulse.trainer.is_some()) {
            sleep(LAST_REPORT).await;
        }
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
