"""A run through five different faults, timed by the program's own clock."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from .faults import RAISE, SLEEP, evict, faulty_job, kill, last_checkpoint, stall, torchrun_rank_pid
from .jobs import Object, pod_specs
from .namespace import Job, Namespace
from .waiting import until

MASTER, WORKER = "in-place-master-0", "in-place-worker-0"
# A thirtieth of the defaults, which are 600 s for a stall and 1,800 s for a collective.
STALL_SECONDS, COLLECTIVE_SECONDS = 20, 60
# The job's steps take about a tenth of this.
LONGEST_STEP_SECONDS = 1


def mixed_job(namespace: Namespace) -> Object:
    body = faulty_job(namespace, steps=1_000_000)
    stall_policy = {"afterSeconds": STALL_SECONDS, "progressPattern": r"step +\d+", "action": "Restart"}
    body["spec"]["runPolicy"]["supervisor"]["stall"] = stall_policy
    for pod in pod_specs(body).values():
        pod["containers"][0]["command"].append(f"--patience={COLLECTIVE_SECONDS}")
    return body


@contextmanager
def step_times(job: Job) -> Iterator[list[float]]:
    """Meanwhile gathers the times at which the program writes its checkpoint, which it does in every step."""
    times, done = [until("the first step", lambda: last_checkpoint(job), 300)], threading.Event()

    def gather() -> None:
        while not done.wait(0.03):
            if (latest := last_checkpoint(job)) > times[-1]:
                times.append(latest)

    threading.Thread(target=gather, daemon=True).start()
    try:
        yield times
    finally:
        done.set()


def seconds_lost(times: list[float]) -> float:
    return sum(later - earlier for earlier, later in pairwise(times) if later - earlier > LONGEST_STEP_SECONDS)


def run_through_faults(job: Job, seconds_between: float) -> tuple[dict[str, float], float]:
    """Trains that long before, between and after the faults. Returns what each cost, and the run's length."""
    faults = {
        "A killed rank": lambda: os.kill(torchrun_rank_pid(job, 3), signal.SIGKILL),
        "An exception": lambda: os.kill(torchrun_rank_pid(job, 1), RAISE),
        "An evicted pod": lambda: evict(job, WORKER),
        "A rank that hangs": lambda: os.kill(torchrun_rank_pid(job, 2), SLEEP),
        "A killed container": lambda: kill(job, MASTER),
    }
    costs = {}
    with step_times(job) as times:
        for name, fault in faults.items():
            time.sleep(seconds_between)
            last, following = stall(job, fault)
            costs[name] = following - last
        time.sleep(seconds_between)
    return costs, times[-1] - times[0]
