"""Workloads in which pods are created. Each contender gets a control plane of its own."""

import asyncio
import time

from harness import OPERATOR_NAME, OPERATOR_NAMESPACE

from .client import Object, each
from .kubelet import Kubelet
from .meters import cpu_seconds, memory_mb, operator_writes, throttled_requests
from .objects import Blueprint, Part, path, pytorch_job, tf_job
from .stage import Contender, Stage


class Batch:
    """Jobs of one shape in a namespace of their own, with their pods and Services in view."""

    def __init__(self, stage: Stage, count: int, pods: int, **run_policy: object) -> None:
        self.stage, self.namespace, self.pod_count = stage, stage.namespace(), count * pods
        self.jobs = [pytorch_job(f"train-{number}", pods, **run_policy) for number in range(count)]
        self._service_count = count if run_policy.get("serviceMode") == "Shared" else self.pod_count
        self._shape = pytorch_job(Blueprint.NAME, pods, **run_policy)
        self.pods, self._services = stage.track(self.namespace, "pods"), stage.track(self.namespace, "services")

    async def submit(self) -> None:
        await each(self.jobs, lambda job: self.stage.submit(self.namespace, job))

    async def exists(self) -> float:
        return max(await self.pods.has_created(self.pod_count), await self._services.has_created(self._service_count))

    async def post(self, part: Part) -> None:
        await self.stage.bare_client.write("POST", path(self.namespace, part.resource), part.body)

    def blueprint(self, bare: Contender) -> Blueprint:
        return Blueprint(bare.binary, self._shape)

    async def post_all(self, blueprint: Blueprint) -> list[Part]:
        """Posts the jobs and all that an operator would create for them."""
        parts = []

        async def post_job(job: Object) -> None:
            parts.extend(blueprint.parts(await self.stage.submit(self.namespace, job)))

        await each(self.jobs, post_job)
        await each(parts, self.post)
        return parts


class Stopwatch:
    """Time, and the API server's CPU, since it was made."""

    def __init__(self, stage: Stage) -> None:
        self._stage, self._server, self._start = stage, stage.server_cpu(), time.monotonic()

    def read(self, end: float) -> dict[str, float]:
        return {"seconds": end - self._start, "server": self._stage.server_cpu() - self._server}


async def _ceiling(stage: Stage, bare: Contender, count: int, pods: int, **run_policy: object) -> None:
    await stage.install(bare)
    warm_up, batch = Batch(stage, 1, 2), Batch(stage, count, pods, **run_policy)
    await warm_up.post_all(warm_up.blueprint(bare))
    blueprint = batch.blueprint(bare)
    await asyncio.gather(stage.client.warm_up(), stage.bare_client.warm_up())
    await stage.settle()
    cpu, stopwatch = time.process_time(), Stopwatch(stage)
    await batch.post_all(blueprint)
    stage.record(bare, **stopwatch.read(await batch.exists()), cpu=time.process_time() - cpu)


async def _time(batch: Batch) -> dict[str, float]:
    stopwatch = Stopwatch(batch.stage)
    await batch.submit()
    return stopwatch.read(await batch.exists())


async def _seconds(batch: Batch) -> float:
    return (await _time(batch))["seconds"]


