"""Moving from the real MPI Operator and back, under the real Kueue as it is shipped. On real nodes."""

from copy import deepcopy

import pytest

from harness import OPERATOR_NAME, OPERATOR_NAMESPACE, Cluster, OperatorPod, path, pod_specs, stays, until
from harness.frameworks import OPEN_MPI_4
from harness.installs import doctor, overlay
from harness.kueue import LABEL, Kueue, add_queue, create, workload
from harness.mpi_over_ssh import COMPONENT, GATE, MpiOperator, gated, load_image, open_gate, ranks, ssh_job

pytestmark = pytest.mark.full
ON_WORKERS = ["worker-0", "worker-0", "worker-1", "worker-1"]


@pytest.fixture(scope="module")
def programs(from_environment):
    names = ("MPI_OPERATOR_BINARY", "MPI_OPERATOR_SOURCE", "KUEUE_BINARY", "KUEUE_MANIFESTS")
    return [from_environment(name) for name in names]


@pytest.fixture(scope="module")
def cluster(programs):
    with Cluster(nodes=2) as cluster:
        load_image(cluster)
        yield cluster


def named(body, name, priority=None):
    body = deepcopy(body)
    labels = {f"{LABEL}queue-name": "team"} | ({f"{LABEL}priority-class": priority} if priority else {})
    body["metadata"] = {"name": name, "labels": labels}
    for pod in pod_specs(body).values():
        pod["containers"][0]["resources"] = {"requests": {"cpu": "100m"}}
        pod["terminationGracePeriodSeconds"] = 2
        del pod["topologySpreadConstraints"]
    return body


def launcher_of(job):
    return next((name for name in job.pods() if "-launcher" in name), "none")


def await_ranks(job):
    until(f"the ranks of {job.name} run", lambda: job.namespace.logs(launcher_of(job)).count(GATE) == 4, 180)


def finish(job):
    await_ranks(job)
    open_gate(job)
    job.await_condition("Succeeded", 90)
    assert ranks(job, launcher_of(job)) == ON_WORKERS


def await_queued(job):
    job.await_condition("Suspended")
    until(f"{job.name} is queued", lambda: workload(job)[0])
    assert not job.pods() and "Admitted" not in workload(job)[1]


def test_a_running_and_a_queued_job_survive_the_move_and_kueue_goes_on(cluster, node_ns, programs, tmp_path):
    theirs = MpiOperator(cluster, *programs[:2])
    theirs.start()
    Kueue(cluster, *programs[2:], as_shipped=True).start()
    create(cluster.api, "ResourceFlavor", "pool", spec={"nodeLabels": {"kubernetes.io/os": "linux"}})
    create(cluster.api, "WorkloadPriorityClass", "urgent", value=100)
    add_queue(node_ns, cpus="300m")
    body = gated(ssh_job(node_ns, OPEN_MPI_4))
    owl = node_ns.submit(named(body, "owl"))
    await_ranks(owl)
    await_queued(wren := node_ns.submit(named(body, "wren")))
    pods, workloads = owl.uids(), [workload(job)[0] for job in (owl, wren)]

    theirs.stop()
    ours = OperatorPod(cluster, overlay=overlay(tmp_path, COMPONENT))
    ours.deploy()
    until("both jobs are taken over", lambda: all(job.status().get("tracking") for job in (owl, wren)), 60)
    stays("the pods stay", lambda: owl.uids() == pods and not wren.pods(), 3)
    assert not node_ns.items("batch/v1/jobs") and "Running" in owl.conditions()
    assert [workload(job)[0] for job in (owl, wren)] == workloads
    assert len(node_ns.items("kueue.x-k8s.io/v1beta2/workloads")) == 2
    finish(owl)
    assert not owl.status().get("failures")

    await_ranks(wren)
    first = set(wren.uids().values())
    assert all(pod["spec"]["nodeSelector"] == {"kubernetes.io/os": "linux"} for pod in wren.pods().values())
    hawk = node_ns.submit(named(body, "hawk", "urgent"))
    wren.await_condition("Suspended")
    finish(hawk)
    finish(wren)
    assert not first & set(wren.uids().values()) and not wren.status().get("failures")
    assert workload(wren)[0] == workloads[1]

    # Back, with one job suspended in mid-run.
    kite = named(body, "kite")
    del kite["metadata"]["labels"]
    await_ranks(kite := node_ns.submit(kite))
    kite.edit({"runPolicy": {"suspend": True}})
    until("its pods have gone", lambda: not kite.pods(), 60)
    ours.scale(0)
    cluster.api.delete(path("validatingwebhookconfigurations", name="validator.training-operator.kubeflow.org"))
    (theirs := MpiOperator(cluster, *programs[:2])).start()
    kite.edit({"runPolicy": {"suspend": False}})
    finish(kite)
    assert all("Succeeded" in job.conditions() and len(job.pods()) == 1 for job in (owl, wren, hawk))

    cluster.api.patch(path("deployments", OPERATOR_NAMESPACE, OPERATOR_NAME), {"spec": {"replicas": 1}})
    with cluster.network.entered():
        (finding,) = (it for it in doctor(cluster) if it["check"] == "mpi-operator")
    assert "second launcher" in finding["message"]
