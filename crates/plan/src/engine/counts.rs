//! The counts of each role, the notes on which replicas have pods, and the step to Running.

use training_api::RunningWhen;

use super::pass::Pass;
use super::replicas::{ReplicaTable, Standing};
use super::{News, backoff, crash_loop, in_place};
use crate::model::{Counts, Origin, Replica, Stage, is_random_suffix};
use crate::observed::{Phase, Pod};

fn count_live(counts: &mut Counts, pod: &Pod) {
    counts.active += i32::from(pod.phase == Phase::Running);
    counts.ready += i32::from(pod.phase == Phase::Running && pod.ready);
    counts.pending += i32::from(pod.phase == Phase::Pending);
}

/// Kueue gives a job's quota away as soon as none of its pods is active.
fn count_leaving(counts: &mut Counts, pod: &Pod, is_saving: bool) {
    match is_saving && pod.phase == Phase::Running {
        true => counts.active += 1,
        false => counts.terminating += 1,
    }
}

fn results_only(counts: Counts) -> Counts {
    Counts { succeeded: counts.succeeded, failed: counts.failed, ..Counts::default() }
}

pub(super) fn record(pass: &mut Pass, replicas: &ReplicaTable) {
    let state = &mut pass.state;
    let before = std::mem::take(&mut state.counts);
    (state.epoch.succeeded, state.epoch.ignored) = (replicas.succeeded(), replicas.ignored());
    state.epoch.created =
        replicas.select(|standing| matches!(standing, Standing::Live(_) | Standing::Failed(_)));
    if !state.epoch.created.is_empty() {
        // Epochs do not overlap, so from now on a pod that loses its annotation is of this one.
        state.unstamped_epoch = state.epoch.number;
    }
    for (position, role) in pass.job.roles.iter().enumerate() {
        let mut counts = Counts::default();
        for standing in replicas.of_role(position) {
            match standing {
                Standing::Live(pod) => count_live(&mut counts, pod),
                Standing::Succeeded => counts.succeeded += 1,
                Standing::Failed(_) | Standing::Ignored => counts.failed += 1,
                Standing::NoPod | Standing::Leaving(_) => {}
            }
        }
        let is_of_role = |(replica, _): &&(Option<Replica>, _)| replica.is_some_and(|it| it.role == position);
        for (_, pod) in replicas.leaving.iter().filter(is_of_role) {
            count_leaving(&mut counts, pod, pass.is_saving);
        }
        if counts.succeeded > before.get(&role.name).map_or(0, |before| before.succeeded) {
            let indexes = state.epoch.succeeded.of(&role.name).clone();
            pass.news.push(News::ReplicasSucceeded { role: position, indexes });
        }
        state.counts.insert(role.name.clone(), counts);
    }
    state.container_restarts = crash_loop::total_restarts(pass.job, replicas);
}

/// Moves a job to Running when its pods say so.
pub(super) fn follow_stage(pass: &mut Pass, replicas: &ReplicaTable) {
    let has_handed_over = |leader| {
        replicas.of_role(leader).iter().all(|it| matches!(it, Standing::Succeeded | Standing::Ignored))
    };
    let leader_runs = match pass.job.leader_position {
        Some(leader) if !has_handed_over(leader) => replicas.of_role(leader).iter().any(Standing::is_running),
        _ => replicas.all().any(Standing::is_running),
    };
    let needs_all = pass.job.policy.additions.running_when == Some(RunningWhen::AllReplicas);
    if !leader_runs || (needs_all && !replicas.all().all(Standing::has_started)) {
        return;
    }
    let recovery = match pass.state.stage {
        Stage::Starting => None,
        // A restart lasts until the replacements have started. Older pods that never did are not its concern.
        Stage::Restarting { since } => {
            let lacks_pod = |standing: &Standing| matches!(standing, Standing::NoPod | Standing::Leaving(_));
            if replicas.all().any(lacks_pod)
                || backoff::awaits_replacement(pass, replicas)
                || in_place::is_under_way(pass, replicas)
            {
                return;
            }
            Some(pass.now.duration_since(since.unwrap_or(pass.stamp)))
        }
        _ => return,
    };
    pass.state.stage = Stage::Running;
    pass.news.push(News::Running(recovery));
}

/// Pods that still run when the job succeeds count as succeeded, and the counts then stay.
pub(super) fn close_after_success(pass: &mut Pass) {
    for counts in pass.state.counts.values_mut() {
        *counts =
            Counts { succeeded: counts.succeeded.saturating_add(counts.active), ..results_only(*counts) };
    }
}

/// For a suspended or failed job: its results stay, and the other counts follow the pods that are left.
pub(super) fn follow_leftovers(pass: &mut Pass, are_leaving: bool) {
    for (name, counts) in &mut pass.state.counts {
        *counts = results_only(*counts);
        let prefix = format!("{}-{}", pass.job.name, name.to_ascii_lowercase());
        let is_index = |rest: &str| {
            rest.is_empty()
                || (pass.job.description.has_batch_leader && is_random_suffix(rest))
                || rest.strip_prefix('-').is_some_and(|index| index.parse::<u32>().is_ok())
        };
        for pod in pass.pods.iter().filter(|pod| pod.name.strip_prefix(&prefix).is_some_and(is_index)) {
            match are_leaving || pod.deletion.is_some() {
                true => count_leaving(counts, pod, pass.is_saving),
                false => count_live(counts, pod),
            }
        }
        // Upstream's CRDs have no room for the rest.
        if pass.state.origin != Origin::ThisOperator {
            *counts = Counts { active: counts.active, ..results_only(*counts) };
        }
    }
}
