//! What is known of a pod's supervisor.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::Report;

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

    /// Returns whether anything has changed. Without a report, the connection has ended.
    pub(super) fn hear(&mut self, report: Option<Report>, now: Timestamp) -> bool {
        let was_connected = std::mem::replace(&mut self.is_connected, report.is_some());
        let Some(mut report) = report else { return was_connected };
        let age = SignedDuration::from_millis(std::mem::take(&mut report.failure_age_millis).into());
        if let Some(failure) = &mut report.failure {
            failure.exception = text::tail(&failure.exception);
        }
        let known = self.report.as_ref();
        if known.is_none_or(|known| (known.attempt, &known.failure) != (report.attempt, &report.failure)) {
            self.failed_at = report.failure.as_ref().and_then(|_| now.checked_sub(age).ok());
        }
        let has_changed = known != Some(&report);
        self.report = Some(report);
        has_changed || !was_connected
    }
}
