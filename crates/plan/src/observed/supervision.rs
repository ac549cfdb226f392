//! What is known of a pod's supervisor.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use training_api::TrainerStatus;
use training_api::supervision::{Pulse, Report, StepReport};

use crate::{fingerprint, text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Supervision {
    /// A hash of the certificate that the pod trusts.
    certificate: u64,
    pub address: Option<IpAddr>,
    /// When the last of the pod's containers started, while they all run.
    pub running_since: Option<Timestamp>,
    /// It outlasts the connection, since a supervisor that has stopped stays so until it is told otherwise.
    pub(crate) report: Option<Report>,
    /// The time of the report's failure, by our clock.
    pub(crate) failed_at: Option<Timestamp>,
    pub(crate) reported_at: Timestamp,
    pub(crate) disconnected_at: Option<Timestamp>,
    /// Since when it and its node's Lease have been silent, once that is longer than the job allows.
    pub(crate) cut_off_since: Option<Timestamp>,
    /// When a report last had more survived failures than the one before.
    pub(crate) survived_arrived_at: Timestamp,
    pub(crate) is_connected: bool,
    pub(crate) pulse_times: PulseTimes,
    /// The last that its program posted in the attempt of the report.
    pub(crate) trainer_status: Option<Box<TrainerStatus>>,
    /// The last that was heard of any steps. It outlasts their attempt, whose loss is known only in the next.
    pub(crate) steps: Option<Box<HeardSteps>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HeardSteps {
    pub(crate) attempt: i32,
    pub(crate) report: StepReport,
    heard_at: Timestamp,
}

impl HeardSteps {
    /// The time, by our clock, of an age in the report.
    pub(crate) fn time_of(&self, age_millis: u64) -> Timestamp {
        let time = self.heard_at.as_millisecond().saturating_sub_unsigned(age_millis);
        Timestamp::from_millisecond(time).unwrap_or(self.heard_at)
    }
}

/// The ages in a report's pulse, as times by our clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PulseTimes {
    pub(crate) silent_since: Timestamp,
    pub(crate) steady_since: Timestamp,
}

impl Supervision {
    pub(super) fn new(
        certificate: &str,
        address: Option<IpAddr>,
        running_since: Option<Timestamp>,
    ) -> Supervision {
        Supervision {
            certificate: fingerprint::of_text(certificate),
            address,
            running_since,
            ..Supervision::default()
        }
    }

    pub(crate) fn trusts(&self, certificate_hash: u64) -> bool {
        self.certificate == certificate_hash
    }

    /// Carries over what no version of the pod tells.
    pub(super) fn remember(&mut self, earlier: &Supervision) {
        let Supervision { certificate, address, running_since, .. } = *self;
        *self = Supervision { certificate, address, running_since, ..earlier.clone() };
    }

    /// Since when a supervisor that runs has had no connection, if it has none.
    pub(crate) fn unheard_since(&self) -> Option<Timestamp> {
        self.running_since
            .filter(|_| !self.is_connected)
            .map(|started| self.disconnected_at.map_or(started, |at| at.max(started)))
    }

    /// The time, by our clock, of an age in the report.
    pub(crate) fn time_of(&self, age_millis: u64) -> Timestamp {
        self.reported_at.checked_sub(std::time::Duration::from_millis(age_millis)).unwrap_or(self.reported_at)
    }

    /// Returns whether a plan could now come out differently, which mere progress does not cause. Without a report, the connection has ended.
    pub(super) fn hear(&mut self, report: Option<Report>, now: Timestamp) -> bool {
        let was_connected = std::mem::replace(&mut self.is_connected, report.is_some());
        let Some(mut report) = report else {
            self.disconnected_at = Some(now);
            return was_connected;
        };
        (self.reported_at, self.cut_off_since) = (now, None);
        if self.report.as_ref().is_some_and(|known| known.attempt != report.attempt) {
            self.trainer_status = None;
        }
        let age = SignedDuration::from_millis(std::mem::take(&mut report.failure_age_millis).into());
        for failure in report.failure.iter_mut().chain(report.survived.iter_mut().map(|it| &mut it.failure)) {
            failure.exception = text::tail(&failure.exception);
        }
        self.take_pulse(&mut report.pulse);
        if let Some(steps) = report.pulse.steps.clone() {
            self.steps = Some(Box::new(HeardSteps { attempt: report.attempt, report: steps, heard_at: now }));
        }
        let known = self.report.as_ref();
        if !report.survived.is_empty()
            && known.is_none_or(|known| known.survived.len() < report.survived.len())
        {
            self.survived_arrived_at = now;
        }
        if known.is_none_or(|known| (known.attempt, &known.failure) != (report.attempt, &report.failure)) {
            self.failed_at = report.failure.as_ref().and_then(|_| now.checked_sub(age).ok());
        }
        let has_changed = known.is_none_or(|known| report.is_news_after(known));
        self.report = Some(report);
        has_changed || !was_connected
    }

    fn take_pulse(&mut self, pulse: &mut Pulse) {
        self.pulse_times = PulseTimes {
            silent_since: self.time_of(pulse.silent_millis),
            steady_since: self.time_of(pulse.steady_millis),
        };
        if let Some(posted) = pulse.trainer.take() {
            let last_updated_time = Timestamp::from_second(self.time_of(posted.age_millis).as_second()).ok();
            self.trainer_status =
                Some(Box::new(TrainerStatus { last_updated_time, ..posted.status.bounded() }));
        }
    }
}
