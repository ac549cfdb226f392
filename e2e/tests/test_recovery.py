"""Real PyTorch loses a rank, restarts as a whole, and ends with the weights of an undisturbed run."""

import os
import re
import signal

import pytest

from harness import OPERATOR_IMAGE, OPERATOR_NAMESPACE, Namespace, stays, until
from harness.faults import MASTER, WORKER, await_steps, evict, kill, resilient_job
from harness.results import results, weights

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]
STEPS = 150


@pytest.fixture(scope="module")
def undisturbed_weights(cluster, _operator_deployment):
    _operator_deployment.deploy(f"--agent-image={OPERATOR_IMAGE}")
    ns = Namespace(cluster)
    job = ns.submit(resilient_job(ns, STEPS, pause=0))
    job.await_condition("Succeeded", 300)
    assert not job.status().get("attempt")
    digest = weights(job)[0]
    ns.close()
    return digest


@pytest.fixture
def training(node_ns, undisturbed_weights):
    """The job, some way into its training on two nodes."""
    job = node_ns.submit(resilient_job(node_ns, STEPS, pause=0.1))
    await_steps(job, 10)
    assert {pod["spec"]["nodeName"] for pod in job.pods().values()} == {"node1", "node2"}
    return job


@pytest.fixture
def recovers(training, undisturbed_weights):
    """Checks the job's end, after one restart for the loss of a pod. Returns the failure on record."""
    first_pods = training.uids()

    def check(lost, counted):
        training.await_condition("Succeeded", 400)
        until("both ranks report", lambda: len(weights(training)) == 2)
        assert weights(training) == [undisturbed_weights] * 2
        assert results(training) == {0: (MASTER, STEPS * 600), 1: (WORKER, STEPS * 600)}
        for pod, uid in training.uids().items():
            assert uid != first_pods[pod]
            assert training.variables(pod)["TRAINING_ATTEMPT"] == "1"
            assert int(re.search(r"starts after step (\d+)", training.namespace.logs(pod))[1]) >= 10
        status = training.status()
        assert (status["attempt"], status.get("restarts", 0)) == (1, int(counted))
        (failure,) = status["failures"]
        assert failure["pod"] == lost
        return failure

    return check


@pytest.mark.parametrize("pod", [MASTER, WORKER])
def test_a_killed_rank(training, recovers, pod):
    kill(training, pod)
    assert recovers(pod, counted=True)["exitCode"] == 137


def test_an_evicted_rank(training, recovers):
    evict(training, WORKER)
    recovers(WORKER, counted=False)


def test_a_node_cut_off_the_network(cluster, training, recovers):
    (lost,) = (name for name, pod in training.pods().items() if pod["spec"]["nodeName"] == "node2")
    with cluster.cut("node2"):
        assert recovers(lost, counted=False)["node"] == "node2"


def hold_in_mid_restart(job):
    """Kills the Worker. A finalizer keeps the old Master, and so the restart, from ending until it is released."""
    ns = job.namespace
    ns.patch("pods", MASTER, {"metadata": {"finalizers": ["e2e.test/hold"]}})
    kill(job, WORKER)
    until("only the old Master is left", lambda: list(job.pods()) == [MASTER], 90)
    stays("no new pod starts beside the old one", lambda: list(job.pods()) == [MASTER])
    return lambda: ns.patch("pods", MASTER, {"metadata": {"finalizers": None}})


def test_the_operator_killed_in_mid_restart(cluster, operator_pod, training, recovers):
    release = hold_in_mid_restart(training)
    (operator,) = operator_pod.pods()
    os.kill(cluster.container_pid(OPERATOR_NAMESPACE, operator), signal.SIGKILL)
    release()
    recovers(WORKER, counted=True)
    assert operator_pod.pods()[operator]["status"]["containerStatuses"][0]["restartCount"] > 0


@pytest.mark.guard
def test_the_api_server_restarted_in_mid_restart(cluster, training, recovers):
    release = hold_in_mid_restart(training)
    cluster.restart_api_server()
    release()
    recovers(WORKER, counted=True)
