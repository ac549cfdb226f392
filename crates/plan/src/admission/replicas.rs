//! Rules on a job's name and replicas that hold for every kind.

use training_api::limits::{MAX_CONTAINERS, MAX_NAME_LENGTH, MAX_REPLICAS};

use crate::framework::check_name_fits;
use crate::model::{Job, RestartPolicy, Role};
use crate::review::Review;

pub(super) fn check(job: &Job, review: &mut Review) {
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
    let Some(leader) = job.leader() else { return };
    if leader.declared == 0 && !(job.description.has_single_leader && leader.name != "Worker") {
        let detail = "must be at least 1, since these replicas decide the job's outcome";
        review.invalid(format!("{}.replicas", job.path_of(leader)), 0, detail).only_for_admission();
    }
    if leader.restart_policy == RestartPolicy::Always && job.policy.additions.failure_policy.is_none() {
        let path = format!("{}.restartPolicy", job.path_of(leader));
        review.warn(path, "with Always these pods never finish, so the job cannot succeed; use OnFailure");
    }
}

fn check_name(job: &Job, review: &mut Review) {
    let name = &job.name;
    if job.description.port.is_none() && !job.description.has_host_names {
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
        return;
    }
    let longest = |role: &&Role| role.label.len() + (role.declared - 1).to_string().len();
    if let Some(role) =
        job.roles.iter().filter(|role| role.declared > 0 && role.is_indexed).max_by_key(longest)
    {
        check_name_fits(job, role, role.declared, review);
    }
}

fn check_containers(job: &Job, role: &Role, review: &mut Review) {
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
    if job.description.has_named_container && !containers.iter().any(|container| container.name == main) {
        review.required(
            path(),
            format!("one container must be named {main}, since clients find its logs by that name"),
        );
    }
}
