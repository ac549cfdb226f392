"""Measures the operator beside JobSet's own controller, in one run: starting 1,000 pods, and what a killed rank costs.

It needs root, JOBSET_BINARY and JOBSET_SOURCE.
"""

import argparse
import json
import os
import signal
import statistics
import tempfile
import time
from pathlib import Path

from bench.meters import memory_mb
from harness import OPERATOR_IMAGE, Cluster, Namespace, Operator, OperatorPod, install, job_sets, until
from harness.faults import await_steps, program_pid, stall
from harness.job_sets import MANAGER, JobSet, job_set, role
from harness.mpi_over_ssh import PlaneWithBatchJobs
from harness.shell import say, step
from harness.trainer import JobSetController

OURS, THEIRS = "This operator", "JobSet's controller"
MANAGERS = {OURS: MANAGER, THEIRS: None}
GROUPS, SIZE = 10, 100
POLICY = {"failurePolicy": {"restartStrategy": "InPlace"}, "supervisor": {"preload": ["torch", "torch._dynamo"]}}


def start_pods(contender: str, programs: list[Path], overlay: Path) -> tuple[float, float]:
    """On a fresh control plane, on which both run. Returns the seconds until the last pod, and the peak memory."""
    with PlaneWithBatchJobs() as plane:
        theirs = JobSetController(plane, *programs)
        install(plane, overlay)
        with Operator(plane) as ours:
            namespace, names = Namespace(plane), set[str]()
            time.sleep(5)
            events = plane.api.lines(namespace.path("pods", watch="true"))
            began = time.monotonic()
            namespace.submit(job_set(role(groups=GROUPS, size=SIZE), managedBy=MANAGERS[contender]))
            while len(names) < GROUPS * SIZE:
                if event := next(events, None):
                    names.add(event.partition('"name":"')[2].partition('"')[0])
                else:
                    # The API server has ended the watch. A new one begins with all the pods so far.
                    assert time.monotonic() - began < 300, f"only {len(names)} pods were made"
                    events = plane.api.lines(namespace.path("pods", watch="true"))
            seconds = time.monotonic() - began
            time.sleep(3)
            return seconds, memory_mb((ours if contender == OURS else theirs).process.pid, peak=True)


def kill_a_rank(cluster: Cluster, contender: str) -> float:
    """Returns the seconds from the last step before it to the next."""
    namespace = Namespace(cluster)
    body = job_sets.example(namespace, "--steps=1000000", "--pause=0.1")
    body["metadata"]["annotations"] = {"training.kubeflow.org/run-policy": json.dumps(POLICY)}
    if contender == THEIRS:
        # As JobSet's own examples restart training. Its initializer runs again.
        body["spec"].update(managedBy=None, failurePolicy={"maxRestarts": 6})
        body["spec"]["replicatedJobs"][1]["template"]["spec"]["backoffLimit"] = 0
        job_sets.role_pods(body)["prepare"]["containers"][0]["command"].insert(1, "-p")
    job = JobSet.create(namespace, body)
    await_steps(job, 5)
    (pod,) = (name for name, it in job.pods().items() if it["spec"]["hostname"] == "train-node-0-1")
    rank = program_pid(job, pod, "LOCAL_RANK=0")
    last, following = stall(job, lambda: os.kill(rank, signal.SIGKILL))
    job.delete()
    until("the pods have gone", lambda: not job.pods(), 90)
    return following - last


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="the table gives medians over this many")
    runs, programs = parser.parse_args().runs, [Path(os.environ[it]) for it in ("JOBSET_BINARY", "JOBSET_SOURCE")]
    figures = {name: {"start": list[float](), "memory": [], "stall": []} for name in MANAGERS}
    with tempfile.TemporaryDirectory() as folder:
        overlay = job_sets.overlay(Path(folder))
        for name in [*MANAGERS] * runs:
            with step(f"starting {GROUPS * SIZE} pods: {name}"):
                seconds, memory = start_pods(name, programs, overlay)
            figures[name]["start"].append(seconds)
            figures[name]["memory"].append(memory)
        with Cluster(nodes=2) as cluster:
            JobSetController(cluster, *programs)
            OperatorPod(cluster, overlay=overlay).deploy(f"--agent-image={OPERATOR_IMAGE}")
            for name in [*MANAGERS] * runs:
                with step(f"killing a rank: {name}"):
                    figures[name]["stall"].append(kill_a_rank(cluster, name))
    say(str(figures))
    print(f"| | {OURS} | {THEIRS} | Ratio |\n| --- | --: | --: | --: |")
    for key, title, unit in [
        ("start", "Starting 1,000 pods", "s"),
        ("memory", "Peak memory", "MB"),
        ("stall", "A killed rank costs", "s"),
    ]:
        own, other = (statistics.median(figures[name][key]) for name in MANAGERS)
        print(f"| {title} | {own:.2f} {unit} | {other:.2f} {unit} | {own / other:.2f} |")


if __name__ == "__main__":
    main()
