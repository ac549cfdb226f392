//! The counts of each role, and when a job counts as Running.

use std::collections::BTreeMap;

use training_api::RunningWhen;

use crate::engine::facts::Facts;
use crate::engine::policies::{backoff, in_place};
use crate::engine::replicas::{ReplicaTable, Standing};
use crate::model::{Counts, Origin, Replica, Stage};
use crate::observed::{Phase, Pod};

/// By the name of the role.
type AllCounts = BTreeMap<String, Counts>;

fn count_live(counts: &mut Counts, pod: &Pod) {
    counts.active += i32::from(pod.phase == Phase::Running);
    counts.ready += i32::from(pod.phase == Phase::Running && pod.ready);
    counts.pending += i32::from(pod.phase == Phase::Pending);
}

/// A pod that is saving stays active, because Kueue gives a job's quota away as soon as no pod is.
fn count_leaving(counts: &mut Counts, pod: &Pod, is_saving: bool) {
    match is_saving && pod.phase == Phase::Running {
        true => counts.active += 1,
        false => counts.terminating += 1,
    }
}

fn results_only(counts: Counts) -> Counts {
    Counts { succeeded: counts.succeeded, failed: counts.failed, ..Counts::default() }
}

pub(crate) fn of_replicas(facts: &Facts, replicas: &ReplicaTable) -> AllCounts {
    let mut all = AllCounts::new();
    for (position, role) in facts.job.roles.iter().enumerate() {
        let mut counts = Counts::default();
        for standing in replicas.of_role(position) {
            match standing {
                Standing::Live(pod) => count_live(&mut counts, pod),
                Standing::Succeeded => counts.succeeded += 1,
                Standing::Failed(_) | Standing::Ignored => counts.failed += 1,
                Standing::NoPod | Standing::Deferred | Standing::Leaving(_) => {}
            }
        }
        let is_of_role = |(replica, _): &&(Option<Replica>, _)| replica.is_some_and(|it| it.role == position);
        for (_, pod) in replicas.leaving.iter().filter(is_of_role) {
            count_leaving(&mut counts, pod, facts.is_saving);
        }
        all.insert(role.name.clone(), counts);
    }
    all
}

/// Whether a job that is starting or restarting now counts as Running.
pub(crate) fn has_begun_to_run(facts: &Facts, replicas: &ReplicaTable) -> bool {
    let has_handed_over = |leader| {
        replicas.of_role(leader).iter().all(|it| matches!(it, Standing::Succeeded | Standing::Ignored))
    };
    let leader_runs = match facts.job.leader_position {
        Some(leader) if !has_handed_over(leader) => replicas.of_role(leader).iter().any(Standing::is_running),
        _ => replicas.all().any(Standing::is_running),
    };
    let needs_all = facts.job.policy.additions.running_when == Some(RunningWhen::AllReplicas);
    if !leader_runs || (needs_all && replicas.all().any(Standing::is_awaited)) {
        return false;
    }
    match facts.state.stage {
        Stage::Starting => true,
        // A restart lasts until the replacements have started, whether or not older pods ever did.
        Stage::Restarting { .. } => {
            let lacks_pod = |standing: &Standing| matches!(standing, Standing::NoPod | Standing::Leaving(_));
            !(replicas.all().any(lacks_pod)
                || backoff::awaits_replacement(facts, replicas)
                || in_place::is_under_way(facts, replicas))
        }
        _ => false,
    }
}

/// Pods that still run when the job succeeds count as succeeded, and the counts then stay.
pub(crate) fn after_success(facts: &Facts) -> AllCounts {
    let closed = |counts: &Counts| Counts {
        succeeded: counts.succeeded.saturating_add(counts.active),
        ..results_only(*counts)
    };
    facts.state.counts.iter().map(|(role, counts)| (role.clone(), closed(counts))).collect()
}

/// For a suspended or failed job: its results stay, and the other counts are of the pods that are left.
pub(crate) fn of_leftovers(facts: &Facts, are_leaving: bool) -> AllCounts {
    let mut all = facts.state.counts.clone();
    // A job may be suspended before any status has counted its pods.
    for role in facts.job.roles.iter().filter(|_| are_leaving) {
        if facts.pods.iter().any(|pod| facts.job.is_pod_of_role(&pod.name, &role.label)) {
            all.entry(role.name.clone()).or_default();
        }
    }
    for (role, counts) in &mut all {
        *counts = results_only(*counts);
        let label = role.to_ascii_lowercase();
        for pod in facts.pods.iter().filter(|pod| facts.job.is_pod_of_role(&pod.name, &label)) {
            match are_leaving || pod.deletion.is_some() {
                true => count_leaving(counts, pod, facts.is_saving),
                false => count_live(counts, pod),
            }
        }
        // A job that upstream ended may still have upstream's CRD, which has no field for the other counts.
        if facts.state.origin != Origin::ThisOperator {
            *counts = Counts { active: counts.active, ..results_only(*counts) };
        }
    }
    all
}
