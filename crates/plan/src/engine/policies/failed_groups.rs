//! What fails a group of a JobSet although no pod has failed: its deadline, and the restarts of its containers.

use training_api::InPlaceStep;

use super::crash_loop;
use crate::engine::decision::GroupFailure;
use crate::engine::facts::Facts;
use crate::engine::incident::{self, Incident};
use crate::engine::proposal::Proposal;
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::model::groups::group_of_pod;
use crate::model::{Failure, Reason, Replica};

pub(crate) fn check(facts: &Facts, replicas: &ReplicaTable) -> Proposal {
    let has_attempt_begun =
        matches!(facts.state.epoch.in_place.step, InPlaceStep::Training | InPlaceStep::Stopping);
    if facts.job.set.is_none() || !has_attempt_begun {
        return Proposal::Continue;
    }
    let looping = || {
        let (failure, limit) = crash_loop::group_at_its_limit(facts, replicas)?;
        of_group(facts, failure, GroupFailure::BackoffLimit(limit))
    };
    near_deadline(facts, replicas, |_| 0).or_else(looping).map_or(Proposal::Continue, Proposal::FailGroup)
}

/// The failure of a group whose deadline is at most `lead` away, which is given the deadline's length.
pub(crate) fn near_deadline(
    facts: &Facts,
    replicas: &ReplicaTable,
    lead: impl Fn(i64) -> i64,
) -> Option<Box<Incident>> {
    facts.job.roles.iter().enumerate().find_map(|(position, role)| {
        let seconds = role.grouping.as_ref()?.deadline_seconds?;
        let start = *facts.state.groups.started.get(&role.name)?;
        let unfinished =
            replicas.of_role(position).iter().position(|it| !matches!(it, Standing::Succeeded))?;
        if !facts.is_past(start, seconds.saturating_sub(lead(seconds))) {
            return None;
        }
        let pod = facts.job.pod_name(Replica { role: position, index: unfinished as u32 });
        let message =
            format!("Job {} has come to its activeDeadlineSeconds of {seconds}", group_of_pod(&pod));
        of_group(
            facts,
            Failure { message, ..incident::failure(facts, &pod, Reason::GroupDeadline) },
            GroupFailure::Deadline,
        )
    })
}

fn of_group(facts: &Facts, failure: Failure, why: GroupFailure) -> Option<Box<Incident>> {
    let mut incident = Incident::of_whole_job(facts, failure)?;
    (incident.group_failure, incident.cause) = (Some(why), None);
    Some(Box::new(incident))
}
