"""A checkpointing PyTorch job, and ways to take a rank from it."""

import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from .cluster import Cluster
from .frameworks import PYTORCH, claimed_folder, example
from .jobs import Object, pod_specs
from .namespace import Job, Namespace
from .waiting import until

MASTER, WORKER = "resilient-master-0", "resilient-worker-0"
# For a job that pauses 0.1 s in each. No restart is as quick.
LONGEST_STEP_SECONDS = 0.25
PROGRAMS = Path(__file__).with_name("programs")
# What these signals make a rank of `faulty_job` do.
RAISE, SLEEP, SPIN = signal.SIGUSR1, signal.SIGRTMIN, signal.SIGRTMIN + 1


def resilient_job(namespace: Namespace, steps: int, pause: float, name: str = "resilient") -> Object:
    """examples/pytorch/<name>.yaml, with less patience for a silent node."""
    body = example(namespace, f"pytorch/{name}", PYTORCH)
    body["spec"]["runPolicy"]["failurePolicy"]["forceDeleteAfterSeconds"] = 5
    for pod in pod_specs(body).values():
        pod["containers"][0]["command"] += [f"--steps={steps}", f"--pause={pause}"]
        pod["tolerations"][0]["tolerationSeconds"] = 1
    return body


def add_program(namespace: Namespace, name: str) -> str:
    """Puts one of the harness's programs beside those of examples/pytorch, and returns its path in the pods."""
    namespace.patch("configmaps", "pytorch-code", {"data": {name: (PROGRAMS / name).read_text()}})
    return f"/code/{name}"


def faulty_job(namespace: Namespace, steps: int, pause: float = 0.1) -> Object:
    """examples/pytorch/in-place.yaml, whose ranks fail on a signal."""
    body = resilient_job(namespace, steps, pause, "in-place")
    wrapper = add_program(namespace, "faulty.py")
    for pod in pod_specs(body).values():
        pod["containers"][0]["command"].insert(1, wrapper)
    return body


def last_checkpoint(job: Job) -> float:
    """When the job last finished a step, or 0."""
    folder = claimed_folder(job.namespace, job.name)
    file = folder.with_name(f"work-{job.name}") / "checkpoints/latest" if job.kind == "JobSet" else folder / "latest"
    return file.stat().st_mtime if file.exists() else 0


def await_steps(job: Job, count: int, seconds: float = 300) -> None:
    """Waits until the job has made at least this many more steps."""
    seen = {last_checkpoint(job)}

    def enough() -> bool:
        seen.add(last_checkpoint(job))
        return len(seen) > count

    until(f"{job.name} makes {count} steps", enough, seconds)


def stall(job: Job, fault: Callable[[], object]) -> tuple[float, float]:
    """Brings the fault about just after a step. Returns the times of the last step before its stall and the next."""

    def next_step(after: float) -> float:
        deadline = time.monotonic() + 900
        while (latest := last_checkpoint(job)) == after:
            if time.monotonic() > deadline:
                raise AssertionError(f"{job.name} makes no more steps")
            time.sleep(0.005)
        return latest

    last = next_step(last_checkpoint(job))
    fault()
    while (following := next_step(last)) - last < LONGEST_STEP_SECONDS:
        last = following
    return last, following


def kill(job: Job, pod: str) -> None:
    """`kill -9` for a pod's first process, which takes the container's others with it."""
    cluster = job.namespace.cluster
    assert isinstance(cluster, Cluster)
    os.kill(cluster.container_pid(job.namespace.name, pod), signal.SIGKILL)


def processes(job: Job, pod: str) -> list[Path]:
    """The folders in /proc of the processes in a pod's main container, from its first."""
    cluster = job.namespace.cluster
    assert isinstance(cluster, Cluster)
    first = Path(f"/proc/{cluster.container_pid(job.namespace.name, pod)}")
    own = _read(first / "cgroup")
    return [first, *(it for it in Path("/proc").glob("[0-9]*") if it != first and _read(it / "cgroup") == own)]


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""


def program_pid(job: Job, pod: str, *variables: str) -> int:
    """Of the processes that started with these variables, the one with most threads: the others only wait."""
    started = [it for it in processes(job, pod)[1:] if set(variables) <= set(_read(it / "environ").split("\0"))]
    return int(max(started, key=lambda it: (len(list(it.glob("task/*"))), int(it.name))).name)


def torchrun_rank_pid(job: Job, rank: int) -> int:
    """In a job of a Master and a Worker."""
    node, local = divmod(rank, int(job.get()["spec"]["nprocPerNode"]))
    return program_pid(job, f"{job.name}-{('master', 'worker')[node]}-0", f"LOCAL_RANK={local}")


def evict(job: Job, pod: str) -> None:
    """What `kubectl drain` does to each pod."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    job.namespace.api.create(job.namespace.path("pods", f"{pod}/eviction"), eviction)
