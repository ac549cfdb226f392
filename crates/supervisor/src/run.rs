//! The supervisor's loop: it gathers what happens, and does what `Conduct` says.

use std::collections::HashSet;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use futures::StreamExt;
use futures::future::{FutureExt, LocalBoxFuture, OptionFuture};
use rustix::process::Signal;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use training_api::supervision::{ATTEMPT_MARK, OnDivergence, Order, PULSE_SECONDS, Pulse, Report, SaveState};

use crate::attempt::Attempt;
use crate::causes::Circumstances;
use crate::fence::{Fence, FenceState};
use crate::link::{Dated, Link};
use crate::output::Output;
use crate::program::{self, Surroundings, remark};
use crate::signals::{self, Arrival};
use crate::snapshots::{self, Snapshots};
use crate::transcript::Transcript;
use crate::watch::Watch;
use crate::{Args, Conduct, Next, TERMINATED, code, lookup, notes, port, processes, trainer};

/// How often the signs of progress are looked at.
const TICK: Duration = Duration::from_secs(1);
/// Shorter than torchrun's poll, so that we stop a shell around it before that runs its next command.
const LOOK_AT_SAVERS: Duration = Duration::from_millis(20);
/// The longest waits for a log that is slow to take the program's last output.
const DRAIN_BEFORE_START: Duration = Duration::from_millis(200);
const DRAIN_AFTER_SIGTERM: Duration = Duration::from_secs(5);
/// For the last report to leave, and for the operator to read the log of a failed save before the pod goes.
const LAST_REPORT: Duration = Duration::from_millis(50);
const AFTER_FAILED_SAVE: Duration = Duration::from_secs(2);
/// A short program may have ended before its supervisor has connected.
const LAST_CONNECT: Duration = Duration::from_secs(2);
/// For a volume that is slow to take the program's last lines.
const LAST_LINES: Duration = Duration::from_secs(2);
const WAIT_FOR_OTHER_PODS: Duration = Duration::from_secs(30);
const LONGEST_DISCARD: Duration = Duration::from_secs(60);
const SUPERSEDED: &str = "another pod has taken this one's place, so its program ends";
const MAX_REMARKS: usize = 32;

struct Supervisor {
    args: Arc<Args>,
    surroundings: Surroundings,
    watch: Arc<Watch>,
    conduct: Conduct,
    attempt: Attempt,
    /// The version of the job's code that is in place.
    code: String,
    fence: Option<Fence>,
    /// The program has had SIGSTOP, since neither the operator nor the fence can say that it may go on.
    is_paused: bool,
    /// Why there is no connection to the operator, if there is none.
    link_trouble: Option<String>,
    last_order: Order,
    last_sent: Duration,
    /// Each remark goes into the log only once.
    remarks_made: HashSet<String>,
}

