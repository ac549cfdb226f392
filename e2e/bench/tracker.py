"""Follows one collection by watch, so that waiting costs the API server next to nothing."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable

from .client import JSON, METADATA_ONLY, Client, Object
from .objects import JOB_NAME, path


class Tracker:
    def __init__(self, client: Client, namespace: str, resource: str) -> None:
        self.objects: dict[str, Object] = {}
        # By job name. Deletions do not lower it.
        self.created: Counter[str] = Counter()
        self.on_event: Callable[[Object], None] = lambda _: None
        self._changed = asyncio.Event()
        self._client, self._resource, self._path = client, resource, path(namespace, resource)

    async def follow(self) -> None:
        accept = JSON if self._resource.endswith("jobs") else METADATA_ONLY
        async for event in self._client.watch(self._path, accept):
            metadata = event["object"]["metadata"]
            if event["type"] == "DELETED":
                del self.objects[metadata["name"]]
            else:
                self.objects[metadata["name"]] = event["object"]
            if event["type"] == "ADDED":
                self.created[metadata.get("labels", {}).get(JOB_NAME, "")] += 1
            self.on_event(event)
            self._changed.set()

    async def until(self, reached: Callable[[], bool]) -> float:
        """The moment at which `reached` is first seen to hold."""
        while not reached():
            self._changed.clear()
            await self._changed.wait()
        return time.monotonic()

    async def has_created(self, count: int, job: str | None = None) -> float:
        return await self.until(lambda: (self.created.total() if job is None else self.created[job]) >= count)

    async def all_are(self, condition: str, count: int) -> float:
        def holds(job: Object) -> bool:
            conditions = job.get("status", {}).get("conditions") or []
            return any(entry["type"] == condition and entry["status"] == "True" for entry in conditions)

        return await self.until(lambda: len(self.objects) >= count and all(map(holds, reversed(self.objects.values()))))
