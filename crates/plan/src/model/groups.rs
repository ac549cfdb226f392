//! What a JobSet has beyond the other kinds. Each of its roles consists of groups of pods, which JobSet calls Jobs.

use super::job_set_spec::{Awaited, FailurePolicy, PodFailureRule};
use training_api::jobset::Groups;

use super::Failure;

#[derive(Debug, Default)]
pub(crate) struct JobSet {
    /// Absent if its pods have no DNS names.
    pub(crate) subdomain: Option<String>,
    /// What a failed group leads to. Without one, it fails the job.
    pub(crate) failure_policy: Option<FailurePolicy>,
    pub(crate) starts_in_order: bool,
    /// Why the job restarts in new pods, although its run policy says in place.
    pub(crate) why_not_in_place: Option<String>,
}

/// The groups of one role. Their pods take the role's indexes in turn, so no index changes when groups are resized.
#[derive(Debug)]
pub(crate) struct Grouping {
    pub(crate) count: u32,
    /// The positions of the roles that it gets no pods before.
    pub(crate) awaits: Vec<(usize, Awaited)>,
    pub(crate) backoff_limit: i32,
    pub(crate) deadline_seconds: Option<i64>,
    pub(crate) pod_rules: Vec<PodFailureRule>,
}

impl Grouping {
    /// The group of the replica with this index, and its index there.
    pub(crate) fn place_of(&self, index: u32) -> (u32, u32) {
        place_of(self.count, index)
    }

    /// The inverse of [`Self::place_of`].
    pub(crate) fn index_at(&self, group: u32, index_in_group: u32) -> Option<u32> {
        index_in_group.checked_mul(self.count)?.checked_add(group).filter(|_| group < self.count)
    }

    pub(crate) fn indexes_of(&self, group: u32, replicas: u32) -> impl Iterator<Item = u32> + Clone + use<> {
        (group..replicas).step_by(self.count.max(1) as usize)
    }
}

pub(crate) fn place_of(groups: u32, index: u32) -> (u32, u32) {
    (index % groups.max(1), index / groups.max(1))
}

/// The key of a pod's group in [`Groups::failures`], which is the pod's name without its index.
pub(crate) fn group_of_pod(pod: &str) -> &str {
    pod.rsplit_once('-').map_or(pod, |(group, _)| group)
}

/// Counts a failure towards the limit of its group, or of the JobSet if the whole group has failed.
pub(crate) fn charge(groups: &mut Groups, failure: &Failure) {
    let cost = i32::from(failure.has_spent_a_restart);
    if failure.job_set_rule.is_some() {
        groups.counted_restarts = groups.counted_restarts.saturating_add(cost);
        (groups.failures, groups.started) = Default::default();
    } else if failure.has_spent_a_restart {
        let count = groups.failures.entry(group_of_pod(&failure.pod).into()).or_default();
        *count = count.saturating_add(1);
    }
}

/// Takes a [`charge`] back. A JobSet that has restarted stays so.
pub(crate) fn refund(groups: &mut Groups, failure: &Failure) {
    let count = match failure.job_set_rule {
        Some(_) => Some(&mut groups.counted_restarts),
        None => groups.failures.get_mut(group_of_pod(&failure.pod)),
    };
    if let Some(count) = count.filter(|count| failure.has_spent_a_restart && **count > 0) {
        *count -= 1;
    }
}
