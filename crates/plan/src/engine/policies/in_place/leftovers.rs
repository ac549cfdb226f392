//! Keeps what an attempt leaves in its pods from failing the job: files, locks, shared memory, or a command such as
//! `git clone` that cannot run twice.
//!
//! Nobody can see that a failure came from leftovers. So one that may have costs nothing of the backoff limit, meets
//! no rule, and gets the job new pods. If it comes again there, it was the program's own. Otherwise the job restarts
//! in new pods from then on, and so pays only once.

use jiff::SignedDuration;
use training_api::supervision::{Cause, Evidence};

use crate::engine::decision::{GroupFailure, Limit};
use crate::engine::facts::Facts;
use crate::engine::incident::Incident;
use crate::engine::policies::progress;
use crate::engine::replicas::ReplicaTable;
use crate::engine::rules::Reaction;
use crate::model::Reason;

/// What a process gets when it writes to shared memory that is full.
const KILLED_BY_SIGBUS: i32 = 135;
/// If a program's steps cannot be seen, a failure within this time may have come before its first step.
const START_UP: SignedDuration = SignedDuration::from_secs(60);

/// Whether to blame leftovers for the failure that ends this attempt. `reaction` is what it would otherwise meet.
pub(crate) fn are_suspected(
    facts: &Facts,
    replicas: &ReplicaTable,
    cause: &Incident,
    reaction: &Reaction,
) -> bool {
    let is_repeat = facts.state.epoch.in_place.last_failure == Some(cause.likeness());
    let is_young =
        facts.state.timing.attempt_start.is_some_and(|start| facts.now.duration_since(start) < START_UP);
    let would_end_job = match reaction {
        Reaction::Fail(Some(
            Limit::Backoff(_)
            | Limit::Group(GroupFailure::BackoffLimit(_))
            | Limit::MaxRestarts(GroupFailure::BackoffLimit(_), _),
        )) => true,
        Reaction::Fail(_) => is_young && !has_stepped(facts, replicas),
        _ => false,
    };
    may_prevent_first_step(facts, replicas, cause)
        || (could_explain(facts, cause) && (is_repeat || would_end_job))
}

/// Whether leftovers may have kept the attempt from its first step. A stall there may be a wait for a stale lock.
pub(crate) fn may_prevent_first_step(facts: &Facts, replicas: &ReplicaTable, cause: &Incident) -> bool {
    let awaits_step = progress::expects_steps(facts)
        || (cause.failure.reason == Reason::Stalled && progress::is_setting_up(facts, replicas));
    awaits_step && !has_stepped(facts, replicas) && could_explain(facts, cause)
}

fn has_stepped(facts: &Facts, replicas: &ReplicaTable) -> bool {
    progress::of_attempt(facts, replicas).any(|(pulse, _)| pulse.evidence == Evidence::Steps)
}

/// Whether the failure came in reused pods, and is unlike the failure that they had when they were new.
fn could_explain(facts: &Facts, cause: &Incident) -> bool {
    let is_programs = match cause.cause {
        Some(Cause::Error) => cause.failure.reason != Reason::SavedInVain,
        Some(Cause::Abort | Cause::LostPeer | Cause::OutOfMemory) => true,
        Some(Cause::Signal) => cause.failure.exit_code == Some(KILLED_BY_SIGBUS),
        Some(Cause::Stopped | Cause::Interrupted) | None => false,
    };
    is_programs
        && !cause.fails_new_code()
        && facts.state.epoch.in_place.first_failure.is_some_and(|first| first != cause.likeness())
}
