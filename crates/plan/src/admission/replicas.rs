//! Rules on a job's name and replicas that hold for every kind.

use training_api::Kind;
use training_api::limits::{MAX_CONTAINERS, MAX_NAME_LENGTH, MAX_REPLICAS};

use super::Review;
use crate::job::{ParsedJob, RestartPolicy, Role};

pub(super) fn check(job: &ParsedJob, review: &mut Review) {
    check_name(job, review);
    for role in &job.roles {
        check_containers(job, role, review);
        if role.declared < 0 {
            review.invalid(format!("{}.replicas", job.path_of(role)), role.declared, "must be at least 0");
        }
    }
    let total: i64 = job.roles.iter().map(|role| i64::from(role.declared)).sum();
    if total > MAX_REPLICAS.into() {
        review.invalid(job.map_path(), total, format!("a job may have at most {MAX_REPLICAS} replicas"));
    }
    let Some(decider) = job.decider() else { return };
    if decider.declared == 0 && !(job.framework.has_single_leader() && decider.name != "Worker") {
        let detail = "must be at least 1, since these replicas decide the job's outcome";
        review.invalid(format!("{}.replicas", job.path_of(decider)), 0, detail).only_for_admission();
    }
    if decider.restart_policy == RestartPolicy::Always && job.policy.ours.failure_policy.is_none() {
        let path = format!("{}.restartPolicy", job.path_of(decider));
        review.warn(path, "with Always these pods never finish, so the job cannot succeed; use OnFailure");
    }
}

fn check_name(job: &ParsedJob, review: &mut Review) {
    let name = &job.name;
    if job.kind == Kind::Mpi {
        return;
    }
    let is_label = name.len() <= MAX_NAME_LENGTH
        && name.starts_with(|c: char| c.is_ascii_lowercase())
        && !name.ends_with('-')
        && name.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
    if !is_label {
        let detail = "must be at most 63 of a-z, 0-9 and '-', start with a letter and not end in '-', \
                      since Service names derive from it";
        review.invalid("metadata.name", name, detail);
    } else if let Some(role) =
        job.roles.iter().filter(|role| role.declared > 0).max_by_key(|role| suffix(role, role.declared).len())
    {
        check_name_fits(job, role, role.declared, review);
    }
}

fn suffix(role: &Role, replicas: i32) -> String {
    format!("-{}-{}", role.label, replicas.saturating_sub(1))
}

/// The Service of the last of `replicas` must have a valid name.
pub(crate) fn check_name_fits(job: &ParsedJob, role: &Role, replicas: i32, review: &mut Review) {
    let suffix = suffix(role, replicas);
    let room = MAX_NAME_LENGTH.saturating_sub(suffix.len());
    if job.name.len() > room && !review.errors.iter().any(|error| error.path == "metadata.name") {
        let detail = format!("may have at most {room} characters, since a Service is named <name>{suffix}");
        review.invalid("metadata.name", &job.name, detail);
    }
}

fn check_containers(job: &ParsedJob, role: &Role, review: &mut Review) {
    if role.is_unreadable {
        return;
    }
    let path = || format!("{}.template.spec.containers", job.path_of(role));
    let containers = &role.pod.containers;
    if containers.is_empty() {
        review.required(path(), "add a container");
    }
    if containers.len() > MAX_CONTAINERS {
        let detail = format!("a template may have at most {MAX_CONTAINERS} containers");
        review.invalid(path(), containers.len(), detail).only_for_admission();
    }
    for (position, container) in containers.iter().enumerate() {
        if container.name.is_empty() {
            review.required(format!("{}[{position}].name", path()), "give the container a name");
        }
        if container.image.is_empty() {
            review.required(format!("{}[{position}].image", path()), "give the container an image");
        }
    }
    let main = job.kind.framework();
    if job.kind != Kind::Mpi && !containers.iter().any(|container| container.name == main) {
        review.required(
            path(),
            format!("one container must be named {main}, since clients find its logs by that name"),
        );
    }
}
