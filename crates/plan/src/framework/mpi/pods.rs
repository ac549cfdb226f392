//! What an MPIJob's launcher and workers get beyond their templates.

use serde_json::{Value, json};

use super::*;
use crate::build::init;
use crate::json;

/// Arguments: the workers' label selector and the launcher's name. The hostfile follows scaling.
const WAIT_FOR_WORKERS: &str = r#"trap 'exit 143' TERM
live='{{range .items}}{{if not .metadata.deletionTimestamp}} {{.metadata.name}} {{end}}{{end}}'
while :; do
  running=`/opt/kube/kubectl get pods -l "$1" --field-selector status.phase=Running -o "go-template=$live"`
  case $? in 126 | 127) echo "the delivery image did not put a working kubectl in /opt/kube"; exit 1 ;; esac
  missing=
  while read -r host rest; do
    case " $2 $running " in *" $host "*) ;; *) missing=$host; break ;; esac
  done </etc/mpi/hostfile
  [ -z "$missing" ] && exit 0
  echo "waiting for $missing"
  sleep 2
done"#;

pub(super) fn launcher_env(launcher: &Role) -> Vec<EnvVar> {
    let mut env = vec![
        EnvVar::fixed("OMPI_MCA_plm_rsh_agent", EXEC_SCRIPT),
        EnvVar::fixed("OMPI_MCA_orte_default_hostfile", HOSTFILE),
        // Open MPI 5 ignores the two above and would run every rank on the launcher.
        EnvVar::fixed("PRTE_MCA_plm_ssh_agent", EXEC_SCRIPT).yielding(),
        EnvVar::fixed("PRTE_MCA_prte_default_hostfile", HOSTFILE).yielding(),
    ];
    let has_claim = launcher.main_container().is_some_and(|main| !main.resources.claims.is_empty());
    if !has_gpu(launcher) && !has_claim {
        // CUDA images would otherwise expose all the node's GPUs.
        env.extend(
            ["NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES"].map(|name| EnvVar::fixed(name, "")),
        );
    }
    env.push(EnvVar::fixed("I_MPI_HYDRA_BOOTSTRAP", "rsh").yielding());
    env.push(EnvVar::fixed("I_MPI_HYDRA_BOOTSTRAP_EXEC", EXEC_SCRIPT).yielding());
    env
}

fn config_volume(job: &Job, files: &[&str]) -> Value {
    let item = |file: &&str| json!({"key": file, "path": file, "mode": if file.ends_with(".sh") { 0o555 } else { 0o444 }});
    let items: Vec<Value> = files.iter().map(item).collect();
    json!({"name": CONFIG_VOLUME, "configMap": {"name": config_name(job), "items": items}})
}

fn mount(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path})
}

/// Open MPI checks that the exec script exists on every host.
pub(super) fn finish_worker(builder: &Builder, role: &Role, spec: &mut Value) {
    json::list(spec, &["volumes"]).push(config_volume(&builder.job, &["kubexec.sh"]));
    let Some(main) = json::list(spec, &["containers"]).get_mut(role.main_position) else { return };
    json::list(main, &["volumeMounts"]).push(mount(CONFIG_VOLUME, CONFIG_DIR));
    if ["command", "args"].iter().all(|field| main[field].as_array().is_none_or(Vec::is_empty)) {
        json::set(main, &["command"], json!(["sleep"]));
        json::set(main, &["args"], json!(["365d"]));
    }
}

pub(super) fn finish_launcher(builder: &Builder, role: &Role, spec: &mut Value) {
    let job = &builder.job;
    let mounts = [mount(KUBECTL_VOLUME, KUBECTL_DIR), mount(CONFIG_VOLUME, CONFIG_DIR)];
    json::set(spec, &["serviceAccountName"], service_account(job, role).into());
    json::list(spec, &["volumes"]).extend([
        json!({"name": KUBECTL_VOLUME, "emptyDir": {}}),
        config_volume(job, &["kubexec.sh", "hostfile", "discover_hosts.sh"]),
    ]);
    if let Some(main) = json::list(spec, &["containers"]).get_mut(role.main_position) {
        json::list(main, &["volumeMounts"]).extend(mounts.clone());
    }
    for mut container in launcher_init_containers(builder, role, spec) {
        // Requests equal limits, so that the launcher keeps a Guaranteed class.
        let size = json!({"cpu": "250m", "memory": "128Mi"});
        container["resources"] = json!({"requests": size, "limits": size});
        container["volumeMounts"] = mounts.as_slice().into();
        init::add(spec, container);
    }
}

/// They deliver `kubectl` and hold `mpirun` back until the workers run.
fn launcher_init_containers(builder: &Builder, launcher: &Role, spec: &Value) -> Vec<Value> {
    let job = &builder.job;
    if let Some(image) = &builder.settings.agent_image {
        let arguments = ["deliver", "--to", KUBECTL_DIR, "--hostfile", HOSTFILE, "--job", &job.name];
        return vec![init::agent(DELIVERY_CONTAINER, image, &arguments, spec)];
    }
    let image = &builder.settings.mpi_delivery_image;
    // The image's own entry point copies, so that custom delivery images keep working.
    let mut delivery = init::container(DELIVERY_CONTAINER, image, spec);
    delivery["env"] =
        json!([{"name": "TARGET_DIR", "value": KUBECTL_DIR}, {"name": "NAMESPACE", "value": job.namespace}]);
    let wait = job.role("Worker").filter(|worker| worker.replicas > 0).map(|worker| {
        let mut wait = init::container("wait-for-workers", image, spec);
        wait["command"] =
            json!(["sh", "-c", WAIT_FOR_WORKERS, "sh", job.selector(worker), job.replica_name(launcher, 0)]);
        wait
    });
    std::iter::once(delivery).chain(wait).collect()
}
