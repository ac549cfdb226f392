"""TrainJobs on real nodes, through the real SDK, Trainer, JobSet's controller and Kueue, with their webhooks."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
import yaml

from harness import (
    OPERATOR_IMAGE,
    Cluster,
    ControlPlane,
    Namespace,
    OperatorPod,
    job_sets,
    kueue,
    mpi_over_ssh,
    paced,
    path,
    render,
    stays,
    until,
)
from harness.faults import await_steps, evict, program_pid
from harness.frameworks import JAX, OPEN_MPI_4, PYTORCH, XGBOOST, add_volume_for, claimed_folder
from harness.job_sets import JOB_SETS, JobSet, role_pods
from harness.ledger import Ledger
from harness.manifests import operator_binary
from harness.pins import pinned_environment
from harness.researcher import Researcher
from harness.shell import run
from harness.trainer import API, RUNTIMES, TRAIN_JOBS, JobSetController, Trainer, manifests

pytestmark = [pytest.mark.full, pytest.mark.nodes]
POLICY = "training.kubeflow.org/run-policy"


@pytest.fixture(scope="module")
def trainer(from_environment, tmp_path_factory):
    programs = [from_environment(it) for it in ("JOBSET_BINARY", "JOBSET_SOURCE", "TRAINER_BINARY", "TRAINER_SOURCE")]
    with Cluster(nodes=2) as cluster:
        JobSetController(cluster, *programs[:2])
        started = Trainer(cluster, *programs[2:])
        started.operator = OperatorPod(cluster, overlay=job_sets.overlay(tmp_path_factory.mktemp("overlay")))
        started.operator.deploy(f"--agent-image={OPERATOR_IMAGE}")
        yield started


@pytest.fixture
def ns(trainer):
    namespace = Namespace(trainer.plane)
    yield namespace
    for resource in (TRAIN_JOBS, JOB_SETS):
        namespace.api.delete(namespace.path(resource))
    namespace.close()


def sdk(ns, action, *arguments):
    python = pinned_environment("trainer-sdk", pip=["kubeflow==0.5.0"]) / "bin/python"
    kubeconfig = ns.cluster.write_kubeconfig(
        yaml.safe_load(ns.cluster.kubeconfig.read_text())["users"][0]["user"]["token"], ns.name
    )
    script = Path(__file__).with_name("trainer_sdk_user.py")
    return json.loads(run(python, script, action, json.dumps(arguments), env={"KUBECONFIG": str(kubeconfig)}).stdout)


def runtime_with(trainer, ns, file, framework, folder=None):
    """One of Trainer's own runtimes, with a framework that the nodes have. `folder` is shared with its pods."""
    runtime = trainer.shipped_runtime(file)
    for pod in role_pods(job_sets.provide(ns.cluster, framework, runtime["spec"]["template"])).values():
        if folder:
            pod["volumes"].append({"name": "shared", "hostPath": {"path": str(folder)}})
            pod["containers"][0]["volumeMounts"].append({"name": "shared", "mountPath": str(folder)})
    return runtime


def ended(ns, condition, name="owl"):
    def find():
        conditions = ns.get(TRAIN_JOBS, name).get("status", {}).get("conditions", [])
        return next((it for it in conditions if it["type"] in ("Complete", "Failed")), None)

    found = until(f"{name} has ended", find, 300)
    assert found["type"] == condition, found
    return found


