//! Admission rules that several kinds share.

use training_api::limits::MAX_NAME_LENGTH;

use crate::model::{Job, Role};
use crate::review::Review;

/// For kinds with a single leader.
pub(super) fn check_leader(job: &Job, name: &str, is_required: bool, review: &mut Review) {
    match job.role(name) {
        Some(leader) if leader.declared != 1 => {
            review
                .forbidden(format!("{}.replicas", job.path_of(leader)), format!("{name} replicas must be 1"));
        }
        None if is_required && !job.roles.is_empty() => {
            review.required(format!("{}[{name}]", job.map_path()), format!("a {name} is required"));
        }
        _ => {}
    }
}

/// The operator adds a container of this name to the role's pods.
pub(crate) fn check_injected_container(job: &Job, role: &Role, name: &str, review: &mut Review) {
    for (list, containers) in
        [("initContainers", &role.pod.init_containers), ("containers", &role.pod.containers)]
    {
        if let Some(position) = containers.iter().position(|container| container.name == name) {
            let path = format!("{}.template.spec.{list}[{position}].name", job.path_of(role));
            review
                .duplicate(path, name, "the operator adds a container of this name; rename yours")
                .only_for_admission();
        }
    }
}

/// The operator adds volumes of these names to the role's pods, and mounts them at these paths.
pub(crate) fn check_injected_volumes(job: &Job, role: &Role, volumes: &[(&str, &str)], review: &mut Review) {
    let spec = || format!("{}.template.spec", job.path_of(role));
    for &(name, directory) in volumes {
        if let Some(position) = role.pod.volumes.iter().position(|volume| volume.name == name) {
            let path = format!("{}.volumes[{position}].name", spec());
            review.duplicate(path, name, "the operator adds a volume of this name; rename yours");
        }
        let mut mounts = role.main_container().into_iter().flat_map(|main| &main.volume_mounts);
        if let Some(position) = mounts.position(|mount| mount.mount_path == directory) {
            let path =
                format!("{}.containers[{}].volumeMounts[{position}].mountPath", spec(), role.main_position);
            review.duplicate(path, directory, "the operator mounts a volume here; move yours");
        }
    }
}

/// The Service of the last of `replicas` must have a valid name.
pub(crate) fn check_name_fits(job: &Job, role: &Role, replicas: i32, review: &mut Review) {
    let suffix = format!("-{}-{}", role.label, replicas.saturating_sub(1));
    let room = MAX_NAME_LENGTH.saturating_sub(suffix.len());
    if job.name.len() > room && !review.errors.iter().any(|error| error.path == "metadata.name") {
        let detail = format!("may have at most {room} characters, since a Service is named <name>{suffix}");
        review.invalid("metadata.name", &job.name, detail);
    }
}
