"""The jobs that the workloads submit, and the objects that a bare client posts in an operator's place."""

import json
from dataclasses import dataclass
from pathlib import Path

from harness.shell import run

from .client import Object

IMAGE = "registry.example.com/research/trainer:2.4.1"


def path(namespace: str, resource: str) -> str:
    root = "/apis/kubeflow.org/v1" if resource.endswith("jobs") else "/api/v1"
    return f"{root}/namespaces/{namespace}/{resource}"


def resource_of(kind: str) -> str:
    return f"{kind.lower()}s"


def pod_spec(container: str) -> Object:
    resources = {"requests": {"cpu": "8", "memory": "32Gi"}, "limits": {"memory": "32Gi", "nvidia.com/gpu": "1"}}
    main = {
        "name": container,
        "image": IMAGE,
        "command": ["python", "train.py", "--epochs=90", "--batch-size=256"],
        "env": [{"name": "NCCL_DEBUG", "value": "WARN"}],
        "resources": resources,
    }
    return {"containers": [main]}


def pytorch_job(name: str, pods: int, **run_policy: object) -> Object:
    template = {"spec": pod_spec("pytorch")}
    replicas = {"Master": {"replicas": 1, "template": template}, "Worker": {"replicas": pods - 1, "template": template}}
    return _job("PyTorchJob", name, {"pytorchReplicaSpecs": replicas, "runPolicy": run_policy})


def tf_job(name: str, workers: int) -> Object:
    replicas = {"Worker": {"replicas": workers, "template": {"spec": pod_spec("tensorflow")}}}
    return _job("TFJob", name, {"tfReplicaSpecs": replicas})


def _job(kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": "kubeflow.org/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


@dataclass(frozen=True)
class Part:
    """One pod or Service, ready to post."""

    resource: str
    name: str
    body: bytes


class Blueprint:
    """What our operator creates for jobs of one shape, according to its `render` command."""

    NAME, _UID = "blueprint", "blueprint-uid"

    def __init__(self, binary: Path, job: Object, node: str = "") -> None:
        self._job = job
        printed = run(binary, "render", "--output", "json", "-", stdin=json.dumps(job)).stdout
        owner = {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": self.NAME, "uid": self._UID}
        self._parts = []
        for item in json.loads(printed)["items"]:
            item["metadata"].pop("namespace", None)
            item["metadata"]["ownerReferences"] = [{**owner, "controller": True, "blockOwnerDeletion": True}]
            if node and item["kind"] == "Pod":
                item["spec"]["nodeName"] = node
            self._parts.append(Part(resource_of(item["kind"]), item["metadata"]["name"], json.dumps(item).encode()))

    def job(self, name: str) -> Object:
        return {**self._job, "metadata": {"name": name}}

    def parts(self, stored_job: Object) -> list[Part]:
        name, uid = stored_job["metadata"]["name"], stored_job["metadata"]["uid"]
        return [
            Part(
                part.resource,
                part.name.replace(self.NAME, name),
                part.body.replace(self._UID.encode(), uid.encode()).replace(self.NAME.encode(), name.encode()),
            )
            for part in self._parts
        ]
