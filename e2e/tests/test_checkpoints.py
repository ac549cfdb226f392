"""Real ranks save before they are stopped. On real nodes."""

import re

import pytest

from harness import OPERATOR_IMAGE, Cluster, Namespace, OperatorPod, job, pod_specs, until
from harness.faults import add_program, evict
from harness.frameworks import PYTORCH, claimed_folder, example, fine_tuning_job, with_code
from harness.installs import cli
from harness.kueue import LABEL, Kueue, add_queue, create, workload

full = pytest.mark.full
MASTER, WORKER = "in-place-master-0", "in-place-worker-0"


def start_saver(ns, seconds, run, signal="SIGTERM"):
    """Four ranks under torchrun, whose save takes this long."""
    body = example(ns, "pytorch/in-place", PYTORCH)
    command = ["torchrun", add_program(ns, "saver.py"), signal, str(seconds)]
    for pod in pod_specs(body).values():
        pod["containers"][0]["command"] = command
    body["spec"]["runPolicy"] = run
    owl = ns.submit(body)
    await_training(owl, 4)
    return owl


def await_training(owl, starts):
    until("all ranks train", lambda: sum(owl.namespace.logs(pod).count(" trains") for pod in owl.pods()) == starts, 200)


def shards(owl):
    return sorted(file.name for file in claimed_folder(owl.namespace, owl.name).glob("attempt-*"))


ALL_SHARDS = [f"attempt-0-rank-{rank}" for rank in range(4)]


def active(owl):
    return sum(counts.get("active", 0) for counts in owl.status()["replicaStatuses"].values())


@pytest.mark.parametrize("seconds", [3, pytest.param(60, marks=full)])
def test_a_suspension_waits_for_the_save_and_is_no_success(operator_pod, node_ns, seconds):
    owl = start_saver(node_ns, seconds, {"supervisor": {"checkpoint": {}}})
    owl.edit({"runPolicy": {"suspend": True}})
    owl.await_condition("Suspended")
    until("no pod is active", lambda: not active(owl), seconds + 20)
    assert shards(owl) == ALL_SHARDS
    until("the pods have gone", lambda: not owl.pods())
    assert set(owl.conditions()) == {"Created", "Suspended"} and "failures" not in owl.status()


@full
@pytest.mark.parametrize(("strategy", "seconds"), [("InPlace", 60), ("Recreate", 3)])
def test_a_drain_of_one_pod_has_every_rank_save(operator_pod, node_ns, strategy, seconds):
    run = {"supervisor": {"checkpoint": {"signal": "SIGUSR1"}}, "failurePolicy": {"restartStrategy": strategy}}
    owl = start_saver(node_ns, seconds, run, "SIGUSR1")
    pods = owl.uids()
    evict(owl, WORKER)
    until("the job restarts", lambda: owl.status()["attempt"] == 1, seconds + 20)
    assert shards(owl) == ALL_SHARDS
    until("the pod is replaced", lambda: owl.uids().get(WORKER, pods[WORKER]) != pods[WORKER], 60)
    await_training(owl, 6 if strategy == "InPlace" else 4)
    (failure,) = owl.status()["failures"]
    assert (failure["pod"], failure["reason"]) == (WORKER, "EvictionByEvictionAPI")
    assert (owl.uids()[MASTER] == pods[MASTER]) == (strategy == "InPlace")


@full
def test_ranks_save_before_the_deadline(operator_pod, node_ns):
    run = {"activeDeadlineSeconds": 650, "supervisor": {"checkpoint": {"beforeDeadlineSeconds": 600}}}
    owl = start_saver(node_ns, 3, run)
    assert "deadline of 650 s was near" in owl.await_condition("Failed", 70)["message"]
    assert shards(owl) == ALL_SHARDS
    until("both pods end", lambda: all(pod["status"]["phase"] == "Failed" for pod in owl.pods().values()), 60)


@full
@pytest.mark.guard
def test_ranks_save_although_the_operator_goes_in_the_middle(operator_pod, node_ns):
    owl = start_saver(node_ns, 25, {"supervisor": {"checkpoint": {}}})
    owl.edit({"runPolicy": {"suspend": True}})
    owl.await_condition("Suspended")
    operator_pod.scale(0)
    operator_pod.scale(1)
    until("no pod is active", lambda: not active(owl), 60)
    assert shards(owl) == ALL_SHARDS and "Succeeded" not in owl.conditions()


FAILS_TO_SAVE = """
import signal, time
signal.signal(signal.SIGTERM, lambda *_: open("/nowhere/state", "w"))
print("the program trains")
time.sleep(600)
"""


