//! What is known of a pod's supervisor.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use training_api::TrainerStatus;
use training_api::supervision::{Pulse, Report};

use crate::{fingerprint, text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Supervision {
    /// A hash of the certificate that the pod trusts.
    certificate: u64,
    pub address: Option<IpAddr>,
    /// It outlasts the connection, since a supervisor that has stopped stays so until it is told otherwise.
    pub(crate) report: Option<Report>,
    /// The time of the report's failure, by our clock.
    pub(crate) failed_at: Option<Timestamp>,
    pub(crate) is_connected: bool,
    pub(crate) pulse_times: PulseTimes,
    /// The last that its program posted, in any attempt.
    pub(crate) trainer_status: Option<Box<TrainerStatus>>,
}

/// The ages in a report's pulse, as times by our clock.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct PulseTimes {
    pub(crate) silent_since: Timestamp,
    pub(crate) steady_since: Timestamp,
}

impl Supervision {
    pub(super) fn new(certificate: &str, address: Option<IpAddr>) -> Supervision {
        Supervision { certificate: fingerprint::of_text(certificate), address, ..Supervision::default() }
    }

    pub(crate) fn trusts(&self, certificate_hash: u64) -> bool {
        self.certificate == certificate_hash
    }

    /// Carries over what no version of the pod tells.
    pub(super) fn remember(&mut self, earlier: &Supervision) {
        *self = Supervision { certificate: self.certificate, address: self.address, ..earlier.clone() };
    }

    /// Returns whether a plan could now come out differently, which mere progress does not cause. Without a report, the connection has ended.
    pub(super) fn hear(&mut self, report: Option<Report>, now: Timestamp) -> bool {
        let was_connected = std::mem::replace(&mut self.is_connected, report.is_some());
        let Some(mut report) = report else { return was_connected };
        let age = SignedDuration::from_millis(std::mem::take(&mut report.failure_age_millis).into());
        if let Some(failure) = &mut report.failure {
            failure.exception = text::tail(&failure.exception);
        }
        report.pulse.iter_mut().for_each(|pulse| self.take_pulse(pulse, now));
        let known = self.report.as_ref();
        if known.is_none_or(|known| (known.attempt, &known.failure) != (report.attempt, &report.failure)) {
            self.failed_at = report.failure.as_ref().and_then(|_| now.checked_sub(age).ok());
        }
        let has_changed = known.is_none_or(|known| report.is_news_after(known));
        self.report = Some(report);
        has_changed || !was_connected
    }

    fn take_pulse(&mut self, pulse: &mut Pulse, now: Timestamp) {
        let ago = |millis: u64| now.checked_sub(std::time::Duration::from_millis(millis)).unwrap_or(now);
        self.pulse_times =
            PulseTimes { silent_since: ago(pulse.silent_millis), steady_since: ago(pulse.steady_millis) };
        if let Some(posted) = pulse.trainer.take() {
            let last_updated_time = Timestamp::from_second(ago(posted.age_millis).as_second()).ok();
            self.trainer_status =
                Some(Box::new(TrainerStatus { last_updated_time, ..posted.status.bounded() }));
        }
    }
}
