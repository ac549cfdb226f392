//! What a pass comes to.

use std::fmt;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::Order;
use training_api::{AvoidedNode, Warning};

use super::membership::MissingPods;
use crate::action::Actions;
use crate::build::Contents;
use crate::model::{Event, Failure, IndexSet, Obstacle, RestartCause, State};

/// What to build pods from, or why the spec is invalid.
pub(crate) type Validity = Result<Arc<dyn Contents>, String>;

pub(crate) struct Decision {
    pub(crate) state: State,
    /// What changed, in order. It is announced once the state is stored.
    pub(crate) news: Vec<News>,
    /// No action may be sent until the state is stored.
    pub(crate) must_record: bool,
    /// The state may be stored only if the API server confirms that these pods are gone.
    pub(crate) missing: Option<MissingPods>,
    pub(crate) wanted_logs: Vec<WantedLog>,
    pub(crate) actions: Actions,
    pub(crate) requests: Requests,
}

/// What a pass asks of the controller besides writes. None of it waits for the status to be stored.
#[derive(Debug, Default)]
pub struct Requests {
    /// A line for the debug log.
    pub summary: Summary,
    /// Troubles that stand now. Each is worth an Event when it first appears.
    pub notices: Vec<Event>,
    /// The UID of a pod whose Events the next pass should have.
    pub wants_events_of: Option<Box<str>>,
    /// For the job's supervisors, if it has any. It follows from the stored state alone.
    pub order: Option<Order>,
    /// How long a node may be silent, if the controller is to watch for that.
    pub node_silent_seconds: Option<i64>,
    pub wake_at: Option<Timestamp>,
}

/// What a pass decided, or what it waits for.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Summary {
    #[default]
    LeftAlone,
    TakingOver,
    CarryingOn,
    /// With the reason in `status.blocked`.
    Blocked(String),
    Waiting(Wait),
    Restarting(RestartCause),
    Suspended,
    Ended {
        has_succeeded: bool,
    },
    CleaningUp,
}

/// Why a known failure or success is not acted on yet. Meanwhile no pod is made, and departed pods are remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    ReadablePolicy,
    LateReports,
    Save,
    FirstCause,
    ProcessesToStop,
    PodsToExit,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Summary::LeftAlone => "leaves the job alone, since it is being deleted or has another manager",
            Summary::TakingOver => "waits for the last operator's batch Job to go",
            Summary::CarryingOn => "lets the job run",
            Summary::Blocked(reason) => return write!(f, "waits, since the job is blocked: {reason}"),
            Summary::Waiting(Wait::ReadablePolicy) => "waits for the run policy to be corrected",
            Summary::Waiting(Wait::LateReports) => {
                "waits for kubelets' reports that could change the outcome"
            }
            Summary::Waiting(Wait::Save) => "waits for the ranks to save",
            Summary::Waiting(Wait::FirstCause) => "waits for a rank to tell of a failure of its own",
            Summary::Waiting(Wait::ProcessesToStop) => "waits for the supervisors to stop the attempt",
            Summary::Waiting(Wait::PodsToExit) => "waits for the pods of finished programs to exit",
            Summary::Restarting(cause) => return write!(f, "restarts for the cause {}", cause.label()),
            Summary::Suspended => "keeps the job suspended",
            Summary::Ended { has_succeeded: true } => "ends the job, which has succeeded",
            Summary::Ended { has_succeeded: false } => "ends the job, which has failed",
            Summary::CleaningUp => "cleans up after the job's end",
        })
    }
}

pub(crate) enum News {
    /// With the time that the restart took, if the job was restarting.
    Running(Option<SignedDuration>),
    AllStarted(SignedDuration),
    ReplicasSucceeded {
        role: usize,
        indexes: IndexSet,
    },
    PodFailed(Failure),
    /// `cause` is absent when only the reason for a restart under way has changed.
    Restarting {
        message: String,
        cause: Option<RestartCause>,
    },
    Blocked {
        reason: Obstacle,
        message: String,
    },
    /// The job goes on without a replica.
    Ignored(String),
    /// The program's own launcher or shell went on after this failure.
    Survived(Failure),
    /// A launcher restarted ranks that had not failed.
    RanksRestarted,
    Warning(Warning),
    /// The ranks are asked to save, for this reason.
    Saving(String),
    Avoiding(AvoidedNode),
    Suspended,
    Resumed,
    Ended(Verdict),
}

pub(crate) enum Verdict {
    Succeeded,
    PodFailed {
        failure: Failure,
        role: usize,
        limit: Option<Limit>,
    },
    /// Every replica that decides has ended, and their failures were tolerated until now.
    Exhausted(Option<Failure>),
    DeadlinePassed(String),
    /// The backoff limit on container restarts.
    LimitReached(String),
    Diverged(String),
    Invalid(String),
}

/// What ends a job that a failure alone would not have.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    /// The position of the FailJob rule that matched.
    Rule(usize),
    Backoff(i32),
    IgnoredFailures(i32),
    LeastReplicas(u32),
    NoneLeftToDecide,
    RepeatedMistake,
    /// The launcher exited 0 only because it lost this host.
    LostHost,
    /// A group of a JobSet has failed, and the JobSet has no failure policy.
    Group(GroupFailure),
    MaxRestarts(GroupFailure, i32),
    /// With the position of the FailJobSet rule that matched.
    JobSetRule(GroupFailure, usize),
}

/// Why a group of a JobSet has failed as a whole.
#[derive(Clone, Copy)]
pub(crate) enum GroupFailure {
    BackoffLimit(i32),
    Deadline,
    /// The position of the FailJob rule of its `podFailurePolicy` that matched.
    PodRule(usize),
}

impl fmt::Display for GroupFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            GroupFailure::BackoffLimit(limit) => {
                write!(f, "so its Job has reached its backoffLimit of {limit}")
            }
            GroupFailure::Deadline => f.write_str("so it has failed"),
            GroupFailure::PodRule(position) => write!(f, "which matches podFailurePolicy.rules[{position}]"),
        }
    }
}

/// A log that says more than the kubelet's excerpt of it.
pub(crate) struct WantedLog {
    pub(crate) pod: String,
    pub(crate) container: String,
    /// The container's run before its last restart.
    pub(crate) previous: bool,
    pub(crate) place: LogPlace,
    /// What the message has before its quotation. Absent if it quotes nothing, and the log is only kept.
    pub(crate) preface: Option<String>,
    /// The container's termination message.
    pub(crate) last_words: String,
}

pub(crate) enum LogPlace {
    Failure(Failure),
    Blocked,
}