async def large(stage: Stage, contender: Contender) -> None:
    """One large job, with a small one just behind it and another halfway through."""
    pods = stage.size(1000)
    if contender.is_bare:
        return await _ceiling(stage, contender, 1, pods)
    async with stage.warmed_up(contender) as run:
        batch, behind, midway = Batch(stage, 1, pods), Batch(stage, 1, 4), Batch(stage, 1, 4)

        async def halfway() -> float:
            await batch.pods.has_created(pods // 2)
            return await _seconds(midway)

        writes, cpu, stopwatch = await operator_writes(stage.client), cpu_seconds(run.pid), Stopwatch(stage)
        await batch.submit()
        end, behind_seconds, midway_seconds = await asyncio.gather(batch.exists(), _seconds(behind), halfway())
        stage.record(contender, **stopwatch.read(end))
        await run.settle()
        stage.record(
            contender,
            behind=behind_seconds,
            midway=midway_seconds,
            cpu=cpu_seconds(run.pid) - cpu,
            writes=(await operator_writes(stage.client) - writes) / (pods + 8),
        )


async def shared(stage: Stage, contender: Contender) -> None:
    """One large job with one Service."""
    pods = stage.size(1000)
    if contender.is_bare:
        return await _ceiling(stage, contender, 1, pods, serviceMode="Shared")
    async with stage.warmed_up(contender):
        stage.record(contender, **await _time(Batch(stage, 1, pods, serviceMode="Shared")))


async def burst(stage: Stage, contender: Contender) -> None:
    """Many small jobs at once. Their pods start only when all exist, so that the two phases have a clock each."""
    count = stage.size(250)
    if contender.is_bare:
        return await _ceiling(stage, contender, count, 4)
    async with stage.warmed_up(contender) as run:
        batch = Batch(stage, count, 4)
        writes, cpu = await operator_writes(stage.client), cpu_seconds(run.pid)

        async def cost() -> tuple[float, float]:
            await run.settle()
            return cpu_seconds(run.pid) - cpu, (await operator_writes(stage.client) - writes) / batch.pod_count

        stage.record(contender, **await _time(batch))
        cpu_so_far, writes_so_far = await cost()
        stage.record(contender, cpu=cpu_so_far, writes=writes_so_far)

        kubelet, jobs = Kubelet(stage.client, batch.namespace), stage.track(batch.namespace, "pytorchjobs")
        names, start = sorted(batch.pods.objects), time.monotonic()
        await each(names, kubelet.start)
        await jobs.all_are("Running", count)
        await each(names, kubelet.exit)
        stage.record(contender, finish_seconds=await jobs.all_are("Succeeded", count) - start)
        cpu_so_far, writes_so_far = await cost()
        stage.record(contender, total_cpu=cpu_so_far, total_writes=writes_so_far)


async def restart(stage: Stage, contender: Contender) -> None:
    """One pod of a large job fails, and all are replaced."""
    pods = stage.size(1000)
    await stage.install(contender)
    batch = Batch(stage, 1, pods, failurePolicy={"restartScope": "Job"})
    kubelet = Kubelet(stage.client, batch.namespace)
    victim = "train-0-worker-0"
    if contender.is_bare:
        parts = [part for part in await batch.post_all(batch.blueprint(contender)) if part.resource == "pods"]
        await each([part.name for part in parts], kubelet.start)
        await stage.settle()
        start, url = time.monotonic(), path(batch.namespace, "pods")
        await kubelet.exit(victim, 1)
        deletes = each(parts, lambda pod: stage.bare_client.send("DELETE", f"{url}/{pod.name}"))
        await asyncio.gather(kubelet.reap(batch.pods, pods - 1), deletes)
        await each(parts, batch.post)
        return stage.record(contender, seconds=await batch.pods.has_created(2 * pods) - start)
    async with stage.warmed_up(contender) as run:
        await _time(batch)
        await each(list(batch.pods.objects), kubelet.start)
        await run.settle()
        writes, start = await operator_writes(stage.client), time.monotonic()
        await asyncio.gather(kubelet.reap(batch.pods, pods - 1), kubelet.exit(victim, 1))
        stage.record(contender, seconds=await batch.pods.has_created(2 * pods) - start)
        await run.settle()
        stage.record(contender, writes=(await operator_writes(stage.client) - writes) / pods)


async def throttled(stage: Stage, contender: Contender) -> None:
    """The API server grants the operator three requests at a time, and answers 429 to any more."""
    limit = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": OPERATOR_NAMESPACE, "name": OPERATOR_NAME}}
    everything = {**dict.fromkeys(["verbs", "apiGroups", "resources", "namespaces"], ("*",)), "clusterScope": True}
    specs = {
        "prioritylevelconfigurations": {"type": "Limited", "limited": limit},
        "flowschemas": {
            "priorityLevelConfiguration": {"name": "narrow"},
            "matchingPrecedence": 50,
            "rules": [{"subjects": [account], "resourceRules": [everything]}],
        },
    }
    async with stage.warmed_up(contender) as run:
        for resource, spec in specs.items():
            url = f"/apis/flowcontrol.apiserver.k8s.io/v1/{resource}"
            await stage.client.write("POST", url, {"metadata": {"name": "narrow"}, "spec": spec})
        await run.settle()
        batch = Batch(stage, stage.size(100), 4)
        seconds, refused = await _seconds(batch), await throttled_requests(stage.client)
        if not refused:
            raise RuntimeError("the API server refused no request, so this run shows nothing")
        stage.record(contender, seconds=seconds, refused=refused / batch.pod_count)


async def tensorflow(stage: Stage, contender: Contender) -> None:
    """Each pod's TF_CONFIG names every pod, so a job's pods together grow with the square of their number."""
    added = []
    for workers in (stage.size(250), stage.size(1000)):
        namespace = stage.namespace()
        pods = stage.track(namespace, "pods")
        async with stage.warmed_up(contender) as run:
            before = memory_mb(run.pid)
            await stage.submit(namespace, tf_job("train", workers))
            await pods.has_created(workers)
            await run.settle()
            added.append(memory_mb(run.pid, peak=True) - before)
        if len(added) == 1:
            await stage.empty(namespace)
    stage.record(contender, added=added[1], growth=added[1] / added[0])
