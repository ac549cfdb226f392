"""MPIJobs with the real mpirun of each implementation. Each test checks the pod that each rank ran in."""

import os
import subprocess
from dataclasses import replace

import pytest

from harness import OPERATOR_IMAGE, job, pod_specs, replica_specs, tool
from harness.frameworks import INTEL_MPI, OPEN_MPI_4, OPEN_MPI_5, example, runtime, start_late
from harness.results import results

pytestmark = pytest.mark.full
KUBECTL_IMAGE = "e2e.test/kubectl:1"
without_agent = pytest.mark.operator_flags(f"--mpi-kubectl-delivery-image={KUBECTL_IMAGE}")
open_mpis = pytest.mark.parametrize("mpi", [OPEN_MPI_4, OPEN_MPI_5], ids=lambda framework: framework.name)


@pytest.fixture(params=[OPERATOR_IMAGE, pytest.param(KUBECTL_IMAGE, marks=without_agent)], ids=["agent", "kubectl"])
def delivery_image(request, cluster, operator_pod):
    if request.param == KUBECTL_IMAGE:
        image = runtime().plus({"/bin/kubectl": tool("kubectl")})
        cluster.load(replace(image, entrypoint=["sh", "-c", 'cp /bin/kubectl "$TARGET_DIR"']), KUBECTL_IMAGE)
    return request.param


def finish(ns, body):
    done = ns.submit(body)
    done.await_condition("Succeeded", 400)
    return done


def launching(body, *command, workers=2):
    pod_specs(body)["Launcher"]["containers"][0]["command"] = command
    replica_specs(body)["Worker"]["replicas"] = workers
    return body


def printed_hosts(done):
    lines = done.namespace.logs("all-reduce-launcher").splitlines()
    return sorted(int(line.rpartition("-")[2]) for line in lines if line.startswith("all-reduce-worker-"))


@open_mpis
def test_open_mpi_with_late_workers(node_ns, mpi, delivery_image):
    done = finish(node_ns, start_late(example(node_ns, "mpi/all-reduce", mpi), "Worker", 20))
    assert results(done, "all-reduce-launcher") == {0: ("all-reduce-worker-0", 3), 1: ("all-reduce-worker-1", 3)}
    assert done.pods()["all-reduce-launcher"]["spec"]["initContainers"][-1]["image"] == delivery_image


@open_mpis
def test_open_mpi_on_more_hosts_than_it_would_start_itself(node_ns, operator_pod, mpi):
    """It starts 64 by default, and keeps at most 128 sessions open."""
    # Open MPI 5 may hang if a rank exits while it still starts others.
    command = ["mpirun", "--allow-run-as-root", "--bind-to", "none", "sh", "-c", "hostname; sleep 15"]
    done = finish(node_ns, launching(example(node_ns, "mpi/all-reduce", mpi), *command, workers=130))
    assert printed_hosts(done) == list(range(130))


def intel_job(ns, *command, workers=2):
    body, prefix = example(ns, "mpi/all-reduce", INTEL_MPI), INTEL_MPI.install()
    for pod in pod_specs(body).values():
        # What its activation script sets, as an image would.
        paths = {"I_MPI_ROOT": prefix, "FI_PROVIDER_PATH": prefix / "lib"}
        pod["containers"][0]["env"] += [{"name": name, "value": str(value)} for name, value in paths.items()]
    return launching(body, *command, workers=workers)


def test_intel_mpi_fills_each_workers_slots(node_ns, operator_pod):
    body = intel_job(node_ns, "mpirun", "-n", "4", "python3", "/code/all_reduce.py")
    body["spec"]["slotsPerWorker"] = 2
    found = results(finish(node_ns, body), "all-reduce-launcher")
    assert found == {rank: (f"all-reduce-worker-{rank // 2}", 1 + 2 + 3 + 4) for rank in range(4)}


@pytest.mark.parametrize(
    ("flags", "workers", "hosts"),
    [
        ("-n 20", 20, list(range(20))),
        ("-n 2 -f /etc/mpi/hydra_hostfile", 2, [0, 1]),
        ("-n 2 -hosts all-reduce-worker-1", 2, [1, 1]),
    ],
    ids=["more than it would start itself", "named file", "named hosts"],
)
def test_intel_mpi_finds_its_hosts(node_ns, operator_pod, flags, workers, hosts):
    done = finish(node_ns, intel_job(node_ns, "mpirun", *flags.split(), "hostname", workers=workers))
    assert printed_hosts(done) == hosts


def test_the_launcher_starts_with_the_stated_minimum(node_ns, delivery_image):
    body = job("MPIJob", {"Launcher": 1, "Worker": 3}, run={"schedulingPolicy": {"minAvailable": 3}})
    # Two nodes have room for two such workers.
    pod_specs(body)["Worker"]["containers"][0]["ports"] = [{"containerPort": 4000, "hostPort": 4000}]
    done = finish(node_ns, launching(body, "true", workers=3))
    assert sorted(pod["status"]["phase"] for pod in done.pods().values()) == [
        "Pending",
        "Running",
        "Running",
        "Succeeded",
    ]


def test_the_wait_without_the_agent_counts_workers_in_batches(ns, operator, tmp_path):
    """The script that the launcher gets, with its two folders moved to this machine."""
    owl = ns.submit(job("MPIJob", {"Launcher": 1, "Worker": 450}))
    pods = owl.await_pods(451, 120)
    (tmp_path / "hostfile").write_text(ns.get("configmaps", "owl-config")["data"]["hostfile"])
    (tmp_path / "kubectl").symlink_to(tool("kubectl"))
    command = pods["owl-launcher"]["spec"]["initContainers"][-1]["command"]
    command[2] = command[2].replace("/opt/kube", str(tmp_path)).replace("/etc/mpi", str(tmp_path))
    ns.kubelet.run(*(f"owl-worker-{index}" for index in range(449)))

    env = {"KUBECONFIG": str(ns.cluster.write_kubeconfig(ns.cluster.token(ns.name, "owl-launcher"), ns.name))}
    env |= {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as wait:
        try:
            assert wait.stdout.readline() == "waiting for the workers: 449 of 450 run\n"
            ns.kubelet.run("owl-worker-449")
            assert wait.wait(60) == 0
        finally:
            wait.kill()
