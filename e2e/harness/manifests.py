"""Renders kustomize folders and installs the operator from them."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import yaml

from . import images
from .api import path
from .cluster import Cluster
from .control_plane import ControlPlane
from .jobs import Object
from .shell import ROOT, run, step
from .tools import tool
from .waiting import until

STANDALONE = ROOT / "config/overlays/standalone"
OPERATOR_NAMESPACE, OPERATOR_NAME = "kubeflow", "training-operator"
OPERATOR_IMAGE = "e2e.test/training-operator:1"


@cache
def operator_binary() -> Path:
    """OPERATOR_BINARY, or else the debug build as it stands."""
    binary = Path(os.environ.get("OPERATOR_BINARY") or ROOT / "target/debug/training-operator").resolve()
    if not binary.is_file():
        raise FileNotFoundError(f"{binary} is missing: run `cargo build`, or set OPERATOR_BINARY")
    return binary


def parse(text: str) -> list[Object]:
    return [document for document in yaml.load_all(text, yaml.CSafeLoader) if document]


def render(folder: Path) -> list[Object]:
    return parse(run(tool("kustomize"), "build", folder).stdout)


def only(objects: Sequence[Object], kind: str) -> Object:
    (found,) = (each for each in objects if each["kind"] == kind)
    return found


def install(cluster: ControlPlane, overlay: Path = STANDALONE) -> None:
    """Applies an overlay as it is. Without nodes, its Deployment makes no pod."""
    cluster.apply(render(overlay))


class OperatorPod:
    """The operator, run by its Deployment on real nodes."""

    def __init__(self, cluster: Cluster, binary: Path | None = None, overlay: Path = STANDALONE) -> None:
        self._cluster = cluster
        self._objects = render(overlay)
        self._deployment = only(self._objects, "Deployment")
        self._container = self._deployment["spec"]["template"]["spec"]["containers"][0]
        self._container.update(image=OPERATOR_IMAGE, imagePullPolicy="IfNotPresent")
        self._own_arguments = self._container.get("args", [])
        self._flags: Sequence[str] | None = None
        cluster.load(images.operator(binary or operator_binary()), OPERATOR_IMAGE)

    @property
    def pod_spec(self) -> Object:
        """The Deployment's pod spec, to change before `deploy`."""
        spec: Object = self._deployment["spec"]["template"]["spec"]
        return spec

    def deploy(self, *flags: str) -> None:
        """Installs or rolls the operator, so that only pods with these extra flags run."""
        if flags == self._flags:
            return
        self._container["args"] = [*self._own_arguments, *flags]
        with step(f"deploying the operator {' '.join(flags)}"):
            self._cluster.apply(self._objects if self._flags is None else [self._deployment])
            self._flags = flags
            self.await_ready()

    def scale(self, replicas: int) -> None:
        deployment = path("deployments", OPERATOR_NAMESPACE, OPERATOR_NAME)
        self._cluster.api.patch(deployment, {"spec": {"replicas": replicas}})
        if replicas:
            self.await_ready()
        else:
            until("the operator is gone", lambda: not self.pods(), 60)

    def await_ready(self) -> None:
        until("the operator's pods are all new and ready", self._rolled_out, 180)

    def _rolled_out(self) -> bool:
        deployment = self._cluster.api.get(path("deployments", OPERATOR_NAMESPACE, OPERATOR_NAME))
        status, wanted = deployment["status"], deployment["spec"]["replicas"]
        current: bool = status.get("observedGeneration") == deployment["metadata"]["generation"]
        return current and wanted == status.get("updatedReplicas") == status.get("readyReplicas") == len(self.pods())

    def pods(self) -> dict[str, Object]:
        labels = self._deployment["spec"]["selector"]["matchLabels"]
        selector = ",".join(f"{key}={value}" for key, value in labels.items())
        return self._cluster.api.items(path("pods", OPERATOR_NAMESPACE, labelSelector=selector))

    def log(self) -> str:
        logs = [("logs", "--namespace", OPERATOR_NAMESPACE, pod) for pod in self.pods()]
        return "".join(self._cluster.run(tool("kubectl"), *arguments, check=False).stdout for arguments in logs)
