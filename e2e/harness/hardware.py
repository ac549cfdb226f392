"""What goes wrong with nodes, and what the operator remembers of it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from .api import path
from .control_plane import ControlPlane
from .jobs import Object, pod_specs
from .manifests import OPERATOR_NAMESPACE
from .namespace import Namespace

MEMORY = path("configmaps", OPERATOR_NAMESPACE, "training-operator-nodes")
GPU = "nvidia.com/gpu"
# The operator reads its memory of nodes every five seconds.
READ_WITHIN_SECONDS = 6


def report(plane: ControlPlane, node: str, status: str, condition: str = "KernelDeadlock") -> None:
    """As node-problem-detector does."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    entry = {"type": condition, "status": status, "lastTransitionTime": now, "lastHeartbeatTime": now}
    conditions = plane.api.get(path("nodes", name=node))["status"].get("conditions", [])
    others = [it for it in conditions if it["type"] != condition]
    plane.api.patch(path("nodes", name=f"{node}/status"), {"status": {"conditions": [*others, entry]}})


@contextmanager
def reporting(plane: ControlPlane, *nodes: str) -> Iterator[None]:
    for node in nodes:
        report(plane, node, "True")
    try:
        yield
    finally:
        for node in nodes:
            report(plane, node, "False")


def forget_nodes(plane: ControlPlane) -> None:
    """So that the faults of one test do not steer the pods of the next."""
    while (plane.api.find(MEMORY) or {}).get("data"):
        plane.api.delete(MEMORY)
        time.sleep(READ_WITHIN_SECONDS)


def spares(namespace: Namespace) -> dict[str, Object]:
    """With their guards."""
    return namespace.items("pods", labelSelector="training.kubeflow.org/spare-of")


def fill_nodes(body: Object) -> Object:
    """Each pod of the job takes a node for itself, as one that needs all its GPUs does."""
    for pod in pod_specs(body).values():
        pod.pop("topologySpreadConstraints", None)
        pod["containers"][0].setdefault("ports", []).append({"containerPort": 7777, "hostPort": 7777})
    return body


def offer_gpus(plane: ControlPlane, node: str, count: int) -> None:
    """The scheduler and the kubelet count them like real ones, and a container gets no device."""
    plane.api.patch(path("nodes", name=f"{node}/status"), {"status": {"capacity": {GPU: str(count)}}})


def gpus(count: int) -> Object:
    """The part of a container that asks for them."""
    return {"resources": {"limits": {GPU: count}}}
