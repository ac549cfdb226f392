//! What the operator and the supervisors in job pods agree on.
//!
//! A supervisor outlives the operator that made its pod, so every later operator must understand all of this.
//! Fields may be added; none may change its meaning. The tests hold the bytes of each version.

mod failure;
mod pulse;
mod stacks;

use std::net::IpAddr;

pub use failure::{Cause, ProcessFailure};
pub use pulse::{Evidence, Examination, Motion, Place, Pulse, Suspicion, TrainerReport};
use serde::{Deserialize, Serialize};
pub use stacks::{Frame, Stack};

pub const PORT: u16 = 9444;
/// The audience of a pod's token, and the name in the operator's certificate.
pub const AUDIENCE: &str = "supervisor.training.kubeflow.org";
/// Every message is one line of JSON, of at most this length.
pub const MAX_MESSAGE_BYTES: usize = 16 * 1024;
/// The operator repeats its order this often, by which a supervisor knows that it is there.
pub const HEARTBEAT_SECONDS: u64 = 10;
/// How long a rank that only lost a peer waits for the real cause to show.
pub const WAIT_FOR_CAUSE_SECONDS: u64 = 10;

/// While a program makes progress, its supervisor says so this often.
pub const PULSE_SECONDS: u64 = 5;
/// What a pod needs beyond its ranks' time to save: for the order to come, and to end what is left.
pub const SAVE_MARGIN_SECONDS: i64 = 10;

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

/// A supervisor's whole state. It is sent on every connect, after every change, and now and then during progress.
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
    /// Absent from a supervisor that does not watch for progress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pulse: Option<Box<Pulse>>,
    /// Absent from a supervisor that was not set up to have its ranks save.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save: Option<SaveState>,
    /// The kubelet has told the container to stop.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_terminating: bool,
}

impl Report {
    /// Whether it differs by more than the passing of time and mere progress.
    pub fn is_news_after(&self, earlier: &Report) -> bool {
        let rest = |report: &Report| Report { failure_age_millis: 0, pulse: None, ..report.clone() };
        rest(self) != rest(earlier)
            || match (&self.pulse, &earlier.pulse) {
                (Some(pulse), Some(earlier)) => pulse.is_news_after(earlier),
                (pulse, earlier) => pulse.is_some() != earlier.is_some(),
            }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum SaveState {
    NotAsked,
    Asked,
    /// The ranks were still there when their time was up.
    TimedOut,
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
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    /// Pods of another epoch are being deleted, and ignore it.
    pub epoch: i32,
    pub attempt: i32,
    pub step: Step,
    /// New pods whose names should resolve before the attempt starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub newcomers: Vec<Newcomer>,
    /// Say so when there has been no progress for this long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quiet_seconds: Option<u32>,
    /// The whole job is quiet, so find out what the processes do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub examine: bool,
    /// These ranks are to save and exit. It holds for pods of an earlier epoch too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub save: Option<Savers>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct Savers {
    pub epoch: i32,
    pub attempt: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum Step {
    /// End every earlier attempt, and do not start this one yet.
    Prepare,
    #[default]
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
    fn protocol_2_is_understood() {
        let start = r#"{"attempt":0,"heard":0,"phase":"Running","failureAgeMillis":0"#;
        let pulse = r#""silentMillis":9,"steadyMillis":10,"longestGapSeconds":1,"isQuiet":true"#;
        let trainer =
            r#"{"progressPercentage":4,"estimatedRemainingSeconds":5,"metrics":[{"name":"a","value":"1"}]}"#;
        for (evidence, motion, suspicion, save) in [
            ("None", "Still", "Stopped", "NotAsked"),
            ("Output", "Moving", "Working", "Asked"),
            ("Steps", "Transferring", "Waiting", "TimedOut"),
        ] {
            let place = format!(r#"{{"text":"in f","suspicion":"{suspicion}","count":1,"ranks":[3]}}"#);
            let examination = format!(r#""examination":{{"motion":"{motion}","places":[{place}]}}"#);
            let trainer = format!(r#""trainer":{{"status":{trainer},"ageMillis":7}}"#);
            round_trip::<Report>(&format!(
                r#"{start},"pulse":{{"evidence":"{evidence}",{pulse},{examination},{trainer}}},"save":"{save}","isTerminating":true}}"#
            ));
        }
        round_trip::<Reply>(
            r#"{"order":{"epoch":1,"attempt":0,"step":"Run","quietSeconds":600,"examine":true,"save":{"epoch":0,"attempt":0}}}"#,
        );
        round_trip::<Stack>(
            r#"{"pid":7,"rank":3,"name":"python","state":"S","frames":[{"function":"f","file":"a.py","line":1}]}"#,
        );
    }

    #[test]
    fn the_fields_of_a_later_version_are_skipped() {
        let report = r#"{"attempt":0,"heard":0,"phase":"Running","progress":{"step":5}}"#;
        assert_eq!(serde_json::from_str::<Report>(report).unwrap(), Report::default());
    }
}