def test_the_sdk_trains_and_a_killed_rank_restarts_in_place(trainer, ns, tmp_path):
    trainer.add_runtime(runtime_with(trainer, ns, "torch_distributed.yaml", PYTORCH, tmp_path), ns.name)
    ada, owl = Researcher(ns, tmp_path), JobSet(ns, sdk(ns, "train", ns.name, "fit", {"folder": str(tmp_path)}))
    assert sdk(ns, "wait", "Running") == {"node-0": "Running", "node-1": "Running"}
    until("it trains", lambda: "rank 0 of 2 trains in attempt 0" in sdk(ns, "logs"), 120)
    until(
        "Trainer has the post",
        lambda: ns.get(TRAIN_JOBS, "owl")["status"].get("trainerStatus", {}).get("progressPercentage") == 42,
    )
    until("so has the operator", lambda: owl.record().get("progress", "").startswith("42%"), 60)

    pods, changes = owl.uids(), ns.api.watch(ns.path(JOB_SETS))
    os.kill(program_pid(owl, "owl-node-0-1", "LOCAL_RANK=0"), signal.SIGKILL)
    until("it trains again", lambda: "trains in attempt 1" in sdk(ns, "logs"), 120)
    assert (owl.uids(), owl.record()["failures"][0]["rank"]) == (pods, 1)
    for status in (change["object"]["status"] for change in changes):
        assert status["replicatedJobsStatus"][0]["ready"] == 1
        if status["restarts"] and all(it["status"] == "False" for it in status.get("conditions", [])):
            break

    for command, expected in {
        "list": r"owl +TrainJob +Running +2/2",
        "status trainjob/owl": r"node-0-1 +Running",
        "logs owl": "rank 1 of 2 trains in attempt 1",
        "stacks owl": r"fit",
        "top owl --once": r"node-0-1",
        "restart owl": "trainjob/owl restarts as attempt 2",
        "suspend owl": "trainjob/owl suspended",
    }.items():
        answer = ada.types(f"kubectl train {command}")
        assert re.search(expected, answer.stdout), (command, answer.stdout, answer.stderr)
    until("the pods have gone", lambda: ns.get(TRAIN_JOBS, "owl")["spec"]["suspend"] and not owl.pods(), 90)
    (tmp_path / "finish").touch()
    assert ada.types("kubectl train resume owl && kubectl train wait owl").returncode == 0
    assert sdk(ns, "wait", "Complete") == {"node-0": "Succeeded", "node-1": "Succeeded"}
    ada.types("kubectl train delete owl")
    assert not ns.find(TRAIN_JOBS, "owl")


def test_a_failed_train_job_names_the_rank_and_its_exception(trainer, ns, tmp_path):
    runtime = runtime_with(trainer, ns, "torch_distributed.yaml", PYTORCH, tmp_path)
    runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["backoffLimit"] = 1
    trainer.add_runtime(runtime, ns.name)
    (tmp_path / "raise").touch()
    sdk(ns, "train", ns.name, "fit", {"folder": str(tmp_path)})
    message = ended(ns, "Failed")["message"]
    assert "pod owl-node-0-1 failed: rank 1 exited with code 1" in message
    assert message.endswith("ValueError: a bad batch")
    assert "trains in attempt 1" in sdk(ns, "logs")


@pytest.mark.parametrize(("name", "framework"), [("jax", JAX), ("xgboost", XGBOOST)], ids=["jax", "xgboost"])
def test_the_runtimes_of_other_frameworks(trainer, ns, name, framework):
    runtime = runtime_with(trainer, ns, f"{name}_distributed.yaml", framework)
    trainer.add_runtime(runtime, ns.name)
    sdk(ns, "train", ns.name, f"sum_with_{name}")
    sdk(ns, "wait", "Complete")
    assert "the sum is 3" in sdk(ns, "logs")


def test_the_mpi_runtime_starts_its_launcher_last(trainer, ns):
    runtime, ssh = runtime_with(trainer, ns, "deepspeed_distributed.yaml", OPEN_MPI_4), str(mpi_over_ssh.openssh())
    mpi_over_ssh.load_image(ns.cluster)
    runtime["spec"]["mlPolicy"]["mpi"]["sshAuthMountPath"] = "/home/mpi/.ssh"
    for role, pod in role_pods(runtime["spec"]["template"]).items():
        main = pod["containers"][0]
        main.update(image=mpi_over_ssh.IMAGE, **({"args": ["-Deh", "/home/mpi/.ssh/id_rsa"]} if role == "node" else {}))
        main["volumeMounts"] += [{"name": "openssh", "mountPath": ssh}, {"name": "home", "mountPath": "/home/mpiuser"}]
        pod["volumes"] += [{"name": "openssh", "hostPath": {"path": ssh}}, {"name": "home", "emptyDir": {}}]
    trainer.add_runtime(runtime, ns.name)
    owl = JobSet(ns, sdk(ns, "train", ns.name, "sum_with_mpi"))
    sdk(ns, "wait", "Complete")
    assert sdk(ns, "logs").count("the sum is 3") == 2
    until("only the launcher's pod is left", lambda: set(owl.pods()) == {"owl-launcher-0-0"}, 60)
    assert "its launcher starts" in next(it["message"] for it in owl.events() if it["reason"] == "RestartsInNewPods")


