//! MPIJob's launcher, workers and supporting objects.

use serde_json::{Value, json};
use training_api::resources::Resource;
use training_plan::{RefusalCause, Settings};

use crate::fixture::*;

fn config(spec: &Spec, key: &str) -> String {
    text(&spec.rendered("ConfigMap", "j-config")["data"][key]).into()
}

#[test]
fn the_launcher_comes_once_its_role_names_the_workers() {
    let expected = [
        "create ConfigMap j-config",
        "create Role j-launcher",
        "create ServiceAccount j-launcher",
        "create RoleBinding j-launcher",
        "create Pod j-worker-0",
        "update Role j-launcher",
        "create Pod j-launcher",
    ];
    assert_eq!(mpi(1).submit(Settings::default()).writes(), expected);
}

#[test]
fn the_role_names_only_pods_that_the_job_owns() {
    assert_eq!(mpi(0).start().object(Resource::Role, "j-launcher")["rules"].as_array().unwrap().len(), 1);

    let mut scene = mpi(2).stored(Settings::default());
    scene.refusals.push(("create Pod j-worker-0", RefusalCause::NameTaken));
    scene.settle();
    assert_eq!(
        scene.object(Resource::Role, "j-launcher")["rules"][1]["resourceNames"],
        json!(["j-worker-1"])
    );
    assert_eq!(scene.pods(), ["j-launcher", "j-worker-1"], "a refused worker holds back no pod of a gang");
}

#[test]
fn a_foreign_role_is_never_bound() {
    let mut scene = mpi(1).stored(Settings::default());
    scene.refusals.push(("create Role ", RefusalCause::NameTaken));
    scene.settle();
    assert_eq!(scene.writes(), ["create ConfigMap j-config", "create ServiceAccount j-launcher"]);
    assert_eq!(scene.blocked(), "NameConflict");
}

#[test]
fn an_account_that_the_user_named_has_no_owner_and_the_binding_follows_it() {
    let account = mpi(1).with("R.Launcher.pod.serviceAccountName", "mine").rendered("ServiceAccount", "mine");
    assert_eq!(account["metadata"], json!({"name": "mine", "namespace": "lab"}));
    let mut scene = mpi(1).start();
    scene.edit("R.Launcher.pod.serviceAccountName", "mine");
    assert_eq!(scene.object(Resource::RoleBinding, "j-launcher")["subjects"][0]["name"], "mine");
}

#[test]
fn discovery_lists_live_workers_in_index_order() {
    let mut scene = mpi(12).restart("OnFailure").with("spec.slotsPerWorker", 4).submit(Settings::default());
    ["j-worker-2", "j-worker-3", "j-worker-10", "j-worker-11"].iter().for_each(|pod| scene.run(pod));
    scene.delete("j-worker-3");
    scene.edit("R.Worker.replicas", 11);
    let script = &scene.object(Resource::ConfigMap, "j-config")["data"]["discover_hosts.sh"];
    assert_eq!(script, "#!/bin/sh\necho 'j-worker-2:4'\necho 'j-worker-10:4'\n");
}

#[test]
fn only_a_launcher_with_a_gpu_is_a_host() {
    let cases = [
        (json!({"limits": {"nvidia.com/gpu": 1}}), true, None),
        (json!({"limits": {"nvidia.com/gpu": "0"}}), false, Some("")),
        (json!({"claims": [{"name": "gpu"}]}), false, None),
        (json!({"limits": {"nvidia.com/mig-1g.5gb": 1}}), false, None),
        (json!({"limits": {"nvidia.com/GA100_A100": 1}}), false, None),
        (json!({"requests": {"tencent.com/vcuda-core": 10}}), false, None),
        (json!({"limits": {"nvidia.com/hostdev": 1}}), false, Some("")),
    ];
    for (resources, is_host, devices) in cases {
        let spec = mpi(1).with("R.Launcher.main.resources", resources);
        let launcher = if is_host { "j-launcher slots=1\n" } else { "" };
        assert_eq!(config(&spec, "hostfile"), format!("{launcher}j-worker-0 slots=1\n"));
        assert_eq!(spec.variable("j-launcher", "NVIDIA_VISIBLE_DEVICES").as_deref(), devices);
    }
}

#[test]
fn the_main_container_gets_the_mount_and_keeps_its_arguments() {
    let containers =
        json!([{"name": "side", "image": "s"}, {"name": "a'; $(b)", "image": "t", "args": ["serve"]}]);
    let spec = mpi(1).with("R.Worker.pod.containers", containers).with("spec.mainContainer", "a'; $(b)");
    let containers = &spec.rendered("Pod", "j-worker-0")["spec"]["containers"];
    assert_eq!(containers[0], json!({"name": "side", "image": "s"}));
    assert_eq!((&containers[1]["command"], &containers[1]["args"]), (&Value::Null, &json!(["serve"])));
    assert_eq!(containers[1]["volumeMounts"][0]["mountPath"], "/etc/mpi");
    assert!(config(&spec, "kubexec.sh").contains(r#""$pod" --container 'a'\''; $(b)' -- /bin/sh -c "$*""#));
}

#[test]
fn the_launcher_waits_for_its_workers_with_or_without_the_agent() {
    let init = |settings: &Settings| {
        mpi(1).rendered_with(settings, "Pod", "j-launcher")["spec"]["initContainers"].take()
    };
    let plain = init(&Settings::default());
    assert_eq!((text(&plain[0]["name"]), &plain[0]["command"]), ("kubectl-delivery", &Value::Null));
    assert_eq!(plain[1]["name"], "wait-for-workers");
    let agent = init(&Settings { agent_image: Some("us:1".into()), ..Settings::default() });
    assert_eq!((text(&agent[0]["command"][2]), &agent[1]), ("deliver", &Value::Null));
    assert_eq!(mpi(1).variable("j-launcher", "PRTE_MCA_plm_ssh_agent").unwrap(), "/etc/mpi/kubexec.sh");
}

#[test]
fn a_failed_launcher_gives_the_plain_reason_and_workers_stay_counted() {
    let mut scene = mpi(2).start();
    scene.fail("j-launcher", 1);
    assert_eq!(scene.status.verdict().unwrap().reason, "MPIJobFailed");
    assert_eq!(scene.status.replica_statuses["Worker"].active, 2);
}

#[test]
fn a_launcher_sees_a_gpu_that_it_asks_for_outside_its_resources() {
    let shared = mpi(1).with("R.Launcher.template.metadata.annotations", json!({"gpu-fraction": "0.5"}));
    assert_eq!(shared.variable("j-launcher", "NVIDIA_VISIBLE_DEVICES"), None);
    let named = mpi(1).with("R.Launcher.main.env", json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "0"}]));
    assert_eq!(named.variable("j-launcher", "NVIDIA_VISIBLE_DEVICES").unwrap(), "0");
    assert_eq!(named.variable("j-launcher", "NVIDIA_DRIVER_CAPABILITIES"), None);
}

#[test]
fn intel_mpi_gets_the_hosts_in_its_own_form_if_there_are_any() {
    let spec = mpi(2).with("spec.slotsPerWorker", 4);
    assert_eq!(config(&spec, "hydra_hostfile"), "j-worker-0:4\nj-worker-1:4\n");
    assert_eq!(spec.variable("j-launcher", "I_MPI_PERHOST").unwrap(), "4");
    assert_eq!(mpi(0).variable("j-launcher", "I_MPI_HYDRA_HOST_FILE"), None);
}
