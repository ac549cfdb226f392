//! Keeps what an attempt leaves in its pods from failing the job: files, locks, shared memory, or a command such as
//! `git clone` that cannot run twice.
//!
//! Nobody can see that a failure came from leftovers. So one that may have costs nothing of the backoff limit, meets
//! no rule, and gets the job new pods. If it comes again there, it was the program's own. Otherwise the job restarts
//! in new pods from then on, and so pays only once.

use jiff::SignedDuration;
use training_api::supervision::{Cause, Evidence};

use crate::engine::incident::{Incident, SAVED_IN_VAIN, STALLED};
use crate::engine::pass::Pass;
use crate::engine::progress;
use crate::engine::replicas::ReplicaTable;
use crate::engine::rules::Reaction;
use crate::engine::{Limit, failures};
use crate::model::Event;

/// What a process gets when it writes to shared memory that is full.
const KILLED_BY_SIGBUS: i32 = 135;
/// Of a program whose steps cannot be seen, a failure within this time may have come before the first.
const START_UP: SignedDuration = SignedDuration::from_secs(60);

/// Whether to blame leftovers for the failure that ends this attempt. `reaction` is what it would otherwise meet.
pub(super) fn are_suspected(
    pass: &Pass,
    replicas: &ReplicaTable,
    cause: &Incident,
    reaction: &Reaction,
) -> bool {
    let is_repeat = pass.state.epoch.in_place.last_failure == Some(cause.likeness());
    let is_young =
        pass.state.timing.attempt_start.is_some_and(|start| pass.now.duration_since(start) < START_UP);
    let would_end_job = match reaction {
        Reaction::Fail(Some(Limit::Backoff(_))) => true,
        Reaction::Fail(_) => is_young && !has_stepped(pass, replicas),
        _ => false,
    };
    may_prevent_first_step(pass, replicas, cause)
        || (could_explain(pass, cause) && (is_repeat || would_end_job))
}

/// Such a stall may be a wait for a lock that the last attempt has left, which nothing else would end.
pub(in crate::engine) fn may_prevent_first_step(
    pass: &Pass,
    replicas: &ReplicaTable,
    cause: &Incident,
) -> bool {
    let awaits_step = progress::expects_steps(pass)
        || (cause.failure.reason == STALLED && progress::is_setting_up(pass, replicas));
    awaits_step && !has_stepped(pass, replicas) && could_explain(pass, cause)
}

fn has_stepped(pass: &Pass, replicas: &ReplicaTable) -> bool {
    progress::of_attempt(pass, replicas).any(|(pulse, _)| pulse.evidence == Evidence::Steps)
}

/// It happened in pods that had run before, and is unlike the failure that they had when they were new.
fn could_explain(pass: &Pass, cause: &Incident) -> bool {
    let is_programs = match cause.cause {
        Some(Cause::Error) => cause.failure.reason != SAVED_IN_VAIN,
        Some(Cause::Abort | Cause::LostPeer | Cause::OutOfMemory) => true,
        Some(Cause::Signal) => cause.failure.exit_code == Some(KILLED_BY_SIGBUS),
        Some(Cause::Stopped | Cause::Interrupted) | None => false,
    };
    is_programs && pass.state.epoch.in_place.first_failure.is_some_and(|first| first != cause.likeness())
}

/// Records a failure that [`are_suspected`] blames on them, as one that says nothing against its node.
pub(super) fn blame(pass: &mut Pass, cause: &Incident) {
    let state = &mut pass.state;
    if state.epoch.in_place.last_failure == Some(cause.likeness())
        && let Some(same) = state.failures.iter_mut().rfind(|failure| !failure.is_survived)
    {
        state.restarts -= i32::from(std::mem::take(&mut same.has_spent_a_restart));
        same.node.clear();
    }
    state.leftover_failure = Some(cause.likeness());
    let message = "the last attempt's files, locks or shared memory may have caused this failure, so it is not \
                   counted, and the job restarts in new pods from now on";
    pass.notices.push(Event::warning("RestartingInNewPods", message));
    let mut cause = cause.clone();
    cause.failure.node.clear();
    failures::record_incident(pass, &cause, false);
}

/// For any other failure that ends an attempt.
pub(super) fn remember(pass: &mut Pass, likeness: u64) {
    let state = &mut pass.state;
    state.leftover_failure.take_if(|suspect| *suspect == likeness);
    state.epoch.in_place.first_failure.get_or_insert(likeness);
    state.epoch.in_place.last_failure = Some(likeness);
}
