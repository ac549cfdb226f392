//! What the supervisors know of the program's progress, and `status.trainerStatus`.

use training_api::supervision::{Evidence, Pulse};
use training_api::{Activity, TrainerStatus};

use super::pass::Pass;
use super::replicas::ReplicaTable;
use crate::model::Stage;
use crate::observed::PulseTimes;

pub(super) fn of_attempt<'a>(
    pass: &Pass,
    replicas: &ReplicaTable<'a>,
) -> impl Iterator<Item = (&'a Pulse, PulseTimes)> {
    let attempt = pass.state.attempt;
    let pods = replicas.live().filter(move |(_, pod)| pod.report().is_some_and(|it| it.attempt == attempt));
    pods.filter_map(|(_, pod)| pod.pulse())
}

/// Whether this program is known to tell of its steps, so that other output is no proof of training.
pub(super) fn expects_steps(pass: &Pass) -> bool {
    let has_made_steps = pass.state.time_spent.as_ref().is_some_and(|spent| {
        !spent.lower_bound && (spent.training_seconds > 0 || spent.activity == Some(Activity::Training))
    });
    pass.job.policy.progress_pattern().is_some() || pass.state.trainer_status.is_some() || has_made_steps
}

/// Whether some supervisor knows that its ranks do not train yet, and none has seen a step.
pub(super) fn is_setting_up(pass: &Pass, replicas: &ReplicaTable) -> bool {
    let pulses = || of_attempt(pass, replicas).map(|(pulse, _)| pulse);
    pulses().any(|pulse| pulse.awaits.is_some()) && pulses().all(|pulse| pulse.evidence < Evidence::Steps)
}

/// A post waits for its turn, unless it is the last before the job stops.
pub(super) fn record(pass: &mut Pass) {
    let has_stopped = matches!(pass.state.stage, Stage::Suspended | Stage::Ended(_));
    if !has_stopped && !pass.observed.is_progress_due {
        return;
    }
    let attempt = pass.state.attempt;
    let posts = pass
        .pods
        .iter()
        .chain(&pass.departed)
        .filter(|pod| pod.report().is_some_and(|it| it.attempt == attempt));
    let posts = posts.filter_map(|pod| pod.supervision.as_ref()?.trainer_status.as_deref());
    let stored = &mut pass.state.trainer_status;
    // A new operator dates the same post a little differently.
    let is_newer = |post: &&TrainerStatus| {
        stored.as_deref().is_none_or(|stored| {
            let last_updated_time = stored.last_updated_time;
            post.last_updated_time >= last_updated_time
                && *stored != TrainerStatus { last_updated_time, ..(*post).clone() }
        })
    };
    if let Some(post) = posts.max_by_key(|post| post.last_updated_time).filter(is_newer) {
        *stored = Some(Box::new(post.clone()));
    }
    if let Some(stored) = stored.as_mut().filter(|_| has_stopped) {
        stored.estimated_remaining_seconds = None;
    }
}