def train_job(ns, name, folder, **spec):
    """It runs a paced loop that has snapshots."""
    for file, text in paced.files().items():
        (folder / file).write_text(text)
    env = [{"name": key, "value": str(value)} for key, value in {"DRILL": folder, "STEPS": 150}.items()]
    work = {"numNodes": 2, "numProcPerNode": 1, "command": ["torchrun", f"{folder}/plain.py"], "env": env}
    work["resourcesPerNode"] = {"requests": {"cpu": "100m"}}
    spec = {"runtimeRef": {"name": ns.name}, "trainer": work, **spec}
    return {"apiVersion": API, "kind": "TrainJob", "metadata": {"name": name}, "spec": spec}


def add_runtime_with_snapshots(trainer, ns, runtime, folder):
    trainer.add_runtime(runtime, ns.name)
    url = path(RUNTIMES, name=ns.name)
    policy = json.loads(ns.api.get(url)["spec"]["template"]["metadata"]["annotations"][POLICY])
    policy["supervisor"] = {"snapshots": {"path": str(folder)}, "checkpoint": {"timeoutSeconds": 15}}
    ns.api.patch(url, {"spec": {"template": {"metadata": {"annotations": {POLICY: json.dumps(policy)}}}}})


def test_initializers_run_once_and_an_eviction_repeats_no_step(trainer, ns, tmp_path):
    runtime = runtime_with(trainer, ns, "torchtune/llama3_2/llama3_2_1B.yaml", PYTORCH, tmp_path)
    for role, pod in role_pods(runtime["spec"]["template"]).items():
        pod["containers"][0].update(command=["sh", "-c", f"echo ran >> /workspace/{role}"], resources={})
    claim = runtime["spec"]["template"]["spec"]["volumeClaimPolicies"][0]["templates"][0]
    add_volume_for(ns, claim | {"metadata": {"name": "initializer-owl"}})
    add_runtime_with_snapshots(trainer, ns, runtime, tmp_path)
    ns.create(TRAIN_JOBS, train_job(ns, "owl", tmp_path))
    owl, ledger = JobSet(ns, "owl"), Ledger(tmp_path)
    ledger.await_step(5)
    survivor = owl.uids()["owl-node-0-0"]
    evict(owl, "owl-node-0-1")
    ended(ns, "Complete")
    assert (ledger.starts(), ledger.repeats()[0], owl.uids()["owl-node-0-0"], owl.record()["restarts"]) == (
        2,
        0,
        survivor,
        0,
    )
    written = {file.name: file.read_text() for file in claimed_folder(ns, "initializer-owl").iterdir()}
    assert written == {"dataset-initializer": "ran\n", "model-initializer": "ran\n"}


def test_the_ranks_save_before_trainers_deadline(trainer, ns, tmp_path):
    add_runtime_with_snapshots(
        trainer, ns, runtime_with(trainer, ns, "torch_distributed.yaml", PYTORCH, tmp_path), tmp_path
    )
    body = train_job(ns, "owl", tmp_path, activeDeadlineSeconds=60)
    body["spec"]["trainer"]["env"][1]["value"] = "100000"
    ns.create(TRAIN_JOBS, body)
    assert "asked to save" in ended(ns, "Failed")["message"]
    assert list(tmp_path.glob(f"training-snapshots/*/*/run-1-step-{Ledger(tmp_path).step()}/snapshot.json"))


