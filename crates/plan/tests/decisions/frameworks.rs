//! Each framework's variables and extra objects.

use serde_json::{Value, json};
use training_api::Kind::*;
use training_api::resources::Resource;
use training_plan::{InitTemplate, RefusalCause, Settings, Verb};

use crate::fixture::*;

fn elastic(policy: Value) -> Spec {
    job(PyTorch, &[("Worker", 3)]).with("spec.elasticPolicy", policy)
}

#[test]
#[rustfmt::skip]
fn variables_come_in_upstreams_order() {
    let cases = [
        (torch().with("spec.nprocPerNode", "4"), "j-worker-1",
         "PYTHONUNBUFFERED=1 MASTER_PORT=23456 PET_MASTER_PORT=23456 MASTER_ADDR=j-master-0 PET_MASTER_ADDR=j-master-0 WORLD_SIZE=12 RANK=2 PET_NODE_RANK=2 PET_NPROC_PER_NODE=4 PET_NNODES=3"),
        (job(PyTorch, &[("Worker", 2)]), "j-worker-1",
         "PYTHONUNBUFFERED=1 MASTER_PORT=23456 PET_MASTER_PORT=23456 MASTER_ADDR=j-worker-0 PET_MASTER_ADDR=j-worker-0 WORLD_SIZE=2 RANK=1 PET_NODE_RANK=1 PET_NPROC_PER_NODE=auto PET_NNODES=2"),
        (elastic(json!({"minReplicas": 2, "maxReplicas": 5})), "j-worker-2",
         "PYTHONUNBUFFERED=1 PET_NPROC_PER_NODE=auto PET_RDZV_ENDPOINT=j-worker-0:23456 PET_RDZV_BACKEND=c10d PET_NNODES=2:5 TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1"),
        (job(XGBoost, &[("Master", 1), ("Worker", 2)]), "j-worker-0",
         "MASTER_PORT=9999 MASTER_ADDR=j-master-0 WORLD_SIZE=3 RANK=1 PYTHONUNBUFFERED=1 WORKER_PORT=9999 WORKER_ADDRS=j-worker-0,j-worker-1"),
        (job(XGBoost, &[("Master", 1)]), "j-master-0", "MASTER_PORT=9999 MASTER_ADDR=j-master-0 WORLD_SIZE=1 RANK=0 PYTHONUNBUFFERED=1"),
        (job(Paddle, &[("Master", 2), ("Worker", 3)]), "j-master-1",
         "PYTHONUNBUFFERED=1 PADDLE_JOB_ID=j PADDLE_NNODES=5 PADDLE_MASTER=j-master-0:36543 PADDLE_SERVER_NUM=1"),
        (job(Paddle, &[("Worker", 2)]), "j-worker-0", "PYTHONUNBUFFERED=1 PADDLE_JOB_ID=j PADDLE_NNODES=2 POD_IP_DUMMY= PADDLE_MASTER=$(POD_IP_DUMMY):36543"),
        (jax(4), "j-worker-3", "PYTHONUNBUFFERED=1 COORDINATOR_PORT=6666 COORDINATOR_ADDRESS=j-worker-0 NUM_PROCESSES=4 PROCESS_ID=3"),
        (job(TensorFlow, &[("Worker", 1)]), "j-worker-0", ""),
    ];
    for (spec, pod, expected) in cases {
        assert_eq!(spec.env(pod).join(" "), expected);
    }
}

#[test]
fn elastic_settings_reach_torchrun_in_a_form_that_it_reads() {
    let cases = [
        (elastic(json!({"standalone": true})), "PET_STANDALONE", Some("1")),
        (elastic(json!({"rdzvConf": []})), "PET_RDZV_CONF", None),
        (
            elastic(json!({"rdzvConf": [{"key": "a", "value": "1"}, {"key": "b"}]})),
            "PET_RDZV_CONF",
            Some("a=1,b="),
        ),
        (elastic(json!({})), "PET_NNODES", Some("3:3")),
        (elastic(json!({"maxReplicas": 4})), "PET_NNODES", Some("4:4")),
        (torch().with("spec.elasticPolicy", json!({})), "PET_NNODES", Some("3:3")),
        (elastic(json!({})), "PET_RDZV_ID", None),
        (elastic(json!({"rdzvHost": "etcd"})), "PET_RDZV_ID", Some("job-uid")),
        (elastic(json!({"rdzvHost": "etcd", "rdzvId": "mine"})), "PET_RDZV_ID", Some("mine")),
        (elastic(json!({"nProcPerNode": 2})), "PET_NPROC_PER_NODE", Some("2")),
    ];
    for (spec, name, expected) in cases {
        assert_eq!(spec.variable("j-worker-0", name).as_deref(), expected, "{name}");
    }
}

