"""Jobs of real frameworks whose steps are paced by sleeps, so that other load on the machine hardly changes them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .cluster import Cluster
from .control_plane import ControlPlane
from .frameworks import LIGHTNING, PYTORCH, TRANSFORMERS, TRL, Framework, with_code
from .jobs import Object, job, pod_specs
from .ledger import Ledger
from .local_kubelet import LocalKubelet
from .namespace import Job, Namespace
from .network import free_port
from .shell import ROOT

PROGRAMS = Path(__file__).with_name("programs") / "paced"


def files() -> dict[str, str]:
    package = {"training_supervisor.py": (ROOT / "python/training_supervisor/__init__.py").read_text()}
    return {file.name: file.read_text() for file in PROGRAMS.glob("*.py")} | package


def framework_of(program: str) -> Framework:
    if program in ("hugging_face.py", "accelerate_loop.py"):
        return TRANSFORMERS
    return {"trl_with_lora.py": TRL, "lightning_module.py": LIGHTNING}.get(program, PYTORCH)


def paced_job(command: list[str], run: Object, env: Object, ranks_per_pod: int = 1) -> Object:
    """It has two pods, and restarts in place unless `run` says otherwise."""
    container = {"command": command, "env": [{"name": name, "value": str(value)} for name, value in env.items()]}
    run = {"failurePolicy": {"restartStrategy": "InPlace"}, "supervisor": {}} | run
    return job("PyTorchJob", {"Worker": 2}, run=run, container=container, nprocPerNode=str(ranks_per_pod))


def share(body: Object, folder: Path) -> Object:
    """Mounts a folder of this machine in every pod, at the same path."""
    for pod in pod_specs(body).values():
        pod.setdefault("volumes", []).append({"name": "shared", "hostPath": {"path": str(folder)}})
        pod["containers"][0].setdefault("volumeMounts", []).append({"name": "shared", "mountPath": str(folder)})
    return body


@dataclass
class PacedJob:
    job: Job
    ledger: Ledger

    def trouble(self, cause: str | None, rank: int | None = None, share: float = 1) -> None:
        """Has one rank, or all, spend this share of a step on a cause that `programs/paced/paced.py` knows."""
        order = self.ledger.folder / "order"
        order.write_text(json.dumps({"cause": cause, "rank": rank, "share": share}))
        order.rename(self.ledger.folder / "trouble")

    def warnings(self) -> dict[str, str]:
        return {warning["reason"]: warning["message"] for warning in self.job.status().get("warnings", [])}


@contextmanager
def run_locally(
    plane: ControlPlane, folder: Path, program: str, run: Object | None = None, ranks_per_pod: int = 1, **env: object
) -> Iterator[tuple[PacedJob, LocalKubelet]]:
    """With real supervisors, as processes of this machine."""
    prefix, namespace = framework_of(program).install(), Namespace(plane)
    folder.mkdir(exist_ok=True)
    env |= {"PATH": f"{prefix}/bin:/bin", "OMP_NUM_THREADS": 1, "DRILL": folder, "GLOO_SOCKET_IFNAME": "lo"}
    command = ["torchrun", "--master-addr=127.0.0.1", f"--master-port={free_port()}", program]
    try:
        with LocalKubelet(namespace, folder, files()) as kubelet:
            submitted = namespace.submit(share(paced_job(command, run or {}, env, ranks_per_pod), folder))
            yield PacedJob(submitted, Ledger(folder)), kubelet
    finally:
        namespace.close()


def run_on_nodes(namespace: Namespace, folder: Path, program: str, run: Object, **env: object) -> PacedJob:
    """The job is named after its folder."""
    assert isinstance(namespace.cluster, Cluster)
    folder.mkdir(parents=True, exist_ok=True)
    body = paced_job(["torchrun", program], run, env | {"DRILL": folder})
    body["metadata"]["name"] = folder.name
    body = framework_of(program).provide(namespace.cluster, share(with_code(namespace, body, **files()), folder))
    return PacedJob(namespace.submit(body), Ledger(folder))
