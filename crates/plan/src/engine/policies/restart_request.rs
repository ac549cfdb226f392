//! A restart that a user asks for, by giving an annotation a new value.

use training_api::label;

use crate::engine::facts::Facts;
use crate::engine::proposal::Proposal;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::fingerprint;

/// A hash of the annotation's present value.
pub(crate) fn latest(facts: &Facts) -> Option<u64> {
    facts.job.annotation(label::RESTART).map(fingerprint::of_text)
}

pub(crate) fn check(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    let Some(request) = latest(facts).filter(|request| facts.state.restart_request != Some(*request)) else {
        return Proposal::Continue;
    };
    let is_between_epochs = facts.state.previous_epoch.is_some()
        && facts.job.replicas().all(|replica| match replicas.standing(replica) {
            Standing::Succeeded => facts.job.roles[replica.role].prepares,
            other => matches!(other, Standing::NoPod | Standing::Deferred | Standing::Leaving(_)),
        });
    if is_between_epochs { Proposal::NoteRequest(request) } else { Proposal::RestartOnRequest(request) }
}