#[test]
fn the_user_wins_on_defaults_and_loses_on_ranks() {
    let cases = [
        (torch(), "RANK", "1"),
        (torch(), "PYTHONUNBUFFERED", "mine"),
        (torch(), "PET_NPROC_PER_NODE", "mine"),
        (torch().with("spec.nprocPerNode", "2"), "PET_NPROC_PER_NODE", "2"),
        (job(PyTorch, &[("Worker", 2)]), "RANK", "mine"),
        (elastic(json!({})), "TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "mine"),
    ];
    for (spec, name, expected) in cases {
        let env = spec.with("R.Worker.main.env", json!([{"name": name, "value": "mine"}])).env("j-worker-0");
        let entries: Vec<_> = env.iter().filter(|entry| entry.starts_with(&format!("{name}="))).collect();
        assert_eq!(entries, [&format!("{name}={expected}")]);
    }
}

#[test]
fn references_work_in_both_directions() {
    let spec = elastic(json!({"rdzvId": "$(RUN)"}))
        .with("R.Worker.main.env", json!([{"name": "RUN", "value": "$(PET_NNODES)"}]));
    assert!(spec.env("j-worker-0").join(" ").ends_with("=1 RUN=$(PET_NNODES) PET_RDZV_ID=$(RUN)"));
}

#[test]
#[rustfmt::skip]
fn tf_config_lists_the_cluster() {
    let fixed = job(TensorFlow, &[("ps", 1), ("Worker", 2)]);
    let dynamic = |replicas| job(TensorFlow, replicas).with("spec.enableDynamicWorker", true);
    let cases = [
        (fixed.clone(), "j-worker-1", r#"{"cluster":{"ps":["j-ps-0.lab.svc:2222"],"worker":["j-worker-0.lab.svc:2222","j-worker-1.lab.svc:2222"]},"task":{"type":"worker","index":1},"environment":"cloud"}"#),
        (fixed.with("run.serviceMode", "Shared").with("R.Worker.replicas", 1), "j-ps-0", r#"{"cluster":{"ps":["j-ps-0.j-pods.lab.svc:2222"],"worker":["j-worker-0.j-pods.lab.svc:2222"]},"task":{"type":"ps","index":0},"environment":"cloud"}"#),
        (dynamic(&[("Worker", 1)]), "j-worker-0", r#"{"cluster":{"worker":{"0":"j-worker-0.lab.svc:2222"},"ps":null},"task":{"type":"worker","index":0}}"#),
        (dynamic(&[("PS", 2), ("Worker", 1)]), "j-ps-1", r#"{"cluster":{"worker":{},"ps":["j-ps-0.lab.svc:2222","j-ps-1.lab.svc:2222"]},"task":{"type":"ps","index":1}}"#),
        (dynamic(&[("Chief", 1), ("PS", 1), ("Worker", 0)]), "j-chief-0", r#"{"cluster":{"worker":{},"ps":["j-ps-0.lab.svc:2222"],"chief":{"0":"j-chief-0.lab.svc:2222"}},"task":{"type":"chief","index":0}}"#),
    ];
    for (spec, pod, expected) in cases {
        assert_eq!(spec.variable(pod, "TF_CONFIG").unwrap(), expected);
    }
    let settings = Settings { tf_config_domain: Some("corp".into()), ..Settings::default() };
    assert!(job(TensorFlow, &[("Worker", 2)]).rendered_with(&settings, "Pod", "j-worker-0").to_string().contains("lab.svc.corp:2222"));
}

#[test]
fn only_workers_beside_a_master_wait_for_it() {
    let agent = || Settings { agent_image: Some("us:1".into()), ..Settings::default() };
    let template =
        Settings { pytorch_init_template: InitTemplate::parse("- name: w-{{.MasterAddr}}").ok(), ..agent() };
    let xgboost = || job(XGBoost, &[("Master", 1), ("Worker", 1)]);
    let cases = [
        (torch(), Settings::default(), "j-worker-0", json!(["init-pytorch", "alpine:3.22"])),
        (torch(), agent(), "j-worker-0", json!(["init-pytorch", "us:1"])),
        (torch(), template, "j-worker-0", json!(["w-j-master-0", null])),
        (torch(), agent(), "j-master-0", json!([null, null])),
        (elastic(json!({})), agent(), "j-worker-1", json!([null, null])),
        (xgboost(), agent(), "j-worker-0", json!(["init-xgboost", "us:1"])),
        (xgboost(), Settings::default(), "j-worker-0", json!([null, null])),
    ];
    for (spec, settings, pod, expected) in cases {
        let init = &spec.rendered_with(&settings, "Pod", pod)["spec"]["initContainers"][0];
        assert_eq!(json!([init["name"], init["image"]]), expected);
    }
}

#[test]
fn the_autoscaler_exists_only_while_it_has_work() {
    let metrics = json!([{"type": "Pods", "pods": {"target": {"averageValue": 0.5}}}]);
    let mut scene = elastic(json!({"minReplicas": 1, "maxReplicas": 4, "metrics": metrics})).start();
    let mut stored = scene.object(Resource::Autoscaler, "j");
    assert_eq!(stored["spec"]["maxReplicas"], 4);

    stored["spec"]["metrics"][0]["pods"]["target"]["averageValue"] = "500m".into();
    scene.put(Resource::Autoscaler, "j", &stored);
    scene.writes();
    scene.settle();
    assert_eq!(scene.writes(), [""; 0], "the API server's own spelling is no difference");

    scene.edit("spec.elasticPolicy.metrics", json!([]));
    assert_eq!(scene.writes(), ["delete HorizontalPodAutoscaler j"]);
    scene.edit("spec.elasticPolicy.metrics", metrics);
    scene.fail("j-worker-0", 0);
    assert_eq!(scene.writes(), ["create HorizontalPodAutoscaler j", "delete HorizontalPodAutoscaler j"]);
}

#[test]
fn a_refused_autoscaler_blocks_nothing() {
    let mut scene = elastic(json!({"metrics": [{"type": "Pods"}]})).stored(Settings::default());
    scene.refusals.push(("create Horizontal", training_plan::RefusalCause::Rejected));
    scene.settle();
    assert_eq!((scene.pods().len(), scene.blocked()), (3, ""));
}

fn rendezvous_of_next_pod(scene: &mut Scene) -> Value {
    scene.refusals.push(("create Pod", RefusalCause::Unknown));
    scene.reap();
    scene.now += jiff::SignedDuration::from_secs(600);
    let Verb::Create(recipe) = scene.plan().actions.next().expect("a pod is due").verb else {
        panic!("no create")
    };
    scene.refusals.clear();
    scene.wait(0);
    scene.run_all();
    let mut env = recipe.build()["spec"]["containers"][0]["env"].as_array().cloned().into_iter().flatten();
    env.find(|entry| entry["name"] == "PET_RDZV_ID").unwrap_or_default()["value"].take()
}

#[test]
fn each_epoch_has_its_own_rendezvous_and_a_replaced_pod_joins_the_present_one() {
    let mut scene = elastic(json!({"rdzvHost": "etcd"})).start();
    scene.edit("run.suspend", true);
    scene.edit("run.suspend", false);
    assert_eq!(rendezvous_of_next_pod(&mut scene), "job-uid-1");
    scene.delete("j-worker-1");
    assert_eq!(rendezvous_of_next_pod(&mut scene), "job-uid-1");

    // The first release stored no such number, and its pods of every epoch have the bare UID.
    scene.status.tracking.as_mut().unwrap().rendezvous = 0;
    scene.restart_operator();
    scene.delete("j-worker-1");
    assert_eq!(rendezvous_of_next_pod(&mut scene), "job-uid");
}
