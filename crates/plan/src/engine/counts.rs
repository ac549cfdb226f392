//! `status.replicaStatuses`, and the notes on which replicas have pods.

use std::collections::BTreeMap;

use training_api::{Kind, ReplicaStatus};

use super::Event;
use super::pass::Pass;
use super::roster::{Roster, Slot};
use crate::job::ParsedJob;
use crate::{Phase, Pod, index_set};

fn count_live(counts: &mut ReplicaStatus, pod: &Pod) {
    counts.active += i32::from(pod.phase == Phase::Running);
    counts.ready += i32::from(pod.phase == Phase::Running && pod.ready);
    counts.pending += i32::from(pod.phase == Phase::Pending);
}

fn clear_live(counts: &mut ReplicaStatus) {
    (counts.active, counts.ready, counts.pending, counts.terminating) = (0, 0, 0, 0);
}

pub(super) fn record(pass: &mut Pass, job: &ParsedJob, roster: &Roster) {
    let mut statuses = BTreeMap::new();
    if job.kind == Kind::Mpi {
        statuses.extend(job.kind.replica_types().iter().map(|name| (name.to_string(), Box::default())));
    }
    pass.tracking.created.clear();
    for (position, role) in job.roles.iter().enumerate() {
        let mut counts = ReplicaStatus {
            succeeded_indexes: index_set::format(roster.succeeded(position)),
            selector: if job.kind.is_scalable() { job.selector(role) } else { String::new() },
            ..ReplicaStatus::default()
        };
        for slot in roster.of_role(position) {
            match slot {
                Slot::Live(pod) => count_live(&mut counts, pod),
                Slot::Succeeded => counts.succeeded += 1,
                Slot::Failed(_) => counts.failed += 1,
                Slot::Empty | Slot::Leaving(_) => {}
            }
        }
        counts.terminating = roster.leaving.iter().filter(|(role, _)| *role == Some(position)).count() as i32;

        let before = pass.status.replica_statuses.get(&role.name).map_or(0, |stored| stored.succeeded);
        if counts.succeeded > before {
            let message =
                format!("{} pods exited with code 0: {}", role.name, pods_named(job, position, &counts));
            pass.events.push(Event::normal("ExitedWithCode", message));
        }
        let created = index_set::format(
            roster.indexes(position, |slot| matches!(slot, Slot::Live(_) | Slot::Failed(_))),
        );
        if !created.is_empty() {
            pass.tracking.created.insert(role.name.clone(), created);
        }
        statuses.insert(role.name.clone(), Box::new(counts));
    }
    let ready: i32 = statuses.values().map(|counts| counts.ready).sum();
    pass.status.ready = Some(format!("{ready}/{}", job.total_replicas()));
    pass.status.replica_statuses = statuses;
}

fn pods_named(job: &ParsedJob, role: usize, counts: &ReplicaStatus) -> String {
    let role = &job.roles[role];
    match counts.succeeded_indexes.parse() {
        Ok(only) => job.replica_name(role, only),
        Err(_) => crate::text::head(&format!("{}-{}-[{}]", job.name, role.label, counts.succeeded_indexes)),
    }
}

/// Pods that still run when the job succeeds count as succeeded, and the counts then stay.
pub(super) fn close_after_success(pass: &mut Pass) {
    for counts in pass.status.replica_statuses.values_mut() {
        counts.succeeded = counts.succeeded.saturating_add(counts.active);
        clear_live(counts);
    }
}

/// For a suspended or failed job: its results stay, and the other counts follow the pods that are left.
pub(super) fn follow_leftovers(pass: &mut Pass, are_leaving: bool) {
    let job = &pass.job.metadata.name;
    for (name, counts) in &mut pass.status.replica_statuses {
        clear_live(counts);
        let prefix = format!("{job}-{}", name.to_ascii_lowercase());
        let is_index = |rest: &str| {
            rest.is_empty() || rest.strip_prefix('-').is_some_and(|index| index.parse::<u32>().is_ok())
        };
        for pod in
            pass.observed.pods().iter().filter(|pod| pod.name.strip_prefix(&prefix).is_some_and(is_index))
        {
            match are_leaving || pod.deletion.is_some() {
                true => counts.terminating += 1,
                false => count_live(counts, pod),
            }
        }
        // Upstream's CRDs have no room for the rest.
        if !pass.is_tracked {
            (counts.ready, counts.pending, counts.terminating) = (0, 0, 0);
        }
    }
}
