//! `status.trainerStatus`: the progress that the program has posted.

use training_api::TrainerStatus;

use crate::engine::facts::Facts;
use crate::model::Stage;

/// What to store, if the stored one may change now. A post waits for its turn, unless the job has just stopped.
pub(crate) fn updated(facts: &Facts) -> Option<TrainerStatus> {
    let has_stopped = matches!(facts.state.stage, Stage::Suspended | Stage::Ended(_));
    if !has_stopped && !facts.observed.is_progress_due {
        return None;
    }
    let pods = facts.present_and_departed_pods();
    let pods = pods.filter(|pod| pod.report().is_some_and(|it| it.attempt == facts.state.attempt));
    let posts = pods.filter_map(|pod| pod.supervision.as_ref()?.trainer_status.as_deref());
    let stored = facts.state.trainer_status.as_deref();
    // A new operator dates the same post a little differently, so the time alone makes no post new.
    let is_newer = |post: &&TrainerStatus| {
        stored.is_none_or(|stored| {
            let last_updated_time = stored.last_updated_time;
            post.last_updated_time >= last_updated_time
                && *stored != TrainerStatus { last_updated_time, ..(*post).clone() }
        })
    };
    let mut status = posts.max_by_key(|post| post.last_updated_time).filter(is_newer).or(stored)?.clone();
    status.estimated_remaining_seconds.take_if(|_| has_stopped);
    Some(status)
}
