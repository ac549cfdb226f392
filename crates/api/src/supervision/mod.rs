//! What the operator and the supervisors in job pods agree on.
//!
//! A supervisor outlives the operator that made its pod, so every later operator must understand all of this.
//! Fields may be added; none may change its meaning. The tests hold the bytes of each version.
//! Every enum reads a value that it does not know as its most harmless one, which `#[serde(other)]` marks.

mod failure;
mod pulse;
mod report;
mod stacks;
mod steps;
mod symptom;
pub mod transcript;

use std::net::IpAddr;

pub use failure::{Cause, ProcessFailure, Survived};
pub use pulse::{Awaited, Evidence, Examination, Motion, Place, Pulse, Suspicion, TrainerReport};
pub use report::{Phase, Report, SaveState};
use serde::{Deserialize, Serialize};
pub use stacks::{Frame, Stack};
pub use steps::*;
pub use symptom::Symptom;

use crate::serialising::is_default;

pub const VERSION: u32 = 3;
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

/// Between SIGTERM and SIGKILL, unless the job says otherwise.
pub const STOP_GRACE_SECONDS: u32 = 2;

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
    /// The protocol's version. Supervisors of versions 1 and 2 give none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub abilities: Vec<Ability>,
}

/// What a supervisor can do, where the operator must treat one that cannot differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub enum Ability {
    /// It reads stacks from outside. One without this signals its ranks for them, which can crash a busy rank.
    HarmlessStacks,
    /// It puts the code of an order in place before an attempt, or else exits.
    UpdatesCode,
    #[serde(other)]
    Unknown,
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
    /// How many of torchrun's own restarts have been made in its place.
    #[serde(default, skip_serializing_if = "is_default")]
    pub launcher_restarts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<ProfileOrder>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_divergence: OnDivergence,
    /// Every pod's program has finished, so the job's snapshots may go.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_finished: bool,
    /// The version of the code that the attempt runs.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub code: String,
}

/// What keeps weights that are not finite from replacing the last good checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub enum OnDivergence {
    /// Keep a rank that has diverged from going on.
    Hold,
    /// The job has failed of it, so kill the program and let it save nothing.
    Kill,
    #[default]
    #[serde(other)]
    CarryOn,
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
    /// The supervisor goes by the last order that it understood.
    #[serde(other)]
    Unknown,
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
        // Every report has a pulse, which the examples leave out where it is empty.
        let empty_pulse = format!(r#","pulse":{}"#, serde_json::to_string(&Pulse::default()).unwrap());
        assert_eq!(String::from_utf8(line(&message)).unwrap().replace(&empty_pulse, ""), format!("{text}\n"));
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
    fn protocol_3_is_understood() {
        round_trip::<Hello>(
            r#"{"token":"t","kind":"TFJob","job":"owl","version":3,"abilities":["HarmlessStacks"]}"#,
        );
        let start = r#"{"attempt":0,"heard":0,"phase":"Running""#;
        let failure = r#"{"cause":"Error","exitCode":1,"signature":7,"launcherRestarts":3}"#;
        let survived = format!(r#""survived":[{{"failure":{failure},"ageMillis":1,"startAgeMillis":2}}]"#);
        let pulse =
            r#""evidence":"Steps","silentMillis":9,"steadyMillis":10,"longestGapSeconds":1,"isQuiet":false"#;
        let place = r#"{"text":"in f","suspicion":"Working","count":1,"ranks":[3],"steps":40}"#;
        for awaited in ["Setup", "FirstStep"] {
            let pulse = format!(
                r#"{pulse},"whereabouts":{{"motion":"Still","places":[{place}]}},"awaits":"{awaited}""#
            );
            round_trip::<Report>(&format!(
                r#"{start},"failure":{failure},"failureAgeMillis":0,"pulse":{{{pulse}}},"saveFailure":"why",{survived}}}"#
            ));
        }
        round_trip::<Reply>(r#"{"order":{"epoch":0,"attempt":1,"step":"Run","launcherRestarts":2}}"#);
    }

    #[test]
    fn the_step_clock_of_protocol_3_is_understood() {
        round_trip::<StepReport>(
            r#"{"run":1,"isOver":false,"count":2,"origin":3,"done":5,"loadedAgeMillis":6,"total":7,"microsPerStep":8,"firstAgeMillis":9,"lastAgeMillis":1,"saved":{"step":4,"ageMillis":2},"unsavedMillis":3,"savingMillis":4}"#,
        );
        let window = r#"{"steps":20,"medianMicros":9,"phases":[1,2,3,4,5,6,7,8]}"#;
        let timing = format!(
            r#"{{"rank":3,"recent":{window},"longer":{window},"atFirst":[1,2,3,4,5,6,7,8],"noise":[1,2,3,4,5,6],"isPipelineStage":true}}"#
        );
        round_trip::<Pulse>(&format!(
            r#"{{"evidence":"Steps","silentMillis":9,"steadyMillis":10,"longestGapSeconds":1,"isQuiet":false,"timings":[{timing}],"profiles":[{{"rank":3,"phase":"Data","lines":[["f (a.py:1)",90]]}}],"notFinite":{{"sinceStep":4,"quantity":"Loss","rank":3}},"snapshotTrouble":"why"}}"#
        ));
        round_trip::<Reply>(
            r#"{"order":{"epoch":0,"attempt":1,"step":"Run","profile":{"phase":"Forward","ranks":[3,0]},"onDivergence":"Hold","allFinished":true}}"#,
        );
    }

    #[test]
    fn the_values_of_a_later_version_read_as_the_most_harmless() {
        fn new<T: DeserializeOwned>() -> T {
            serde_json::from_str(r#""New""#).unwrap()
        }
        assert_eq!((new(), new(), new()), (Phase::Running, SaveState::Asked, Cause::Error));
        assert_eq!((new(), new(), new()), (Evidence::Output, Motion::Moving, Suspicion::Working));
        assert_eq!((new(), new(), new()), (Step::Unknown, Ability::Unknown, Awaited::Setup));
        assert_eq!((new(), new(), new()), (OnDivergence::CarryOn, StepPhase::Other, Quantity::Loss));
    }

    #[test]
    fn the_fields_of_a_later_version_are_skipped() {
        let report = r#"{"attempt":0,"heard":0,"phase":"Running","progress":{"step":5}}"#;
        assert_eq!(serde_json::from_str::<Report>(report).unwrap(), Report::default());
    }
}
