"""Plays scheduler and kubelet for thousands of pods, with the writes that the real ones make."""

import asyncio
import time

from .client import Client, Object, each
from .objects import IMAGE, path
from .tracker import Tracker

NODE = "node-1"


class Kubelet:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client, self._pods = client, path(namespace, "pods")

    async def start(self, pod: str) -> None:
        await self._client.send(
            "POST", f"{self._pods}/{pod}/binding", {"metadata": {"name": pod}, "target": {"name": NODE}}
        )
        await self.report_running(pod)

    async def report_running(self, pod: str) -> None:
        await self._report(pod, "Running", {"running": {"startedAt": _now()}})

    async def exit(self, pod: str, code: int = 0) -> None:
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": _now()}
        await self._report(pod, "Failed" if code else "Succeeded", {"terminated": ended})

    async def reap(self, pods: Tracker, count: int) -> None:
        """Finishes off the next `count` pods that are asked to stop, as soon as they are."""
        stopping: asyncio.Queue[str] = asyncio.Queue()
        seen = set()

        def notice(pod: Object) -> None:
            metadata = pod["metadata"]
            if metadata["deletionGracePeriodSeconds"] and metadata["uid"] not in seen:
                seen.add(metadata["uid"])
                stopping.put_nowait(metadata["name"])

        async def reap_next(_: int) -> None:
            await self._client.send("DELETE", f"{self._pods}/{await stopping.get()}?gracePeriodSeconds=0")

        pods.on_change = notice
        await each(range(count), reap_next)

    async def _report(self, pod: str, phase: str, state: Object) -> None:
        ready = phase == "Running"
        conditions = {"PodScheduled": True, "Initialized": True, "ContainersReady": ready, "Ready": ready}
        container = {"name": "pytorch", "image": IMAGE, "imageID": "", "restartCount": 0, "ready": ready}
        status = {
            "phase": phase,
            "hostIP": "192.0.2.1",
            "podIP": "192.0.2.2",
            "conditions": [
                {"type": name, "status": str(holds), "lastTransitionTime": _now()} for name, holds in conditions.items()
            ],
            "containerStatuses": [{**container, "state": state}],
        }
        await self._client.write("PATCH", f"{self._pods}/{pod}/status", {"status": status})


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
