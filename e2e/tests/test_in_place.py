"""Real PyTorch, with two ranks in each of two pods, loses one and restarts in place."""

import os
import re
import shlex
import signal
from pathlib import Path

import pytest

from harness import OPERATOR_IMAGE, OPERATOR_NAMESPACE, Namespace, path, pod_specs, until
from harness.faults import await_steps, evict, faulty_job, torchrun_rank_pid
from harness.installs import cli
from harness.results import weights

pytestmark = pytest.mark.usefixtures("operator_pod")
full = pytest.mark.full
STEPS = 120
MASTER, WORKER = "in-place-master-0", "in-place-worker-0"
FAULTS = {
    "killed": (signal.SIGKILL, 137, "was killed by signal 9"),
    "raises": (signal.SIGUSR1, 1, "ValueError: the loss is not a number"),
    "exits 42": (signal.SIGUSR2, 42, "exited with code 42"),
    "lingers": (signal.SIGHUP, 1, "ValueError: the loss is not a number"),
}


def in_place_job(ns, *, pause=0.1, shell=False, preload=True):
    body = faulty_job(ns, STEPS, pause)
    for pod in pod_specs(body).values():
        main = pod["containers"][0]
        if shell:
            main["command"] = ["bash", "-c", f"set -e; cd /tmp; {shlex.join(main['command'])} | cat; exit $PIPESTATUS"]
    if not preload:
        del body["spec"]["runPolicy"]["supervisor"]
    return body


@pytest.fixture(scope="module")
def undisturbed_weights(cluster, _operator_deployment):
    """Of the same job without a supervisor."""
    _operator_deployment.deploy(f"--agent-image={OPERATOR_IMAGE}")
    ns = Namespace(cluster)
    body = in_place_job(ns, pause=0)
    del body["spec"]["runPolicy"]
    job = ns.submit(body)
    job.await_condition("Succeeded", 300)
    digest = weights(job)[0]
    ns.close()
    return digest


def train(ns, body):
    job = ns.submit(body)
    await_steps(job, 5)
    return job


def strike(job, rank, fault):
    os.kill(torchrun_rank_pid(job, rank), FAULTS[fault][0])


def await_attempt(job, attempt, seconds=120):
    """Waits until the attempt trains, and returns the failure that led to it."""
    until(
        f"attempt {attempt} runs", lambda: job.status()["attempt"] == attempt and "Running" in job.conditions(), seconds
    )
    await_steps(job, 3)
    return job.status()["failures"][-1]


def ends_well(job, digest, restarts):
    job.await_condition("Succeeded", 400)
    until("all four ranks report", lambda: len(weights(job)) == 4)
    assert weights(job) == [digest] * 4
    assert job.status()["restarts"] == restarts


def replaced(job, before):
    return [name for name, uid in job.uids().items() if uid != before[name]]


