//! What the supervisors know of the program's progress.

use training_api::Activity;
use training_api::supervision::{Evidence, Pulse};

use crate::engine::facts::Facts;
use crate::engine::replicas::ReplicaTable;
use crate::observed::PulseTimes;

pub(crate) fn of_attempt<'a>(
    facts: &Facts,
    replicas: &ReplicaTable<'a>,
) -> impl Iterator<Item = (&'a Pulse, PulseTimes)> {
    let attempt = facts.state.attempt;
    let pods = replicas.live().filter(move |(_, pod)| pod.report().is_some_and(|it| it.attempt == attempt));
    pods.filter_map(|(_, pod)| pod.pulse())
}

/// Whether this program is known to tell of its steps, so that other output is no proof of training.
pub(crate) fn expects_steps(facts: &Facts) -> bool {
    let has_made_steps = facts.state.time_spent.as_ref().is_some_and(|spent| {
        !spent.lower_bound && (spent.training_seconds > 0 || spent.activity == Some(Activity::Training))
    });
    facts.job.policy.progress_pattern().is_some() || facts.state.trainer_status.is_some() || has_made_steps
}

/// Whether some supervisor knows that its ranks do not train yet, and none has seen a step.
pub(crate) fn is_setting_up(facts: &Facts, replicas: &ReplicaTable) -> bool {
    let pulses = || of_attempt(facts, replicas).map(|(pulse, _)| pulse);
    pulses().any(|pulse| pulse.awaits.is_some()) && pulses().all(|pulse| pulse.evidence < Evidence::Steps)
}
