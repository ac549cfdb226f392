//! Records the failures that a job got over by itself: torchrun's own restarts, and a shell's retries.
//!
//! Every pod tells of such a restart, and most of them only of a lost peer. Reports belong to the same restart if
//! their ranks ran at the same time, and the likeliest cause among them is recorded once.

use jiff::{SignedDuration, Timestamp};
use training_api::supervision::{Cause, ProcessFailure, WAIT_FOR_CAUSE_SECONDS};

use super::incident::Incident;
use super::pass::Pass;
use super::{News, failures};
use crate::model::Failure;
use crate::observed::Pod;

/// The pods' ranks start again together, so their reports come together.
const WAIT_FOR_PEERS_SECONDS: i64 = 1;

struct Account<'a> {
    pod: &'a Pod,
    failure: &'a ProcessFailure,
    at: Timestamp,
    ranks_started: Timestamp,
    arrived: Timestamp,
}

/// With `is_last_chance`, the job is about to end, so no better account is waited for.
pub(super) fn record(pass: &mut Pass, is_last_chance: bool) {
    let mut accounts = accounts(pass);
    accounts.sort_by_key(|it| it.at);
    while let Some(earliest) = accounts.iter().find(|it| pass.state.last_survived < Some(it.ranks_started)) {
        let is_of_restart = |it: &&Account| {
            pass.state.last_survived < Some(it.ranks_started) && it.ranks_started <= earliest.at
        };
        let best = accounts
            .iter()
            .filter(is_of_restart)
            .min_by_key(|it| (it.failure.cause, it.at))
            .unwrap_or(earliest);
        let is_own_cause = best.failure.cause < Cause::Abort;
        let wait = if is_own_cause { WAIT_FOR_PEERS_SECONDS } else { WAIT_FOR_CAUSE_SECONDS as i64 };
        if !is_last_chance && !pass.is_past(earliest.arrived, wait) {
            return;
        }
        pass.state.last_survived = Some(earliest.at.max(earliest.ranks_started));
        if is_own_cause || !is_on_record(pass, best) {
            record_one(pass, best);
        }
    }
}

fn accounts<'a>(pass: &Pass<'a>) -> Vec<Account<'a>> {
    let mut accounts = Vec::new();
    for pod in pass.pods.iter().copied().filter(|pod| !pass.is_of_earlier_epoch(pod)) {
        let Some(supervision) = pod.supervision.as_deref() else { continue };
        let report = pod.report().filter(|report| report.attempt == pass.state.attempt);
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
fn is_on_record(pass: &Pass, account: &Account) -> bool {
    // Stored times have whole seconds.
    let earliest = account.ranks_started.checked_sub(SignedDuration::from_secs(1)).ok();
    pass.state.failures.iter().any(|failure| !failure.is_survived && failure.time >= earliest)
}

fn record_one(pass: &mut Pass, account: &Account) {
    if account.failure.cause == Cause::Stopped {
        return pass.news.push(News::RanksRestarted);
    }
    let Some(replica) = pass.job.wanted_replica(&account.pod.name) else { return };
    let time = Timestamp::from_second(account.at.as_second()).ok();
    let Some(incident) = Incident::of_process(pass, replica, account.pod, account.failure, time) else {
        return;
    };
    let failure = Failure { is_survived: true, ..incident.failure.clone() };
    pass.wanted_logs.extend(incident.wanted_log(&failure));
    pass.news.push(News::Survived(failure.clone()));
    // The last entry must stay the cause of the latest restart.
    let position = pass.state.failures.iter().rposition(|known| known.time <= time).map_or(0, |at| at + 1);
    failures::insert(pass, position, failure);
}
