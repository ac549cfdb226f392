//! Finds the failures that a job got over by itself: torchrun's own restarts, and a shell's retries.
//!
//! Every pod tells of such a restart, and most of them only of a lost peer. Reports belong to the same restart if
//! their ranks ran at the same time, and the likeliest cause among them is recorded once.

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::{Cause, ProcessFailure, WAIT_FOR_CAUSE_SECONDS};

use crate::engine::facts::Facts;
use crate::engine::incident::{FailureEntry, Incident};
use crate::model::Failure;
use crate::observed::Pod;

/// The pods' ranks start again together, so their reports come together.
const WAIT_FOR_PEERS_SECONDS: i64 = 1;

/// One pod's report of one such restart.
struct Account<'a> {
    pod: &'a Pod,
    failure: &'a ProcessFailure,
    at: Timestamp,
    ranks_started: Timestamp,
    arrived: Timestamp,
}

/// One restart that the program made by itself.
pub(crate) struct OwnRestart {
    /// Reports of ranks that started up to this time belong to it.
    pub(crate) time: Timestamp,
    pub(crate) cause: OwnRestartCause,
}

pub(crate) enum OwnRestartCause {
    Failure(Box<FailureEntry>),
    /// The launcher restarted ranks that had not failed, as when a pod joins.
    NoFailure,
    OnRecord,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Patience {
    /// Another pod may yet report a better cause.
    AwaitPeers,
    /// The job is about to end.
    None,
}

/// The earliest that is not recorded.
pub(crate) fn next_restart(facts: &Facts, patience: Patience) -> Option<OwnRestart> {
    let mut accounts = accounts(facts);
    accounts.retain(|it| facts.state.last_survived < Some(it.ranks_started));
    accounts.sort_by_key(|it| it.at);
    let earliest = accounts.first()?;
    let of_restart = accounts.iter().filter(|it| it.ranks_started <= earliest.at);
    let best = of_restart.min_by_key(|it| (it.failure.cause, it.at)).unwrap_or(earliest);
    let is_own_cause = best.failure.cause < Cause::Abort;
    let wait = if is_own_cause { WAIT_FOR_PEERS_SECONDS } else { WAIT_FOR_CAUSE_SECONDS as i64 };
    if patience == Patience::AwaitPeers && !facts.is_past(earliest.arrived, wait) {
        return None;
    }
    let cause = if !is_own_cause && is_on_record(facts, best) {
        OwnRestartCause::OnRecord
    } else if best.failure.cause == Cause::Stopped {
        OwnRestartCause::NoFailure
    } else {
        entry(facts, best)
            .map_or(OwnRestartCause::OnRecord, |entry| OwnRestartCause::Failure(Box::new(entry)))
    };
    Some(OwnRestart { time: earliest.at.max(earliest.ranks_started), cause })
}

fn accounts<'a>(facts: &Facts<'a>) -> Vec<Account<'a>> {
    let mut accounts = Vec::new();
    for pod in facts.pods.iter().copied().filter(|pod| !facts.is_of_earlier_epoch(pod)) {
        let Some(supervision) = pod.supervision.as_deref() else { continue };
        let report = pod.report().filter(|report| report.attempt == facts.state.attempt);
        accounts.extend(report.iter().flat_map(|report| &report.survived).map(|survived| Account {
            pod,
            failure: &survived.failure,
            at: supervision.time_of(survived.age_millis),
            ranks_started: supervision.time_of(survived.start_age_millis),
            arrived: supervision.survived_arrived_at,
        }));
    }
    accounts
}

/// Whether the loss of a pod, which the operator has dealt with, explains why these ranks were restarted.
fn is_on_record(facts: &Facts, account: &Account) -> bool {
    // Stored times have whole seconds.
    let earliest = account.ranks_started.checked_sub(SignedDuration::from_secs(1)).ok();
    facts.state.failures.iter().any(|failure| !failure.is_survived && failure.time >= earliest)
}

fn entry(facts: &Facts, account: &Account) -> Option<FailureEntry> {
    let replica = facts.job.wanted_replica(&account.pod.name)?;
    let time = Timestamp::from_second(account.at.as_second()).ok();
    let incident = Incident::of_process(facts, replica, account.pod, account.failure, time)?;
    Some(incident.entry_as(Failure { is_survived: true, ..incident.failure.clone() }))
}
