//! The status on the JobSet itself, which Trainer and Kueue read. It is derived from the [record](super::Record).

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::groups::RoleStatus;
use crate::serialising::is_default;
use crate::{Condition, JobStatus};

pub mod condition {
    pub const COMPLETED: &str = "Completed";
    pub const FAILED: &str = "Failed";
    pub const SUSPENDED: &str = "Suspended";
    pub const RESTARTING: &str = "RestartingJobSet";
    pub const STARTING_IN_ORDER: &str = "StartupPolicyInProgress";
    pub const STARTED_IN_ORDER: &str = "StartupPolicyCompleted";
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    pub restarts: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub restarts_count_towards_max: i32,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub terminal_state: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replicated_jobs_status: Vec<RoleStatus>,
}

impl Status {
    pub fn has_ended(&self) -> bool {
        !self.terminal_state.is_empty()
    }

    /// What is known of a JobSet whose record is missing. Above all, one that has ended must not run again.
    pub fn without_record(&self) -> JobStatus {
        let kind = match &*self.terminal_state {
            condition::COMPLETED => crate::condition::SUCCEEDED,
            condition::FAILED => crate::condition::FAILED,
            _ => {
                return JobStatus {
                    attempt: Some(self.restarts).filter(|it| *it > 0),
                    ..JobStatus::default()
                };
            }
        };
        let own =
            self.conditions.iter().find(|it| it.kind == self.terminal_state).cloned().unwrap_or_default();
        let time: Option<Timestamp> = own.last_transition_time;
        let verdict = Condition { kind: kind.into(), status: "True".into(), ..own };
        JobStatus { conditions: vec![verdict], completion_time: time, ..JobStatus::default() }
    }
}
