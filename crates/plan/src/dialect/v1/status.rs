//! Between `status` and the engine's state. The conditions are read here, and written from the engine's news.

use std::collections::BTreeMap;

use training_api::{self as api, JobStatus, ReplicaStatus, Tracking, condition};

use crate::fingerprint;
use crate::model::*;

fn read_set(stored: &BTreeMap<String, String>) -> ReplicaSet {
    stored.iter().map(|(role, indexes)| (role, IndexSet::parse(indexes))).collect()
}

fn write_set(set: &ReplicaSet) -> BTreeMap<String, String> {
    set.roles().map(|(role, indexes)| (role.clone(), indexes.to_string())).collect()
}

fn write_hash(hash: Option<u64>) -> String {
    hash.map(fingerprint::write).unwrap_or_default()
}

fn read_stage(status: &JobStatus, tracking: &Tracking) -> Stage {
    if let Some(verdict) = status.verdict() {
        return Stage::Ended(Ending {
            has_succeeded: verdict.kind == condition::SUCCEEDED,
            // Upstream left out the completion time after a permanent exit code.
            time: status.completion_time.or(verdict.last_transition_time),
            stops_pods: tracking.stop_pods,
            elastic_role: Some(tracking.remove_unstarted.clone()).filter(|role| !role.is_empty()),
            spec_hash: fingerprint::read(&tracking.spec_hash),
        });
    }
    match status.state() {
        condition::SUSPENDED => Stage::Suspended,
        condition::RUNNING => Stage::Running,
        restarting @ condition::RESTARTING => {
            Stage::Restarting { since: status.holds(restarting).and_then(|held| held.last_transition_time) }
        }
        _ => Stage::Starting,
    }
}

pub(crate) fn read_state(status: &JobStatus) -> State {
    let untracked = Tracking::default();
    let tracking = status.tracking.as_deref().unwrap_or(&untracked);
    let roles = || status.replica_statuses.iter();
    State {
        origin: match &status.tracking {
            Some(_) => Origin::ThisOperator,
            None if status.conditions.is_empty() => Origin::Nobody,
            None => Origin::Upstream,
        },
        stage: read_stage(status, tracking),
        generation: status.observed_generation,
        counts: roles()
            .map(|(role, stored)| {
                let ReplicaStatus { active, ready, pending, terminating, succeeded, failed, .. } = **stored;
                (role.clone(), Counts { active, ready, pending, terminating, succeeded, failed })
            })
            .collect(),
        epoch: Epoch {
            number: tracking.epoch,
            rendezvous: tracking.rendezvous,
            created: read_set(&tracking.created),
            succeeded: roles()
                .map(|(role, stored)| (role, IndexSet::parse(&stored.succeeded_indexes)))
                .collect(),
            ignored: read_set(&tracking.ignored),
            outdated: tracking.outdated.clone(),
            all_started: tracking.all_started,
            is_inherited: tracking.inherited,
            awaiting_reports_since: tracking.awaiting_reports_since,
            in_place: tracking.in_place.as_ref().map(read_in_place).unwrap_or_default(),
        },
        previous_epoch: (tracking.previous_epoch.as_ref()).map(|stored| PreviousEpoch {
            succeeded: read_set(&stored.succeeded),
            has_failed: stored.failed,
        }),
        unstamped_epoch: tracking.unstamped_epoch,
        retired: tracking.retired.clone(),
        attempt: status.attempt.unwrap_or(0),
        restarts: status.restarts.unwrap_or(0),
        container_restarts: status.container_restarts,
        failures: status.failures.iter().cloned().map(read_failure).collect(),
        timing: Timing {
            start: status.start_time,
            attempt_start: tracking.attempt_start_time,
            paused_since: tracking.paused_since,
            paused_seconds: tracking.paused_seconds,
        },
        backoff: Backoff {
            no_pods_before: tracking.restart_time,
            quick_restarts: tracking.quick_restarts,
            replaced: read_set(&tracking.replaced),
        },
        blocked: (status.blocked.as_deref().cloned()).map(|api::Blocked { reason, message, since }| {
            Blocked { reason: Obstacle::from(&*reason), message, since }
        }),
        service_mode: tracking.service_mode,
        workload_number: tracking.workload,
        admitted_seconds: tracking.admitted_seconds,
        gone_nodes: tracking.gone_nodes.clone(),
        restart_request: fingerprint::read(&tracking.restart_request),
        unapplied_edit: status.unapplied_edit.clone(),
        stall: tracking.stall.as_deref().cloned().map(read_failure),
        saving: tracking.saving.clone(),
        failed_save: tracking.failed_save.as_deref().cloned().map(read_failure),
        last_survived: tracking.last_survived,
        launcher_restarts: tracking.launcher_restarts,
        code: tracking.code.as_deref().cloned().unwrap_or_default(),
        leftover_failure: fingerprint::read(&tracking.leftover_failure),
        warnings: status.warnings.clone(),
        avoided_nodes: status.avoided_nodes.clone(),
        ready_spares: status.ready_spares,
        trainer_status: status.trainer_status.clone(),
        steps: status.steps.clone(),
        step_run: tracking.step_run.clone(),
        time_spent: status.time_spent.clone(),
        gpu_time: status.gpu_time.clone(),
        groups: tracking.groups.as_deref().cloned().unwrap_or_default(),
    }
}

