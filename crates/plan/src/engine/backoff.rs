//! The delay before new pods: 0, 1, 2, 4... seconds for restarts in quick succession.
//!
//! It compares only times of our own, so no other machine's clock can change it.

use jiff::SignedDuration;

use super::pass::Pass;
use super::replicas::ReplicaTable;
use crate::model::Replica;

/// After this long without a restart, the next one waits for nothing.
const RAN_WELL: SignedDuration = SignedDuration::from_secs(60);
const LONGEST_DELAY_SECONDS: i64 = 300;

/// Many pods lost to one drain are one restart here: only the loss of a replacement lengthens the delay.
pub(super) fn delay_pod(pass: &mut Pass, replicas: &ReplicaTable, replica: Replica) {
    let job = pass.job;
    let role = &job.roles[replica.role].name;
    if lengthen(pass, pass.state.backoff.replaced.of(role).contains(replica.index)) {
        let replaced = &pass.state.backoff.replaced;
        let unstarted = job.roles.iter().enumerate().map(|(position, role)| {
            let is_unstarted =
                |&index: &u32| !replicas.standing(Replica { role: position, index }).has_started();
            (&role.name, replaced.of(&role.name).below(role.replicas).filter(is_unstarted).collect())
        });
        pass.state.backoff.replaced = unstarted.collect();
    }
    pass.state.backoff.replaced.insert(role, replica.index);
}

pub(super) fn delay_job(pass: &mut Pass, replicas: &ReplicaTable) {
    lengthen(pass, true);
    pass.state.backoff.replaced = replicas.select(|_| true);
}

/// Returns whether a new delay began.
fn lengthen(pass: &mut Pass, is_repeat: bool) -> bool {
    let backoff = &mut pass.state.backoff;
    match backoff.no_pods_before.filter(|last| pass.now.duration_since(*last) < RAN_WELL) {
        None => backoff.quick_restarts = 0,
        Some(last) if last > pass.now || !is_repeat => return false,
        Some(_) => backoff.quick_restarts = backoff.quick_restarts.saturating_add(1),
    }
    backoff.no_pods_before = pass.stamp.checked_add(delay(backoff.quick_restarts)).ok();
    true
}

fn delay(quick_restarts: i32) -> SignedDuration {
    SignedDuration::from_secs(((1 << quick_restarts.clamp(0, 16)) / 2).min(LONGEST_DELAY_SECONDS))
}

pub(super) fn is_over(pass: &mut Pass) -> bool {
    let backoff = &mut pass.state.backoff;
    // An operator whose clock ran ahead may have stored the time.
    let latest = pass.stamp.checked_add(delay(backoff.quick_restarts)).ok();
    backoff.no_pods_before = backoff.no_pods_before.min(latest);
    backoff.no_pods_before.is_none_or(|time| pass.is_past(time, 0))
}

/// Whether a pod that replaces another has yet to start.
pub(super) fn awaits_replacement(pass: &Pass, replicas: &ReplicaTable) -> bool {
    let replaced = &pass.state.backoff.replaced;
    pass.job.roles.iter().enumerate().any(|(position, role)| {
        let mut indexes = replaced.of(&role.name).below(role.replicas);
        indexes.any(|index| !replicas.standing(Replica { role: position, index }).has_started())
    })
}
