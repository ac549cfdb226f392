"""The real Kueue as a process beside a control plane, under its own manifests."""

import base64
import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .api import Api, path
from .cluster import Cluster
from .control_plane import API_ADDRESS, ControlPlane
from .jobs import KINDS, SHAPES, Object, job
from .manifests import parse, render
from .namespace import Job, Namespace
from .network import free_port
from .shell import ROOT

API = "kueue.x-k8s.io/v1beta2"
NAMESPACE = "kueue-system"
SERVICE = "kueue-webhook-service"
METADATA = {"name": SERVICE, "namespace": NAMESPACE}
LABEL = "kueue.x-k8s.io/"
# Kueue's MPIJob is v2beta1.
QUEUED_KINDS = [kind for kind in KINDS if kind != "MPIJob"]


class Kueue:
    """`manifests` is the `config` folder of Kueue's source. With `as_shipped` it has the integrations of those
    manifests, and otherwise those of the v1 kinds. Changes to `integrations` and `settings` apply at the next start.
    """

    process: subprocess.Popen[bytes]

    def __init__(self, plane: ControlPlane, binary: Path, manifests: Path, *, as_shipped: bool = False) -> None:
        (shipped,) = parse((manifests / "components/manager/controller_manager_config.yaml").read_text())
        v1_kinds = {"frameworks": [f"kubeflow.org/{kind.lower()}" for kind in QUEUED_KINDS]}
        self.integrations = shipped["integrations"] if as_shipped else v1_kinds
        self.settings: Object = {}
        self._plane, self._binary, self._port = plane, binary, free_port()
        self._certificates = plane.folder / "kueue-certificates"
        self._certificates.mkdir()
        # Its visibility server is left out: an APIService that nothing answers stalls the garbage collector.
        left_out = ("APIService", "Deployment")
        plane.apply(item for item in render(manifests / "default") if item["kind"] not in left_out)
        self._host = API_ADDRESS if isinstance(plane, Cluster) else "127.0.0.1"
        if isinstance(plane, Cluster):
            plane.api.patch(path("services", NAMESPACE, SERVICE), {"spec": {"selector": None}})
            ports = plane.api.get(path("services", NAMESPACE, SERVICE))["spec"]["ports"]
            subset = {"addresses": [{"ip": self._host}], "ports": [{"name": ports[0].get("name"), "port": self._port}]}
            plane.apply([{"apiVersion": "v1", "kind": "Endpoints", "metadata": METADATA, "subsets": [subset]}])
        else:
            plane.services.add(NAMESPACE, SERVICE, self._port)
        self._kubeconfig = plane.write_kubeconfig(plane.token(NAMESPACE, "kueue-controller-manager"), NAMESPACE)

    def leave_jobs_to_the_operator(self) -> "Kueue":
        """Configures it as the manual says."""
        block = next(
            it for it in (ROOT / "docs/integrations.md").read_text().split("```yaml") if "externalFrameworks:" in it
        )
        self.integrations = self.integrations | parse(block.partition("```")[0])[0]["integrations"]
        return self

    def start(self) -> None:
        file = self._plane.folder / "kueue.json"
        file.write_text(json.dumps(self._configuration()))
        # Where `doctor` reads it.
        stored = path("configmaps", NAMESPACE, "kueue-manager-config")
        self._plane.api.patch(stored, {"data": {"controller_manager_config.yaml": file.read_text()}})
        self.process = self._plane.spawn(
            "kueue", [self._binary, f"--config={file}", f"--kubeconfig={self._kubeconfig}"]
        )
        self._plane.await_program("kueue", self._answers)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _configuration(self) -> Object:
        return {
            "apiVersion": f"config.{API}",
            "kind": "Configuration",
            "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": self._host, "port": self._port, "certDir": str(self._certificates)},
            "leaderElection": {"leaderElect": False},
            "featureGates": {"VisibilityOnDemand": False},
            "integrations": self.integrations,
            **self.settings,
        }

    def _answers(self) -> Object:
        """Also fills its certificate volume from the Secret, as a kubelet would."""
        if self.process.poll() is not None:
            raise AssertionError(f"Kueue exited {self.process.returncode}")
        secret = self._plane.api.get(path("secrets", NAMESPACE, "kueue-webhook-server-cert"))
        for name, content in sorted(secret.get("data", {}).items(), reverse=True):
            if not (self._certificates / name).exists():
                (self._certificates / name).write_bytes(base64.b64decode(content))
        flavor = {"apiVersion": API, "kind": "ResourceFlavor", "metadata": {"name": "probe"}}
        return self._plane.api.create(path(f"{API}/resourceflavors", dryRun="All"), flavor)


def create(api: Api, kind: str, name: str, namespace: str = "", **fields: Any) -> None:
    plural = kind.lower().replace("topology", "topologie") + ("es" if kind.endswith("s") else "s")
    body = {"apiVersion": API, "kind": kind, "metadata": {"name": name}, **fields}
    api.create(path(f"{API}/{plural}", namespace), body)


def add_queue(namespace: Namespace, cpus: int | str, flavors: Sequence[str] = ("pool",), **spec: Any) -> None:
    """The queue `team`, with this much on each flavor, in which a higher priority preempts."""
    shares = [{"name": name, "resources": [{"name": "cpu", "nominalQuota": cpus}]} for name in flavors]
    quota = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": shares}],
    }
    create(namespace.api, "ClusterQueue", namespace.name, spec=quota | spec)
    create(namespace.api, "LocalQueue", "team", namespace.name, spec={"clusterQueue": namespace.name})


def queued(kind: str = "PyTorchJob", name: str = "owl", priority: str = "", **options: Any) -> Object:
    """A job for the queue `team`, of three pods that ask for one CPU each."""
    options = {"container": {"resources": {"requests": {"cpu": "1"}}}} | options
    body = job(kind, SHAPES[kind].replicas, name=name, **options)
    labels = {f"{LABEL}queue-name": "team", f"{LABEL}priority-class": priority}
    body["metadata"]["labels"] = {key: value for key, value in labels.items() if value}
    return body


def stored_workload(owner: Job) -> Object:
    """Empty if the job has none. Fails if it has two."""
    stored = owner.namespace.items(f"{API}/workloads").values()
    own = [each for each in stored if each["metadata"]["ownerReferences"][0]["name"] == owner.name]
    assert len(own) <= 1, own
    return own[0] if own else {}


def workload(owner: Job) -> tuple[str | None, set[str]]:
    """The Workload's UID and its true conditions."""
    stored = stored_workload(owner)
    conditions = stored.get("status", {}).get("conditions", [])
    return stored.get("metadata", {}).get("uid"), {entry["type"] for entry in conditions if entry["status"] == "True"}


def waits(owner: Job) -> bool:
    return not owner.pods() and "QuotaReserved" not in workload(owner)[1]


def finish(owner: Job) -> None:
    for pod in owner.pods():
        owner.namespace.kubelet.exit(pod, 0)
    owner.await_condition("Succeeded")