fn read_in_place(stored: &api::InPlace) -> InPlace {
    InPlace {
        step: stored.step,
        since: stored.since,
        newcomers: read_set(&stored.newcomers),
        idle_attempts: stored.idle_attempts,
        first_failure: fingerprint::read(&stored.first_failure),
        last_failure: fingerprint::read(&stored.last_failure),
        spec_hash: fingerprint::read(&stored.spec_hash),
    }
}

fn write_in_place(in_place: &InPlace) -> Option<api::InPlace> {
    (*in_place != InPlace::default()).then(|| api::InPlace {
        step: in_place.step,
        since: in_place.since,
        newcomers: write_set(&in_place.newcomers),
        idle_attempts: in_place.idle_attempts,
        first_failure: write_hash(in_place.first_failure),
        last_failure: write_hash(in_place.last_failure),
        spec_hash: write_hash(in_place.spec_hash),
    })
}

fn read_failure(stored: api::Failure) -> Failure {
    let api::Failure {
        time,
        attempt,
        pod,
        node,
        container,
        rank,
        exit_code,
        reason,
        message,
        counted,
        survived,
        job_set_rule,
    } = stored;
    Failure {
        time,
        attempt,
        pod,
        node,
        container,
        rank,
        exit_code,
        reason: Reason::from(&*reason),
        message,
        has_spent_a_restart: counted,
        is_survived: survived,
        job_set_rule,
    }
}

pub(crate) fn write_failure(failure: Failure) -> api::Failure {
    let Failure {
        time,
        attempt,
        pod,
        node,
        container,
        rank,
        exit_code,
        reason,
        message,
        has_spent_a_restart,
        is_survived,
        job_set_rule,
    } = failure;
    api::Failure {
        time,
        attempt,
        pod,
        node,
        container,
        rank,
        exit_code,
        reason: reason.to_string(),
        message,
        counted: has_spent_a_restart,
        survived: is_survived,
        job_set_rule,
    }
}

