//! Rules on `succeedWhen`.

use crate::model::{Job, RestartPolicy};
use crate::review::Review;

pub(super) fn check(job: &Job, review: &mut Review) {
    let Some(rule) = &job.policy.additions.succeed_when else { return };
    let path = format!("{}.replicaTypes", job.policy.path_of("succeedWhen"));
    let present = Vec::from_iter(job.roles.iter().filter(|role| role.replicas > 0).map(|role| &*role.name));
    for (position, name) in rule.replica_types.iter().flatten().enumerate() {
        let path = format!("{path}[{position}]");
        if !present.contains(&name.as_str()) {
            review.unsupported(path, name, &present);
        } else if job.description.is_started_by_leader && name == "Worker" {
            review.warn(path, "an MPI Worker does not exit by itself, so the job may never succeed");
        }
    }
    let deciders = job.success.roles.iter().map(|position| &job.roles[*position]);
    for role in deciders.filter(|role| role.restart_policy == RestartPolicy::Always) {
        if job.policy.on_failure().is_none() {
            let text = "the kubelet starts a program that has finished again, so succeedWhen may never hold; use OnFailure";
            review.warn(format!("{}.restartPolicy", job.path_of(role)), text);
        }
    }
}
