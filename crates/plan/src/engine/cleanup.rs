//! What follows a stored verdict: `cleanPodPolicy`, stopping pods, and the time to live.

use training_api::resources::Resource;

use super::pass::Pass;
use super::{converge, counts, edits, queue};
use crate::action::{Action, Verb};
use crate::model::{CleanPods, Ending};
use crate::observed::Pod;

/// How long pods that must not stay may run on after their job has ended, unless it says otherwise.
pub(super) const SECONDS_TO_FINISH: i64 = 30;

pub(super) fn after_the_end(pass: &mut Pass, ending: &Ending) {
    let job = pass.job;
    let policy = &job.policy;
    let ended = ending.time.or(job.created).unwrap_or(pass.stamp);
    if policy.run.ttl_seconds_after_finished.is_some_and(|ttl| pass.is_past(ended, ttl.into())) {
        // The version keeps a stale cache from overruling a time to live that was just extended.
        let verb = Verb::Delete { uid: job.uid.as_str().into(), version: Some(job.version.as_str().into()) };
        return pass.actions.push(Action { resource: Resource::Job, name: job.name.clone(), verb });
    }

    edits::follow_finished(pass, ending);
    match ending.has_succeeded {
        true => counts::close_after_success(pass),
        false => counts::follow_leftovers(pass, false),
    }

    let for_helpers = policy.judges_by_main_container().then_some(SECONDS_TO_FINISH);
    let stop_after = queue::finish(pass, ending).or(policy.additions.stop_pods_after_seconds).or(for_helpers);
    let elastic = ending.elastic_role.as_ref().map(|role| format!("{}-{role}-", job.name));
    let clean = policy.clean_pods();
    // A finished job has no roles left to ask.
    let kept = job.description.has_batch_leader.then(|| format!("{}-launcher", job.name));
    let is_removed = |pod: &Pod| {
        (clean == CleanPods::All || (clean == CleanPods::Running && !pod.is_finished()))
            && !kept.as_ref().is_some_and(|prefix| pod.name.starts_with(prefix))
    };
    for pod in pass.pods.clone() {
        // It would take a GPU only to find that the others have finished.
        let is_needless = elastic.as_ref().is_some_and(|prefix| pod.name.starts_with(prefix))
            && !pod.started
            && !pod.is_finished();
        if is_removed(pod) || is_needless || pod.deletion.is_some() {
            converge::remove_pod(pass, pod, None);
        } else if !pod.is_finished()
            && (ending.stops_pods || stop_after.is_some_and(|wait| pass.is_past(ended, wait)))
        {
            stop(pass, pod);
        }
    }
    let observed = pass.observed;
    pass.delete_objects(|object| match object.resource {
        Resource::Service => clean != CleanPods::None && observed.pod(&object.name).is_none_or(is_removed),
        other => other.facts().lasts_only_while_running,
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
