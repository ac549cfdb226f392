"""A test's own namespace, and the jobs in it."""

import secrets
from typing import Any

from .api import ApiError, path
from .control_plane import ControlPlane
from .jobs import KINDS, LABEL, V1, V2BETA1, Object, variables
from .kubelet import StandInKubelet
from .waiting import until

_JOB_RESOURCES = [*(f"{kind.lower()}s" for kind in KINDS), f"{V2BETA1}/mpijobs"]


class Namespace:
    def __init__(self, cluster: ControlPlane, name: str = "", labels: dict[str, str] | None = None) -> None:
        self.cluster, self.api = cluster, cluster.api
        self.name = name or f"test-{secrets.token_hex(4)}"
        self.kubelet = StandInKubelet(self.api, self.name)
        self.api.create(path("namespaces"), {"metadata": {"name": self.name, "labels": labels or {}}})
        until("the namespace has its service account", lambda: self.find("serviceaccounts", "default"))

    def path(self, resource: str, name: str = "", **query: str) -> str:
        return path(resource, self.name, name, **query)

    def get(self, resource: str, name: str) -> Object:
        return self.api.get(self.path(resource, name))

    def find(self, resource: str, name: str) -> Object | None:
        return self.api.find(self.path(resource, name))

    def items(self, resource: str, **query: str) -> dict[str, Object]:
        return self.api.items(self.path(resource, **query))

    def create(self, resource: str, body: Object, **query: str) -> Object:
        return self.api.create(self.path(resource, **query), body)

    def patch(self, resource: str, name: str, body: Object | list[Object]) -> Object:
        return self.api.patch(self.path(resource, name), body)

    def delete(self, resource: str, name: str, **options: Any) -> Object:
        return self.api.delete(self.path(resource, name), **options)

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return self.cluster.kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def logs(self, pod: str, **query: str) -> str:
        """What a pod on a real node has printed; nothing if it has not started."""
        try:
            return self.api.text("GET", self.path("pods", f"{pod}/log", **query))
        except ApiError as error:
            if error.code in (400, 404):
                return ""
            raise

    def submit(self, body: Object) -> "Job":
        job = Job(self, body["kind"], body["metadata"]["name"], body["apiVersion"])
        self.create(f"{body['apiVersion']}/{job.resource}", body)
        return job

    def refusal(self, body: Object) -> str:
        """The message with which a job is refused. Fails if the job is stored."""
        try:
            self.submit(body)
        except ApiError as error:
            if error.code in (400, 403, 413, 422):
                return error.message
            raise
        raise AssertionError("the job was admitted")

    def start(self, body: Object, pods: int) -> "Job":
        """Submits a job, has the stand-in kubelet run its pods, and waits for Running."""
        job = self.submit(body)
        self.kubelet.run(*job.await_pods(pods))
        job.await_condition("Running")
        return job

    def describe(self) -> str:
        """The state of jobs and pods, for the report of a test that failed."""
        lines = []
        for resource in _JOB_RESOURCES:
            for job in (self.api.find(self.path(resource)) or {}).get("items", []):
                lines.append(f"{job['kind']} {job['metadata']['name']}: {job.get('status')}")
        for name, pod in list(self.items("pods").items())[:12]:
            statuses = pod["status"].get("initContainerStatuses", []) + pod["status"].get("containerStatuses", [])
            lines.append(f"pod {name}: {pod['status'].get('phase')} on {pod['spec'].get('nodeName')}")
            for status in statuses:
                lines.append(f"  {status['name']}: {status['state']}, {status['restartCount']} restarts")
                if status.get("containerID"):
                    lines.append(self.logs(name, container=status["name"], tailLines="30"))
        warnings = self.items("events", fieldSelector="type=Warning").values()
        lines += [f"event {event.get('reason')}: {event.get('message')}" for event in warnings][-20:]
        return "\n".join(lines)

    def close(self) -> None:
        """Removes jobs and pods at once. The namespace stays: deleting one costs hundreds of requests."""
        for resource in _JOB_RESOURCES:
            if self.api.find(self.path(resource, limit="1")):
                self.api.delete(self.path(resource))
        self.api.delete(self.path("pods"), gracePeriodSeconds=0)


class Job:
    """A handle on a stored job. Every read goes to the API server."""

    def __init__(self, namespace: Namespace, kind: str, name: str, api_version: str = V1) -> None:
        self.namespace, self.kind, self.name = namespace, kind, name
        self.resource = f"{kind.lower()}s"
        self.path = namespace.path(f"{api_version}/{self.resource}", name)

    def get(self) -> Object:
        return self.namespace.api.get(self.path)

    def exists(self) -> bool:
        return self.namespace.api.find(self.path) is not None

    def edit(self, spec: Object) -> Object:
        """Merges `spec` into the job's."""
        return self.namespace.api.patch(self.path, {"spec": spec})

    def scale(self, workers: int) -> None:
        self.edit({KINDS[self.kind].replica_map: {"Worker": {"replicas": workers}}})

    def delete(self, **options: Any) -> None:
        self.namespace.api.delete(self.path, **options)

    def status(self) -> Object:
        return self.get().get("status") or {}

    def conditions(self) -> dict[str, Object]:
        """The conditions that are true, by type."""
        return {each["type"]: each for each in self.status().get("conditions") or [] if each["status"] == "True"}

    def await_condition(self, wanted: str, seconds: float = 30) -> Object:
        """Waits for a true condition, and fails early if the job ends without it."""

        def check() -> Object | None:
            conditions = self.conditions()
            if wanted not in conditions and conditions.keys() & {"Succeeded", "Failed"}:
                raise AssertionError(f"{self.name} ended without being {wanted}: {conditions}")
            return conditions.get(wanted)

        return until(f"{self.name} is {wanted}", check, seconds)

    def pods(self) -> dict[str, Object]:
        return self.namespace.items("pods", labelSelector=f"{LABEL}job-name={self.name}")

    def await_pods(self, count: int, seconds: float = 30) -> dict[str, Object]:
        until(f"{self.name} has {count} pods", lambda: len(self.pods()) == count, seconds)
        return self.pods()

    def uids(self) -> dict[str, str]:
        return {name: pod["metadata"]["uid"] for name, pod in self.pods().items()}

    def variables(self, pod: str) -> Object:
        """The environment of a pod's first container."""
        return variables(self.namespace.get("pods", pod)["spec"]["containers"][0])

    def events(self) -> list[Object]:
        return list(self.namespace.items("events", fieldSelector=f"involvedObject.name={self.name}").values())