@full
@pytest.mark.guard
def test_a_failed_save_keeps_its_exception_and_its_log(cluster, operator_pod, node_ns):
    container, run = {"command": ["python", "train.py"]}, {"supervisor": {"checkpoint": {}}}
    body = with_code(node_ns, job("PyTorchJob", {"Worker": 1}, container=container, run=run), train=FAILS_TO_SAVE)
    owl = node_ns.submit(PYTORCH.provide(cluster, body))
    await_training(owl, 1)
    owl.edit({"runPolicy": {"suspend": True}})
    until("the pod has gone", lambda: not owl.pods())
    (warning,) = owl.status()["warnings"]
    assert warning["reason"] == "SaveFailed" and "'/nowhere/state'" in warning["message"]
    kept = cli(cluster, "logs", "owl", "--attempt=0", "--namespace", node_ns.name).stdout
    assert "the program trains" in kept and "FileNotFoundError" in kept


def steps_logged(owl):
    """The Trainer's bar shows each step that it has done."""
    return [int(step) for step in re.findall(r"(\d+)/40 \[", owl.namespace.logs("fine-tune-master-0"))]


def last_saved(owl):
    pattern = f"training-snapshots/*{owl.get()['metadata']['uid']}/*/*/snapshot.json"
    saves = claimed_folder(owl.namespace, owl.name).glob(pattern)
    return max((int(file.parent.name.rpartition("-")[2]) for file in saves), default=0)


def await_stop(owl, meanwhile=lambda: None):
    """Checks that no step is lost."""
    done = 0

    def has_stopped():
        nonlocal done
        done = max([done, *steps_logged(owl)])
        meanwhile()
        return not owl.pods()

    until("the pods have gone", has_stopped, 120)
    assert 0 < done <= last_saved(owl) and "Succeeded" not in owl.conditions()
    assert owl.status()["trainerStatus"]["progressPercentage"] < 100


@full
@pytest.mark.nodes
@pytest.mark.timeout(1200)
def test_a_trainer_shows_its_progress_and_loses_no_step_to_a_suspension_and_to_kueue(from_environment):
    binary, manifests = from_environment("KUEUE_BINARY"), from_environment("KUEUE_MANIFESTS")
    # Kueue's webhooks would stay behind in the shared cluster.
    with Cluster(nodes=2) as cluster:
        OperatorPod(cluster).deploy(f"--agent-image={OPERATOR_IMAGE}")
        ns = Namespace(cluster)
        body = fine_tuning_job(ns, steps=40)
        for pod in pod_specs(body).values():
            pod["containers"][0]["resources"] = {"requests": {"cpu": "100m"}}
        try:
            suspend_a_trainer(ns.submit(body))
            Kueue(cluster, binary, manifests).start()
            preempt_a_trainer(ns, body)
        except AssertionError:
            print(ns.describe())
            raise


def suspend_a_trainer(owl):
    ns = owl.namespace
    until("the loss is shown", lambda: "loss" in owl.status().get("progress", ""), 300)
    shown = r"\d+%, \w+ left, loss \d\.\d"
    assert re.search(shown, ns.kubectl("get", "pytorchjobs", "--output=wide"))
    for command in (["list"], ["status", owl.name], ["wait", owl.name, "--timeout=5s"]):
        screen = cli(ns.cluster, *command, "--namespace", ns.name).stdout
        print(screen)
        assert re.search(shown, screen) and "lower bound" not in screen
    owl.edit({"runPolicy": {"suspend": True}})
    await_stop(owl)
    owl.delete()


def preempt_a_trainer(ns, body):
    create(ns.api, "ResourceFlavor", "pool")
    create(ns.api, "WorkloadPriorityClass", "urgent", value=100)
    add_queue(ns, cpus="200m")
    body["metadata"]["labels"] = {f"{LABEL}queue-name": "team"}
    owl = ns.submit(body)
    # The bar ends no line, so the log may not show it before the program ends.
    until("it trains", lambda: owl.status().get("steps", {}).get("done", 0) > 0, 300)

    container = {"command": ["true"], "resources": {"requests": {"cpu": "200m"}}}
    urgent = job("JAXJob", {"Worker": 1}, name="urgent", container=container)
    urgent["metadata"]["labels"] = {f"{LABEL}queue-name": "team", f"{LABEL}priority-class": "urgent"}
    urgent = ns.submit(urgent)

    def keeps_its_quota():
        assert "QuotaReserved" not in workload(urgent)[1] or last_saved(owl) > 0

    owl.await_condition("Suspended")
    await_stop(owl, keeps_its_quota)
    urgent.await_condition("Succeeded", 60)
    owl.await_condition("Succeeded", 400)
    assert owl.status()["trainerStatus"]["progressPercentage"] == 100 and "failures" not in owl.status()
