//! A restart that a user asks for, by giving an annotation a new value.

use training_api::label;

use super::incident::REQUESTED;
use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::{News, checkpoint};
use crate::fingerprint;
use crate::model::{Backoff, Origin, Stage};

fn request(pass: &Pass) -> Option<u64> {
    pass.job.annotation(label::RESTART).map(fingerprint::of_text)
}

/// A request that a job was created with, or got while it had no pods, must not stop it later.
pub(super) fn drop_if_idle(pass: &mut Pass) {
    if pass.origin != Origin::ThisOperator || pass.state.stage == Stage::Suspended {
        pass.state.restart_request = request(pass);
    }
}

/// Comes after the failures, so that a request hides none of them.
pub(super) fn follow<'a>(pass: &mut Pass<'a>, replicas: &mut ReplicaTable<'a>) {
    let Some(request) = request(pass).filter(|request| pass.state.restart_request != Some(*request)) else {
        return;
    };
    (pass.state.restart_request, pass.must_record) = (Some(request), true);
    // The attempt that is about to begin will do.
    if replicas.all().all(|standing| matches!(standing, Standing::NoPod | Standing::Leaving(_)))
        && pass.state.previous_epoch.is_some()
    {
        return;
    }
    checkpoint::ask_before_removal(pass, replicas, "a restart was asked for");
    let state = &mut pass.state;
    (state.attempt, state.stall, state.trainer_status) = (state.attempt.saturating_add(1), None, None);
    state.backoff = Backoff { replaced: replicas.select(|_| true), ..Backoff::default() };
    state.timing.attempt_start = Some(pass.stamp);
    if !matches!(state.stage, Stage::Restarting { .. }) {
        state.stage = Stage::Restarting { since: Some(pass.stamp) };
    }
    pass.advance_epoch(replicas.succeeded(), false);
    let message = "Restarting the whole job on request".into();
    pass.news.push(News::Restarting { message, cause: Some(REQUESTED) });
    *replicas = ReplicaTable::take(pass, false);
}
