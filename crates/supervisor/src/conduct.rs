//! What a supervisor does next, as a pure function of what it has seen and heard. Times count from its start.

use std::time::Duration;

use training_api::supervision::{Cause, Order, Phase, ProcessFailure, Report, SaveState, Step};

use crate::{TERMINATED, WAIT_FOR_CAUSE};

/// After this long without a word from an operator, the supervisor acts as if there were none.
const PATIENCE: Duration = Duration::from_secs(60);
/// A pod that is told to stop waits this long for the order to save, so that all ranks get their signal together.
const WAIT_FOR_PEERS: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Wait,
    /// Signal the ranks, and call [`Conduct::asked_to_save`]. Call [`Conduct::saved`] when they have ended.
    Save,
    /// End every process of the attempt, and then call [`Conduct::stopped`].
    Stop,
    /// Start this attempt, and call [`Conduct::started`].
    Start(i32),
    Exit,
}

/// Whether the attempt's processes run, are being stopped, or have gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Processes {
    Running,
    Stopping,
    Gone { port_lingers: bool },
}

/// How the attempt ended. An attempt that we or the kubelet stopped has not failed.
#[derive(Clone, Debug)]
enum AttemptEnd {
    /// The command still runs, or we ended it ourselves.
    Open,
    Finished,
    Failed {
        failure: ProcessFailure,
        at: Duration,
    },
    /// The command exited with this code after it was told to save or to stop.
    Interrupted(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Save {
    NotAsked,
    Asked { deadline: Duration },
    TimedOut,
}

/// The operator's latest orders, merged.
#[derive(Clone, Copy, Debug)]
struct Orders {
    attempt: i32,
    step: Step,
    /// The attempt whose ranks are to save.
    save: Option<i32>,
    /// The job has begun a later epoch, in other pods.
    is_left_behind: bool,
    heard_at: Duration,
}

#[derive(Clone, Debug)]
pub struct Conduct {
    is_in_place: bool,
    epoch: i32,
    /// Absent if the ranks are not to save.
    save_timeout: Option<Duration>,
    orders: Orders,
    /// When the kubelet told the container to stop.
    terminated_at: Option<Duration>,
    attempt: i32,
    processes: Processes,
    outcome: AttemptEnd,
    save: Save,
}

impl Conduct {
    /// For a supervisor that has just started its first attempt.
    pub fn new(is_in_place: bool, epoch: i32, attempt: i32) -> Conduct {
        Conduct {
            is_in_place,
            epoch,
            save_timeout: None,
            orders: Orders {
                attempt,
                step: Step::Run,
                save: None,
                is_left_behind: false,
                heard_at: Duration::ZERO,
            },
            terminated_at: None,
            attempt,
            processes: Processes::Running,
            outcome: AttemptEnd::Open,
            save: Save::NotAsked,
        }
    }

    pub fn with_save_timeout(self, save_timeout: Option<Duration>) -> Conduct {
        Conduct { save_timeout, ..self }
    }

    pub fn attempt(&self) -> i32 {
        self.attempt
    }

    /// Orders may be repeated, and an operator that is being replaced may send an old one.
    pub fn hear(&mut self, order: &Order, now: Duration) {
        let known = &mut self.orders;
        (known.heard_at, known.is_left_behind) = (now, order.epoch > self.epoch);
        let savers = order.save.filter(|savers| savers.epoch == self.epoch && self.save_timeout.is_some());
        known.save = savers.map(|savers| savers.attempt);
        let counts = match order.step {
            Step::Unknown => false,
            Step::Leave => true,
            Step::Prepare if known.step == Step::Run => order.attempt > known.attempt,
            Step::Prepare | Step::Run => order.attempt >= known.attempt,
        };
        if self.is_in_place && order.epoch == self.epoch && counts {
            (known.attempt, known.step) = (order.attempt.max(self.attempt), order.step);
        }
    }

    /// Records why the attempt fails. A better account may replace it.
    pub fn fail(&mut self, failure: ProcessFailure, at: Duration) {
        if self.is_undisturbed() {
            self.outcome = AttemptEnd::Failed { failure, at };
        }
    }

    /// The launcher has started its ranks again, because no operator did in time.
    pub fn recovered(&mut self) {
        if self.is_undisturbed() {
            self.outcome = AttemptEnd::Open;
        }
    }

    pub fn has_processes(&self) -> bool {
        !matches!(self.processes, Processes::Gone { .. })
    }

    pub fn is_undisturbed(&self) -> bool {
        self.processes == Processes::Running && self.terminated_at.is_none() && self.save == Save::NotAsked
    }

    /// Whether the program has failed, or has been told to end.
    pub fn is_attempt_lost(&self) -> bool {
        match self.outcome {
            AttemptEnd::Open => !self.is_undisturbed(),
            AttemptEnd::Finished => false,
            AttemptEnd::Failed { .. } | AttemptEnd::Interrupted(_) => true,
        }
    }

    /// If the command has failed, [`Conduct::fail`] comes first.
    pub fn command_ended(&mut self, code: i32) {
        if self.processes == Processes::Running {
            if matches!(self.outcome, AttemptEnd::Open) {
                let has_finished = code == 0 && self.is_undisturbed();
                self.outcome =
                    if has_finished { AttemptEnd::Finished } else { AttemptEnd::Interrupted(code) };
            }
            self.processes = Processes::Stopping;
        }
    }

    pub fn terminate(&mut self, now: Duration) {
        self.terminated_at.get_or_insert(now);
    }

    pub fn asked_to_save(&mut self, now: Duration) {
        self.save = Save::Asked { deadline: now + self.save_timeout.unwrap_or_default() };
    }

    pub fn saved(&mut self) {
        if self.processes == Processes::Running {
            self.processes = Processes::Stopping;
        }
    }

    pub fn stopping(&mut self, now: Duration) {
        if self.is_saving() && self.is_save_overdue(now) {
            self.save = Save::TimedOut;
        }
        self.processes = Processes::Stopping;
    }

    pub fn stopped(&mut self, port_lingers: bool) {
        self.processes = Processes::Gone { port_lingers };
    }

    pub fn started(&mut self, attempt: i32) {
        (self.orders.attempt, self.orders.step) = (attempt, Step::Run);
        (self.attempt, self.processes) = (attempt, Processes::Running);
        (self.outcome, self.save) = (AttemptEnd::Open, Save::NotAsked);
    }

    fn failure(&self) -> Option<(&ProcessFailure, Duration)> {
        if let AttemptEnd::Failed { failure, at } = &self.outcome { Some((failure, *at)) } else { None }
    }

    pub fn is_saving(&self) -> bool {
        self.save != Save::NotAsked && self.processes == Processes::Running
    }

    fn is_save_overdue(&self, now: Duration) -> bool {
        matches!(self.save, Save::Asked { deadline } if now >= deadline)
    }

    fn is_superseded(&self) -> bool {
        self.orders.attempt > self.attempt
    }

    fn has_operator(&self, now: Duration) -> bool {
        now < self.orders.heard_at + PATIENCE
    }

    /// Whether an operator is there to restart the program in place.
    pub fn expects_restart(&self, now: Duration) -> bool {
        self.is_in_place && self.orders.step != Step::Leave && self.has_operator(now)
    }

    /// A rank that only lost a peer must not end before the one that it lost, or it would take the blame.
    fn awaits_cause(&self, now: Duration) -> bool {
        let is_recent =
            |(failure, at): (&ProcessFailure, _)| failure.cause.may_be_symptom() && now < at + WAIT_FOR_CAUSE;
        self.failure().is_some_and(is_recent) && self.orders.step != Step::Leave
    }

    /// Whether to keep a launcher from seeing that a rank has failed, for it would kill the others.
    pub fn holds_launcher(&self, now: Duration) -> bool {
        let has_failed = self.is_undisturbed() && self.failure().is_some();
        self.is_saving() || (has_failed && (self.expects_restart(now) || self.awaits_cause(now)))
    }

    pub fn next(&self, now: Duration) -> Next {
        match self.processes {
            Processes::Running if self.save == Save::NotAsked => self.next_while_training(now),
            Processes::Running => self.next_while_saving(now),
            Processes::Stopping => Next::Stop,
            Processes::Gone { .. } => self.next_without_processes(now),
        }
    }

    fn next_while_training(&self, now: Duration) -> Next {
        let is_ordered = self.orders.save == Some(self.attempt);
        if self.is_superseded() && self.terminated_at.is_none() {
            return Next::Stop;
        }
        // Without a save to make, a pod that is being deleted keeps its grace period.
        if self.save_timeout.is_none() || !(is_ordered || self.terminated_at.is_some()) {
            return Next::Wait;
        }
        // After a crash the ranks cannot save together.
        if self.failure().is_some() || self.is_superseded() || (self.orders.is_left_behind && !is_ordered) {
            return Next::Stop;
        }
        let awaits_order = !is_ordered && self.terminated_at.is_some_and(|told| now < told + WAIT_FOR_PEERS);
        if awaits_order { Next::Wait } else { Next::Save }
    }

    fn next_while_saving(&self, now: Duration) -> Next {
        let must_make_way = self.is_superseded() && self.terminated_at.is_none();
        if must_make_way || self.is_save_overdue(now) { Next::Stop } else { Next::Wait }
    }

    fn next_without_processes(&self, now: Duration) -> Next {
        if self.terminated_at.is_some() {
            return Next::Exit;
        }
        if self.is_superseded() && self.orders.step == Step::Run {
            return Next::Start(self.orders.attempt);
        }
        // After a save the container stays until its pod is deleted. If it exited, the kubelet might restart it, or the
        // job fail.
        let awaits_removal = self.orders.save == Some(self.attempt)
            && self.has_operator(now)
            && !matches!(self.outcome, AttemptEnd::Finished);
        if awaits_removal || self.expects_restart(now) || self.awaits_cause(now) {
            Next::Wait
        } else {
            Next::Exit
        }
    }

    /// The next time at which [`Conduct::next`] or [`Conduct::holds_launcher`] may change by itself.
    pub fn next_deadline(&self, now: Duration) -> Option<Duration> {
        let ends = [
            Some(self.orders.heard_at + PATIENCE),
            self.failure().map(|(_, at)| at + WAIT_FOR_CAUSE),
            self.save_timeout.and(self.terminated_at).map(|told| told + WAIT_FOR_PEERS),
            if let Save::Asked { deadline } = self.save { Some(deadline) } else { None },
        ];
        ends.into_iter().flatten().filter(|end| *end > now).min()
    }

    pub fn report(&self, now: Duration) -> Report {
        let phase = match (self.processes, &self.outcome) {
            (Processes::Running | Processes::Stopping, _) => Phase::Running,
            (Processes::Gone { .. }, AttemptEnd::Finished) if self.is_in_place => Phase::Finished,
            (Processes::Gone { .. }, _) => Phase::Stopped,
        };
        let age = self.failure().map(|(_, at)| now.saturating_sub(at)).unwrap_or_default();
        Report {
            attempt: self.attempt,
            heard: self.orders.attempt,
            phase,
            failure: self.failure().map(|(failure, _)| failure.clone()),
            failure_age_millis: age.as_millis().try_into().unwrap_or(u32::MAX),
            port_lingers: self.processes == Processes::Gone { port_lingers: true },
            save: self.save_timeout.map(|_| match self.save {
                Save::NotAsked => SaveState::NotAsked,
                Save::Asked { .. } => SaveState::Asked,
                Save::TimedOut => SaveState::TimedOut,
            }),
            is_terminating: self.terminated_at.is_some(),
            ..Report::default()
        }
    }

    /// The container's exit code, and the failure for its termination message.
    pub fn exit_status(&self) -> (i32, Option<ProcessFailure>) {
        let cause = match self.outcome {
            AttemptEnd::Failed { ref failure, .. } => return (failure.exit_code, Some(failure.clone())),
            // If the job has begun a later attempt, this one's exit 0 must not make the job succeed.
            _ if self.is_superseded() => Cause::Stopped,
            AttemptEnd::Finished => return (0, None),
            // Neither must an exit 0 that answers a signal to save or to stop.
            _ if self.save != Save::NotAsked => Cause::Interrupted,
            AttemptEnd::Interrupted(0) => Cause::Interrupted,
            AttemptEnd::Interrupted(code) => return (code, None),
            AttemptEnd::Open => Cause::Stopped,
        };
        (TERMINATED, Some(ProcessFailure { cause, exit_code: TERMINATED, ..ProcessFailure::default() }))
    }
}

#[cfg(test)]
mod tests;
