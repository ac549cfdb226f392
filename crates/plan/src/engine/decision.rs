//! What a pass comes to.

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::Order;
use training_api::{AvoidedNode, Warning};

use super::MissingPods;
use crate::action::Actions;
use crate::model::{Event, Failure, IndexSet, State};

pub(crate) struct Decision {
    pub(crate) state: State,
    /// What changed, in order. It is announced once the state is stored.
    pub(crate) news: Vec<News>,
    /// The actions are off unless the state is stored first.
    pub(crate) must_record: bool,
    /// The state may be stored only if the API server confirms that these pods are gone.
    pub(crate) missing: Option<MissingPods>,
    pub(crate) wanted_logs: Vec<WantedLog>,
    /// Some departed pods are not accounted for yet, so the next pass must see them again.
    pub(crate) keeps_departed: bool,
    pub(crate) actions: Actions,
    /// Troubles that stand now. Each is worth an Event when it first appears.
    pub(crate) notices: Vec<Event>,
    /// The UID of a pod whose Events should be read.
    pub(crate) wants_events_of: Option<Box<str>>,
    /// For the job's supervisors, if it has any. It follows from the stored state alone.
    pub(crate) order: Option<Order>,
    pub(crate) wake_at: Option<Timestamp>,
}

pub(crate) enum News {
    /// After this long, if the job was restarting.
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
        cause: Option<&'static str>,
    },
    Blocked {
        reason: &'static str,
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
