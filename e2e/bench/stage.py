"""A fresh control plane on which contenders take turns."""

import asyncio
import itertools
import ssl
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from harness import OPERATOR_NAME, OPERATOR_NAMESPACE, ControlPlane, Namespace, Operator, render
from harness import path as api_path
from harness.upstream import UpstreamOperator

from .client import Client, Object, RefusedError
from .meters import cpu_seconds
from .objects import path, pytorch_job, resource_of
from .results import BARE, OURS, Sizes
from .tracker import Tracker

WEBHOOKS = "ValidatingWebhookConfiguration"
# For this long after a CRD is established, the API server holds each create back by two seconds.
NEW_CRD_SECONDS = 5
QUIET_SECONDS = 1.0
_rendered = cache(render)
_numbers = itertools.count(1)


@dataclass(frozen=True)
class Contender:
    """An operator, or the bare client, which takes our CRDs and runs no process."""

    name: str
    binary: Path
    overlay: Path
    flags: Sequence[str] = ()

    @property
    def is_bare(self) -> bool:
        return self.name == BARE


class Plane(ControlPlane):
    # Other controllers would watch every pod, and compete for the cores.
    controllers = "serviceaccount"

    def client(self, token: str = "") -> Client:
        tls = ssl.create_default_context(cafile=self.folder / "ca.crt")
        return Client("127.0.0.1", self.port, tls, token=token or self.admin_token)


class Stage:
    def __init__(
        self, plane: Plane, tasks: asyncio.TaskGroup, sizes: Sizes, record: Callable[[str, str, float], None]
    ) -> None:
        self.plane, self.client, self.size, self._record = plane, plane.client(), sizes.of, record
        self._tasks = tasks
        self._watches: list[tuple[str, asyncio.Task[None]]] = []
        self._operators: dict[str, Operator] = {}
        self._overlay: Path | None = None
        self._crds_are_old_at = 0.0

    def record(self, contender: Contender, **figures: float) -> None:
        for measure, figure in figures.items():
            self._record(contender.name, measure, figure)

    def server_cpu(self) -> float:
        return cpu_seconds(self.plane.api_server.pid)

    def namespace(self) -> str:
        return Namespace(self.plane, f"team-{next(_numbers)}").name

    def track(self, namespace: str, resource: str) -> Tracker:
        tracker = Tracker(self.client, namespace, resource)
        self._watches.append((namespace, self._tasks.create_task(tracker.follow())))
        return tracker

    def close(self) -> None:
        for _, task in self._watches:
            task.cancel()
        self.client.close()

    @cached_property
    def bare_client(self) -> Client:
        """It has the operator's account, since the API server spares an administrator its checks and queues."""
        return self.plane.client(self.plane.token(OPERATOR_NAMESPACE, OPERATOR_NAME))

    async def submit(self, namespace: str, job: Object) -> Object:
        return await self.client.call("POST", path(namespace, resource_of(job["kind"])), job)

    async def install(self, contender: Contender) -> None:
        """Puts in a contender's manifests, all but its webhook configuration, which would refuse jobs."""
        if self._overlay != contender.overlay:
            self.plane.apply(item for item in _rendered(contender.overlay) if item["kind"] != WEBHOOKS)
            if self._overlay is None:
                self._crds_are_old_at = time.monotonic() + NEW_CRD_SECONDS
            self._overlay = contender.overlay
            # The first read under a new schema makes the API server fill its cache, on nobody's clock.
            await self.client.send("GET", "/apis/kubeflow.org/v1/pytorchjobs?limit=1")
            await self.settle()
        await asyncio.sleep(self._crds_are_old_at - time.monotonic())

    @asynccontextmanager
    async def running(self, contender: Contender) -> AsyncIterator["Run"]:
        """Starts a contender's process, without waiting for it."""
        await self.install(contender)
        configurations = [item for item in _rendered(contender.overlay) if item["kind"] == WEBHOOKS]
        collection = api_path("validatingwebhookconfigurations")
        for configuration in configurations:
            self.plane.api.create(collection, configuration)
        if contender.name not in self._operators:
            process_type = Operator if contender.name == OURS else UpstreamOperator
            self._operators[contender.name] = process_type(self.plane, *contender.flags, binary=contender.binary)
        run = Run(self, self._operators[contender.name])
        watchdog = self._tasks.create_task(run.watch_over())
        try:
            yield run
        finally:
            watchdog.cancel()
            # A graceful stop would give up the Lease too, but lingers for seconds.
            run.operator.kill()
            self.plane.api.delete(api_path("leases", OPERATOR_NAMESPACE))
            self.plane.api.delete(collection)

    @asynccontextmanager
    async def warmed_up(self, contender: Contender) -> AsyncIterator["Run"]:
        """A contender that has started one job, with its webhook on, and has come to rest."""
        async with self.running(contender) as run:
            await run.ready()
            await self.probe()
            await self.client.warm_up()
            await run.settle()
            yield run

    async def probe(self, namespace: str = "", **run_policy: object) -> float:
        """Submits a small job as soon as one is admitted, and returns the moment of its first pod."""
        namespace = namespace or self.namespace()
        pods = self.track(namespace, "pods")
        while True:
            with suppress(RefusedError):
                await self.submit(namespace, pytorch_job("probe", 2, **run_policy))
                return await pods.has_created(1)
            await asyncio.sleep(0.05)

    async def empty(self, namespace: str) -> None:
        """Removes jobs with what they own, and stops tracking them. No operator may be running."""
        for watched, task in self._watches:
            if watched == namespace:
                task.cancel()
        for resource in ("pytorchjobs", "tfjobs", "services", "pods"):
            await self.client.send("DELETE", f"{path(namespace, resource)}?gracePeriodSeconds=0")

    async def settle(self, *pids: int) -> None:
        """Waits until next to nothing is written, and the API server and these processes are idle."""

        async def reading() -> list[float]:
            revision = (await self.client.call("GET", "/api/v1/nodes"))["metadata"]["resourceVersion"]
            return [int(revision), *map(cpu_seconds, [self.plane.api_server.pid, *pids])]

        # Leases are renewed, and an idle API server still does its rounds.
        allowed = [2, 0.15, *[0.03] * len(pids)]
        step = QUIET_SECONDS / 4
        readings = [await reading()]
        while len(readings) < 5 or any(
            new - old > limit for old, new, limit in zip(readings[-5], readings[-1], allowed, strict=True)
        ):
            await asyncio.sleep(step)
            readings.append(await reading())


class Run:
    """One life of an operator's process."""

    def __init__(self, stage: Stage, operator: Operator) -> None:
        self._stage, self.operator = stage, operator
        self.started = time.monotonic()
        self.pid = operator.start(wait=False).process.pid
        self._ready = asyncio.Event()

    async def watch_over(self) -> None:
        """Notices readiness, and fails the workload if the process ends."""
        while self.operator.alive():
            if not self._ready.is_set() and await asyncio.to_thread(self._is_ready):
                self._ready.set()
            await asyncio.sleep(0.1)
        raise RuntimeError(f"the operator exited {self.operator.process.returncode}:\n{self.operator.log()[-2000:]}")

    def _is_ready(self) -> bool:
        if not self.operator.ready():
            return False
        configurations = self._stage.plane.api.items(api_path("validatingwebhookconfigurations")).values()
        entries = [entry for configuration in configurations for entry in configuration["webhooks"]]
        return all(entry.get("rules") and entry["clientConfig"].get("caBundle") for entry in entries)

    async def ready(self) -> None:
        await self._ready.wait()

    async def settle(self) -> None:
        await self.ready()
        await self._stage.settle(self.pid)
