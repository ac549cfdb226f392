//! Whether a pod has done its work, by the pod as a whole or, with `judgeBy: MainContainer`, by its main container.

use jiff::Timestamp;

use super::facts::Facts;
use crate::model::Job;
use crate::observed::Pod;

/// The names that Katib gives its metrics collector.
const COLLECTORS: [&str; 2] = ["metrics-logger-and-collector", "metrics-collector"];
/// A collector may itself be waiting for a proxy to exit.
const SECONDS_FOR_COLLECTOR: i64 = 60;

/// When the main container exited 0 by itself, if that counts and the pod has not succeeded as a whole.
fn main_completion(job: &Job, pod: &Pod) -> Option<Timestamp> {
    let completed = &pod.trouble.as_ref().filter(|_| job.policy.judges_by_main_container())?.completed;
    let role = &job.roles[job.replica_of(&pod.name)?.role];
    let (_, time) = completed.iter().find(|(container, _)| role.is_main(container))?;
    pod.was_undisturbed_at(Some(*time)).then_some(*time)
}

pub(super) fn has_succeeded(job: &Job, pod: &Pod) -> bool {
    pod.has_succeeded() || main_completion(job, pod).is_some()
}

pub(super) fn completion(job: &Job, pod: &Pod) -> Option<Timestamp> {
    main_completion(job, pod).or(pod.completed)
}

/// Whether to hold a success back, since the clean-up after it would cut off Katib's report.
pub(super) fn awaits_collector(facts: &Facts, pod: &Pod) -> bool {
    let mut running = pod.trouble.iter().flat_map(|trouble| &trouble.outliving);
    running.any(|container| COLLECTORS.contains(&container.as_str()))
        && !pod.interrupted
        && main_completion(facts.job, pod).is_some_and(|time| !facts.is_past(time, SECONDS_FOR_COLLECTOR))
}