/// `stored` with all but its conditions brought up to date.
pub(crate) fn write_state(job: &Job, state: State, stored: &JobStatus) -> JobStatus {
    let is_ours = state.origin == Origin::ThisOperator;
    let replica_statuses = write_counts(job, &state, stored);
    let ready: i32 = state.counts.values().map(|counts| counts.ready).sum();
    let ending = match &state.stage {
        Stage::Ended(ending) => Some(ending),
        _ => None,
    };
    let has_just_ended = stored.verdict().is_none();
    let tracking = Tracking {
        epoch: state.epoch.number,
        rendezvous: state.epoch.rendezvous,
        unstamped_epoch: state.unstamped_epoch,
        service_mode: state.service_mode,
        workload: state.workload_number,
        admitted_seconds: state.admitted_seconds,
        gone_nodes: state.gone_nodes,
        created: write_set(&state.epoch.created),
        ignored: write_set(&state.epoch.ignored),
        restart_request: write_hash(state.restart_request),
        retired: state.retired,
        outdated: state.epoch.outdated,
        attempt_start_time: state.timing.attempt_start,
        all_started: state.epoch.all_started,
        inherited: state.epoch.is_inherited,
        restart_time: state.backoff.no_pods_before,
        quick_restarts: state.backoff.quick_restarts,
        replaced: write_set(&state.backoff.replaced),
        previous_epoch: (state.previous_epoch).map(|previous| api::PreviousEpoch {
            succeeded: write_set(&previous.succeeded),
            failed: previous.has_failed,
        }),
        awaiting_reports_since: state.epoch.awaiting_reports_since,
        in_place: write_in_place(&state.epoch.in_place),
        stall: state.stall.map(|stall| Box::new(write_failure(stall))),
        saving: state.saving,
        failed_save: state.failed_save.map(|failure| Box::new(write_failure(failure))),
        last_survived: state.last_survived,
        launcher_restarts: state.launcher_restarts,
        step_run: state.step_run,
        code: (state.code != Default::default()).then(|| Box::new(state.code.clone())),
        leftover_failure: write_hash(state.leftover_failure),
        paused_since: state.timing.paused_since,
        paused_seconds: state.timing.paused_seconds,
        stop_pods: ending.is_some_and(|ending| ending.stops_pods),
        remove_unstarted: ending.and_then(|ending| ending.elastic_role.clone()).unwrap_or_default(),
        spec_hash: write_hash(ending.and_then(|ending| ending.spec_hash)),
        groups: job.set.is_some().then(|| Box::new(state.groups)),
    };
    JobStatus {
        conditions: stored.conditions.clone(),
        replica_statuses,
        start_time: state.timing.start,
        completion_time: ending
            .filter(|_| has_just_ended)
            .map_or(stored.completion_time, |ending| ending.time),
        last_reconcile_time: stored.last_reconcile_time,
        observed_generation: state.generation,
        ready: ending.is_none().then(|| format!("{ready}/{}", job.total_replicas())),
        attempt: is_ours.then_some(state.attempt).or(stored.attempt),
        restarts: is_ours.then_some(state.restarts).or(stored.restarts),
        container_restarts: state.container_restarts,
        unapplied_edit: state.unapplied_edit,
        blocked: (state.blocked).map(|Blocked { reason, message, since }| {
            Box::new(api::Blocked { reason: reason.to_string(), message, since })
        }),
        warnings: state.warnings,
        failures: state.failures.into_iter().map(write_failure).collect(),
        avoided_nodes: state.avoided_nodes,
        ready_spares: state.ready_spares,
        progress: (state.trainer_status.as_ref().map(|status| status.summary()))
            .or(state.steps.as_ref().map(|steps| steps.summary())),
        steps: state.steps,
        trainer_status: state.trainer_status,
        time_spent: state.time_spent,
        gpu_time: state.gpu_time,
        defaults: stored.defaults.clone(),
        tracking: is_ours.then(|| Box::new(tracking)),
    }
}

fn write_counts(job: &Job, state: &State, stored: &JobStatus) -> BTreeMap<String, Box<ReplicaStatus>> {
    let mut statuses = BTreeMap::new();
    if job.kind.is_mpi() && !state.counts.is_empty() && stored.verdict().is_none() {
        statuses.extend(job.kind.replica_types().iter().map(|name| (name.to_string(), Box::default())));
    }
    for (name, counts) in &state.counts {
        let Counts { active, ready, pending, terminating, succeeded, failed } = *counts;
        let old = stored.replica_statuses.get(name).map(|old| (**old).clone()).unwrap_or_default();
        let selector = job.role(name).filter(|_| job.kind.is_scalable()).map(|role| job.selector(role));
        let status = ReplicaStatus {
            active,
            succeeded,
            failed,
            ready,
            pending,
            terminating,
            succeeded_indexes: state.epoch.succeeded.of(name).to_string(),
            selector: selector.unwrap_or(old.selector),
            label_selector: old.label_selector,
        };
        statuses.insert(name.clone(), Box::new(status));
    }
    statuses
}
