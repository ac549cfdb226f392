//! Open MPI 5's `mpirun` exits 0 when it loses a host. So a launcher's success stands only if its Workers outlived it.

use jiff::{SignedDuration, Timestamp};
use training_api::RestartScope;

use super::late_reports;
use crate::engine::decision::{Limit, Verdict};
use crate::engine::facts::Facts;
use crate::engine::incident::{self, Incident};
use crate::engine::proposal::Proposal;
use crate::engine::replicas::ReplicaTable;
use crate::model::{Failure, Job, Reason};
use crate::observed::Pod;

/// `mpirun` notices a lost host within seconds, and a command may go on for a while after it. A launcher that ran on
/// for longer has done without that host.
const NOTICED_WITHIN: SignedDuration = SignedDuration::from_mins(10);
/// Times have whole seconds and come from two machines.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_secs(2);

/// An elastic launcher is meant to go on without a host.
pub(crate) fn is_launcher_doubted(job: &Job) -> bool {
    let needs_all =
        job.leader().is_some_and(|it| it.awaits_others == Some(job.total_replicas() - it.replicas));
    job.description.is_started_by_leader
        && (job.policy.restart_scope() == RestartScope::Job || (job.may_hide_lost_host && needs_all))
}

/// For a job whose launcher has exited 0, and that does not restart for a lost Worker. Proposes its failure, if any.
pub(crate) fn overrule_success(facts: &Facts, replicas: &ReplicaTable) -> Option<Proposal> {
    let job = facts.job;
    let done = late_reports::time_of_success(facts).filter(|_| is_launcher_doubted(job))?;
    // A launcher that was started again or resumed after the loss has found its hosts anew.
    let launchers = facts.pods.iter().chain(&facts.departed).filter(|pod| pod.completed == Some(done));
    let began = launchers.filter_map(|pod| pod.completed_run_began).max().max(facts.state.timing.start);
    let explains = |time: Option<Timestamp>| {
        time >= began
            && time.is_some_and(|time| (-CLOCK_MARGIN..=NOTICED_WITHIN).contains(&done.duration_since(time)))
    };
    let worker = job.roles.iter().position(|role| role.awaits_others.is_none() && !role.prepares)?;
    let is_of_worker = |it: &&Failure| job.wanted_replica(&it.pod).is_some_and(|it| it.role == worker);
    let on_record = facts
        .state
        .failures
        .iter()
        .filter(is_of_worker)
        .rfind(|it| it.attempt == facts.state.attempt && explains(it.time));
    let (failure, is_new) = match on_record.cloned() {
        Some(failure) => (failure, false),
        None => {
            // A pod that went unseen has no time.
            let is_lost = |it: &&Incident| {
                is_of_worker(&&it.failure) && (it.failure.time.is_none() || explains(it.failure.time))
            };
            let ended = replicas.incidents.iter().find(is_lost).map(|it| it.failure.clone());
            let hidden = || {
                replicas.live().find_map(|(_, pod)| hidden_loss(facts, pod).filter(|it| explains(it.time)))
            };
            (ended.or_else(hidden)?, true)
        }
    };
    let entry = is_new.then(|| failure.clone().into());
    Some(Proposal::end(Verdict::PodFailed { failure, role: worker, limit: Some(Limit::LostHost) }, entry))
}

/// The loss of a Worker whose pod still shows as running: its node is silent, or the kubelet restarted its container.
fn hidden_loss(facts: &Facts, pod: &Pod) -> Option<Failure> {
    let of_pod =
        |reason| Failure { node: pod.node.to_string(), ..incident::failure(facts, &pod.name, reason) };
    if pod.is_node_silent {
        return Some(Failure { time: pod.node_silent_since, ..of_pod(Reason::NodeLost) });
    }
    let role = &facts.job.roles[facts.job.wanted_replica(&pod.name)?.role];
    let main = pod.containers().iter().find(|it| role.is_main(&it.name))?;
    let exit = main.exit.as_ref().or(main.previous_exit.as_ref())?;
    Some(Failure {
        time: exit.time,
        container: main.name.clone(),
        exit_code: Some(exit.code),
        ..of_pod(Reason::from(&*exit.reason))
    })
}