@pytest.mark.parametrize(
    ("faults", "options"),
    [
        pytest.param(["killed", "raises"], {}, id="torchrun-preload-1"),
        pytest.param(["exits 42", "lingers"], {}, id="torchrun-preload-2", marks=full),
        pytest.param(["killed", "lingers"], {"shell": True}, id="shell-preload-1", marks=full),
        pytest.param(["raises", "exits 42"], {"shell": True}, id="shell-preload-2", marks=full),
        pytest.param(["killed", "exits 42"], {"preload": False}, id="torchrun-cold", marks=full),
        pytest.param(["lingers", "raises"], {"shell": True, "preload": False}, id="shell-cold", marks=full),
    ],
)
def test_a_lost_rank_is_named_and_no_pod_is_replaced(cluster, node_ns, undisturbed_weights, faults, options):
    job = train(node_ns, in_place_job(node_ns, **options))
    pods = job.uids()
    for attempt, (fault, rank) in enumerate(zip(faults, (3, 1), strict=True)):
        old_ranks = [Path(f"/proc/{torchrun_rank_pid(job, each)}") for each in range(4)]
        pod = (MASTER, WORKER)[rank // 2]
        strike(job, rank, fault)
        failure = await_attempt(job, attempt + 1)
        _, code, words = FAULTS[fault]
        assert (failure["pod"], failure["rank"], failure["exitCode"]) == (pod, rank, code), failure
        assert words in failure["message"] and "closed by peer" not in failure["message"]
        assert not any(process.exists() for process in old_ranks)
    ends_well(job, undisturbed_weights, restarts=2)
    assert not replaced(job, pods) and "preload" not in node_ns.logs(MASTER)

    screen = cli(cluster, "status", job.name, "--namespace", node_ns.name).stdout
    assert "attempt 2" in screen and re.search(r"0 +worker-0 \(rank 3\)", screen), screen
    for attempt in range(3):
        log = cli(cluster, "logs", job.name, f"--attempt={attempt}", "--namespace", node_ns.name).stdout
        steps = re.findall(r"of 4 starts after step (\d+)", log)
        assert len(steps) == 4 and len(set(steps)) == 1 and (steps[0] == "0") == (attempt == 0), log


@full
@pytest.mark.parametrize("strategy", ["InPlace", "Recreate"])
def test_a_rule_sees_the_exit_code_of_the_rank(node_ns, strategy):
    body = in_place_job(node_ns, preload=False)
    rule = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}
    body["spec"]["runPolicy"]["supervisor"] = {}
    body["spec"]["runPolicy"]["failurePolicy"] = {"restartScope": "Job", "restartStrategy": strategy, "rules": [rule]}
    job = train(node_ns, body)
    strike(job, 2, "exits 42")
    assert "rank 2 exited with code 42" in job.await_condition("Failed", 60)["message"]
    until("both pods end", lambda: all(pod["status"]["phase"] == "Failed" for pod in job.pods().values()), 60)
    assert job.pods()[WORKER]["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 42


@full
def test_the_supervisor_alone_names_a_culprit_that_lingers(node_ns, undisturbed_weights):
    body = in_place_job(node_ns, preload=False)
    body["spec"]["runPolicy"] = {"supervisor": {}, "failurePolicy": {"restartScope": "Job"}}
    job = train(node_ns, body)
    strike(job, 3, "lingers")
    failure = await_attempt(job, 1)
    assert (failure["pod"], failure["rank"]) == (WORKER, 3) and "ValueError" in failure["message"]
    ends_well(job, undisturbed_weights, restarts=1)


@full
@pytest.mark.parametrize("pod", [MASTER, WORKER])
@pytest.mark.guard
def test_only_an_evicted_pod_is_replaced(node_ns, undisturbed_weights, pod):
    job = train(node_ns, in_place_job(node_ns))
    pods = job.uids()
    evict(job, pod)
    failure = await_attempt(job, 1)
    assert (failure["pod"], failure["reason"]) == (pod, "EvictionByEvictionAPI")
    ends_well(job, undisturbed_weights, restarts=0)
    assert replaced(job, pods) == [pod]


@full
def test_only_a_pod_that_runs_out_of_memory_is_replaced(node_ns, undisturbed_weights):
    body = in_place_job(node_ns, preload=False)
    pod_specs(body)["Worker"]["containers"][0]["resources"] = {"limits": {"memory": "1500Mi"}}
    job = train(node_ns, body)
    pods = job.uids()
    os.kill(torchrun_rank_pid(job, 3), signal.SIGWINCH)
    failure = await_attempt(job, 1)
    assert (failure["pod"], failure["reason"]) == (WORKER, "OOMKilled")
    ends_well(job, undisturbed_weights, restarts=1)
    assert replaced(job, pods) == [WORKER]


@full
@pytest.mark.guard
def test_only_the_pod_of_a_lost_node_is_replaced(cluster, node_ns, undisturbed_weights):
    job = train(node_ns, in_place_job(node_ns))
    pods = job.uids()
    (lost,) = (name for name, pod in job.pods().items() if pod["spec"]["nodeName"] == "node2")
    with cluster.cut("node2"):
        assert await_attempt(job, 1, 240)["node"] == "node2"
        ends_well(job, undisturbed_weights, restarts=0)
        assert replaced(job, pods) == [lost]


def kill_leader(cluster, operator_pod):
    lease = cluster.api.get(path("leases", OPERATOR_NAMESPACE, "1ca428e5.training-operator.kubeflow.org"))
    (leader,) = (pod for pod in operator_pod.pods() if lease["spec"]["holderIdentity"].startswith(pod))
    os.kill(cluster.container_pid(OPERATOR_NAMESPACE, leader), signal.SIGKILL)


@full
@pytest.mark.parametrize("replicas", [1, 2], ids=["restarts", "fails-over"])
def test_the_operator_is_killed_in_mid_restart(cluster, operator_pod, node_ns, undisturbed_weights, replicas):
    operator_pod.scale(replicas)
    try:
        job = train(node_ns, in_place_job(node_ns))
        pods, frozen = job.uids(), cluster.container_pid(node_ns.name, MASTER)
        # A supervisor that cannot answer keeps the restart from ending.
        os.kill(frozen, signal.SIGSTOP)
        strike(job, 3, "killed")
        until("the restart has begun", lambda: job.status()["tracking"]["inPlace"]["step"] == "Stopping")
        kill_leader(cluster, operator_pod)
        os.kill(frozen, signal.SIGCONT)
        assert await_attempt(job, 1)["rank"] == 3
        ends_well(job, undisturbed_weights, restarts=1)
        assert not replaced(job, pods) and len(job.status()["failures"]) == 1
    finally:
        operator_pod.scale(1)


@full
def test_training_goes_on_while_the_operator_changes_its_keys(cluster, operator_pod, node_ns, undisturbed_weights):
    job = train(node_ns, in_place_job(node_ns, pause=0.5))
    pods = job.uids()
    operator_pod.scale(0)
    for secret in ("training-operator-webhook-cert", "training-operator-supervisor-key"):
        cluster.api.delete(path("secrets", OPERATOR_NAMESPACE, secret))
    await_steps(job, 3)
    operator_pod.scale(1)
    await_steps(job, 3)
    strike(job, 0, "raises")
    assert await_attempt(job, 1)["rank"] == 0
    ends_well(job, undisturbed_weights, restarts=1)
    assert not replaced(job, pods)


@full
def test_with_the_operator_out_of_reach_the_pods_are_recreated(cluster, node_ns, undisturbed_weights, operator_pod):
    """The Service does not have that port."""
    operator_pod.deploy(f"--agent-image={OPERATOR_IMAGE}", "--supervisor-port=9555")
    job = train(node_ns, in_place_job(node_ns))
    pods = job.uids()
    strike(job, 3, "exits 42")
    failure = await_attempt(job, 1, 240)
    assert (failure["pod"], failure["rank"], failure["exitCode"]) == (WORKER, 3, 42)
    ends_well(job, undisturbed_weights, restarts=1)
    assert replaced(job, pods) == [MASTER, WORKER]
    assert "no job can restart in place: the Service" in cli(cluster, "doctor").stdout
