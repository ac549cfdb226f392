"""JobSets, and a CRD that stands in for theirs where the real project is not at hand."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from .cluster import Cluster
from .frameworks import PYTORCH, RUNTIME, Framework, add_volume_for, load_runtime
from .jobs import BUSYBOX, LABEL, Object
from .manifests import parse
from .namespace import Job, Namespace
from .shell import ROOT

API = "jobset.x-k8s.io/v1alpha2"
JOB_SETS = f"{API}/jobsets"
MANAGER = "training.kubeflow.org/operator"
NAME_LABEL, ROLE_LABEL = "jobset.sigs.k8s.io/jobset-name", "jobset.sigs.k8s.io/replicatedjob-name"


def overlay(folder: Path, base: str = "standalone", components: Sequence[str] = ("jobset",)) -> Path:
    """Writes a kustomization of an overlay with these components."""
    folder.mkdir(parents=True, exist_ok=True)

    def relative(path: str) -> str:
        return str((ROOT / "config" / path).relative_to(folder.resolve(), walk_up=True))

    parts = {
        "resources": [relative(f"overlays/{base}")],
        "components": [relative(f"components/{it}") for it in components],
    }
    (folder / "kustomization.yaml").write_text(yaml.safe_dump(parts))
    return folder


def stand_in_crd() -> Object:
    """Like the real one, it drops every field of the status that is not JobSet's."""
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    status = {
        "conditions": {"type": "array", "items": anything},
        "replicatedJobsStatus": {"type": "array", "items": anything},
        "restarts": {"type": "integer"},
        "restartsCountTowardsMax": {"type": "integer"},
        "terminalState": {"type": "string"},
    }
    schema = {"type": "object", "properties": {"spec": anything, "status": {"type": "object", "properties": status}}}
    version = {"name": "v1alpha2", "served": True, "storage": True, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "jobsets.jobset.x-k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "jobset.x-k8s.io",
            "names": {"kind": "JobSet", "plural": "jobsets"},
            "scope": "Namespaced",
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def role(name: str = "node", groups: int = 1, size: int = 2, after: Object | None = None, **group: Any) -> Object:
    """`after` has the status that it awaits of each other role."""
    container = {"name": "node", "image": BUSYBOX, "command": ["sleep", "3600"]}
    pod = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    body = {
        "name": name,
        "replicas": groups,
        "template": {"spec": {"parallelism": size, "completions": size, "template": pod, **group}},
    }
    return body | ({"dependsOn": [{"name": key, "status": it} for key, it in after.items()]} if after else {})


def job_set(*roles: Object, name: str = "owl", run: Object | None = None, **spec: Any) -> Object:
    metadata = {"name": name, "annotations": {f"{LABEL}run-policy": json.dumps(run)} if run else {}}
    spec = {"managedBy": MANAGER, "replicatedJobs": list(roles or [role()]), **spec}
    return {"apiVersion": API, "kind": "JobSet", "metadata": metadata, "spec": spec}


class JobSet(Job):
    """It works under either controller."""

    def __init__(self, namespace: Namespace, name: str) -> None:
        super().__init__(namespace, "JobSet", name, API)

    @classmethod
    def create(cls, namespace: Namespace, body: Object) -> "JobSet":
        return cls(namespace, namespace.submit(body).name)

    def pods(self) -> dict[str, Object]:
        return self.namespace.items("pods", labelSelector=f"{NAME_LABEL}={self.name}")

    def record_name(self) -> str:
        return f"{self.name}-status-{self.get()['metadata']['uid'][:8]}"

    def record(self) -> Object:
        """The operator's own status."""
        stored = self.namespace.find("configmaps", self.record_name()) if self.exists() else None
        status: Object = json.loads(stored["data"]["status"]) if stored else {}
        return status

    def groups(self) -> dict[str, dict[str, int]]:
        """By role, the counts that are not 0."""
        roles = self.status().get("replicatedJobsStatus", [])
        return {it["name"]: {key: count for key, count in it.items() if key != "name" and count} for it in roles}


def role_pods(template: Object) -> dict[str, Object]:
    """The pod specs of a JobSet, or of a runtime's template, by role."""
    return {it["name"]: it["template"]["spec"]["template"]["spec"] for it in template["spec"]["replicatedJobs"]}


def provide(cluster: Cluster, framework: Framework, template: Object) -> Object:
    """Gives every container this framework, and spreads the pods over the nodes."""
    load_runtime(cluster)
    spread = {"maxSkew": 1, "topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway"}
    for name, pod in role_pods(template).items():
        pod["topologySpreadConstraints"] = [spread | {"labelSelector": {"matchLabels": {ROLE_LABEL: name}}}]
        framework.mount(pod)
        for container in pod["containers"]:
            container["image"] = RUNTIME
    return template


def example(namespace: Namespace, *arguments: str) -> Object:
    """examples/jobset/train.yaml, ready to submit. Its checkpoint is in the claim `work-train`."""
    assert isinstance(namespace.cluster, Cluster)
    (body,) = parse((ROOT / "examples/jobset/train.yaml").read_text())
    code = {"train.py": (ROOT / "examples/pytorch/train.py").read_text()}
    namespace.create("configmaps", {"metadata": {"name": "jobset-code"}, "data": code})
    add_volume_for(
        namespace, body["spec"]["volumeClaimPolicies"][0]["templates"][0] | {"metadata": {"name": "work-train"}}
    )
    role_pods(body)["node"]["containers"][0]["command"] += arguments
    return provide(namespace.cluster, PYTORCH, body)
