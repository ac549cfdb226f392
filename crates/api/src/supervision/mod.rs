//! What the operator and the supervisors in job pods agree on.
//!
//! A supervisor outlives the operator that made its pod, so every later operator must understand all of this.
//! Fields may be added; none may change its meaning. `protocol_1_is_understood` holds the bytes of this version.

mod failure;

use std::net::IpAddr;

pub use failure::{Cause, ProcessFailure};
use serde::{Deserialize, Serialize};

pub const PORT: u16 = 9444;
/// The audience of a pod's token, and the name in the operator's certificate.
pub const AUDIENCE: &str = "supervisor.training.kubeflow.org";
/// Every message is one line of JSON, of at most this length.
pub const MAX_MESSAGE_BYTES: usize = 16 * 1024;
/// The operator repeats its order this often, by which a supervisor knows that it is there.
pub const HEARTBEAT_SECONDS: u64 = 10;
/// How long a rank that only lost a peer waits for the real cause to show.
pub const WAIT_FOR_CAUSE_SECONDS: u64 = 10;

/// The volume with the binary, the Python hooks and their sockets.
pub const HOME: &str = "/opt/training-supervisor";
/// The volume with the next two files, which the kubelet keeps current.
pub const IDENTITY: &str = "/var/run/training-supervisor";
pub const TOKEN_FILE: &str = "token";
/// The operator's certificate, as DER in base64.
pub const CERTIFICATE_FILE: &str = "operator";

/// The line that a supervisor puts into its container's log before a restart in place, up to the number.
pub const ATTEMPT_MARK: &str = "training-supervisor: starting attempt ";

/// The first message of a connection. The token says which pod speaks.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Hello {
    pub token: String,
    pub kind: String,
    pub job: String,
}

/// A supervisor's whole state. It is sent on every connect and after every change.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The last attempt that it started.
    pub attempt: i32,
    /// The latest attempt that it knows of. It will start no earlier one.
    pub heard: i32,
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<ProcessFailure>,
    /// How long ago the failure was. An age needs no two clocks to agree.
    #[serde(default)]
    pub failure_age_millis: u32,
    /// Closed connections keep any program in this pod from listening on the job's port, for up to a minute.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub port_lingers: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Phase {
    /// Some process of the attempt may be alive.
    #[default]
    Running,
    /// None is. The program failed or was stopped.
    Stopped,
    /// None is. The program exited 0 by itself.
    Finished,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Reply {
    Order(Order),
    /// The connection ends, for this reason.
    Refusal(String),
}

/// What a job's stored status asks of its supervisors. Repeating it changes nothing.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Order {
    /// Pods of another epoch are being deleted, and ignore it.
    pub epoch: i32,
    pub attempt: i32,
    pub step: Step,
    /// New pods whose names should resolve before the attempt starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub newcomers: Vec<Newcomer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Step {
    /// End every earlier attempt, and do not start this one yet.
    Prepare,
    Run,
    /// No restart in place will come: exit when the program has.
    Leave,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Newcomer {
    pub name: String,
    pub address: IpAddr,
}

/// A message as it is sent.
pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).unwrap_or_default();
    line.push(b'\n');
    line
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;

    use super::*;

    fn round_trip<T: DeserializeOwned + Serialize>(text: &str) {
        let message: T = serde_json::from_str(text).unwrap();
        assert_eq!(line(&message), format!("{text}\n").as_bytes());
    }

    /// Supervisors in users' pods send and expect exactly these.
    #[test]
    fn protocol_1_is_understood() {
        round_trip::<Hello>(r#"{"token":"t","kind":"PyTorchJob","job":"owl"}"#);
        for phase in ["Running", "Stopped", "Finished"] {
            round_trip::<Report>(&format!(
                r#"{{"attempt":1,"heard":2,"phase":"{phase}","failureAgeMillis":0}}"#
            ));
        }
        for cause in ["OutOfMemory", "Signal", "Error", "Abort", "LostPeer", "Stopped"] {
            let failure = format!(r#"{{"cause":"{cause}","rank":3,"exitCode":1,"exception":"E"}}"#);
            round_trip::<Report>(&format!(
                r#"{{"attempt":0,"heard":0,"phase":"Running","failure":{failure},"failureAgeMillis":20}}"#
            ));
        }
        for step in ["Prepare", "Run", "Leave"] {
            round_trip::<Reply>(&format!(r#"{{"order":{{"epoch":0,"attempt":1,"step":"{step}"}}}}"#));
        }
        round_trip::<Reply>(
            r#"{"order":{"epoch":0,"attempt":1,"step":"Run","newcomers":[{"name":"a","address":"10.0.0.1"}]}}"#,
        );
        round_trip::<Report>(
            r#"{"attempt":0,"heard":1,"phase":"Stopped","failureAgeMillis":0,"portLingers":true}"#,
        );
        round_trip::<Reply>(r#"{"refusal":"why"}"#);
    }

    #[test]
    fn the_fields_of_a_later_version_are_skipped() {
        let report = r#"{"attempt":0,"heard":0,"phase":"Running","progress":{"step":5}}"#;
        assert_eq!(serde_json::from_str::<Report>(report).unwrap(), Report::default());
    }
}
