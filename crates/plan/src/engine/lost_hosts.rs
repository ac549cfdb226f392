//! Open MPI 5's `mpirun` exits 0 when it loses a host. So a launcher's success stands only if its Workers outlived it.

use jiff::{SignedDuration, Timestamp};
use training_api::RestartScope;

use super::incident::{self, Incident, NODE_LOST};
use super::pass::Pass;
use super::replicas::ReplicaTable;
use super::{Limit, Verdict, failures, late_reports};
use crate::model::{Failure, Job};
use crate::observed::Pod;

/// `mpirun` notices a lost host within seconds, and a command may go on for a while after it. A launcher that ran on
/// for longer has done without that host.
const NOTICED_WITHIN: SignedDuration = SignedDuration::from_mins(10);
/// Times have whole seconds and come from two machines.
const CLOCK_MARGIN: SignedDuration = SignedDuration::from_secs(2);

/// An elastic launcher is meant to go on without a host.
pub(super) fn is_launcher_doubted(job: &Job) -> bool {
    let needs_all =
        job.leader().is_some_and(|it| it.awaits_others == Some(job.total_replicas() - it.replicas));
    job.description.is_started_by_leader
        && (job.policy.restart_scope() == RestartScope::Job || (job.may_hide_lost_host && needs_all))
}

/// For a job whose launcher has exited 0, and that does not restart for a lost Worker. Returns its failure, if any.
pub(super) fn overrule_success(pass: &mut Pass, replicas: &ReplicaTable) -> Option<Verdict> {
    let job = pass.job;
    let done = late_reports::time_of_success(pass).filter(|_| is_launcher_doubted(job))?;
    // A launcher that was started again or resumed after the loss has found its hosts anew.
    let launchers = pass.pods.iter().chain(&pass.departed).filter(|pod| pod.completed == Some(done));
    let began = launchers.filter_map(|pod| pod.completed_run_began).max().max(pass.state.timing.start);
    let explains = |time: Option<Timestamp>| {
        time >= began
            && time.is_some_and(|time| (-CLOCK_MARGIN..=NOTICED_WITHIN).contains(&done.duration_since(time)))
    };
    let worker = job.roles.iter().position(|role| role.awaits_others.is_none())?;
    let is_of_worker = |it: &&Failure| job.wanted_replica(&it.pod).is_some_and(|it| it.role == worker);
    let on_record = pass
        .state
        .failures
        .iter()
        .filter(is_of_worker)
        .rfind(|it| it.attempt == pass.state.attempt && explains(it.time));
    let failure = match on_record.cloned() {
        Some(failure) => failure,
        None => {
            // A pod that went unseen has no time.
            let is_lost = |it: &&Incident| {
                is_of_worker(&&it.failure) && (it.failure.time.is_none() || explains(it.failure.time))
            };
            let ended = replicas.incidents.iter().find(is_lost).map(|it| it.failure.clone());
            let hidden =
                || replicas.live().find_map(|(_, pod)| hidden_loss(pass, pod).filter(|it| explains(it.time)));
            let failure = ended.or_else(hidden)?;
            failures::record(pass, failure.clone());
            failure
        }
    };
    Some(Verdict::PodFailed { failure, role: worker, limit: Some(Limit::LostHost) })
}

/// Of a pod that seems to run: its node is silent, or the kubelet has restarted its container.
fn hidden_loss(pass: &Pass, pod: &Pod) -> Option<Failure> {
    let of_pod =
        |reason| Failure { node: pod.node.to_string(), ..incident::failure(pass, &pod.name, reason) };
    if pod.is_node_silent {
        return Some(Failure { time: pod.node_silent_since, ..of_pod(NODE_LOST) });
    }
    let role = &pass.job.roles[pass.job.wanted_replica(&pod.name)?.role];
    let main = pod.containers().iter().find(|it| role.is_main(&it.name))?;
    let exit = main.exit.as_ref().or(main.previous_exit.as_ref())?;
    Some(Failure {
        time: exit.time,
        container: main.name.clone(),
        exit_code: Some(exit.code),
        ..of_pod(&exit.reason)
    })
}
