//! What follows a stored verdict: `cleanPodPolicy`, stopping pods, and the time to live.

use training_api::condition;

use super::pass::Pass;
use super::{converge, counts};
use crate::job::{CleanPods, Policy};
use crate::{Action, Object, Pod, Resource, Verb};

/// Objects that go when a job is suspended or ends, whatever its policy.
pub(super) fn serves_running_job(object: &Object) -> bool {
    matches!(object.resource, Resource::PodGroup | Resource::Autoscaler)
}

pub(super) fn after_the_end(pass: &mut Pass, policy: &Policy) {
    let job = pass.job;
    let Some(verdict) = job.status.verdict() else { return };
    // Upstream left out the completion time after a permanent exit code.
    let ended =
        job.status.completion_time.or(verdict.last_transition_time).or(job.metadata.creation_timestamp);
    let ended = ended.unwrap_or(pass.stamp);
    if policy.run.ttl_seconds_after_finished.is_some_and(|ttl| pass.is_past(ended, ttl.into())) {
        // The version keeps a stale cache from overruling a time to live that was just extended.
        let verb = Verb::Delete {
            uid: job.metadata.uid.as_str().into(),
            version: Some(job.metadata.resource_version.as_str().into()),
        };
        return pass.actions.push(Action { resource: Resource::Job, name: job.metadata.name.clone(), verb });
    }

    if pass.is_tracked {
        pass.status.observed_generation = Some(job.metadata.generation);
    }
    match verdict.kind.as_str() {
        condition::SUCCEEDED => counts::close_after_success(pass),
        _ => counts::follow_leftovers(pass, false),
    }

    let clean = policy.clean_pods();
    let is_removed =
        |pod: &Pod| clean == CleanPods::All || (clean == CleanPods::Running && !pod.is_finished());
    let observed = pass.observed;
    for pod in observed.pods() {
        if is_removed(pod) || pod.deletion.is_some() {
            converge::remove_pod(pass, policy, pod, None);
        } else if !pod.is_finished()
            && (pass.tracking.stop_pods
                || policy.ours.stop_pods_after_seconds.is_some_and(|wait| pass.is_past(ended, wait)))
        {
            stop(pass, pod);
        }
    }
    pass.delete_objects(|object| match object.resource {
        Resource::Service => clean != CleanPods::None && observed.pod(&object.name).is_none_or(is_removed),
        _ => serves_running_job(object),
    });
}

/// Only a kubelet ends a pod at its deadline, and a quota may refuse to set one.
fn stop(pass: &mut Pass, pod: &Pod) {
    if pod.node.is_empty() || pass.observed.ledger.cannot_stop(&pod.name) {
        pass.act_on_pod(pod, Verb::Delete { uid: pod.uid.clone(), version: None });
    } else if !pod.stopping {
        pass.act_on_pod(pod, Verb::Stop { uid: pod.uid.clone() });
    }
}
