"""Follows one collection by watch, so that waiting costs the API server next to nothing."""

import asyncio
import time
from collections.abc import Callable

from .client import Client, Object
from .objects import path
from .watch import watch


class Tracker:
    def __init__(self, client: Client, namespace: str, resource: str) -> None:
        self.objects: dict[str, Object] = {}
        self.on_change: Callable[[Object], None] = lambda _: None
        # Deletions do not lower it.
        self._created = 0
        self._changed = asyncio.Event()
        self._client, self._path = client, path(namespace, resource)

    async def follow(self) -> None:
        async for events in watch(self._client, self._path):
            for event in events:
                name = event.object["metadata"]["name"]
                if event.verb == "DELETED":
                    del self.objects[name]
                else:
                    self.objects[name] = event.object
                self._created += event.verb == "ADDED"
                self.on_change(event.object)
            self._changed.set()

    async def until(self, reached: Callable[[], bool]) -> float:
        """The moment at which `reached` is first seen to hold."""
        while not reached():
            self._changed.clear()
            await self._changed.wait()
        return time.monotonic()

    async def has_created(self, count: int) -> float:
        return await self.until(lambda: self._created >= count)

    async def all_are(self, condition: str, count: int) -> float:
        def holds(job: Object) -> bool:
            conditions = job.get("status", {}).get("conditions") or []
            return any(entry["type"] == condition and entry["status"] == "True" for entry in conditions)

        return await self.until(lambda: len(self.objects) >= count and all(map(holds, reversed(self.objects.values()))))