pub async fn supervise(args: Args) -> anyhow::Result<ExitCode> {
    let (args, home) = (Arc::new(args), crate::home()?);
    processes::adopt_orphans().context("cannot adopt orphans")?;
    let mut signals = signals::catch().context("cannot catch signals")?;
    let mut notes = notes::listen(&home).with_context(|| format!("cannot listen in {}", home.display()))?;
    let fence = OptionFuture::from(
        (!args.fence.is_empty())
            .then(|| Fence::raise(&args.fence, &args.job_uid, &args.fence_as, (args.epoch, args.attempt))),
    );
    let fence = fence.await.transpose().context("cannot watch the fence")?;
    if fence.as_ref().is_some_and(|fence| fence.standing() == FenceState::Superseded) {
        remark(SUPERSEDED).await;
        return Ok(ExitCode::from(TERMINATED as u8));
    }
    let watch =
        Watch::start(pattern(&args).await, args.hide_exceptions).context("cannot watch for progress")?;
    let save_timeout = args.save_timeout.map(|seconds| Duration::from_secs(seconds.into()));
    let surroundings = surroundings(&args, home, &watch).await?;
    let mut supervisor = Supervisor {
        conduct: Conduct::new(args.in_place, args.epoch, args.attempt).with_save_timeout(save_timeout),
        attempt: Attempt::new(
            args.clone(),
            watch.clone(),
            surroundings.output.clone(),
            None,
            Snapshots::default(),
        ),
        surroundings,
        code: args.code.clone(),
        args,
        watch,
        fence,
        is_paused: false,
        link_trouble: Some("it has not answered yet".into()),
        last_order: Order::default(),
        last_sent: Duration::ZERO,
        remarks_made: HashSet::new(),
    };
    supervisor.start(supervisor.args.attempt);

    let (reports, unsent) = watch::channel((supervisor.report(), Instant::now()));
    let (heard, mut orders) = mpsc::channel(4);
    tokio::spawn(Link::new(supervisor.args.clone(), unsent, heard).keep_up());
    let mut starting: Option<(i32, LocalBoxFuture<()>)> = None;
    loop {
        supervisor.heed_fence();
        supervisor.heed_divergence();
        let next_look = supervisor.act();
        supervisor.publish(&reports);
        supervisor.make_remarks().await;
        let now = supervisor.watch.now();
        match supervisor.conduct.next(now) {
            Next::Exit => return Ok(supervisor.exit(&mut signals, &mut orders).await),
            Next::Start(attempt) if starting.as_ref().is_some_and(|(known, _)| *known == attempt) => {}
            Next::Start(attempt) => starting = Some((attempt, supervisor.ready_to_start(attempt))),
            Next::Wait | Next::Save | Next::Stop => starting = None,
        }
        let deadline = supervisor.conduct.next_deadline(now).map_or(TICK, |deadline| deadline - now);
        let Supervisor { attempt, conduct, .. } = &mut supervisor;
        tokio::select! {
            Some(arrival) = signals.recv() => supervisor.take_signal(arrival),
            Some((note, sender)) = notes.recv() => attempt.take_note(note, sender, conduct),
            Some(pid) = attempt.ends.next() => attempt.process_ended(pid),
            Some(order) = orders.recv() => supervisor.take_order(order),
            Some(()) = OptionFuture::from(starting.as_mut().map(|(_, ready)| ready)) => {
                if let Some((attempt, _)) = starting.take()
                    && supervisor.put_code_in_place()
                {
                    program::clear_termination_message(&supervisor.args);
                    supervisor.start(attempt);
                }
            }
            () = sleep(next_look.min(deadline).min(TICK)) => {}
        }
    }
}

/// An invalid pattern is logged and ignored. The webhook refuses one, but may have been off.
async fn pattern(args: &Args) -> Option<regex::bytes::Regex> {
    let compiled = regex::bytes::Regex::new(args.progress_pattern.as_deref()?);
    if let Err(error) = &compiled {
        remark(&format!("any output counts as progress, because the progressPattern is unusable: {error}"))
            .await;
    }
    compiled.ok()
}

/// Sets up the relay of output and the server for posts, which both feed the watch for progress.
async fn surroundings(
    args: &Args,
    home: std::path::PathBuf,
    watch: &Arc<Watch>,
) -> anyhow::Result<Surroundings> {
    let (transcript, observed) =
        (Transcript::start(args, &home).context("cannot keep the output")?, watch.clone());
    let output = Output::relay(move || observed.observer(), transcript)
        .context("cannot pass the program's output on")?;
    let watch = watch.clone();
    let serving = trainer::serve(&home, move |status| watch.progress.lock().post(status, watch.now())).await;
    if let Err(error) = &serving {
        remark(&format!("the program cannot report its progress: {error}")).await;
    }
    Ok(Surroundings { home, output, variables: serving.unwrap_or_default() })
}

