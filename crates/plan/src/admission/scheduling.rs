//! Rules on a job's queue and gang, most of which depend on how the operator is set up.

use training_api::{Kind, kueue};

use crate::build::{GangScheduler, Settings};
use crate::model::Job;
use crate::review::Review;

const POLICY: &str = "spec.runPolicy.schedulingPolicy";

pub(super) fn check(job: &Job, settings: &Settings, review: &mut Review) {
    if job.set.is_some() {
        return;
    }
    let policy = job.policy.run.scheduling_policy.as_ref();
    if let Some(topology) = policy.and_then(|it| it.network_topology.as_ref()) {
        let path = format!("{POLICY}.networkTopology");
        if topology.highest_tier_allowed.is_some() && topology.highest_tier_name.is_some() {
            review.forbidden(&path, "give highestTierAllowed or highestTierName, not both");
        }
        if settings.gang != Some(GangScheduler::Volcano) {
            review.warn(path, "has an effect only if the operator has --gang-scheduler-name=volcano");
        }
    }
    if let Some(seconds) =
        job.label(kueue::MAX_SECONDS).filter(|it| !it.parse::<i32>().is_ok_and(|it| it > 0))
    {
        let path = format!("metadata.labels[{}]", kueue::MAX_SECONDS);
        match settings.makes_workloads {
            true => _ = review.invalid(path, seconds, "give a number of seconds, at least 1"),
            false => review.warn(path, "is no number of seconds"),
        }
    }
    if settings.gang != Some(GangScheduler::Kai) {
        return;
    }
    if let Some(master) = job.role("Master").filter(|it| job.kind == Kind::PyTorch && !it.sets_replicas) {
        let path = format!("{}.replicas", job.path_of(master));
        review
            .required(path, "the KAI scheduler never starts a Master without it; write 1")
            .only_for_admission();
    } else if job.kind == Kind::Paddle {
        review.warn("kind", "the KAI scheduler does not know PaddleJob, so its pods may not start together");
    } else if policy.is_none_or(|it| it.min_available.is_none()) {
        for role in job.roles.iter().filter(|role| !role.sets_replicas || role.replicas == 0) {
            let text = format!("the KAI scheduler needs a number above 0 here, or {POLICY}.minAvailable");
            review.warn(format!("{}.replicas", job.path_of(role)), text);
        }
    }
}

/// For a job as it was created. Where Kueue queues its kind, Kueue's webhook has suspended it by now.
pub(crate) fn why_unqueued(job: &Job, settings: &Settings) -> Option<String> {
    let is_ours = job.set.is_none() && job.policy.run.manager(job.kind) == job.kind.manager();
    let queue = job
        .label(kueue::QUEUE)
        .filter(|_| is_ours && !settings.makes_workloads && !job.policy.is_suspended())?;
    Some(format!(
        "nothing queues this kind, so the job cannot join queue {queue}: it waits if the cluster has Kueue, and otherwise starts at once; {}",
        kueue::HOW_TO_TURN_ON
    ))
}
