"""Readings taken from outside an operator, so that every operator is measured in the same way."""

import os
import re
from pathlib import Path

from .client import Client

_WRITE_VERBS = {"POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"}


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid: int, *, peak: bool = False) -> float:
    """The resident set, now or at its highest so far."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM" if peak else "VmRSS"].split()[0]) * 1024 / 1e6


async def operator_writes(client: Client) -> float:
    """Writes to jobs, pods, Services and Events that the API server has seen from others, failed ones too."""
    return -client.writes + sum(
        count
        for labels, count in await _samples(client, "apiserver_request_total")
        if labels["verb"] in _WRITE_VERBS
        and (labels["resource"] in {"pods", "services", "events"} or labels["group"] == "kubeflow.org")
    )


async def throttled_requests(client: Client) -> float:
    return sum(count for _, count in await _samples(client, "apiserver_flowcontrol_rejected_requests_total"))


async def _samples(client: Client, family: str) -> list[tuple[dict[str, str], float]]:
    text = (await client.send("GET", "/metrics")).decode()
    lines = re.findall(rf"^{family}\{{(.*)\}} (\S+)$", text, re.MULTILINE)
    return [(dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value)) for labels, value in lines]
