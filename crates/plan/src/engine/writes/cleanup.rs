//! What follows a stored verdict: `cleanPodPolicy`, stopping pods, and the time to live.

use jiff::Timestamp;
use training_api::resources::Resource;

use super::queue::SECONDS_TO_FINISH;
use super::{Writes, converge, queue, spares};
use crate::action::{Action, Verb};
use crate::engine::facts::Facts;
use crate::model::{CleanPods, Ending};
use crate::observed::Pod;

fn time_of_end(facts: &Facts, ending: &Ending) -> Timestamp {
    ending.time.or(facts.job.created).unwrap_or(facts.stamp)
}

/// Returns whether the job's time to live is over.
pub(crate) fn delete_if_expired(facts: &Facts, ending: &Ending, writes: &mut Writes) -> bool {
    let job = facts.job;
    let ttl = job.policy.run.ttl_seconds_after_finished;
    let is_expired = ttl.is_some_and(|ttl| facts.is_past(time_of_end(facts, ending), ttl.into()));
    if is_expired {
        // The version keeps a stale cache from overruling a time to live that was just extended.
        let verb = Verb::Delete { uid: job.uid.as_str().into(), version: Some(job.version.as_str().into()) };
        writes.single.push(Action { resource: Resource::Job, name: job.name.clone(), verb });
    }
    is_expired
}

pub(crate) fn remove_leftovers(facts: &Facts, ending: &Ending, writes: &mut Writes) {
    let (job, policy, ended) = (facts.job, &facts.job.policy, time_of_end(facts, ending));
    let for_helpers = policy.judges_by_main_container().then_some(SECONDS_TO_FINISH);
    let stop_after =
        queue::finish(facts, ending, writes).or(policy.additions.stop_pods_after_seconds).or(for_helpers);
    let clean = policy.clean_pods();
    let is_of = |pod: &Pod, role: Option<&str>| role.is_some_and(|role| job.is_pod_of_role(&pod.name, role));
    let is_removed = |pod: &Pod| {
        (clean == CleanPods::All || (clean == CleanPods::Running && !pod.is_finished()))
            && !is_of(pod, job.description.role_kept_at_clean_up)
    };
    for pod in &facts.pods {
        // An elastic Worker that has yet to start would take a GPU only to find that the others have finished.
        let is_needless = is_of(pod, ending.elastic_role.as_deref()) && !pod.started && !pod.is_finished();
        if is_removed(pod) || is_needless || pod.deletion.is_some() {
            converge::remove_pod(facts, pod, None, writes);
        } else if !pod.is_finished()
            && (ending.stops_pods || stop_after.is_some_and(|wait| facts.is_past(ended, wait)))
        {
            stop(facts, pod, writes);
        }
    }
    spares::remove_all(facts, writes);
    let observed = facts.observed;
    writes.delete_objects(facts, |object| match object.resource {
        Resource::Service => clean != CleanPods::None && observed.pod(&object.name).is_none_or(is_removed),
        other => other.facts().lasts_only_while_running,
    });
}

/// A pod is stopped by giving it a deadline. It is deleted instead if it has no kubelet to enforce that, or if a quota
/// has refused the patch.
fn stop(facts: &Facts, pod: &Pod, writes: &mut Writes) {
    if pod.node.is_empty() || facts.observed.ledger.cannot_stop(&pod.name) {
        writes.act_on_pod(pod, Verb::Delete { uid: pod.uid.clone(), version: None });
    } else if !pod.stopping {
        writes.act_on_pod(pod, Verb::Stop { uid: pod.uid.clone() });
    }
}
