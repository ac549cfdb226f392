//! What a policy may ask for. `Attempt::apply` carries it out.

use jiff::SignedDuration;

use super::decision::{Verdict, Wait};
use super::incident::{FailureEntry, Incident};
use super::rules::Reaction;
use crate::model::Failure;

pub(super) enum Proposal {
    /// The policy has nothing to say.
    Continue,
    Wait(Wait),
    NoteStall(Box<StallFinding>),
    /// Every replica of the attempt has started. The time is given only for a job's first start.
    NoteAllStarted(Option<SignedDuration>),
    /// Ask every rank to save, for this reason.
    Save(String),
    /// The ranks have saved and exited, so the whole job must restart. The incident stands in if nothing has failed.
    NoteSaved(Option<Box<Incident>>),
    /// A group of a JobSet has failed as a whole. The incident comes before all others.
    FailGroup(Box<Incident>),
    /// One reaction for each of the first incidents in the table: tolerate, ignore, replace the pod or all pods.
    React(Vec<Reaction>),
    /// Order the supervisors to end the attempt's processes.
    StopProcesses,
    /// They have, so begin the next attempt in the pods that are fit.
    RestartInPlace(Box<Blame>),
    /// The attempt has missed its startup deadline.
    RestartLateAttempt(Box<Failure>),
    /// With the hash of the user's request.
    RestartOnRequest(u64),
    /// In new pods.
    RestartOnNewCode,
    /// A request that the attempt which is about to begin will meet.
    NoteRequest(u64),
    /// With the failures to record first.
    End(Box<Verdict>, Vec<FailureEntry>),
}

impl Proposal {
    pub(super) fn end(verdict: Verdict, failures: impl IntoIterator<Item = FailureEntry>) -> Proposal {
        Proposal::End(Box::new(verdict), failures.into_iter().collect())
    }
}

#[derive(Default)]
pub(super) struct StallFinding {
    /// The stall that stands now.
    pub(super) stall: Option<Failure>,
    /// Whether the supervisors should sample their ranks' stacks.
    pub(super) wants_examination: bool,
    pub(super) effect: StallEffect,
}

#[derive(Default)]
pub(super) enum StallEffect {
    #[default]
    None,
    EndsAttempt(Box<Incident>),
    /// Pods that failed of a collective's timeout are to name the rank that hung.
    ExplainsTimeouts,
}

/// What a restart in place is put down to.
pub(super) enum Blame {
    Incident(Incident, Reaction),
    /// What an earlier attempt left in the pods may have caused this incident.
    Leftovers(Incident),
    /// No failure is known: the supervisors were stopped by an operator that then crashed.
    Unknown(Failure),
}
