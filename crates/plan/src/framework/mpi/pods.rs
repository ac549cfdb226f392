//! What an MPIJob's launcher and workers get beyond their templates.

use serde_json::{Value, json};
use training_api::label;
use training_api::limits::MAX_REPLICAS;

use super::*;
use crate::build::init;
use crate::json;

const INIT_SIZE: init::Size = ["250m", "128Mi"];

/// Arguments: the workers' label selector, the launcher's name, the index label, and how many workers are enough
/// or nothing. The hostfile follows scaling. kubectl holds a whole answer in memory, so it gets 200 pods at a time.
const WAIT_FOR_WORKERS: &str = r#"trap 'exit 143' TERM
selector=$1 launcher=$2 index=$3 enough=$4
live='{{range .items}}{{if not .metadata.deletionTimestamp}}x{{end}}{{end}}'
count() {
  found=`/opt/kube/kubectl get pods -l "$selector,$index in ($batch)" --field-selector status.phase=Running -o "go-template=$live" </dev/null`
  case $? in
    0) running=$((running + ${#found})) ;;
    126 | 127) echo "the delivery image did not put a working kubectl in /opt/kube"; exit 1 ;;
  esac
  batch=
}
while :; do
  total=0 running=0 batch=
  while read -r host rest; do
    [ "$host" = "$launcher" ] && continue
    total=$((total + 1)) batch=$batch${batch:+,}${host##*-}
    [ $((total % 200)) = 0 ] && count
  done </etc/mpi/hostfile
  [ -n "$batch" ] && count
  [ $running -ge $total ] || [ $running -ge "${enough:-$total}" ] && exit 0
  echo "waiting for the workers: $running of $total run"
  sleep 2
done"#;

pub(super) fn launcher_env(mpi: &Mpi, job: &Job, launcher: &Role) -> Vec<EnvVar> {
    let mut env = vec![
        EnvVar::fixed("OMPI_MCA_plm_rsh_agent", EXEC_SCRIPT),
        EnvVar::fixed("OMPI_MCA_orte_default_hostfile", HOSTFILE),
        // Open MPI 5 ignores the two above and would run every rank on the launcher.
        EnvVar::fixed("PRTE_MCA_plm_ssh_agent", EXEC_SCRIPT).yielding(),
        EnvVar::fixed("PRTE_MCA_prte_default_hostfile", HOSTFILE).yielding(),
        // Past 64 hosts, or 16 under Intel MPI, workers would have to start workers, and they have no kubectl.
        EnvVar::fixed("OMPI_MCA_plm_rsh_no_tree_spawn", 1).yielding(),
        EnvVar::fixed("PRTE_MCA_plm_ssh_no_tree_spawn", 1).yielding(),
        EnvVar::fixed("I_MPI_HYDRA_BRANCH_COUNT", MAX_REPLICAS).yielding(),
        // Open MPI 5 keeps each session open, and would wait for ever to open the 129th.
        EnvVar::fixed("PRTE_MCA_plm_ssh_num_concurrent", MAX_REPLICAS).yielding(),
        EnvVar::fixed("I_MPI_HYDRA_BOOTSTRAP", "rsh").yielding(),
        EnvVar::fixed("I_MPI_HYDRA_BOOTSTRAP_EXEC", EXEC_SCRIPT).yielding(),
        EnvVar::pod_field(LAUNCHER_IP, "status.podIP").yielding(),
    ];
    // Without workers, Intel MPI runs its ranks on the launcher.
    if job.total_replicas() > 1 {
        env.push(EnvVar::fixed("I_MPI_HYDRA_HOST_FILE", HYDRA_HOSTFILE).yielding());
        env.push(EnvVar::fixed("I_MPI_PERHOST", mpi.slots()).yielding());
    }
    if !gpus::wants_any(launcher) {
        // CUDA images would otherwise expose all the node's GPUs.
        env.extend(
            ["NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES"].map(|name| EnvVar::fixed(name, "")),
        );
    }
    env
}

pub(in crate::framework) fn config_volume(job: &Job, files: &[&str]) -> Value {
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
        config_volume(job, &["kubexec.sh", "hostfile", "hydra_hostfile", "discover_hosts.sh"]),
    ]);
    if let Some(main) = json::list(spec, &["containers"]).get_mut(role.main_position) {
        json::list(main, &["volumeMounts"]).extend(mounts.clone());
    }
    for mut container in launcher_init_containers(builder, role, spec) {
        container["volumeMounts"] = mounts.as_slice().into();
        init::add(spec, container);
    }
}

/// They deliver `kubectl` and hold `mpirun` back until the workers run.
fn launcher_init_containers(builder: &Builder, launcher: &Role, spec: &Value) -> Vec<Value> {
    let job = &builder.job;
    let maker = init::Maker::new(launcher, spec);
    let enough = stated_minimum(job).map(|workers| workers.to_string());
    if let Some(image) = &builder.settings.agent_image {
        let mut arguments = vec!["deliver", "--to", KUBECTL_DIR, "--hostfile", HOSTFILE, "--job", &job.name];
        arguments.extend(enough.iter().flat_map(|workers| ["--enough", workers]));
        return vec![maker.agent(DELIVERY_CONTAINER, image, INIT_SIZE, &arguments)];
    }
    let image = &builder.settings.mpi_delivery_image;
    // The image's own entry point copies, so that custom delivery images keep working.
    let mut delivery = maker.of_image(DELIVERY_CONTAINER, image, INIT_SIZE);
    delivery["env"] =
        json!([{"name": "TARGET_DIR", "value": KUBECTL_DIR}, {"name": "NAMESPACE", "value": job.namespace}]);
    let wait = job.role("Worker").filter(|worker| worker.replicas > 0).map(|worker| {
        let mut wait = maker.of_image("wait-for-workers", image, INIT_SIZE);
        let (selector, itself) = (job.selector(worker), job.replica_name(launcher, 0));
        let enough = enough.unwrap_or_default();
        wait["command"] =
            json!(["sh", "-c", WAIT_FOR_WORKERS, "sh", selector, itself, label::REPLICA_INDEX, enough]);
        wait
    });
    std::iter::once(delivery).chain(wait).collect()
}
