//! Keeps a job from running outside the queues: it gets the label that Kueue would give it, or it waits.
//!
//! The label has to be on the job itself. Kueue looks for it there, and otherwise queues each pod alone.

use serde_json::json;
use training_api::Maker;
use training_api::kueue::{self, HOW_TO_TURN_ON, NOT_QUEUED, QUEUED};
use training_api::resources::Resource;

use super::{Turn, has_begun};
use crate::action::{Action, Verb};
use crate::engine::pass::Pass;
use crate::model::Stage;

pub(super) fn give_label(pass: &mut Pass, queue: &str) -> Option<String> {
    let job = pass.job;
    let patch = json!({"metadata": {"resourceVersion": job.version, "labels": {kueue::QUEUE: queue}}});
    let action =
        Action { resource: Resource::Job, name: job.name.clone(), verb: Verb::Label(Box::new(patch)) };
    let refusal = pass.observed.ledger.refusal(&action).map(|it| it.message.clone());
    pass.actions.push(action);
    refusal
}

fn is_yet_to_start(pass: &Pass) -> bool {
    !has_begun(pass) || pass.state.stage == Stage::Suspended
}

/// For a job that is not suspended, while the operator makes Workloads.
pub(super) fn without_label<'a>(pass: &mut Pass) -> Turn<'a> {
    let (job, settings, queues) = (pass.job, &pass.cluster.settings, &pass.cluster.queues);
    let is_managed = match settings.kueue_namespace_selector {
        Some(_) => queues.selected_namespaces.contains(&job.namespace),
        None => !kueue::UNMANAGED_NAMESPACES.contains(&&*job.namespace),
    };
    let why = if !is_managed || job.maker == Maker::AppWrapper {
        None
    } else if queues.with_default_queue.contains(&job.namespace) {
        let refused = give_label(pass, kueue::DEFAULT).map(|why| format!("cannot label the job: {why}"));
        Some(format!(
            "waiting for queue default: {}",
            refused.as_deref().unwrap_or("the job is getting its label")
        ))
    } else {
        let cure = format!("give it the label {} with the name of a LocalQueue", kueue::QUEUE);
        settings.requires_queue.then(|| format!("jobs in this namespace run only through a queue; {cure}"))
    };
    why.filter(|_| is_yet_to_start(pass))
        .map_or(Turn::Unqueued, |why| Turn::Barred(QUEUED, crate::text::head(&why)))
}

/// While the operator makes none. Where Kueue queues the kind itself, it suspends a job as it is created.
pub(super) fn without_workloads<'a>(pass: &Pass) -> Turn<'a> {
    let job = pass.job;
    let Some(queue) = job.label(kueue::QUEUE).filter(|_| pass.cluster.queues.is_installed) else {
        return Turn::Unqueued;
    };
    let was_never_suspended = (job.generation == 1 && !has_begun(pass))
        || pass.state.blocked.as_ref().is_some_and(|blocked| blocked.reason == NOT_QUEUED);
    if !was_never_suspended || job.policy.is_suspended() || job.maker == Maker::AppWrapper {
        return Turn::Unqueued;
    }
    let cure = format!("{HOW_TO_TURN_ON}, or remove the label {}", kueue::QUEUE);
    Turn::Barred(
        NOT_QUEUED,
        format!("nothing queues this kind, so the job cannot join queue {queue}; {cure}"),
    )
}
