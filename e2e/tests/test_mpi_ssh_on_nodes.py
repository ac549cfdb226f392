"""MPIJobs of v2beta1 with a real sshd and each real mpirun. Each test checks the pod that each rank ran in."""

import re

import pytest

from harness import ROOT, Cluster, OperatorPod, pod_specs, stays, until
from harness.faults import kill
from harness.frameworks import INTEL_MPI, MPICH, OPEN_MPI_4, OPEN_MPI_5, start_late
from harness.injector import injecting
from harness.installs import cli, overlay
from harness.manifests import parse
from harness.mpi_over_ssh import COMPONENT, GATE, IMAGE, gated, load_image, open_gate, openssh, ranks, ssh_job
from harness.researcher import Researcher

pytestmark = pytest.mark.full
every_mpi = pytest.mark.parametrize("mpi", [OPEN_MPI_4, OPEN_MPI_5, INTEL_MPI, MPICH], ids=lambda mpi: mpi.name)
ON_WORKERS = ["worker-0", "worker-0", "worker-1", "worker-1"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The shared one has the CRD of v1."""
    with Cluster(nodes=2) as cluster:
        OperatorPod(cluster, overlay=overlay(tmp_path_factory.mktemp("overlay"), COMPONENT)).deploy()
        load_image(cluster)
        yield cluster


def finish(job):
    """The pods that the ranks ran in. The launcher must not have needed a second try."""
    job.await_condition("Succeeded", 240)
    assert job.pods()["over-ssh-launcher"]["status"]["containerStatuses"][0]["restartCount"] == 0
    return ranks(job)


@every_mpi
@pytest.mark.parametrize("as_root", [False, True], ids=["user", "root"])
def test_an_all_reduce(node_ns, mpi, as_root):
    assert finish(node_ns.submit(ssh_job(node_ns, mpi, as_root=as_root))) == ON_WORKERS


@every_mpi
def test_the_launcher_as_a_worker(node_ns, mpi):
    body = ssh_job(node_ns, mpi)
    body["spec"]["runLauncherAsWorker"] = True
    assert finish(node_ns.submit(body)) == ["launcher", "launcher", "worker-0", "worker-0"]


@pytest.mark.parametrize("policy", ["AtStartup", "WaitForWorkersReady"])
def test_workers_whose_pods_and_servers_start_late(node_ns, policy):
    body = start_late(ssh_job(node_ns, MPICH), "Worker", 10)
    body["spec"]["launcherCreationPolicy"] = policy
    worker = pod_specs(body)["Worker"]["containers"][0]
    # Longer than ssh's ten attempts.
    worker["command"] = ["sh", "-c", 'sleep 15 && exec "$@"', "late", *worker["command"]]
    job = node_ns.submit(body)
    job.await_pods(count := 3 if policy == "AtStartup" else 2)
    stays("no other pod comes", lambda: len(job.pods()) == count, 5)
    until("the wait says so", lambda: "0 of 2" in node_ns.logs("over-ssh-launcher", container="wait-for-workers"), 60)
    assert finish(job) == ON_WORKERS


@every_mpi
def test_on_the_hosts_network(cluster, node_ns, mpi):
    """With two nodes, the launcher has the address of one Worker. That one's ranks must not run in the launcher."""
    body = ssh_job(node_ns, mpi)
    # Intel MPI's ranks call the launcher by its node's name, which the tests' DNS does not know.
    aliases = [{"ip": node.address, "hostnames": [name]} for name, node in cluster.nodes.items()]
    for pod in pod_specs(body).values():
        pod |= {"hostNetwork": True, "hostAliases": aliases}
    pod_specs(body)["Worker"]["containers"][0]["ports"] = [{"containerPort": 2222}]
    if mpi in (OPEN_MPI_4, OPEN_MPI_5):
        # The nodes' bridges for pods would look like a second way to the peers.
        pod_specs(body)["Launcher"]["containers"][0]["command"][1:1] = ["--mca", "btl_tcp_if_include", "10.88.0.0/24"]
    job = node_ns.submit(gated(body))
    until("the ranks run", lambda: node_ns.logs("over-ssh-launcher").count(GATE) == 4, 120)
    nodes = [job.pods()[f"over-ssh-{pod}"]["spec"]["nodeName"] for pod in ON_WORKERS]
    assert all("Accepted publickey" in node_ns.logs(f"over-ssh-{pod}") for pod in set(ON_WORKERS))
    open_gate(job)
    assert finish(job) == nodes and len(set(nodes)) == 2


def test_a_killed_worker_restarts_the_whole_job(node_ns):
    body = gated(ssh_job(node_ns, OPEN_MPI_5))
    (manuals,) = parse(re.findall(r"```yaml\n(runPolicy:.*?)```", (ROOT / "docs/mpi.md").read_text(), re.DOTALL)[0])
    body["spec"] |= manuals
    job = node_ns.submit(body)
    until("the ranks run", lambda: node_ns.logs("over-ssh-launcher").count(GATE) == 4, 120)
    before = set(job.uids().values())
    kill(job, "over-ssh-worker-1")
    until("every pod is new", lambda: len(set(job.uids().values()) - before) == 3, 90)
    open_gate(job)
    assert finish(job) == ON_WORKERS
    status = job.status()
    assert [(it["pod"], it["exitCode"]) for it in status["failures"]] == [("over-ssh-worker-1", 137)]
    assert (status["attempt"], status["restarts"]) == (1, 1)
    assert "rank 3 on over-ssh-worker-1" in cli(node_ns.cluster, "logs", "over-ssh", "-n", node_ns.name).stdout


@pytest.mark.parametrize("loss", ["killed", "deleted"])
def test_open_mpi_5_that_loses_a_host_does_not_succeed_without_a_policy(node_ns, loss):
    body = gated(ssh_job(node_ns, OPEN_MPI_5))
    body["spec"]["runPolicy"] = {"backoffLimit": 0}
    job = node_ns.submit(body)
    until("the ranks run", lambda: node_ns.logs("over-ssh-launcher").count(GATE) == 4, 120)
    if loss == "killed":
        kill(job, "over-ssh-worker-1")
    else:
        node_ns.delete("pods", "over-ssh-worker-1", gracePeriodSeconds=1)
    print(job.await_condition("Failed", 90))
    assert "over-ssh-worker-1" in [it["pod"] for it in job.status()["failures"]]


def test_roots_key_works_with_an_fs_group(node_ns):
    body = ssh_job(node_ns, MPICH, as_root=True)
    for pod in pod_specs(body).values():
        pod["securityContext"] = {"fsGroup": 2000}
    assert finish(node_ns.submit(body)) == ON_WORKERS


@pytest.mark.parametrize("mpi", [OPEN_MPI_4, OPEN_MPI_5], ids=lambda mpi: mpi.name)
def test_submit_brings_the_folder_and_the_variables_to_the_ranks(node_ns, tmp_path, mpi):
    def with_programs(pod):
        mpi.mount(pod["spec"])
        pod["spec"]["volumes"].append({"name": "openssh", "hostPath": {"path": ssh}})
        for container in pod["spec"]["containers"] + pod["spec"]["initContainers"]:
            container.setdefault("volumeMounts", []).append({"name": "openssh", "mountPath": ssh})

    ssh, ada = str(openssh()), Researcher(node_ns, tmp_path)
    mpi.install()
    # One string is one write. The pieces of an unbuffered print can mix with another rank's.
    words = "os.environ['NOTE'], os.environ['TOKEN'], 'on', socket.gethostname()"
    ada.write({"where.py": f"import os, socket; print(' '.join([{words}]))"})
    line = f"kubectl train submit --image {IMAGE} --nodes 2 --name owl -e 'NOTE=a $(b)' --secret keys"
    ada.types("kubectl create secret generic keys --from-literal 'TOKEN=t 0'")
    assert "try --kind mpi-v2beta1" in ada.types(f"{line} --kind mpi where.py").stderr
    with injecting(node_ns, with_programs):
        done = ada.types(f"{line} --kind mpi-v2beta1 where.py")
    assert done.returncode == 0 and all(f"a $(b) t 0 on owl-worker-{it}" in done.stdout for it in (0, 1)), done
