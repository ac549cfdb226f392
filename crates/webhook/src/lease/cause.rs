//! Why a probe failed, as far as the API server's words tell.

use training_api::installation::PROBE_ENTRY;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Timeout,
    NoEndpoints,
    Refused,
    Service,
    Certificate,
    /// The probe was admitted without the webhook's answer.
    NotCalled,
    Forbidden,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ProbeFailure {
    pub(super) cause: Cause,
    /// Whether the API server tried to call our webhook, as it would for a job.
    pub(super) is_ours: bool,
    pub(super) detail: String,
}

impl ProbeFailure {
    pub(super) fn from_status(code: u16, message: String) -> ProbeFailure {
        let is_ours = message.contains(&format!("webhook \"{}\"", PROBE_ENTRY));
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        let cause = match is_ours {
            false if code == 403 => Cause::Forbidden,
            false => Cause::Other,
            true if says(&["x509: ", "tls: ", "root certificates"]) => Cause::Certificate,
            true if says(&["no endpoints available"]) => Cause::NoEndpoints,
            true if says(&["no service port", "\" not found"]) => Cause::Service,
            true if says(&["connection refused", "no route to host"]) => Cause::Refused,
            true if says(&["deadline exceeded", "i/o timeout", "Timeout exceeded", "handshake timeout"]) => {
                Cause::Timeout
            }
            true => Cause::Other,
        };
        ProbeFailure { cause, is_ours, detail: message }
    }

    pub(super) fn not_ours(cause: Cause, detail: impl Into<String>) -> ProbeFailure {
        ProbeFailure { cause, is_ours: false, detail: detail.into() }
    }
}

impl Cause {
    pub(super) const ALL: [Cause; 8] = [
        Cause::Timeout,
        Cause::NoEndpoints,
        Cause::Refused,
        Cause::Service,
        Cause::Certificate,
        Cause::NotCalled,
        Cause::Forbidden,
        Cause::Other,
    ];

    pub(super) fn label(self) -> &'static str {
        self.words().0
    }

    pub(super) fn explanation(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Cause::Timeout => (
                "timeout",
                "a NetworkPolicy or firewall probably drops the API server's traffic to the webhook port",
            ),
            Cause::NoEndpoints => ("no_endpoints", "the Service selects no ready pod of the operator"),
            Cause::Refused => (
                "refused",
                "the Service has no ready pod or the wrong targetPort, or a firewall rejects the traffic",
            ),
            Cause::Service => ("service", "the Service, or its port 443, is missing"),
            Cause::Certificate => {
                ("certificate", "the certificate is missing, expired or not trusted by caBundle")
            }
            Cause::NotCalled => ("not_called", "the probe entry is missing, or its selectors do not match"),
            Cause::Forbidden => ("forbidden", "the operator may not create leases in its own namespace"),
            Cause::Other => ("other", "the probe failed"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_servers_words_name_the_cause() {
        for (words, cause) in [
            ("context deadline exceeded", Cause::Timeout),
            ("dial tcp 10.96.0.7:443: i/o timeout", Cause::Timeout),
            ("net/http: request canceled (Client.Timeout exceeded while awaiting headers)", Cause::Timeout),
            ("no endpoints available for service \"training-operator\"", Cause::NoEndpoints),
            ("dial tcp 10.96.0.7:443: connect: connection refused", Cause::Refused),
            ("no service port 443 found for service \"training-operator\"", Cause::Service),
            ("service \"training-operator\" not found", Cause::Service),
            (
                "tls: failed to verify certificate: x509: certificate signed by unknown authority",
                Cause::Certificate,
            ),
            ("remote error: tls: access denied", Cause::Certificate),
            ("EOF", Cause::Other),
        ] {
            let message = format!(
                "Internal error occurred: failed calling webhook \"{}\": failed to call webhook: \
                 Post \"https://training-operator.kubeflow.svc:443/probe?timeout=5s\": {words}",
                PROBE_ENTRY
            );
            let failure = ProbeFailure::from_status(500, message);
            assert_eq!((failure.cause, failure.is_ours), (cause, true), "{words}");
        }
    }

    #[test]
    fn a_neighbours_failure_is_not_ours() {
        for (code, message, cause) in [
            (500, "failed calling webhook \"policy.example.com\": context deadline exceeded", Cause::Other),
            (403, "leases.coordination.k8s.io is forbidden", Cause::Forbidden),
        ] {
            assert_eq!(
                ProbeFailure::from_status(code, message.into()),
                ProbeFailure::not_ours(cause, message)
            );
        }
    }
}
