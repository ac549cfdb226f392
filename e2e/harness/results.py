"""Reads what the programs in examples/ print."""

import re

from .namespace import Job


def results(job: Job, *pods: str) -> dict[int, tuple[str, float]]:
    """Each rank's host and number, from the logs of these pods or of all the job's."""
    logs = "\n".join(job.namespace.logs(pod) for pod in pods or job.pods())
    return {int(rank): (host, float(n)) for rank, host, n in re.findall(r"rank (\d+) on (\S+): ([\d.]+)", logs)}


def losses(job: Job, pod: str) -> list[float]:
    return [float(loss) for loss in re.findall(r"loss ([\d.]+)", job.namespace.logs(pod))]


def weights(job: Job) -> list[str]:
    """The digest of the final weights, from each PyTorch rank."""
    return [digest for pod in job.pods() for digest in re.findall(r"weights (\w{16})", job.namespace.logs(pod))]
