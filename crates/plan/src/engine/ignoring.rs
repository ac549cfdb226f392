//! The action `Ignore`: the job goes on without a replica until it next restarts as a whole or resumes.

use super::incident::{self, Incident};
use super::pass::Pass;
use super::replicas::ReplicaTable;
use super::{Limit, News, failures};
use crate::model::{Job, ReplicaSet};

/// Why the job cannot go on without all of these, if it cannot.
pub(super) fn limit(job: &Job, ignored: &ReplicaSet) -> Option<Limit> {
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

/// The pod goes, since a proxy or a supervisor in it would keep its GPUs. Its log is kept.
pub(super) fn ignore(pass: &mut Pass, replicas: &mut ReplicaTable, incident: &Incident) {
    failures::record_incident(pass, incident, false);
    pass.news.push(News::Ignored(format!("Going on without it: {}", incident::summary(&incident.failure))));
    pass.state.epoch.ignored.insert(&pass.job.roles[incident.replica.role].name, incident.replica.index);
    replicas.replace(pass, incident);
    replicas.mark_ignored(incident.replica);
}
