//! The delay before new pods: 0, 1, 2, 4... seconds for restarts in quick succession.
//!
//! It compares only times of our own, so no other machine's clock can change it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use training_api::retry::Delays;

use crate::engine::facts::Facts;
use crate::engine::replicas::ReplicaTable;
use crate::model::{Backoff, Replica};

/// After this long without a restart, the next one waits for nothing.
const RAN_WELL: SignedDuration = SignedDuration::from_secs(60);
/// From the second restart in quick succession on.
const DELAYS: Delays = Delays::doubling(Duration::from_secs(1), Duration::from_secs(300));

/// Many pods lost to one drain are one restart here: only the loss of a replacement lengthens the delay.
pub(crate) fn after_pod_restart(facts: &Facts, replicas: &ReplicaTable, replica: Replica) -> Backoff {
    let (job, old) = (facts.job, &facts.state.backoff);
    let role = &job.roles[replica.role].name;
    let mut new = match lengthened(facts, old.replaced.of(role).contains(replica.index)) {
        None => old.clone(),
        Some(longer) => {
            let unstarted = job.roles.iter().enumerate().map(|(position, role)| {
                let is_unstarted =
                    |&index: &u32| !replicas.standing(Replica { role: position, index }).has_started();
                (&role.name, old.replaced.of(&role.name).below(role.replicas).filter(is_unstarted).collect())
            });
            Backoff { replaced: unstarted.collect(), ..longer }
        }
    };
    new.replaced.insert(role, replica.index);
    new
}

pub(crate) fn after_job_restart(facts: &Facts, replicas: &ReplicaTable) -> Backoff {
    let delay = lengthened(facts, true).unwrap_or_else(|| facts.state.backoff.clone());
    Backoff { replaced: replicas.select(|_| true), ..delay }
}

/// The new delay, without its replicas. Absent if the restart falls under the delay that stands.
fn lengthened(facts: &Facts, is_repeat: bool) -> Option<Backoff> {
    let old = &facts.state.backoff;
    // An attempt that has saved has brought the job on, however short it was.
    let saved_at = facts.state.steps.as_ref().and_then(|steps| Some(steps.last_saved?.time));
    let is_quick = |last: &Timestamp| facts.now.duration_since(*last) < RAN_WELL && saved_at <= Some(*last);
    let quick_restarts = match old.no_pods_before.filter(is_quick) {
        None => 0,
        Some(last) if last > facts.now || !is_repeat => return None,
        Some(_) => old.quick_restarts.saturating_add(1),
    };
    Some(Backoff {
        no_pods_before: end_of_delay(facts, quick_restarts),
        quick_restarts,
        ..Backoff::default()
    })
}

fn end_of_delay(facts: &Facts, quick_restarts: i32) -> Option<Timestamp> {
    let earlier_delays = u32::try_from(quick_restarts.saturating_sub(1));
    facts.stamp.checked_add(earlier_delays.map_or(Duration::ZERO, |count| DELAYS.after(count))).ok()
}

/// The stored time, unless an operator whose clock ran ahead stored one that is more than a whole delay away.
pub(crate) fn no_pods_before(facts: &Facts) -> Option<Timestamp> {
    let backoff = &facts.state.backoff;
    backoff.no_pods_before.min(end_of_delay(facts, backoff.quick_restarts))
}

pub(crate) fn is_over(facts: &Facts) -> bool {
    no_pods_before(facts).is_none_or(|time| facts.is_past(time, 0))
}

/// Whether a pod that replaces another has yet to start.
pub(crate) fn awaits_replacement(facts: &Facts, replicas: &ReplicaTable) -> bool {
    let replaced = &facts.state.backoff.replaced;
    facts.job.roles.iter().enumerate().any(|(position, role)| {
        let mut indexes = replaced.of(&role.name).below(role.replicas);
        indexes.any(|index| replicas.standing(Replica { role: position, index }).is_awaited())
    })
}
