//! What a supervisor does next, as a pure function of what it has seen and heard. Times count from its start.

use std::time::Duration;

use training_api::supervision::{
    Cause, Order, Phase, ProcessFailure, Report, SaveState, Step, WAIT_FOR_CAUSE_SECONDS,
};

use crate::TERMINATED;

/// After this long without a word from an operator, the supervisor acts as if there were none.
const PATIENCE: Duration = Duration::from_secs(60);
const WAIT_FOR_CAUSE: Duration = Duration::from_secs(WAIT_FOR_CAUSE_SECONDS);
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Processes {
    Running,
    Stopping,
    Gone,
}

#[derive(Clone, Debug)]
pub struct Conduct {
    is_in_place: bool,
    epoch: i32,
    attempt: i32,
    /// The attempt and the step of the latest order.
    heard: i32,
    step: Step,
    last_contact: Duration,
    processes: Processes,
    /// The command's exit code, if it ended before we stopped it.
    exit_code: Option<i32>,
    has_finished: bool,
    failure: Option<(ProcessFailure, Duration)>,
    /// When the kubelet told the container to stop.
    terminated_at: Option<Duration>,
    port_lingers: bool,
    /// Absent if the ranks are not to save.
    save_timeout: Option<Duration>,
    /// The attempt whose ranks the latest order asks to save.
    save_order: Option<i32>,
    /// The job has gone on to other pods.
    is_left_behind: bool,
    asked_to_save_at: Option<Duration>,
    has_save_timed_out: bool,
}

