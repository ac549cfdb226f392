//! Keeps a job from running outside the queues: it gets the label that Kueue would give it, or it waits.
//!
//! The label has to be on the job itself. Kueue looks for it there, and otherwise queues each pod alone.

use serde_json::json;
use training_api::Maker;
use training_api::kueue::{self, HOW_TO_TURN_ON};
use training_api::resources::Resource;

use crate::action::{Action, Verb};
use crate::engine::facts::Facts;
use crate::engine::writes::Writes;
use crate::model::{Obstacle, Stage};

/// Returns why the last try was refused, if it was.
pub(crate) fn give_label(facts: &Facts, queue: &str, writes: &mut Writes) -> Option<String> {
    let job = facts.job;
    let patch = json!({"metadata": {"resourceVersion": job.version, "labels": {kueue::QUEUE: queue}}});
    let action =
        Action { resource: Resource::Job, name: job.name.clone(), verb: Verb::Label(Box::new(patch)) };
    let refusal = facts.observed.ledger.refusal(&action).map(|it| it.message.clone());
    writes.single.push(action);
    refusal
}

fn is_yet_to_start(facts: &Facts) -> bool {
    !facts.has_had_pods() || facts.state.stage == Stage::Suspended
}

/// Why a job without a queue label may not start, if it may not. For an operator that makes Workloads.
pub(crate) fn why_label_is_needed(facts: &Facts, writes: &mut Writes) -> Option<String> {
    let (job, settings, queues) = (facts.job, &facts.cluster.settings, &facts.cluster.queues);
    let is_managed = match settings.kueue_namespace_selector {
        Some(_) => queues.selected_namespaces.contains(&job.namespace),
        None => !kueue::UNMANAGED_NAMESPACES.contains(&&*job.namespace),
    };
    let why = if !is_managed || job.maker == Maker::AppWrapper {
        None
    } else if queues.with_default_queue.contains(&job.namespace) {
        let refused =
            give_label(facts, kueue::DEFAULT, writes).map(|why| format!("cannot label the job: {why}"));
        Some(format!(
            "waiting for queue default: {}",
            refused.as_deref().unwrap_or("the job is getting its label")
        ))
    } else {
        let cure = format!("give it the label {} with the name of a LocalQueue", kueue::QUEUE);
        settings.requires_queue.then(|| format!("jobs in this namespace run only through a queue; {cure}"))
    };
    why.filter(|_| is_yet_to_start(facts)).map(|why| crate::text::head(&why))
}

/// Why a job with a queue label may not start, if it may not. For an operator that makes no Workloads.
pub(crate) fn why_nothing_queues(facts: &Facts) -> Option<String> {
    let job = facts.job;
    let queue = job.label(kueue::QUEUE).filter(|_| facts.cluster.queues.is_installed)?;
    // Kueue's own integration suspends a job as it is created, and edits the spec to admit it. So a job that is not
    // suspended at generation 1 has not been through Kueue.
    let was_never_suspended = (job.generation == 1 && !facts.has_had_pods())
        || facts.state.blocked.as_ref().is_some_and(|blocked| blocked.reason == Obstacle::NotQueued);
    let cure = format!("{HOW_TO_TURN_ON}, or remove the label {}", kueue::QUEUE);
    (was_never_suspended && !job.policy.is_suspended() && job.maker != Maker::AppWrapper)
        .then(|| format!("nothing queues this kind, so the job cannot join queue {queue}; {cure}"))
}