impl Supervisor {
    fn ready_to_start(&self, attempt: i32) -> LocalBoxFuture<'static, ()> {
        let (newcomers, output) = (self.last_order.newcomers.clone(), self.surroundings.output.clone());
        let ready = async move {
            let _ = timeout(DRAIN_BEFORE_START, output.drained()).await;
            lookup::await_newcomers(newcomers).await;
            program::say(format!("{ATTEMPT_MARK}{attempt}")).await;
        };
        ready.boxed_local()
    }

    /// Without the right code the supervisor exits, and a new pod comes that has it.
    fn put_code_in_place(&mut self) -> bool {
        let wanted = &self.last_order.code;
        if *wanted != self.code
            && let Err(error) = code::apply(&self.surroundings.home, wanted)
        {
            self.attempt
                .remarks
                .push(format!("this pod makes way for one with the job's code, since {error:#}"));
            self.conduct.terminate(self.watch.now());
            return false;
        }
        self.code.clone_from(wanted);
        true
    }

    fn start(&mut self, attempt: i32) {
        let output = self.surroundings.output.clone();
        output.end_attempt();
        output.transcript.begin_attempt(attempt);
        self.conduct.started(attempt);
        self.fence.iter().for_each(|fence| fence.move_to((self.args.epoch, attempt)));
        self.watch.begin_attempt(attempt > 0 || self.args.epoch > 0);
        let snapshots = Snapshots::begin(&self.args.snapshots);
        let started = program::start(&self.args, &self.surroundings, attempt);
        self.attempt = Attempt::new(
            self.args.clone(),
            self.watch.clone(),
            output,
            started.as_ref().ok().copied(),
            snapshots,
        );
        if let Err(failure) = started {
            let code = failure.exit_code;
            self.attempt.fail(&mut self.conduct, failure, self.watch.now());
            self.conduct.command_ended(code);
        }
    }

    fn take_signal(&mut self, arrival: Arrival) {
        if arrival.signal == Signal::Child {
            return self.attempt.reap(&mut self.conduct);
        }
        if arrival.is_stop(|pid| self.attempt.has_process(pid)) {
            // Reap first, so that a command which finished just before the signal is not taken as interrupted.
            self.attempt.reap(&mut self.conduct);
            self.conduct.terminate(self.watch.now());
            // With a save to make, the signal is held back until the operator orders all pods to save together.
            if self.args.save_timeout.is_some() {
                return;
            }
        }
        self.attempt.signal_command(arrival.signal);
    }

    fn take_order(&mut self, order: Result<Order, String>) {
        if let Ok(order) = &order {
            self.conduct.hear(order, self.watch.now());
            self.watch.progress.lock().hear(order);
            self.watch.steps.lock().hear(order.profile.as_ref());
            self.watch.profile_if_asked(self.args.hide_exceptions);
            self.last_order = order.clone();
        }
        self.link_trouble = order.err();
    }

    /// A program that was superseded gets no SIGTERM, on which it would save.
    fn heed_fence(&mut self) {
        let Some(fence) = &self.fence else { return };
        let (attempt, standing) = (&mut self.attempt, fence.standing());
        attempt.remarks.extend(
            fence.trouble().map(|why| format!("an attempt that is cut off cannot be stopped: {why}")),
        );
        let must_pause = standing == FenceState::Blind && self.link_trouble.is_some();
        if standing == FenceState::Superseded && self.conduct.has_processes() {
            self.conduct.terminate(self.watch.now());
            attempt.signal_all(Signal::Kill, &mut self.conduct);
            attempt.remarks.push(SUPERSEDED.into());
        } else if must_pause || self.is_paused {
            attempt.signal_all(if must_pause { Signal::Stop } else { Signal::Cont }, &mut self.conduct);
            attempt
                .remarks
                .push("the program is paused while neither the operator nor its volume answers".into());
        }
        self.is_paused = must_pause;
    }

    /// A rank that has diverged is held only while an operator is there to end the job.
    fn heed_divergence(&mut self) {
        match self.last_order.on_divergence {
            OnDivergence::Kill if self.conduct.has_processes() => {
                self.conduct.terminate(self.watch.now());
                self.attempt.signal_all(Signal::Kill, &mut self.conduct);
                self.attempt.remarks.push("training has diverged, so the program ends without saving".into());
            }
            OnDivergence::Hold if self.link_trouble.is_none() => {}
            _ => self.attempt.diverged.clear(),
        }
    }

    /// Moves the processes on as `Conduct` says. Returns the time until they should be looked at again.
    fn act(&mut self) -> Duration {
        let Supervisor { attempt, conduct, .. } = self;
        let now = self.watch.now();
        if conduct.next(now) == Next::Save {
            attempt.ask_to_save(conduct);
        }
        if attempt.has_saved() {
            conduct.saved();
        }
        let mut next_look = if conduct.is_saving() { LOOK_AT_SAVERS } else { TICK };
        if conduct.next(now) == Next::Stop {
            match attempt.stop(conduct) {
                Some(pause) => next_look = pause,
                None => conduct.stopped(self.args.port.is_some_and(port::lingers)),
            }
        }
        let given = Circumstances {
            can_restart_in_place: self.link_trouble.is_none() && conduct.expects_restart(now),
            is_resizable: self.args.launcher_restarts,
            launcher_restarts_made: self.last_order.launcher_restarts,
        };
        let pause = attempt.tend(conduct, given);
        // `tend` may have changed what comes next: the command may have ended, or failed in a pod that is being
        // deleted.
        if conduct.next(now) == Next::Stop && next_look == TICK {
            Duration::ZERO
        } else {
            next_look.min(pause)
        }
    }

    async fn make_remarks(&mut self) {
        for text in std::mem::take(&mut self.attempt.remarks) {
            if self.remarks_made.len() < MAX_REMARKS && self.remarks_made.insert(text.clone()) {
                remark(&text).await;
            }
        }
    }

    fn report(&mut self) -> Report {
        if self.conduct.is_attempt_lost() {
            self.watch.end_attempt();
        } else if !self.conduct.is_undisturbed() {
            // The last steps and the last save must be in the report that tells of the end.
            self.watch.read_steps();
        }
        let now = self.watch.now();
        let pulse = self.watch.progress.lock().pulse(now);
        let pulse = self.watch.steps.lock().add_to(pulse);
        Report {
            pulse: Pulse { snapshot_trouble: self.attempt.snapshots.trouble(&pulse), ..pulse },
            save_failure: self.attempt.save_failure(),
            survived: self.attempt.survived.report(self.link_trouble.is_none(), now),
            ..self.conduct.report(now)
        }
    }

    /// Sends a report at once if the state has changed, and otherwise every few seconds of progress.
    fn publish(&mut self, reports: &watch::Sender<Dated>) {
        let (report, now) = (self.report(), self.watch.now());
        let has_more = self.watch.progress.lock().last_change() > self.last_sent;
        let is_due = (has_more && now >= self.last_sent + Duration::from_secs(PULSE_SECONDS))
            || (now >= self.last_sent + TICK && self.watch.steps.lock().has_urgent_figures());
        if reports.send_if_modified(|known| {
            let is_news = report.is_news_after(&known.0);
            *known = (report, Instant::now());
            is_news || is_due
        }) {
            self.last_sent = now;
            self.watch.steps.lock().mark_reported();
        }
    }

    /// They stay unless the operator confirms that no pod can fail any more.
    async fn discard_snapshots(&mut self, orders: &mut mpsc::Receiver<Result<Order, String>>) {
        let Some(folder) = self.args.snapshots.folder() else { return };
        let confirmation = async {
            while !self.last_order.all_finished && self.link_trouble.is_none() {
                let Some(order) = orders.recv().await else { return };
                self.take_order(order);
            }
        };
        let _ = timeout(WAIT_FOR_OTHER_PODS, confirmation).await;
        if self.last_order.all_finished {
            let _ =
                timeout(LONGEST_DISCARD, tokio::task::spawn_blocking(move || snapshots::discard(&folder)))
                    .await;
        }
    }

    async fn exit(
        &mut self,
        signals: &mut mpsc::Receiver<Arrival>,
        orders: &mut mpsc::Receiver<Result<Order, String>>,
    ) -> ExitCode {
        let report = self.report();
        // Without a supervisor, an unread log would block the program until the stop signal. So wait as long for it to
        // drain.
        let patience = async {
            let mut is_told = report.is_terminating;
            while !is_told {
                is_told =
                    signals.recv().await.is_none_or(|it| it.is_stop(|pid| self.attempt.has_process(pid)));
            }
            sleep(DRAIN_AFTER_SIGTERM).await;
        };
        tokio::select! {
            () = self.surroundings.output.drained() => {}
            () = patience => {}
        }
        self.surroundings.output.end_attempt();
        let _ = timeout(LAST_LINES, self.surroundings.output.transcript.written()).await;
        if !report.survived.is_empty() && self.link_trouble.is_some() {
            let _ =
                timeout(LAST_CONNECT, async { while orders.recv().await.is_some_and(|it| it.is_err()) {} })
                    .await;
        }
        if self.link_trouble.is_none()
            && (!report.save_failure.is_empty() || report.save == Some(SaveState::TimedOut))
        {
            sleep(AFTER_FAILED_SAVE).await;
        } else if !report.survived.is_empty()
            || report.pulse.trainer.is_some()
            || report.pulse.steps.is_some()
        {
            sleep(LAST_REPORT).await;
        }
        let (code, failure) = self.conduct.exit_status();
        if code == 0 && self.attempt.snapshots.were_taken() {
            self.discard_snapshots(orders).await;
        }
        if let Some(failure) = failure {
            program::leave_termination_message(
                &self.args,
                &failure.termination_message(self.conduct.attempt()),
            );
            if let Some(trouble) =
                self.link_trouble.as_ref().filter(|_| self.args.in_place && !report.is_terminating)
            {
                remark(&format!(
                    "no restart in place without the operator at {}: {trouble}",
                    self.args.operator
                ))
                .await;
            }
        }
        ExitCode::from(code as u8)
    }
}
