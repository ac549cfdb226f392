"""Builds the smallest job of each kind, so that a test shows only what it is about."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple

type Object = dict[str, Any]

LABEL = "training.kubeflow.org/"
V1, V2BETA1 = "kubeflow.org/v1", "kubeflow.org/v2beta1"


class Kind(NamedTuple):
    replica_map: str
    container: str


KINDS = {
    "PyTorchJob": Kind("pytorchReplicaSpecs", "pytorch"),
    "TFJob": Kind("tfReplicaSpecs", "tensorflow"),
    "XGBoostJob": Kind("xgbReplicaSpecs", "xgboost"),
    "PaddleJob": Kind("paddleReplicaSpecs", "paddle"),
    "JAXJob": Kind("jaxReplicaSpecs", "jax"),
    "MPIJob": Kind("mpiReplicaSpecs", "mpi"),
}
BUSYBOX = "e2e.test/busybox:1"


def job(
    kind: str,
    replicas: Mapping[str, int],
    *,
    name: str = "owl",
    restart: str | None = None,
    run: Object | None = None,
    container: Object | None = None,
    pod: Object | None = None,
    **spec: Any,
) -> Object:
    """`restart` is every replica's restartPolicy and `run` the runPolicy; the rest add fields at their level."""
    template = {"spec": {"containers": [{"name": KINDS[kind].container, "image": BUSYBOX, **(container or {})}]}}
    replica_specs: Object = {}
    for replica_type, count in replicas.items():
        replica_specs[replica_type] = {"replicas": count, "template": deepcopy(template)}
        replica_specs[replica_type]["template"]["spec"].update(deepcopy(pod or {}))
        if restart:
            replica_specs[replica_type]["restartPolicy"] = restart
    if run is not None:
        spec["runPolicy"] = run
    return {
        "apiVersion": V1,
        "kind": kind,
        "metadata": {"name": name},
        "spec": {KINDS[kind].replica_map: replica_specs, **spec},
    }


def replica_specs(body: Object) -> dict[str, Object]:
    specs: dict[str, Object] = body["spec"][KINDS[body["kind"]].replica_map]
    return specs


def pod_specs(body: Object) -> dict[str, Object]:
    """Each replica type's pod spec, to read or to change in place."""
    return {replica_type: spec["template"]["spec"] for replica_type, spec in replica_specs(body).items()}


def variables(container: Object) -> Object:
    """A container's variables by name; a reference stays a dict."""
    return {entry["name"]: entry.get("valueFrom", entry.get("value", "")) for entry in container.get("env", [])}


class Shape(NamedTuple):
    replicas: Mapping[str, int]
    # The pod of the job `owl` that carries `job-role=master`.
    leader: str


# A usual job of each kind, of three pods.
SHAPES = {
    "PyTorchJob": Shape({"Master": 1, "Worker": 2}, "owl-master-0"),
    "TFJob": Shape({"Chief": 1, "Worker": 2}, "owl-chief-0"),
    "XGBoostJob": Shape({"Master": 1, "Worker": 2}, "owl-master-0"),
    "PaddleJob": Shape({"Master": 1, "Worker": 2}, "owl-master-0"),
    "JAXJob": Shape({"Worker": 3}, "owl-worker-0"),
    "MPIJob": Shape({"Launcher": 1, "Worker": 2}, "owl-launcher"),
}
