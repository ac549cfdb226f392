"""Plays the scheduler's and the kubelet's part on a control plane that has no nodes."""

import time
from collections.abc import Sequence
from typing import Any

from .api import Api, ApiError, path
from .jobs import Object


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


class StandInKubelet:
    """It acts only when told. As on a real node, a deleted pod that it has started stays until `reap`."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace

    def _path(self, name: str = "") -> str:
        return path("pods", self._namespace, name)

    def set_state(
        self,
        pod: str,
        phase: str,
        state: Object,
        *,
        restarts: int = 0,
        conditions: Sequence[Object] = (),
        node: str = "stand-in",
        **status: Any,
    ) -> None:
        """Binds the pod if need be and gives each container `state`. `status` overrides fields of its status."""
        spec = self._api.get(self._path(pod))["spec"]
        if not spec.get("nodeName"):
            self._api.create(self._path(f"{pod}/binding"), {"metadata": {"name": pod}, "target": {"name": node}})
        running = "running" in state
        common = {"imageID": "", "state": state, "ready": running, "started": running, "restartCount": restarts}
        containers = [{"name": each["name"], "image": each["image"], **common} for each in spec["containers"]]
        all_conditions = [{"type": "Ready", "status": str(running)}, *conditions]
        status = {"phase": phase, "conditions": all_conditions, "containerStatuses": containers, **status}
        self._api.patch(self._path(f"{pod}/status"), {"status": status})

    def run(self, *pods: str, **more: Any) -> None:
        """Starts these pods, or with none named, all that are pending."""
        listed = {} if pods else self._api.items(self._path())
        for pod in pods or [name for name, pod in listed.items() if pod["status"]["phase"] == "Pending"]:
            self.set_state(pod, "Running", {"running": {"startedAt": _now()}}, **more)

    def wait(self, pod: str, reason: str, message: str = "") -> None:
        """Leaves the containers waiting, for a reason such as ImagePullBackOff."""
        self.set_state(pod, "Pending", {"waiting": {"reason": reason, "message": message}})

    def exit(self, pod: str, code: int, *, terminated: Object | None = None, **more: Any) -> None:
        """Ends the containers with an exit code. `terminated` adds to their state: a reason, a message, times."""
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": _now()}
        self.set_state(pod, "Failed" if code else "Succeeded", {"terminated": ended | (terminated or {})}, **more)

    def terminating(self) -> list[str]:
        return [name for name, pod in self._api.items(self._path()).items() if "deletionTimestamp" in pod["metadata"]]

    def reap(self, *pods: str) -> list[str]:
        """Finishes the deletion of these pods, or of all that are terminating, and returns their names."""
        reaped = []
        for name, pod in self._api.items(self._path()).items():
            if "deletionTimestamp" in pod["metadata"] and (name in pods or not pods):
                try:
                    uid = pod["metadata"]["uid"]
                    self._api.delete(self._path(name), gracePeriodSeconds=0, preconditions={"uid": uid})
                    reaped.append(name)
                except ApiError as error:
                    if error.code not in (404, 409):
                        raise
        return reaped
