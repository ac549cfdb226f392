//! What earlier releases did not store, and how it is made up for. Nothing else in the engine knows of them.
//!
//! Every field that has been added since format 1 may be absent, so both formats are read as they are. Format 1
//! also lacks three facts that only the pods and the clock can supply. Upstream's status lacks the last two as well.

use training_api::{Activity, TimeSpent};

use super::facts::Facts;
use crate::model::{Origin, Role, Stage};
use crate::observed::Pod;

/// Stands for pods that ran several programs, or one that is not known. No spec has this hash.
pub(super) const UNKNOWN_SPEC: u64 = 0;

/// Format 1 gave every epoch the rendezvous 0. Its pods are the ones without a spec hash.
pub(super) fn rendezvous_of_epoch(pods: &[&Pod], epoch: i32) -> i32 {
    if pods.iter().any(|pod| pod.epoch == Some(epoch) && pod.spec_hash.is_none()) { 0 } else { epoch }
}

/// The hash of what a pod runs. A pod of format 1 has only the hash of its template.
pub(super) fn spec_hash_of(role: &Role, pod: &Pod) -> u64 {
    let has_present_template = pod.template_hash.is_none_or(|hash| hash == role.template_hash);
    pod.spec_hash.unwrap_or_else(|| if has_present_template { role.spec_hash() } else { UNKNOWN_SPEC })
}

/// For a job without `status.timeSpent`. One that already runs is taken to have trained since its start.
pub(super) fn time_spent_so_far(facts: &Facts) -> TimeSpent {
    let since = facts.job.created.unwrap_or(facts.stamp);
    let mut spent = TimeSpent { since, activity: Some(Activity::Queued), ..TimeSpent::default() };
    match facts.state.timing.start {
        _ if facts.state.stage == Stage::Suspended => {}
        Some(start) if facts.origin != Origin::Nobody && facts.state.stage != Stage::Starting => {
            spent.turn_to(Some(Activity::Training), start);
            spent.lower_bound = true;
        }
        _ => spent.activity = Some(Activity::Starting),
    }
    spent
}
