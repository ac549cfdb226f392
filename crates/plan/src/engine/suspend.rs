//! `runPolicy.suspend`, and a queue that holds the job.

use training_api::resources::Resource;

use super::pass::Pass;
use super::replicas::ReplicaTable;
use super::{News, checkpoint, converge, counts};
use crate::model::{Backoff, Stage, Timing};

pub(super) fn tear_down(pass: &mut Pass, replicas: &ReplicaTable) {
    let (epoch, succeeded) = (&pass.state.epoch, replicas.succeeded());
    let has_run = pass.pods.iter().chain(&pass.departed).any(|pod| !pass.is_of_earlier_epoch(pod))
        || pass.observed.ledger.pending_creates(pass.now).any(|(_, of, _)| of == Some(epoch.number))
        || !epoch.created.is_empty()
        || !epoch.succeeded.is_empty()
        || !epoch.ignored.is_empty();
    if has_run {
        let why =
            if pass.job.policy.is_suspended() { "the job is suspended" } else { "the job must queue again" };
        checkpoint::ask_before_removal(pass, replicas, why);
        pass.advance_epoch(succeeded, false);
    }
    if std::mem::replace(&mut pass.state.stage, Stage::Suspended) != Stage::Suspended {
        pass.news.push(News::Suspended);
    }
    (pass.state.stall, pass.state.unapplied_edit, pass.state.container_restarts) = (None, None, 0);
    counts::follow_leftovers(pass, true);

    for pod in pass.pods.clone() {
        converge::remove_pod(pass, pod, None);
    }
    if !pass.is_saving {
        pass.delete_objects(|object| {
            object.resource == Resource::Service || object.resource.facts().lasts_only_while_running
        });
    }
}

/// Both deadlines and the delay between restarts start afresh.
pub(super) fn resume(pass: &mut Pass) {
    if pass.state.stage == Stage::Suspended {
        pass.state.stage = Stage::Starting;
        pass.state.timing = Timing { start: Some(pass.stamp), ..Timing::default() };
        pass.state.backoff = Backoff::default();
        pass.news.push(News::Resumed);
    }
}
