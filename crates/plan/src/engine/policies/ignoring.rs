//! The action `Ignore`: the job goes on without a replica until it next restarts as a whole or resumes.

use crate::engine::decision::Limit;
use crate::model::{Job, ReplicaSet};

/// Why the job cannot go on without all of these, if it cannot.
pub(crate) fn limit(job: &Job, ignored: &ReplicaSet) -> Option<Limit> {
    let count =
        job.roles.iter().map(|role| ignored.of(&role.name).below(role.replicas).count()).sum::<usize>();
    let most = job.policy.on_failure().and_then(|policy| policy.max_ignored_failures);
    let launchers_need = job.leader().and_then(|leader| leader.awaits_others).map(|others| others + 1);
    let least = job.least_replicas.or(launchers_need).unwrap_or(0);
    let others = job.roles.iter().map(|role| {
        (&role.name, (0..role.replicas).filter(|index| !ignored.of(&role.name).contains(*index)).collect())
    });
    match most {
        Some(most) if count > most.max(0) as usize => Some(Limit::IgnoredFailures(most)),
        _ if job.total_replicas() - (count as u32) < least => Some(Limit::LeastReplicas(least)),
        _ => (!job.success.is_met(&job.roles, &others.collect(), ignored)).then_some(Limit::NoneLeftToDecide),
    }
}
