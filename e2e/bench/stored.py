"""Workloads in which an operator starts over what is stored. Storing it takes minutes, so contenders share it."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness import operator_binary

from .client import Object, each
from .kubelet import NODE, Kubelet
from .meters import memory_mb, operator_writes
from .objects import Blueprint, path, pod_spec, pytorch_job
from .stage import Contender, Stage

# More than a probe's own writes: the operator was still making the stored jobs its own.
ADOPTING_WRITES = 20


@dataclass(frozen=True)
class Reading:
    memory: float
    peak: float
    writes: float


async def _at_rest(stage: Stage, contender: Contender) -> Reading:
    """What an operator holds and has written when its start is over."""
    await stage.install(contender)
    namespace, writes = stage.namespace(), await operator_writes(stage.client)
    async with stage.running(contender) as run:
        await run.settle()
        written = await operator_writes(stage.client) - writes
        reading = Reading(memory_mb(run.pid), memory_mb(run.pid, peak=True), written)
        # Only an operator that works counts as being at rest.
        await stage.probe(namespace)
    await stage.empty(namespace)
    return reading


async def _restart(stage: Stage, contender: Contender) -> tuple[float, Reading]:
    """The seconds from an operator's start to the first pod of a new job, and its state some time after."""
    await stage.install(contender)
    namespace, writes = stage.namespace(), await operator_writes(stage.client)
    await stage.settle()
    async with stage.running(contender) as run:
        seconds = await stage.probe(namespace) - run.started
        await run.settle()
        written = await operator_writes(stage.client) - writes
        reading = Reading(memory_mb(run.pid), memory_mb(run.pid, peak=True), written)
    await stage.empty(namespace)
    return seconds, reading


async def _restart_over_own_jobs(stage: Stage, contender: Contender) -> tuple[float, Reading]:
    seconds, reading = await _restart(stage, contender)
    return await _restart(stage, contender) if reading.writes > ADOPTING_WRITES else (seconds, reading)


async def resident(stage: Stage, contenders: Sequence[Contender]) -> None:
    """Running jobs of ten pods: none, some, and ten times as many."""
    namespace, few = stage.namespace(), stage.size(200)
    blueprint = Blueprint(operator_binary(), pytorch_job(Blueprint.NAME, 10), NODE)
    kubelet = Kubelet(stage.client, namespace)

    async def store(number: int) -> None:
        for part in blueprint.parts(await stage.submit(namespace, blueprint.job(f"train-{number}"))):
            await stage.client.write("POST", path(namespace, part.resource), part.body)
            if part.resource == "pods":
                await kubelet.report_running(part.name)

    idle = [await _at_rest(stage, contender) for contender in contenders]
    await each(range(few), store)
    before = [await _restart_over_own_jobs(stage, contender) for contender in contenders]
    await each(range(few, 10 * few), store)
    for contender, empty, (few_seconds, some) in zip(contenders, idle, before, strict=True):
        seconds, many = await _restart_over_own_jobs(stage, contender)
        stage.record(
            contender,
            idle=empty.memory,
            few_memory=some.memory,
            few_restart=few_seconds,
            memory=many.memory,
            peak=many.peak,
            restart=seconds,
            memory_growth=(many.memory - empty.memory) / (some.memory - empty.memory),
            restart_growth=seconds / few_seconds,
        )


async def finished(stage: Stage, contenders: Sequence[Contender]) -> None:
    """Copies of a job that the first contender saw to its end, and whose pods it cleaned up."""
    namespace, count = stage.namespace(), stage.size(10_000)
    idle = [await _at_rest(stage, contender) for contender in contenders]
    sample = await _finish_a_job(stage, contenders[0])

    async def store(number: int) -> None:
        stored = await stage.submit(namespace, {**sample, "metadata": {"name": f"train-{number}"}})
        url = f"{path(namespace, 'pytorchjobs')}/train-{number}/status"
        await stage.client.write("PUT", url, {**stored, "status": sample["status"]})

    await each(range(count), store)
    for contender, empty in zip(contenders, idle, strict=True):
        reading = await _at_rest(stage, contender)
        if reading.writes and contender != contenders[0]:
            # It may put another operator's status into its own words once.
            reading = await _at_rest(stage, contender)
        stage.record(contender, writes=reading.writes, each=(reading.memory - empty.memory) * 1000 / count)


async def _finish_a_job(stage: Stage, contender: Contender) -> Object:
    namespace = stage.namespace()
    kubelet, pods = Kubelet(stage.client, namespace), stage.track(namespace, "pods")
    async with stage.running(contender) as run:
        await run.ready()
        jobs = stage.track(namespace, "pytorchjobs")
        await stage.probe(namespace, cleanPodPolicy="All")
        await pods.has_created(2)
        await each(list(pods.objects), kubelet.start)
        await jobs.all_are("Running", 1)
        for pod in ("probe-worker-0", "probe-master-0"):
            await kubelet.exit(pod)
        await jobs.all_are("Succeeded", 1)
        await run.settle()
        sample = jobs.objects["probe"]
    await stage.empty(namespace)
    return sample


async def foreign(stage: Stage, contenders: Sequence[Contender]) -> None:
    """Pods of other workloads."""
    url = path(stage.namespace(), "pods")
    idle = [await _at_rest(stage, contender) for contender in contenders]

    async def store(number: int) -> None:
        metadata = {"name": f"web-{number}", "labels": {"app": "web"}}
        await stage.client.write("POST", url, {"metadata": metadata, "spec": pod_spec("web")})

    await each(range(stage.size(10_000)), store)
    for contender, empty in zip(contenders, idle, strict=True):
        stage.record(contender, added=(await _at_rest(stage, contender)).memory - empty.memory)
