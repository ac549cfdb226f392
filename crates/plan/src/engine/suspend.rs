//! `runPolicy.suspend`.

use training_api::condition::{RESTARTING, RUNNING, SUSPENDED};

use super::pass::Pass;
use super::{Event, cleanup, converge, counts};
use crate::Resource;
use crate::job::ParsedJob;

pub(super) fn tear_down(pass: &mut Pass, job: &ParsedJob) {
    let observed = pass.observed;
    let epoch = pass.tracking.epoch;
    let has_run = observed.pods().iter().chain(observed.departed()).any(|pod| pass.epoch_of(pod) == epoch)
        || observed.ledger.pending_creates(pass.now).any(|(_, of, _)| of == Some(epoch))
        || !pass.tracking.created.is_empty()
        || pass.status.replica_statuses.values().any(|counts| !counts.succeeded_indexes.is_empty());
    if has_run {
        pass.advance_epoch();
    }

    let (reason, message) = (pass.reason(SUSPENDED), format!("{} {} is suspended", job.kind, job.name));
    pass.status.conditions.retain(|entry| entry.kind != RESTARTING);
    if pass.status.holds(RUNNING).is_some() {
        pass.set_condition(RUNNING, false, &reason, &message);
    }
    if pass.status.holds(SUSPENDED).is_none() {
        pass.set_condition(SUSPENDED, true, &reason, &message);
        pass.events.push(Event::normal(reason, message));
    }
    pass.status.blocked = None;
    pass.status.ready = Some(format!("0/{}", job.total_replicas()));
    counts::follow_leftovers(pass, true);

    for pod in observed.pods() {
        converge::remove_pod(pass, &job.policy, pod, None);
    }
    pass.delete_objects(|object| object.resource == Resource::Service || cleanup::serves_running_job(object));
}

/// Both deadlines and the delay between restarts start afresh.
pub(super) fn resume(pass: &mut Pass) {
    if pass.status.holds(SUSPENDED).is_none() {
        return;
    }
    let (reason, message) =
        (pass.reason("Resumed"), format!("{} {} is resumed", pass.kind, pass.job.metadata.name));
    pass.set_condition(SUSPENDED, false, &reason, &message);
    pass.events.push(Event::normal(reason, message));
    pass.status.start_time = Some(pass.stamp);
    (pass.tracking.attempt_start_time, pass.tracking.restart_time, pass.tracking.quick_restarts) =
        (None, None, 0);
}
