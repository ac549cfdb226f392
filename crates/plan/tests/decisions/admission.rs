//! Which jobs are refused, warned about and admitted.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use training_api::Kind::{self, *};
use training_plan::{Settings, render, review};

use crate::fixture::*;

fn elastic(policy: Value) -> Spec {
    job(PyTorch, &[("Worker", 2)]).with("spec.elasticPolicy", policy)
}

fn tf(replicas: &[(&str, i64)]) -> Spec {
    job(TensorFlow, replicas)
}

fn rule(rule: Value) -> Spec {
    torch().with("run.failurePolicy", json!({"rules": [rule]}))
}

fn on_own_host_port() -> Spec {
    let ports = json!([{"name": "jaxjob-port", "containerPort": 7001}]);
    jax(1).with("R.Worker.pod.hostNetwork", true).with("R.Worker.main.ports", ports)
}

fn spelt_out(spec: &Spec, expected: &str) -> String {
    let map = format!("spec.{}", spec.kind.replica_map());
    let expected = expected.replace("].C", "].template.spec.containers");
    let expected = expected.replace('@', "metadata.annotations[training.kubeflow.org/run-policy]");
    expected.strip_prefix('R').map_or(expected.clone(), |rest| format!("{map}{rest}"))
}

#[test]
#[rustfmt::skip]
fn each_error_has_its_path_and_type() {
    let cases = [
        (torch().with("metadata.name", "1st"), "metadata.name: Invalid"),
        (torch().with("metadata.name", "a.b"), "metadata.name: Invalid"),
        (torch().with("metadata.name", "n".repeat(55)), "metadata.name: Invalid"),
        (torch().with("metadata", json!({"generateName": "n".repeat(50)})), "metadata.name: Invalid"),
        (tf(&[("Worker", 1), ("Evaluator", 1)]).with("metadata.name", "n".repeat(52)), "metadata.name: Invalid"),
        (elastic(json!({"maxReplicas": 11})).with("metadata.name", "n".repeat(54)), "metadata.name: Invalid"),
        (mpi(1).with("metadata.name", "n".repeat(64)), "metadata.name: Invalid"),
        (jax(1).with("run.managedBy", ""), "spec.runPolicy.managedBy: Unsupported"),
        (mpi(1).with("run.managedBy", "someone"), "spec.runPolicy.managedBy: Unsupported"),
        (jax(1).with("run.cleanPodPolicy", "none"), "spec.runPolicy.cleanPodPolicy: Unsupported"),
        (mpi(1).with("spec.cleanPodPolicy", ""), "spec.cleanPodPolicy: Unsupported"),
        (jax(1).with("run.backoffLimit", -1), "spec.runPolicy.backoffLimit: Invalid"),
        (jax(1).with("run.backoffLimit", "two"), "spec.runPolicy.backoffLimit: Invalid"),
        (jax(1).with("run.activeDeadlineSeconds", 0), "spec.runPolicy.activeDeadlineSeconds: Invalid"),
        (jax(1).with("spec", Value::Null), "R: Required"),
        (job(Paddle, &[]), "R: Required"),
        (jax(10_001), "R: Invalid"),
        (jax(-1), "R[Worker].replicas: Invalid"),
        (jax(0), "R[Worker].replicas: Invalid"),
        (job(Paddle, &[("Master", 0), ("Worker", 1)]), "R[Master].replicas: Invalid"),
        (job(PyTorch, &[("master", 1)]), "R[master]: Unsupported"),
        (job(Jax, &[("Worker", 1), ("Boss", 1)]), "R[Boss]: Unsupported"),
        (jax(1).restart("never"), "R[Worker].restartPolicy: Unsupported"),
        (jax(1).with("run.failurePolicy", json!({})).with("R.Worker.main.restartPolicy", "OnFailure"), "R[Worker].C[0].restartPolicy: Forbidden"),
        (jax(1).annotated(r#"{"failurePolicy": {}}"#).with("R.Worker.main.restartPolicyRules", json!([{}])), "R[Worker].C[0].restartPolicyRules: Forbidden"),
        (jax(1).with("R.Worker.main.image", ""), "R[Worker].C[0].image: Required"),
        (jax(1).with("R.Worker.main.name", "main"), "R[Worker].C: Required"),
        (mpi(1).with("R.Worker.template", Value::Null), "R[Worker].C: Required"),
        (mpi(1).with("R.Worker.main.name", ""), "R[Worker].C[0].name: Required"),
        (jax(1).with("R.Worker.main.ports", 7), "R[Worker].C[0].ports: Invalid"),
        (job(PyTorch, &[("Master", 2)]), "R[Master].replicas: Forbidden"),
        (job(XGBoost, &[("Master", 0)]), "R[Master].replicas: Forbidden"),
        (job(XGBoost, &[("Worker", 2)]), "R[Master]: Required"),
        (job(Mpi, &[("Worker", 2)]), "R[Launcher]: Required"),
        (job(Mpi, &[("Launcher", 2)]), "R[Launcher].replicas: Forbidden"),
        (mpi(1).with("spec.slotsPerWorker", 0), "spec.slotsPerWorker: Invalid"),
        (mpi(1).with("spec.mainContainer", "other"), "spec.mainContainer: Invalid"),
        (mpi(1).with("R.Worker.pod.volumes", json!([{"name": "mpi-job-config"}])), "R[Worker].template.spec.volumes[0].name: Duplicate"),
        (mpi(1).with("R.Launcher.main.volumeMounts", json!([{"mountPath": "/opt/kube"}])), "R[Launcher].C[0].volumeMounts[0].mountPath: Duplicate"),
        (mpi(1).with("R.Launcher.main.name", "kubectl-delivery"), "R[Launcher].C[0].name: Duplicate"),
        (torch().with("R.Worker.pod.initContainers", json!([{"name": "init-pytorch"}])), "R[Worker].template.spec.initContainers[0].name: Duplicate"),
        (tf(&[("chief", 1), ("Master", 1)]), "R: Forbidden"),
        (tf(&[("worker", 1), ("Worker", 1)]), "R[worker]: Duplicate"),
        (tf(&[("Workers", 1)]), "R[Workers]: Unsupported"),
        (tf(&[("Worker", 1), ("my_type", 1)]), "R[my_type]: Invalid"),
        (job(PyTorch, &[("Master", 1)]).with("spec.elasticPolicy", json!({})), "R[Worker]: Required"),
        (torch().with("R.Worker.replicas", 0).with("spec.elasticPolicy", json!({})), "R[Worker].replicas: Forbidden"),
        (torch().with("spec.nprocPerNode", ""), "spec.nprocPerNode: Invalid"),
        (torch().with("spec.nprocPerNode", "0"), "spec.nprocPerNode: Invalid"),
        (elastic(json!({"nProcPerNode": 0})), "spec.elasticPolicy.nProcPerNode: Invalid"),
        (elastic(json!({"nProcPerNode": 2})).with("spec.nprocPerNode", "3"), "spec.elasticPolicy.nProcPerNode: Forbidden"),
        (elastic(json!({"minReplicas": 3, "maxReplicas": 2})), "spec.elasticPolicy.minReplicas: Invalid"),
        (elastic(json!({"maxReplicas": 0})), "spec.elasticPolicy.maxReplicas: Invalid"),
        (elastic(json!({"maxRestarts": -1})), "spec.elasticPolicy.maxRestarts: Invalid"),
        (elastic(json!({"rdzvPort": 65536})), "spec.elasticPolicy.rdzvPort: Invalid"),
        (elastic(json!({"rdzvConf": [{"value": "1"}]})), "spec.elasticPolicy.rdzvConf[0].key: Invalid"),
        (rule(json!({"action": "Explode"})), "spec.runPolicy.failurePolicy.rules[0].action: Invalid"),
        (rule(json!({"action": "FailJob", "replicaTypes": ["PS"]})), "spec.runPolicy.failurePolicy.rules[0].replicaTypes[0]: Unsupported"),
        (rule(json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [0]}})), "spec.runPolicy.failurePolicy.rules[0].onExitCodes.values: Invalid"),
        (rule(json!({"action": "FailJob", "onExitCodes": {"containerName": "x", "operator": "In", "values": [1]}})), "spec.runPolicy.failurePolicy.rules[0].onExitCodes.containerName: Unsupported"),
        (rule(json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [1]}, "onPodConditions": [{"type": "T"}]})), "spec.runPolicy.failurePolicy.rules[0]: Forbidden"),
        (torch().annotated("{"), "@: Invalid"),
        (torch().annotated("[]"), "@: Invalid"),
        (torch().annotated(r#"{"runningWhne": 1}"#), r#"@.runningWhne: unknown field; did you mean "runningWhen"?"#),
        (torch().annotated(r#"{"backoffLimit": 1}"#), "@.backoffLimit: unknown field; the fields are failurePolicy, runningWhen"),
        (torch().annotated(r#"{"failurePolicy": {"restartScope": "job"}}"#), r#"@.failurePolicy.restartScope: Unsupported value: "job": supported values: "Pod", "Job""#),
        (torch().annotated(r#"{"failurePolicy": {"rules": [{}]}}"#), "@.failurePolicy.rules[0].action: Required"),
        (torch().annotated(r#"{"failurePolicy": {"rules": [{"action": "FailJob", "replicaTypes": ["x"]}]}}"#), "@.failurePolicy.rules[0].replicaTypes[0]: Unsupported"),
        (torch().annotated(r#"{"startupDeadlineSeconds": 0}"#), "@.startupDeadlineSeconds: Invalid"),
        (torch().annotated(r#"{"runningWhen": "Leader"}"#).with("run.runningWhen", "Leader"), "@.runningWhen: Forbidden"),
    ];
    for (spec, expected) in cases {
        let (review, expected) = (spec.review(), spelt_out(&spec, expected));
        assert!(review.errors.len() == 1 && review.message().starts_with(&expected), "wanted {expected}, got {}", review.message());
    }
}

#[test]
#[rustfmt::skip]
fn doubtful_jobs_are_admitted_with_one_warning() {
    let metrics = json!([{"type": "Resource"}]);
    let cases = [
        (elastic(json!({"nProcPerNode": 2})).with("spec.nprocPerNode", "2"), "spec.elasticPolicy.nProcPerNode: is deprecated; use spec.nprocPerNode"),
        (torch().with("spec.elasticPolicy", json!({})), "spec.elasticPolicy: the Master"),
        (elastic(json!({"minReplicas": 3})), "R[Worker].replicas"),
        (elastic(json!({"metrics": metrics})), "spec.elasticPolicy.metrics"),
        (elastic(json!({"rdzvBackend": "etcd"})), "spec.elasticPolicy.rdzvBackend"),
        (elastic(json!({"rdzvBackend": "new"})), "spec.elasticPolicy.rdzvBackend"),
        (elastic(json!({"standalone": true})), "spec.elasticPolicy.standalone"),
        (torch().with("spec.nprocPerNode", "xpu"), "spec.nprocPerNode"),
        (tf(&[("Chief", 2)]), "R[Chief].replicas"),
        (tf(&[("Worker", 1), ("Extra", 1)]), "R[Extra]"),
        (tf(&[("PS", 1)]), "R: without"),
        (tf(&[("Chief", 1), ("PS", 1), ("Evaluator", 1)]), "R[Evaluator]: ParameterServerStrategy"),
        (tf(&[("Worker", 1)]).with("spec.successPolicy", "All"), "spec.successPolicy"),
        (tf(&[("Chief", 1)]).with("spec.successPolicy", "AllWorkers"), "spec.successPolicy"),
        (tf(&[("Worker", 9000)]), "R: TF_CONFIG"),
        (tf(&[("Worker", 1), ("PS", 9000)]).with("spec.enableDynamicWorker", true), "R: TF_CONFIG"),
        (job(XGBoost, &[("Master", 1), ("Worker", 9999)]), "R: WORKER_ADDRS"),
        (jax(1).with("R.Worker.pod.hostNetwork", true), "R[Worker].template.spec.hostNetwork: each pod takes its node's port 6666"),
        (on_own_host_port().with("R.Worker.pod.dnsPolicy", "Default"), "R[Worker].template.spec.dnsPolicy"),
        (elastic(json!({"rdzvHost": "etcd", "rdzvId": "mine"})).with("run.failurePolicy", json!({})), "spec.elasticPolicy.rdzvId"),
        (mpi(1).with("R.Launcher.main.args", json!(["mpirun -f /etc/mpi/hostfile a"])), "R[Launcher].C[0]: Intel MPI"),
        (job(Paddle, &[("Master", 1)]).with("spec.elasticPolicy", json!({})), "spec.elasticPolicy"),
        (jax(1).restart("Always"), "R[Worker].restartPolicy"),
        (jax(1).restart("OnFailure").with("run.failurePolicy", json!({})), "R[Worker].restartPolicy"),
        (jax(1).with("run.ttlSecondsAfterFinished", -1), "spec.runPolicy.ttlSecondsAfterFinished"),
        (mpi(1).with("spec.cleanPodPolicy", "All").with("run.cleanPodPolicy", "None"), "spec.cleanPodPolicy"),
        (mpi(1).with("R.Worker.replicas", Value::Null), "R[Worker].replicas"),
        (mpi(1).with("metadata.name", "a.b"), "metadata.name"),
        (rule(json!({"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}})).with("R.Worker.main.command", json!(["torchrun", "a.py"])),
         "spec.runPolicy.failurePolicy.rules[0].onExitCodes.values: torchrun exits 1"),
    ];
    for (spec, expected) in cases {
        let (review, expected) = (spec.review(), spelt_out(&spec, expected));
        assert!(review.errors.is_empty() && review.warnings.len() == 1 && review.warnings[0].starts_with(&expected), "wanted {expected}, got {review:?}");
    }
}

#[test]
fn reasonable_jobs_pass_in_silence() {
    let cases = [
        torch().with("R.Master.replicas", Value::Null),
        torch().with("R.Worker.replicas", 0),
        torch().with("metadata.name", "n".repeat(54)),
        torch().restart(""),
        torch().annotated(r#"{"failurePolicy": {"restartScope": "Job"}}"#),
        tf(&[("ps", 0), ("worker", 1)]),
        jax(10_000),
        on_own_host_port(),
        mpi(1).with("R.Launcher.main.args", json!(["sh", "-c", "[ -f /etc/mpi/hostfile ]"])),
        jax(1).with("R.Worker.main.restartPolicy", "OnFailure"),
        jax(1)
            .with("run.failurePolicy", json!({}))
            .with("R.Worker.pod.initContainers", json!([{"name": "side", "restartPolicy": "Always"}])),
        job(Mpi, &[("Launcher", 1)]),
    ];
    for spec in cases {
        let review = spec.review();
        assert!(review.errors.is_empty() && review.warnings.is_empty(), "{review:?}");
    }
}

#[test]
fn the_warning_about_a_variable_comes_at_the_very_byte() {
    let fitting = 128 * 1024 - "PET_RDZV_ID=\0".len();
    for (length, warnings) in [(fitting, 0), (fitting + 1, 1)] {
        assert_eq!(elastic(json!({"rdzvId": "x".repeat(length)})).review().warnings.len(), warnings);
    }
    let near = tf(&[("Worker", 4300)]);
    assert!(near.review().warnings.is_empty());
    let long_domain = Settings { tf_config_domain: Some("cluster.local".into()), ..Settings::default() };
    assert_eq!(review(near.kind, &near.object, None, &long_domain.into()).warnings.len(), 1);
    assert_eq!(near.with("run.serviceMode", "Shared").review().warnings.len(), 1);
}

#[test]
fn an_update_is_refused_only_for_what_it_adds() {
    let broken = torch().with("R.Worker.main.image", "");
    let ours = "kubeflow.org/training-operator";
    let queued = |queue: &str| torch().with("run.schedulingPolicy.queue", queue);
    let cases = [
        (broken.clone(), broken.clone().with("run.suspend", true).with("metadata.labels.a", "b"), None),
        (broken.clone(), broken.with("run.backoffLimit", -1), Some("spec.runPolicy.backoffLimit")),
        (torch(), torch().with("run.managedBy", ours), None),
        (mpi(1), mpi(1).with("run.managedBy", "kueue.x-k8s.io/multikueue"), Some("spec.runPolicy.managedBy")),
        (
            torch().with("run.managedBy", "kueue.x-k8s.io/multikueue"),
            torch(),
            Some("spec.runPolicy.managedBy"),
        ),
        (torch(), torch().with("run.serviceMode", "Shared"), Some("spec.runPolicy.serviceMode")),
        (torch(), queued("a"), None),
        (queued("a"), queued("b"), Some("spec.runPolicy.schedulingPolicy.queue")),
        (torch(), torch().with("R.Worker.pod.nodeSelector.pool", "a").with("R.Worker.replicas", 9), None),
    ];
    for (old, new, expected) in cases {
        let review = review(new.kind, &new.object, Some(&old.object), &Default::default());
        assert_eq!(
            review.errors.iter().map(|error| &*error.path).collect::<Vec<_>>(),
            Vec::from_iter(expected)
        );
    }
}

#[test]
fn several_errors_come_at_once_in_brackets() {
    let message = jax(-1).with("metadata.name", "1st").review().message();
    assert!(
        message.starts_with("[metadata.name: Invalid value: \"1st\": ")
            && message.ends_with("must be at least 0]"),
        "{message}"
    );
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaves = [
        json!(null),
        json!(true),
        json!(-1),
        json!(i32::MAX),
        json!(i64::MIN),
        json!(0.5),
        json!(""),
        json!("\u{1b}é"),
    ];
    let key = prop::sample::select(
        &["name", "spec", "labels", "limits", "containers", "Worker", "rules", "cpu"][..],
    );
    prop::sample::select(leaves.to_vec()).prop_recursive(3, 12, 3, move |inner| {
        let object = prop::collection::vec((key.clone(), inner.clone()), 0..3).prop_map(Value::from_iter);
        prop_oneof![prop::collection::vec(inner, 0..3).prop_map(Value::from), object]
    })
}

const PATHS: &[&str] = &[
    "metadata",
    "spec",
    "spec.elasticPolicy",
    "spec.elasticPolicy.maxReplicas",
    "run",
    "run.activeDeadlineSeconds",
    "run.startupDeadlineSeconds",
    "run.schedulingPolicy.minAvailable",
    "run.failurePolicy",
    "R",
    "R.Worker",
    "R.Worker.replicas",
    "R.Worker.template",
    "R.Worker.template.metadata",
    "R.Worker.pod",
    "R.Worker.pod.dnsConfig",
    "R.Worker.pod.securityContext",
    "R.Worker.main",
    "R.Worker.main.env",
    "R.Worker.main.resources",
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
    #[test]
    fn whatever_is_admitted_builds_and_nothing_panics(kind in prop::sample::select(&Kind::KUBEFLOW[..]), path in prop::sample::select(PATHS), value in any_json()) {
        let spec = job(kind, &[(kind.replica_types()[0], 1), ("Worker", 2)]).with(path, value);
        let settings = Settings { gang: Some(training_plan::GangScheduler::Volcano), ..Settings::default() };
        let review = spec.review();
        prop_assert_eq!(review.errors.is_empty(), render(kind, &spec.object, &settings).is_ok());
        prop_assert!(!review.message().contains(char::is_control));
        if path != "metadata" {
            let scene = spec.submit(settings);
            prop_assert_eq!(&*scene.status.conditions[0].kind, "Created");
        }
    }
}
