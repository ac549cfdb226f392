//! What a supervisor does next, as a pure function of what it has seen and heard. Times count from its start.

use std::time::Duration;

use training_api::supervision::{Cause, Order, Phase, ProcessFailure, Report, Step, WAIT_FOR_CAUSE_SECONDS};

use crate::TERMINATED;

/// After this long without a word from an operator, the supervisor acts as if there were none.
const PATIENCE: Duration = Duration::from_secs(60);
const WAIT_FOR_CAUSE: Duration = Duration::from_secs(WAIT_FOR_CAUSE_SECONDS);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Wait,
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
    is_terminating: bool,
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
            is_terminating: false,
        }
    }

    pub fn attempt(&self) -> i32 {
        self.attempt
    }

    /// Orders may be repeated, and an operator that is being replaced may send an old one.
    pub fn hear(&mut self, order: &Order, now: Duration) {
        self.last_contact = now;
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
        self.processes == Processes::Running && !self.is_terminating
    }

    pub fn command_ended(&mut self, code: i32) {
        if self.processes == Processes::Running {
            self.has_finished = code == 0 && !self.is_terminating;
            // A shell may make up for a rank's failure, unless the operator has heard of it.
            self.failure.take_if(|_| self.has_finished && !self.is_in_place);
            (self.exit_code, self.processes) = (Some(code), Processes::Stopping);
        }
    }

    pub fn terminate(&mut self) {
        self.is_terminating = true;
    }

    pub fn stopping(&mut self) {
        self.processes = Processes::Stopping;
    }

    pub fn stopped(&mut self) {
        self.processes = Processes::Gone;
    }

    pub fn started(&mut self, attempt: i32) {
        *self = Conduct {
            last_contact: self.last_contact,
            ..Conduct::new(self.is_in_place, self.epoch, attempt)
        };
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
        self.is_undisturbed() && self.failure.is_some() && (!self.is_alone(now) || self.awaits_cause(now))
    }

    pub fn next(&self, now: Duration) -> Next {
        let is_superseded = self.heard > self.attempt;
        match self.processes {
            // A pod that is being deleted keeps its grace period.
            Processes::Running if is_superseded && !self.is_terminating => Next::Stop,
            Processes::Running => Next::Wait,
            Processes::Stopping => Next::Stop,
            Processes::Gone if self.is_terminating => Next::Exit,
            Processes::Gone if is_superseded && self.step == Step::Run => Next::Start(self.heard),
            Processes::Gone if self.is_alone(now) && !self.awaits_cause(now) => Next::Exit,
            Processes::Gone => Next::Wait,
        }
    }

    /// The next time at which [`Conduct::next`] or [`Conduct::holds_launcher`] may change by itself.
    pub fn next_deadline(&self, now: Duration) -> Option<Duration> {
        let ends =
            [Some(self.last_contact + PATIENCE), self.failure.as_ref().map(|(_, at)| *at + WAIT_FOR_CAUSE)];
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
            port_lingers: false,
        }
    }

    /// The container's exit code, and the failure for its termination message.
    pub fn outcome(&self) -> (i32, Option<ProcessFailure>) {
        match (&self.failure, self.exit_code) {
            (Some((failure, _)), _) => (failure.exit_code, Some(failure.clone())),
            // The work of an attempt that the job has left behind is no success.
            (None, Some(code)) if self.heard == self.attempt => (code, None),
            (None, _) => {
                let stopped = ProcessFailure {
                    cause: Cause::Stopped,
                    rank: None,
                    exit_code: TERMINATED,
                    exception: String::new(),
                };
                (TERMINATED, Some(stopped))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Duration = Duration::from_secs(1);

    fn order(attempt: i32, step: Step) -> Order {
        Order { epoch: 0, attempt, step, newcomers: Vec::new() }
    }

    fn failure(cause: Cause, exit_code: i32) -> ProcessFailure {
        ProcessFailure { cause, rank: Some(1), exit_code, exception: String::new() }
    }

    fn ended(is_in_place: bool, code: i32, failure: Option<ProcessFailure>) -> Conduct {
        let mut conduct = Conduct::new(is_in_place, 0, 0);
        failure.into_iter().for_each(|failure| conduct.fail(failure, Duration::ZERO));
        conduct.command_ended(code);
        conduct.stopped();
        conduct
    }

    #[test]
    fn only_the_latest_order_counts() {
        use Step::*;
        for (orders, expected) in [
            (vec![order(0, Run)], Next::Wait),
            (vec![order(1, Prepare)], Next::Wait),
            (vec![order(1, Prepare), order(1, Run), order(1, Prepare)], Next::Start(1)),
            (vec![order(2, Prepare), order(1, Run)], Next::Wait),
            (vec![Order { epoch: 1, ..order(1, Run) }], Next::Wait),
            (vec![order(1, Prepare), order(0, Leave)], Next::Exit),
        ] {
            let mut conduct = ended(true, 1, Some(failure(Cause::Error, 42)));
            orders.iter().for_each(|order| conduct.hear(order, NOW));
            assert_eq!(conduct.next(NOW), expected, "{orders:?}");
        }
    }

    #[test]
    fn training_needs_no_operator_and_a_failure_waits_a_bounded_time_for_one() {
        assert_eq!(Conduct::new(true, 0, 0).next(PATIENCE * 100), Next::Wait);
        let conduct = ended(true, 1, Some(failure(Cause::Error, 42)));
        assert_eq!(conduct.next_deadline(WAIT_FOR_CAUSE), Some(PATIENCE));
        assert_eq!((conduct.next(PATIENCE - NOW), conduct.next(PATIENCE)), (Next::Wait, Next::Exit));
        assert_eq!(conduct.outcome().0, 42);
    }

    #[test]
    fn a_victim_ends_after_its_cause_could() {
        let conduct = ended(false, 1, Some(failure(Cause::LostPeer, 1)));
        assert_eq!((conduct.next(NOW), conduct.next(WAIT_FOR_CAUSE)), (Next::Wait, Next::Exit));
        assert_eq!(ended(false, 1, Some(failure(Cause::Error, 1))).next(NOW), Next::Exit);
    }

    #[test]
    fn exit_0_after_a_stop_or_a_signal_is_no_success() {
        let mut stopped = Conduct::new(true, 0, 0);
        stopped.hear(&order(1, Step::Prepare), NOW);
        stopped.stopping();
        let mut signalled = Conduct::new(true, 0, 0);
        signalled.terminate();
        for conduct in [&mut stopped, &mut signalled] {
            conduct.fail(failure(Cause::Signal, 143), NOW);
            conduct.command_ended(0);
            conduct.stopped();
            let report = conduct.report(NOW);
            assert_eq!((report.phase, report.failure), (Phase::Stopped, None));
        }
        assert_eq!(stopped.outcome().0, TERMINATED);
    }

    #[test]
    fn a_success_holds_unless_the_job_has_gone_on_to_another_attempt() {
        for (last, code) in [(order(0, Step::Leave), 0), (order(1, Step::Leave), TERMINATED)] {
            let mut conduct = ended(true, 0, None);
            assert_eq!((conduct.report(NOW).phase, conduct.next(NOW)), (Phase::Finished, Next::Wait));
            conduct.hear(&order(1, Step::Prepare), NOW);
            conduct.hear(&last, NOW);
            assert_eq!((conduct.next(NOW), conduct.outcome().0), (Next::Exit, code));
        }
    }
}
