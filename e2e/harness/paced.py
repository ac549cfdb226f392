"""Jobs of real frameworks whose steps are paced by sleeps, so that other load on the machine hardly changes them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .control_plane import ControlPlane
from .frameworks import LIGHTNING, PYTORCH, TRANSFORMERS, Framework
from .jobs import Object, job
from .ledger import Ledger
from .local_kubelet import LocalKubelet
from .namespace import Job, Namespace
from .network import free_port

PROGRAMS = Path(__file__).with_name("programs") / "paced"


def files() -> dict[str, str]:
    return {file.name: file.read_text() for file in PROGRAMS.glob("*.py")}


def framework_of(program: str) -> Framework:
    return {"hugging_face.py": TRANSFORMERS, "lightning_module.py": LIGHTNING}.get(program, PYTORCH)


def paced_job(command: list[str], run: Object, env: Object, ranks_per_pod: int = 1) -> Object:
    """It has two pods, and restarts in place unless `run` says otherwise."""
    container = {"command": command, "env": [{"name": name, "value": str(value)} for name, value in env.items()]}
    run = {"failurePolicy": {"restartStrategy": "InPlace"}, "supervisor": {}} | run
    return job("PyTorchJob", {"Worker": 2}, run=run, container=container, nprocPerNode=str(ranks_per_pod))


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
            submitted = namespace.submit(paced_job(command, run or {}, env, ranks_per_pod))
            yield PacedJob(submitted, Ledger(folder)), kubelet
    finally:
        namespace.close()
