//! An MPIJob's ConfigMap, and the launcher's account and permissions.

use serde_json::json;
use training_api::label;
use training_api::resources::Resource;

use super::*;
use crate::text::shell_quoted;

pub(super) fn wanted(
    mpi: &Mpi,
    builder: &Builder,
    presence: &dyn Fn(Replica) -> Presence,
) -> Vec<WantedObject> {
    let job = &builder.job;
    let Some(position) = job.leader_position else { return Vec::new() };
    let launcher = &job.roles[position];
    let name = job.replica_name(launcher, 0);
    let account = service_account(job, launcher);
    let workers = |least: Presence| -> Vec<String> {
        let replicas =
            job.replicas().filter(|replica| replica.role != position && presence(*replica) >= least);
        replicas.map(|replica| job.pod_name(replica)).collect()
    };
    let hosts = |least| gpus::is_host(launcher).then(|| name.clone()).into_iter().chain(workers(least));
    let object = |resource, name: &str| {
        WantedObject::new(builder, resource, name).label(label::MPI_OBJECT, &job.name).before_pods()
    };

    let slots = mpi.slots();
    let hostfile: String = hosts(Presence::Missing).map(|host| format!("{host} slots={slots}\n")).collect();
    let hydra_hostfile: String = hosts(Presence::Missing).map(|host| format!("{host}:{slots}\n")).collect();
    let discovery: String = hosts(Presence::Running)
        .map(|host| format!("echo {}\n", shell_quoted(&format!("{host}:{slots}"))))
        .collect();
    let config = object(Resource::ConfigMap, &config_name(job))
        .field(&["data", "hostfile"], hostfile)
        .field(&["data", "hydra_hostfile"], hydra_hostfile)
        .field(&["data", "kubexec.sh"], exec_script(mpi.chosen_container()))
        .field(&["data", "discover_hosts.sh"], format!("#!/bin/sh\n{discovery}"));

    // Only pods that exist and are ours: another's pod may hold a worker's name, and an empty list means all.
    let own_workers = workers(Presence::Exists);
    let mut rules =
        vec![json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch"]})];
    if !own_workers.is_empty() {
        // The agent's WebSocket is a GET, which upstream's role does not let us grant.
        let verbs: &[&str] =
            if builder.settings.agent_image.is_some() { &["create", "get"] } else { &["create"] };
        rules.push(json!({"apiGroups": [""], "resources": ["pods/exec"], "verbs": verbs, "resourceNames": own_workers}));
    }
    let role = object(Resource::Role, &name).field(&["rules"], rules);
    let binding = object(Resource::RoleBinding, &name)
        .after(Resource::Role)
        .field(&["roleRef"], json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}))
        .field(
            &["subjects"],
            json!([{"kind": "ServiceAccount", "name": account, "namespace": job.namespace}]),
        );

    let mut wanted = vec![config, role, binding];
    if presence(Replica { role: position, index: 0 }) == Presence::Missing {
        let account = object(Resource::ServiceAccount, &account);
        // An account that the user named may serve other jobs, so it must outlive this one.
        wanted.push(if launcher.pod.service_account_name.is_empty() { account } else { account.unowned() });
    }
    wanted
}

/// Stands in for rsh: runs the rest of its arguments in the pod that the first one names. Intel MPI's proxy is
/// told to call back to the launcher's host name, which resolves nowhere, so it gets the address.
fn exec_script(container: Option<&str>) -> String {
    let choice = container.map(|name| format!(" --container {}", shell_quoted(name))).unwrap_or_default();
    format!(
        r#"#!/bin/sh
set -x
pod=$1
shift
if [ "$2 $3" = "--upstream-host $HOSTNAME" ] && [ -n "${LAUNCHER_IP}" ]; then
  proxy=$1
  shift 3
  set -- "$proxy" --upstream-host "${LAUNCHER_IP}" "$@"
fi
exec {KUBECTL_DIR}/kubectl exec "$pod"{choice} -- /bin/sh -c "$*"
"#
    )
}
