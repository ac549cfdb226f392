//! What the launcher and the workers get beyond their templates.

use serde_json::json;
use training_api::limits::MAX_REPLICAS;

use super::*;
use crate::build::init;
use crate::framework::mpi::{HOSTFILE, config_volume};
use crate::json;

const SSH_ARGUMENTS: &str = "-o ConnectionAttempts=10";

pub(super) fn variables(mpi: &MpiOverSsh, role: &Role) -> Vec<EnvVar> {
    let mut variables = vec![EnvVar::fixed("K_MPI_JOB_ROLE", &role.label)];
    if !is_launcher(role) {
        return variables;
    }
    variables.extend(match mpi.implementation() {
        MpiImplementation::OpenMPI => vec![
            EnvVar::fixed("OMPI_MCA_orte_keep_fqdn_hostnames", true),
            EnvVar::fixed("OMPI_MCA_orte_default_hostfile", HOSTFILE),
            EnvVar::fixed("OMPI_MCA_plm_rsh_args", SSH_ARGUMENTS),
            EnvVar::fixed("OMPI_MCA_orte_set_default_slots", mpi.slots()),
            // Open MPI 5 ignores those, and would run every rank on the launcher.
            EnvVar::fixed("PRTE_MCA_prte_keep_fqdn_hostnames", true).yielding(),
            EnvVar::fixed("PRTE_MCA_prte_default_hostfile", HOSTFILE).yielding(),
            EnvVar::fixed("PRTE_MCA_plm_ssh_args", SSH_ARGUMENTS).yielding(),
            EnvVar::fixed("PRTE_MCA_prte_set_default_slots", mpi.slots()).yielding(),
            // It keeps each session open, and would wait for ever to open the 129th.
            EnvVar::fixed("PRTE_MCA_plm_ssh_num_concurrent", MAX_REPLICAS).yielding(),
        ],
        MpiImplementation::Intel => vec![
            EnvVar::fixed("I_MPI_HYDRA_HOST_FILE", HOSTFILE),
            EnvVar::fixed("I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", SSH_ARGUMENTS),
            EnvVar::fixed("I_MPI_PERHOST", mpi.slots()),
        ],
        MpiImplementation::MPICH => {
            vec![
                EnvVar::fixed("HYDRA_HOST_FILE", HOSTFILE),
                EnvVar::fixed("HYDRA_LAUNCH_EXTRA_ARGS", SSH_ARGUMENTS),
            ]
        }
    });
    if mpi.is_launcher_a_host() && mpi.implementation() == MpiImplementation::OpenMPI {
        // Open MPI 5 would not know its own name in the hostfile, and would try to reach itself over SSH.
        variables.push(EnvVar::fixed("PRTE_MCA_prte_do_not_resolve", false).yielding());
    }
    if role.pod.host_network && !mpi.is_launcher_a_host() {
        // A Worker on the launcher's node has the launcher's address. mpirun would take it for itself, and run its
        // ranks in the launcher's container.
        let always_over_ssh = match mpi.implementation() {
            MpiImplementation::OpenMPI => EnvVar::fixed("OMPI_MCA_if_base_do_not_resolve", 1),
            MpiImplementation::Intel => EnvVar::fixed("I_MPI_HYDRA_BOOTSTRAP_AUTOFORK", 0),
            MpiImplementation::MPICH => EnvVar::fixed("HYDRA_LAUNCHER_AUTOFORK", 0),
        };
        variables.push(always_over_ssh.yielding());
    }
    if !mpi.is_launcher_a_host() {
        // CUDA images would otherwise expose all the node's GPUs.
        variables.extend(
            ["NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES"].map(|name| EnvVar::fixed(name, "")),
        );
    }
    variables
}

pub(super) fn finish(mpi: &MpiOverSsh, builder: &Builder, replica: Replica, spec: &mut Value) {
    let (job, role) = (&builder.job, &builder.job.roles[replica.role]);
    json::set(spec, &["hostname"], job.pod_name(replica).into());
    json::set(spec, &["subdomain"], job.name.as_str().into());
    let search = format!("{}.{}.svc.{}", job.name, job.namespace, builder.settings.cluster_domain);
    json::list(spec, &["dnsConfig", "searches"]).push(search.into());
    if role.pod.host_network {
        json::set(spec, &["dnsPolicy"], "ClusterFirstWithHostNet".into());
    }

    let mut mounts = vec![json!({"name": KEYS_VOLUME, "mountPath": mpi.keys_folder()})];
    let mut keys = keys_volume(mpi, builder);
    if mpi.keys_folder() == ROOTS_SSH_FOLDER && !json::get(spec, &["securityContext", "fsGroup"]).is_null() {
        keys = copy_keys(role, keys, spec);
    }
    json::list(spec, &["volumes"]).push(keys);
    if is_launcher(role) {
        json::list(spec, &["volumes"]).push(config_volume(job, &["hostfile", DISCOVERY_SCRIPT]));
        mounts.push(json!({"name": CONFIG_VOLUME, "mountPath": CONFIG_DIR}));
    }
    let Some(main) = json::list(spec, &["containers"]).get_mut(role.main_position) else { return };
    json::list(main, &["volumeMounts"]).extend(mounts);
    if is_launcher(role) {
        wait::add(mpi, builder, role, spec);
    } else if ["command", "args"].iter().all(|field| main[field].as_array().is_none_or(Vec::is_empty)) {
        json::set(main, &["command"], json!(["/usr/sbin/sshd", "-De"]));
    }
}

/// With an `fsGroup`, the kubelet lets the group read every file of a Secret, and ssh refuses such a key of its own
/// user. Returns the volume with a private copy.
fn copy_keys(role: &Role, mut secret: Value, spec: &mut Value) -> Value {
    const NAME: &str = "copy-ssh-keys";
    let mut copier = init::Maker::new(role, spec).like(NAME, &spec["containers"][role.main_position]);
    copier["command"] = json!(["sh", "-c", "cp -L /ssh-secret/* /ssh-copy && chmod 600 /ssh-copy/*"]);
    copier["volumeMounts"] =
        json!([{"name": NAME, "mountPath": "/ssh-secret"}, {"name": KEYS_VOLUME, "mountPath": "/ssh-copy"}]);
    init::add(spec, copier);
    secret["name"] = NAME.into();
    json::list(spec, &["volumes"]).push(secret);
    json!({"name": KEYS_VOLUME, "emptyDir": {"medium": "Memory"}})
}

fn keys_volume(mpi: &MpiOverSsh, builder: &Builder) -> Value {
    let files =
        [("ssh-privatekey", "id_rsa"), ("ssh-publickey", "id_rsa.pub"), ("ssh-publickey", "authorized_keys")];
    let items = files.map(|(key, path)| json!({"key": key, "path": path}));
    // The files belong to root. ssh refuses its own user's key if others can read it, and another user must.
    let mode = if mpi.keys_folder() == ROOTS_SSH_FOLDER { 0o600 } else { 0o644 };
    json!({"name": KEYS_VOLUME, "secret": {"secretName": objects::secret_name(builder), "items": items, "defaultMode": mode}})
}