def test_the_manuals_job_set_trains(ns):
    train = JobSet.create(ns, job_sets.example(ns, "--steps=150", "--pause=0.1"))
    await_steps(train, 3)
    pods = train.uids()
    os.kill(program_pid(train, "train-node-0-1", "LOCAL_RANK=0"), signal.SIGKILL)
    train.await_condition("Completed", 200)
    assert (train.uids(), train.status()["restarts"]) == (pods, 1)
    assert "90000 samples in all" in ns.logs("train-node-0-0")


def test_doctor_finds_a_runtime_that_nobody_serves(trainer, ns):
    def finding():
        with ns.cluster.network.entered():
            answer = run(
                operator_binary(), "doctor", "-o", "json", env={"KUBECONFIG": str(ns.cluster.kubeconfig)}, check=False
            )
        return next(it for it in json.loads(answer.stdout) if it["check"] == "runtimes")

    trainer.add_runtime(trainer.shipped_runtime("torch_distributed.yaml"), ns.name)
    assert finding()["level"] == "ok"
    trainer.operator.deploy(f"--agent-image={OPERATOR_IMAGE}", "--jobsets=off")
    try:
        assert (finding()["level"], "--jobsets=on" in finding()["message"]) == ("problem", True)
    finally:
        trainer.operator.deploy(f"--agent-image={OPERATOR_IMAGE}")


def test_a_preempted_train_job_saves_first_and_keeps_its_quota_meanwhile(trainer, ns, tmp_path, from_environment):
    queues = kueue.Kueue(
        ns.cluster, from_environment("KUEUE_BINARY"), from_environment("KUEUE_MANIFESTS"), as_shipped=True
    )
    queues.start()
    kueue.create(ns.api, "ResourceFlavor", "pool")
    kueue.create(ns.api, "WorkloadPriorityClass", "high", value=10)
    kueue.add_queue(ns, "200m")
    add_runtime_with_snapshots(
        trainer, ns, runtime_with(trainer, ns, "torch_distributed.yaml", PYTORCH, tmp_path), tmp_path
    )

    def submit(name, **labels):
        (tmp_path / name).mkdir()
        body = train_job(ns, name, tmp_path / name)
        body["metadata"]["labels"] = {
            f"{kueue.LABEL}{key}": it for key, it in ({"queue-name": "team"} | labels).items()
        }
        ns.create(TRAIN_JOBS, body)
        return Ledger(tmp_path / name)

    low = submit("low")
    low.await_step(5)
    submit("urgent", **{"priority-class": "high"})
    urgent = JobSet(ns, "urgent")
    until("the urgent job has pods", lambda: urgent.pods(), 90)
    assert list(tmp_path.glob(f"training-snapshots/low-*/*/run-1-step-{low.step()}/snapshot.json"))
    stays("the other waits", lambda: JobSet(ns, "low").groups() == {"node": {"suspended": 1}})
    ns.delete(TRAIN_JOBS, "urgent")
    ended(ns, "Complete", "low")
    assert (low.starts(), low.repeats()[0]) == (2, 0)


def test_the_platform_overlay_installs_beside_trainers(from_environment, tmp_path):
    ours = render(job_sets.overlay(tmp_path / "overlay", "kubeflow", ["jobset"]))
    theirs = manifests(from_environment("TRAINER_SOURCE"), "kubeflow-platform", tmp_path)
    theirs = [
        it
        for it in theirs
        if it["kind"]
        not in ("ClusterTrainingRuntime", "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")
    ]
    assert not {(it["kind"], it["metadata"]["name"]) for it in ours} & {
        (it["kind"], it["metadata"]["name"]) for it in theirs
    }
    labels = next(it for it in theirs if it["kind"] == "Deployment")["spec"]["template"]["metadata"]["labels"]
    for it in ours:
        selector = (
            it.get("spec", {}).get("podSelector", {}).get("matchLabels")
            if it["kind"] == "NetworkPolicy"
            else it["spec"]["selector"]
            if it["kind"] == "Service"
            else {"none": ""}
        )
        assert not selector.items() <= labels.items()
    with ControlPlane() as plane:
        Namespace(plane, "kubeflow")
        plane.apply(theirs)
        plane.apply(ours)
        assert {"training-operator", "kubeflow-trainer-controller-manager"} == set(
            plane.api.items(path("deployments", "kubeflow"))
        )