impl Conduct {
    /// For a supervisor that has just started its first attempt.
    pub fn new(is_in_place: bool, epoch: i32, attempt: i32) -> Conduct {
        Conduct {
            is_in_place,
            epoch,
            attempt,
            heard: attempt,
            step: Step::Run,
            last_contact: Duration::ZERO,
            processes: Processes::Running,
            exit_code: None,
            has_finished: false,
            failure: None,
            terminated_at: None,
            port_lingers: false,
            save_timeout: None,
            save_order: None,
            is_left_behind: false,
            asked_to_save_at: None,
            has_save_timed_out: false,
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
        self.last_contact = now;
        self.is_left_behind = order.epoch > self.epoch;
        let savers = order.save.filter(|savers| savers.epoch == self.epoch && self.save_timeout.is_some());
        self.save_order = savers.map(|savers| savers.attempt);
        let is_current = order.attempt > self.heard
            || (order.attempt == self.heard && (order.step, self.step) != (Step::Prepare, Step::Run));
        if self.is_in_place && order.epoch == self.epoch && (is_current || order.step == Step::Leave) {
            (self.heard, self.step) = (order.attempt.max(self.attempt), order.step);
        }
    }

    /// The best account so far of why the attempt fails. What we or the kubelet stopped is never a cause.
    pub fn fail(&mut self, failure: ProcessFailure, at: Duration) {
        if self.is_undisturbed() {
            self.failure = Some((failure, at));
        }
    }

    pub fn is_undisturbed(&self) -> bool {
        self.processes == Processes::Running
            && self.terminated_at.is_none()
            && self.asked_to_save_at.is_none()
    }

    /// Whether the program has failed, or has been told to end.
    pub fn is_attempt_lost(&self) -> bool {
        self.failure.is_some() || !(self.is_undisturbed() || self.has_finished)
    }

    pub fn command_ended(&mut self, code: i32) {
        if self.processes == Processes::Running {
            self.has_finished = code == 0 && self.is_undisturbed();
            // A shell may make up for a rank's failure, unless the operator has heard of it.
            self.failure.take_if(|_| self.has_finished && !self.is_in_place);
            (self.exit_code, self.processes) = (Some(code), Processes::Stopping);
        }
    }

    pub fn terminate(&mut self, now: Duration) {
        self.terminated_at.get_or_insert(now);
    }

    pub fn asked_to_save(&mut self, now: Duration) {
        self.asked_to_save_at = Some(now);
    }

    pub fn saved(&mut self) {
        if self.processes == Processes::Running {
            self.processes = Processes::Stopping;
        }
    }

    pub fn stopping(&mut self, now: Duration) {
        self.has_save_timed_out |= self.processes == Processes::Running && self.is_save_overdue(now);
        self.processes = Processes::Stopping;
    }

    pub fn stopped(&mut self, port_lingers: bool) {
        (self.processes, self.port_lingers) = (Processes::Gone, port_lingers);
    }

    pub fn started(&mut self, attempt: i32) {
        *self = Conduct {
            last_contact: self.last_contact,
            save_timeout: self.save_timeout,
            save_order: self.save_order,
            ..Conduct::new(self.is_in_place, self.epoch, attempt)
        };
    }

    fn save_deadline(&self) -> Option<Duration> {
        Some(self.asked_to_save_at? + self.save_timeout?)
    }

    fn is_save_overdue(&self, now: Duration) -> bool {
        self.save_deadline().is_some_and(|deadline| now >= deadline)
    }

    /// Were it to exit, the kubelet might start the program again, or the job be failed for that.
    fn awaits_removal(&self, now: Duration) -> bool {
        self.save_order == Some(self.attempt) && now < self.last_contact + PATIENCE
    }

    fn is_alone(&self, now: Duration) -> bool {
        !self.is_in_place || self.step == Step::Leave || now >= self.last_contact + PATIENCE
    }

    /// A rank that only lost a peer must not end before the one that it lost, or it would take the blame.
    fn awaits_cause(&self, now: Duration) -> bool {
        let is_recent = |(failure, at): &(ProcessFailure, Duration)| {
            failure.cause.may_be_symptom() && now < *at + WAIT_FOR_CAUSE
        };
        self.failure.as_ref().is_some_and(is_recent) && self.step != Step::Leave
    }

    /// Whether to keep a launcher from seeing that a rank has failed, for it would kill the others.
    pub fn holds_launcher(&self, now: Duration) -> bool {
        let is_saving = self.asked_to_save_at.is_some() && self.processes == Processes::Running;
        is_saving
            || (self.is_undisturbed()
                && self.failure.is_some()
                && (!self.is_alone(now) || self.awaits_cause(now)))
    }

    pub fn next(&self, now: Duration) -> Next {
        let is_superseded = self.heard > self.attempt;
        match self.processes {
            Processes::Running => self.next_while_running(now),
            Processes::Stopping => Next::Stop,
            Processes::Gone if self.terminated_at.is_some() => Next::Exit,
            Processes::Gone if is_superseded && self.step == Step::Run => Next::Start(self.heard),
            Processes::Gone if self.awaits_removal(now) && !self.has_finished => Next::Wait,
            Processes::Gone if self.is_alone(now) && !self.awaits_cause(now) => Next::Exit,
            Processes::Gone => Next::Wait,
        }
    }

    fn next_while_running(&self, now: Duration) -> Next {
        let is_superseded = self.heard > self.attempt;
        let is_ordered = self.save_order == Some(self.attempt);
        // After a crash the ranks cannot save together.
        let has_crashed = self.failure.is_some() || is_superseded || (self.is_left_behind && !is_ordered);
        match self.terminated_at {
            _ if self.is_save_overdue(now) => Next::Stop,
            None if is_superseded => Next::Stop,
            // A pod that is being deleted keeps its grace period.
            _ if self.asked_to_save_at.is_some() || self.save_timeout.is_none() => Next::Wait,
            None if !is_ordered => Next::Wait,
            _ if has_crashed => Next::Stop,
            Some(told) if !is_ordered && now < told + WAIT_FOR_PEERS => Next::Wait,
            _ => Next::Save,
        }
    }

    /// The next time at which [`Conduct::next`] or [`Conduct::holds_launcher`] may change by itself.
    pub fn next_deadline(&self, now: Duration) -> Option<Duration> {
        let ends = [
            Some(self.last_contact + PATIENCE),
            self.failure.as_ref().map(|(_, at)| *at + WAIT_FOR_CAUSE),
            self.save_timeout.and(self.terminated_at).map(|told| told + WAIT_FOR_PEERS),
            self.save_deadline(),
        ];
        ends.into_iter().flatten().filter(|end| *end > now).min()
    }

    pub fn report(&self, now: Duration) -> Report {
        let phase = match self.processes {
            Processes::Running | Processes::Stopping => Phase::Running,
            Processes::Gone if self.has_finished && self.failure.is_none() && self.is_in_place => {
                Phase::Finished
            }
            Processes::Gone => Phase::Stopped,
        };
        let age = self.failure.as_ref().map(|(_, at)| now.saturating_sub(*at)).unwrap_or_default();
        Report {
            attempt: self.attempt,
            heard: self.heard,
            phase,
            failure: self.failure.as_ref().map(|(failure, _)| failure.clone()),
            failure_age_millis: age.as_millis().try_into().unwrap_or(u32::MAX),
            port_lingers: self.port_lingers,
            pulse: None,
            save: self.save_timeout.map(|_| match self.asked_to_save_at {
                None => SaveState::NotAsked,
                Some(_) if self.has_save_timed_out => SaveState::TimedOut,
                Some(_) => SaveState::Asked,
            }),
            is_terminating: self.terminated_at.is_some(),
        }
    }

    /// The container's exit code, and the failure for its termination message.
    pub fn outcome(&self) -> (i32, Option<ProcessFailure>) {
        let cause = match (&self.failure, self.exit_code) {
            (Some((failure, _)), _) => return (failure.exit_code, Some(failure.clone())),
            // The work of an attempt that the job has left behind is no success.
            _ if self.heard != self.attempt => Cause::Stopped,
            // Nor is an exit 0 on our signal.
            _ if self.asked_to_save_at.is_some() => Cause::Interrupted,
            (None, Some(code)) => return (code, None),
            (None, None) => Cause::Stopped,
        };
        (
            TERMINATED,
            Some(ProcessFailure { cause, rank: None, exit_code: TERMINATED, exception: String::new() }),
        )
    }
}

#[cfg(test)]
mod tests;
