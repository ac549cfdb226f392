"""A checkpointing PyTorch job, and ways to take a rank from it."""

import os
import signal

from .cluster import Cluster
from .frameworks import PYTORCH, claimed_folder, example
from .jobs import Object, pod_specs
from .namespace import Job, Namespace
from .waiting import until

MASTER, WORKER = "resilient-master-0", "resilient-worker-0"


def resilient_job(namespace: Namespace, steps: int, pause: float) -> Object:
    """examples/pytorch/resilient.yaml, with less patience for a silent node."""
    body = example(namespace, "pytorch/resilient", PYTORCH)
    body["spec"]["runPolicy"]["failurePolicy"]["forceDeleteAfterSeconds"] = 5
    for pod in pod_specs(body).values():
        pod["containers"][0]["command"] += [f"--steps={steps}", f"--pause={pause}"]
        pod["tolerations"][0]["tolerationSeconds"] = 1
    return body


def last_checkpoint(job: Job) -> float:
    """When the job last finished a step, or 0."""
    file = claimed_folder(job.namespace, "resilient") / "latest"
    return file.stat().st_mtime if file.exists() else 0


def await_steps(job: Job, count: int, seconds: float = 300) -> None:
    """Waits until the job has made at least this many more steps."""
    seen = {last_checkpoint(job)}

    def enough() -> bool:
        seen.add(last_checkpoint(job))
        return len(seen) > count

    until(f"{job.name} makes {count} steps", enough, seconds)


def kill(job: Job, pod: str) -> None:
    """`kill -9` for a pod's first process, which takes the container's others with it."""
    cluster = job.namespace.cluster
    assert isinstance(cluster, Cluster)
    os.kill(cluster.container_pid(job.namespace.name, pod), signal.SIGKILL)


def evict(job: Job, pod: str) -> None:
    """What `kubectl drain` does to each pod."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    job.namespace.api.create(job.namespace.path("pods", f"{pod}/eviction"), eviction)
