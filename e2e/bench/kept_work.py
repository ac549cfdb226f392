"""The share of the wall time in steps that are kept, while faults strike examples/transformers at random times."""

import os
import random
import shutil
import signal
import statistics
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from harness import Cluster, Job, Namespace, replica_specs, until
from harness.faults import PROGRAMS, evict, program_pid
from harness.frameworks import claimed_folder, fine_tuning_job
from harness.jobs import pod_specs
from harness.ledger import Ledger
from harness.shell import say

from .meters import memory_mb

SNAPSHOTS, OWN_CHECKPOINTS, UPSTREAM = "With snapshots", "Without snapshots", "Upstream"
SECONDS_PER_FAULT = 180
# No fault comes this close to the start or the end of its share of the run.
MARGIN_SECONDS = 20
# As in the example itself.
SAVE_EVERY = 200
PRELOAD = ["torch", "torch._dynamo", "transformers.trainer", "transformers.models.gpt2.modeling_gpt2"]
PODS = ["fine-tune-master-0", "fine-tune-worker-0"]


@dataclass
class Fault:
    second: float
    is_eviction: bool
    pod: str


def plan_faults(count: int, seed: int) -> list[Fault]:
    """Half are crashes, and half are evictions."""
    chance = random.Random(seed)
    kinds = chance.sample([number % 2 == 1 for number in range(count)], count)
    seconds = [
        SECONDS_PER_FAULT * it + chance.uniform(MARGIN_SECONDS, SECONDS_PER_FAULT - MARGIN_SECONDS)
        for it in range(count)
    ]
    return [Fault(second, kind, chance.choice(PODS)) for second, kind in zip(seconds, kinds, strict=True)]


def start(cluster: Cluster, contender: str, save_every: int) -> tuple[Job, Ledger]:
    namespace = Namespace(cluster)
    body = fine_tuning_job(namespace, steps=1_000_000)
    wrapper = {"with_ledger.py": (PROGRAMS / "with_ledger.py").read_text()}
    namespace.patch("configmaps", "transformers-code", {"data": wrapper})
    for pod in pod_specs(body).values():
        main = pod["containers"][0]
        main["command"] = [
            "torchrun",
            "/code/with_ledger.py",
            "/code/fine_tune.py",
            "--steps=1000000",
            "--output=/output",
        ]
        main["env"].append({"name": "SAVE_EVERY", "value": str(save_every)})
    supervisor = body["spec"]["runPolicy"]["supervisor"]
    supervisor["preload"] = PRELOAD
    if contender == OWN_CHECKPOINTS:
        del supervisor["snapshots"]
    if contender == UPSTREAM:
        del body["spec"]["runPolicy"]
        for spec in replica_specs(body).values():
            spec["restartPolicy"] = "OnFailure"
    job, ledger = namespace.submit(body), Ledger(claimed_folder(namespace, "fine-tune"))
    ledger.await_step(1, 400)
    return job, ledger


def finish(job: Job, folder: Path) -> None:
    job.delete()
    until("the pods have gone", lambda: not job.pods(), 200)
    shutil.rmtree(folder)


def step_seconds(ledger: Ledger) -> tuple[list[float], list[float]]:
    """Of the steps that no snapshot touched, and of those that one did."""
    saved, quiet, touched = {it["step"] for it in ledger.entries("saved")}, list[float](), list[float]()
    for earlier, later in pairwise(ledger.entries("step")):
        if earlier["process"] == later["process"] and earlier["step"] not in saved:
            (touched if earlier["isWriting"] or later["isWriting"] else quiet).append(later["time"] - earlier["time"])
    return quiet, touched


def through_faults(cluster: Cluster, contender: str, faults: list[Fault]) -> dict[str, str]:
    job, ledger = start(cluster, contender, SAVE_EVERY)
    began, length = ledger.entries("step")[0]["time"], SECONDS_PER_FAULT * len(faults)
    for fault in faults:
        time.sleep(max(0, began + fault.second - time.time()))
        last = ledger.entries("step")[-1]
        if fault.is_eviction:
            evict(job, fault.pod)
        else:
            os.kill(program_pid(job, fault.pod, "LOCAL_RANK=0"), signal.SIGKILL)
        until("it trains again", lambda: ledger.entries("step")[-1]["process"] != last["process"], 600)  # noqa: B023
        steps = ledger.entries("step")
        resumed = next(it for it in steps if it["process"] == steps[-1]["process"])
        say(f"    {fault}: from step {last['step']} to {resumed['step']} in {resumed['time'] - last['time']:.1f} s")
    time.sleep(max(0, began + length - time.time()))

    steps, pace = ledger.entries("step"), statistics.mean(step_seconds(ledger)[0])
    in_time = [kept for it, (_, kept) in zip(steps, ledger.timed_steps(), strict=False) if it["time"] <= began + length]
    kept_seconds, spent = (sum(in_time) - 1) * pace, job.status().get("timeSpent")
    figures = {
        "**Share of the wall time in steps that were kept**": f"{kept_seconds / length:.0%}",
        "Time lost": f"{length - kept_seconds:.0f} s",
        "Steps that were repeated": f"{ledger.repeats()[0]}",
        "A step takes": f"{pace:.2f} s",
        "`status` has as repeated": f"{job.status()['steps']['repeated']}" if spent else "",
        "`status` has as lost or saving": "",
    }
    if spent:
        parts = ("stalledSeconds", "recoveringSeconds", "repeatedSeconds", "savingSeconds")
        figures["`status` has as lost or saving"] = f"{sum(spent.get(part, 0) for part in parts)} s"
    finish(job, ledger.folder)
    return figures


def without_faults(cluster: Cluster, seconds: float) -> dict[str, str]:
    """What snapshots cost under their default budget."""
    job, ledger = start(cluster, SNAPSHOTS, save_every=10**9)
    rank, folder, seen = program_pid(job, PODS[0], "LOCAL_RANK=0"), ledger.folder / "training-snapshots", set[Path]()
    ledger.await_step(3)
    began, memory = time.monotonic(), list[float]()
    while time.monotonic() < began + seconds:
        time.sleep(0.2)
        if new := set(folder.glob("*/*/*/snapshot.json")) - seen:
            seen |= new
            state = sum(file.stat().st_size for file in new.pop().parent.iterdir())
            memory.append(memory_mb(rank, peak=True))
    status = Path(f"/proc/{rank}/status").read_text()
    copy = int(status.partition("RssShmem:")[2].split()[0]) / 1024
    run, (quiet, touched) = job.status()["tracking"]["stepRun"], step_seconds(ledger)
    pace = statistics.mean(quiet)
    finish(job, ledger.folder)
    return {
        "The state": f"{state / 2**20:.0f} MB",
        "Snapshots taken": f"{len(seen)}",
        "Share of the training time that they block": f"{run['savingMillis'] / 1000 / (run['count'] * pace):.2%}",
        "A step during a write takes longer by": f"{statistics.mean(touched) / pace - 1:.0%}",
        "All steps together take longer by": f"{statistics.mean(quiet + touched) / pace - 1:.1%}",
        "A rank's memory for its copy": f"{copy:.0f} MB",
        "A rank's peak memory after the first snapshot and the last": f"{memory[0]:.0f} and {memory[-1]:.0f} MB",
    }
