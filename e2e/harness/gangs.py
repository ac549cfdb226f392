"""The real gang schedulers as processes beside a control plane, and nodes for them to fill."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .api import path
from .control_plane import ControlPlane
from .jobs import Object

GPU = "nvidia.com/gpu"


def _start_volcano(plane: ControlPlane, binary: Path) -> subprocess.Popen[bytes]:
    plugins = [["priority", "gang"], ["overcommit", "drf", "predicates", "proportion", "nodeorder"]]
    tiers = [{"plugins": [{"name": name} for name in tier]} for tier in plugins]
    folder = plane.folder / "volcano"
    folder.mkdir(exist_ok=True)
    (folder / "scheduler.conf").write_text(json.dumps({"actions": "enqueue, allocate, backfill", "tiers": tiers}))
    flags = [f"--kubeconfig={plane.kubeconfig}", f"--scheduler-conf={folder}/scheduler.conf", "--leader-elect=false"]
    command = [str(binary), *flags, "--schedule-period=200ms", "--cache-dumper=false"]
    process = plane.spawn("volcano", command, {"DEBUG_SOCKET_DIR": str(folder)})
    # The scheduler creates its queues; opening them falls to Volcano's controller manager, which does not run here.
    for queue in ("root", "default"):
        url = path("scheduling.volcano.sh/v1beta1/queues", name=f"{queue}/status")
        plane.await_program("volcano", partial(plane.api.patch, url, {"status": {"state": "Open"}}))
    return process


def _start_coscheduling(plane: ControlPlane, binary: Path) -> subprocess.Popen[bytes]:
    coscheduling = {"enabled": [{"name": "Coscheduling"}]}
    plugins = {"multiPoint": coscheduling, "queueSort": {**coscheduling, "disabled": [{"name": "*"}]}}
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(plane.kubeconfig)},
        "podMaxBackoffSeconds": 1,
        "profiles": [{"schedulerName": SCHEDULER_PLUGINS.name, "plugins": plugins}],
    }
    file = plane.folder / "coscheduling.json"
    file.write_text(json.dumps(configuration))
    # A new node does not wake a gang that Coscheduling turned away; the periodic retry does.
    flags = [f"--config={file}", "--secure-port=0", "--pod-max-in-unschedulable-pods-duration=1s"]
    return plane.spawn("coscheduling", [binary, *flags])


@dataclass(frozen=True)
class GangScheduler:
    # The operator's --gang-scheduler-name.
    name: str
    api: str
    # The variables <prefix>_BINARY and <prefix>_CRDS give the real scheduler and the folder of its CRDs.
    prefix: str
    start: Callable[[ControlPlane, Path], subprocess.Popen[bytes]]

    @property
    def pod_groups(self) -> str:
        return f"{self.api}/podgroups"

    def schemaless_crd(self) -> Object:
        """A PodGroup that takes any fields, for tests that run without the real scheduler."""
        group, version = self.api.split("/")
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        return {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"podgroups.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": "PodGroup", "plural": "podgroups"},
                "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
            },
        }


VOLCANO = GangScheduler("volcano", "scheduling.volcano.sh/v1beta1", "VOLCANO", _start_volcano)
SCHEDULER_PLUGINS = GangScheduler(
    "scheduler-plugins-scheduler", "scheduling.x-k8s.io/v1alpha1", "SCHEDULER_PLUGINS", _start_coscheduling
)


def add_node(plane: ControlPlane, name: str, gpus: int, labels: Object | None = None) -> None:
    """A Node object with no kubelet behind it."""
    room = {"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "100", GPU: str(gpus)}
    status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
    plane.api.create(path("nodes"), {"metadata": {"name": name, "labels": labels}, "status": status})
    plane.api.patch(path("nodes", name=name), {"spec": {"taints": None}})
