//! The job's Service, its ConfigMap and the Secret with its keys.

use serde_json::json;
use training_api::resources::Resource;

use super::*;
use crate::build::identity::selector_labels;
use crate::framework::mpi::config_name;

/// The name by which other pods reach one.
pub(super) fn host(builder: &Builder, pod: &str) -> String {
    let domain = builder.settings.mpi_host_domain.as_ref().map(|domain| format!(".{domain}"));
    format!("{pod}.{}.{}.svc{}", builder.job.name, builder.job.namespace, domain.unwrap_or_default())
}

/// The operator cannot read a Secret to see whose it is. With a part of the UID, the name is no earlier job's.
pub(super) fn secret_name(builder: &Builder) -> String {
    let job = &builder.job;
    match users_keys(job) {
        _ if builder.is_inherited => format!("{}-ssh", job.name),
        Some(name) => name.into(),
        // A file that is only rendered has no UID.
        None => format!("{}-ssh-{:.8}", job.name, job.uid).trim_end_matches('-').into(),
    }
}

pub(super) fn wanted(
    mpi: &MpiOverSsh,
    builder: &Builder,
    presence: &dyn Fn(Replica) -> Presence,
) -> Vec<WantedObject> {
    let job = &builder.job;
    let object = |resource, name: &str| {
        WantedObject::new(builder, resource, name).label(label::MPI_OBJECT, &job.name).before_pods()
    };

    // Intel MPI and MPICH call the launcher back by its name, before it can be ready.
    let selector = selector_labels(job, None);
    let spec = json!({"clusterIP": "None", "selector": Value::from_iter(selector.clone()), "publishNotReadyAddresses": true});
    let service = object(Resource::Service, &job.name).initially(&["spec"], spec);
    let service = selector.iter().fold(service, |service, (key, value)| service.label(key, value));

    let hosts = |least: Presence| {
        let is_listed = move |replica: &Replica| match is_launcher(&job.roles[replica.role]) {
            true => mpi.is_launcher_a_host(),
            false => presence(*replica) >= least,
        };
        job.replicas().filter(is_listed)
    };
    let long_name = |replica: Replica| host(builder, &job.pod_name(replica));
    let name_for_mpirun = |replica: Replica| {
        // Intel MPI knows itself only by what `hostname` prints, and would try to reach itself over SSH.
        let role = &job.roles[replica.role];
        match mpi.implementation() == MpiImplementation::Intel && is_launcher(role) && !role.pod.host_network
        {
            true => job.pod_name(replica),
            false => long_name(replica),
        }
    };
    let separator = if mpi.implementation() == MpiImplementation::OpenMPI { " slots=" } else { ":" };
    let hostfile: String = hosts(Presence::Missing)
        .map(name_for_mpirun)
        .map(|host| format!("{host}{separator}{}\n", mpi.slots()))
        .collect();
    // A valid job's names hold nothing that a shell would read.
    let discovery: String =
        hosts(Presence::Running).map(long_name).map(|host| format!("echo {host}\n")).collect();
    let config = object(Resource::ConfigMap, &config_name(job))
        .field(&["data", "hostfile"], hostfile)
        .field(&["data", DISCOVERY_SCRIPT], format!("#!/bin/sh\n{discovery}"));

    // The controller adds the keys as it sends this. Sent again before later pods, it is refused or restores them.
    let needs_keys = !builder.is_inherited
        && users_keys(job).is_none()
        && job.replicas().any(|replica| presence(replica) == Presence::Missing);
    let secret = needs_keys.then(|| {
        let secret = object(Resource::Secret, &secret_name(builder));
        secret.initially(&["type"], "kubernetes.io/ssh-auth").initially(&["immutable"], true)
    });
    [service, config].into_iter().chain(secret).collect()
}
