//! Counts the groups of a JobSet's roles. For another kind of job the lists are empty.

use training_api::jobset::RoleStatus;

use crate::engine::decision::Verdict;
use crate::engine::facts::Facts;
use crate::model::Replica;
use crate::observed::Phase;

#[derive(Clone, Copy, Default)]
struct Pods {
    active: u32,
    ready: u32,
}

/// It goes by the pods and not by their programs, so `ready` is steady through a restart in place. A pod that is
/// saving stays active, because Kueue gives a job's quota away as soon as no group is.
pub(crate) fn of_running_job(facts: &Facts) -> Vec<RoleStatus> {
    let job = facts.job;
    if job.set.is_none() {
        return Vec::new();
    }
    let groups = job.roles.iter().flat_map(|role| &role.grouping);
    let mut pods = Vec::from_iter(groups.map(|it| vec![Pods::default(); it.count as usize]));
    for pod in facts.pods.iter().filter(|pod| !pod.is_finished()) {
        let Some(Replica { role, index }) = job.wanted_replica(&pod.name) else { continue };
        let (group, _) = job.roles[role].grouping.as_ref().map_or((0, 0), |it| it.place_of(index));
        let Some(counts) = pods[role].get_mut(group as usize) else { continue };
        let has_succeeded = facts.state.epoch.succeeded.of(&job.roles[role].name).contains(index);
        counts.active +=
            u32::from(pod.deletion.is_none() || (facts.is_saving && pod.phase == Phase::Running));
        counts.ready +=
            u32::from(pod.is_running() && pod.ready && !facts.is_of_earlier_epoch(pod) && !has_succeeded);
    }
    let roles = job.roles.iter().zip(pods).filter_map(|(role, pods)| {
        let (grouping, succeeded) = (role.grouping.as_ref()?, facts.state.epoch.succeeded.of(&role.name));
        let mut status = RoleStatus { name: role.name.clone(), ..RoleStatus::default() };
        for (group, Pods { active, ready }) in (0..).zip(pods) {
            let unfinished =
                grouping.indexes_of(group, role.replicas).filter(|it| !succeeded.contains(*it)).count();
            status.succeeded += i32::from(unfinished == 0);
            status.active += i32::from(unfinished > 0 && active > 0);
            status.ready += i32::from(unfinished > 0 && ready as usize >= unfinished);
        }
        Some(status)
    });
    roles.collect()
}

/// A role whose turn has never come has no groups that could be suspended.
pub(crate) fn of_suspended_job(facts: &Facts) -> Vec<RoleStatus> {
    let (job, mut counts) = (facts.job, of_running_job(facts));
    let starts_in_order = job.set.as_ref().is_some_and(|set| set.starts_in_order);
    let unfinished = Vec::from_iter(
        job.roles
            .iter()
            .flat_map(|role| &role.grouping)
            .zip(&counts)
            .map(|(grouping, status)| grouping.count as i32 - status.succeeded),
    );
    for (position, grouping) in job.roles.iter().flat_map(|role| &role.grouping).enumerate() {
        let before = facts.state.groups.counts.get(position);
        let has_had_turn = starts_in_order
            || grouping.awaits.iter().all(|(other, _)| unfinished[*other] == 0)
            || before.is_some_and(|it| it.active > 0 || it.suspended > 0);
        counts[position].suspended = if has_had_turn { unfinished[position] } else { 0 };
    }
    counts
}

/// The groups that still run are stopped, and count as neither succeeded nor failed.
pub(crate) fn after_verdict(facts: &Facts, verdict: &Verdict) -> Vec<RoleStatus> {
    let has_failed = |position| matches!(verdict, Verdict::PodFailed { role, .. } if *role == position);
    let closed = of_running_job(facts).into_iter().enumerate().map(|(position, status)| RoleStatus {
        active: 0,
        ready: 0,
        failed: has_failed(position).into(),
        ..status
    });
    closed.collect()
}
