"""MPIJobs of v2beta1 with a real SSH server, and the MPI Operator that defined them."""

from pathlib import Path

from .api import path
from .cluster import Cluster
from .control_plane import ControlPlane
from .frameworks import INTEL_MPI, MPICH, Framework, example, runtime
from .jobs import V2BETA1, Object, job, pod_specs
from .manifests import parse
from .namespace import Job, Namespace
from .results import results
from .tools import environment

COMPONENT = "mpijob-v2beta1"
IMAGE = "e2e.test/ssh:1"
GATE = "at the gate"


def small_job(workers: int = 2, name: str = "owl", run: Object | None = None, **spec: object) -> Object:
    replicas = {"Launcher": 1} | ({"Worker": workers} if workers else {})
    body = job("MPIJob", replicas, name=name, run=run)
    return {**body, "apiVersion": V2BETA1, "spec": body["spec"] | spec}


def openssh() -> Path:
    return environment("openssh", conda=["openssh"])


def load_image(cluster: Cluster) -> None:
    """It is set up as examples/mpi/ssh.Dockerfile sets up its own. A session gets the container's paths."""
    prefix = openssh()
    kept = " ".join(f"{name}=${name}" for name in ("PATH", "LD_LIBRARY_PATH", "I_MPI_ROOT", "FI_PROVIDER_PATH"))
    server = f'{prefix}/bin/sshd -f /etc/ssh/sshd_config -o "SetEnv={kept}"'
    users = ["root:x:0:0::/root:/bin/bash", "mpi:x:1000:1000::/home/mpi:/bin/bash", "sshd:x:74:74::/:/bin/false"]
    files = {
        "/usr/sbin/sshd": f'#!/bin/sh\nexec env -u LD_LIBRARY_PATH {server} "$@"\n',
        "/bin/ssh": f'#!/bin/sh\nexec env -u LD_LIBRARY_PATH {prefix}/bin/ssh -F /etc/ssh/ssh_config "$@"\n',
        "/etc/ssh/sshd_config": "Port 2222\nStrictModes no\nPidFile none\nHostKey /root/.ssh/id_rsa\n",
        "/etc/ssh/ssh_config": "Port 2222\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n",
        "/etc/passwd": "\n".join([*users, ""]),
        "/var/empty/.keep": "",
    }
    files["/usr/bin/ssh"] = files["/bin/ssh"]
    cluster.load(runtime().plus({name: text.encode() for name, text in files.items()}), IMAGE)


def ssh_job(namespace: Namespace, mpi: Framework, *, as_root: bool = False) -> Object:
    """examples/mpi/ssh.yaml under this implementation."""
    body, prefix, ssh = example(namespace, "mpi/ssh", mpi), mpi.install(), str(openssh())
    pods = pod_specs(body)
    for pod in pods.values():
        main = pod["containers"][0]
        main["image"] = IMAGE
        # What Intel's activation script sets, as an image would.
        paths = {"I_MPI_ROOT": prefix, "FI_PROVIDER_PATH": prefix / "lib"} if mpi is INTEL_MPI else {}
        main["env"] += [{"name": name, "value": str(value)} for name, value in paths.items()]
        for name, folder, inside in (("openssh", ssh, ssh), ("gates", str(_gates(namespace)), "/gates")):
            main["volumeMounts"].append({"name": name, "mountPath": inside})
            pod["volumes"].append({"name": name, "hostPath": {"path": folder, "type": "DirectoryOrCreate"}})
    command = pods["Launcher"]["containers"][0]["command"]
    # A launcher that runs ranks needs the program too.
    pods["Launcher"]["volumes"].append({"name": "code", "configMap": {"name": "mpi-code"}})
    pods["Launcher"]["containers"][0]["volumeMounts"].append({"name": "code", "mountPath": "/code"})
    if mpi in (INTEL_MPI, MPICH):
        body["spec"]["mpiImplementation"] = "Intel" if mpi is INTEL_MPI else "MPICH"
        del command[1:3]
    elif as_root:
        command.insert(1, "--allow-run-as-root")
    if as_root:
        del body["spec"]["sshAuthMountPath"], pods["Worker"]["containers"][0]["command"]
        for pod in pods.values():
            del pod["securityContext"]
    return body


def gated(body: Object) -> Object:
    """Each rank prints GATE and waits for `open_gate`."""
    wait = f"echo {GATE}; until test -e /gates/$0; do sleep 0.2; done; exec python3 /code/all_reduce.py"
    name = {"fieldRef": {"fieldPath": "metadata.labels['training.kubeflow.org/job-name']"}}
    launcher = pod_specs(body)["Launcher"]["containers"][0]
    launcher["env"].append({"name": "JOB", "valueFrom": name})
    launcher["command"][-2:] = ["sh", "-c", wait, "$(JOB)"]
    return body


def open_gate(job: Job) -> None:
    (_gates(job.namespace) / job.name).touch()


def _gates(namespace: Namespace) -> Path:
    return namespace.cluster.folder / "gates" / namespace.name


def ranks(job: Job, launcher: str = "") -> list[str]:
    """Where each rank ran, without the job's name. Also checks the sum."""
    found = results(job, launcher or f"{job.name}-launcher")
    assert {total for _, total in found.values()} == {1 + 2 + 3 + 4}, found
    return [found[rank][0].removeprefix(f"{job.name}-") for rank in range(4)]


class PlaneWithBatchJobs(ControlPlane):
    controllers = f"{ControlPlane.controllers},job"


class MpiOperator:
    """The real one, as a process. `source` is a checkout of it."""

    def __init__(self, plane: ControlPlane, binary: Path, source: Path) -> None:
        self._plane, self._binary = plane, binary
        manifests = parse((source / "deploy/v2beta1/mpi-operator.yaml").read_text())
        # v0.8.2 cannot resume a job that has run with the role that it ships.
        role = next(it for it in manifests if (it["kind"], it["metadata"]["name"]) == ("ClusterRole", "mpi-operator"))
        role["rules"].append({"apiGroups": ["batch"], "resources": ["jobs/status"], "verbs": ["update"]})
        plane.apply(item for item in manifests if item["kind"] != "Deployment")

    def start(self, *flags: str) -> None:
        kubeconfig = self._plane.write_kubeconfig(self._plane.token("mpi-operator", "mpi-operator"), "mpi-operator")
        if self._plane.api.find(lease := path("leases", "mpi-operator", "mpi-operator")):
            self._plane.api.delete(lease)  # or it would wait for its last run's to lapse
        own = [f"--kubeConfig={kubeconfig}", "--lock-namespace=mpi-operator", "--kube-api-qps=100"]
        self._process = self._plane.spawn("mpi-operator", [self._binary, *own, *flags])
        self._plane.await_program("mpi-operator", lambda: self._plane.api.find(lease))

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
