"""Measures a restart in place of one large job, with stand-ins for its supervisors, on a real API server."""

import argparse
import asyncio
import resource
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from bench.meters import cpu_seconds, memory_mb, operator_writes
from bench.stage import Plane
from harness import Job, Namespace, Object, Operator, free_port, install, job, until
from harness.shell import step
from harness.supervisors import IN_PLACE, StandIn, operator_flags, pod_token, trusting

FAILURE = {"cause": "Signal", "rank": 0, "exitCode": 137}
SYMPTOM = {"cause": "LostPeer", "rank": 1, "exitCode": 1, "exception": "a line of a traceback\n" * 90}
STEPPED = {"evidence": "Steps"}
REQUESTS_AT_ONCE = 8
# After this long without a failure, the operator restarts a job with no delay.
RAN_WELL_SECONDS = 62
PULSE_SECONDS = 5


def writes(plane: Plane) -> float:
    async def count() -> float:
        client = plane.client()
        try:
            return await operator_writes(client)
        finally:
            client.close()

    return asyncio.run(count())


def connect(owl: Job, port: int, tokens: list[str]) -> list[StandIn]:
    tls = trusting(owl.namespace.get("pods", "owl-worker-0"))

    def one(token: str) -> StandIn:
        supervisor = StandIn(port, tls, {"token": token, "kind": owl.kind, "job": owl.name})
        supervisor.report(0, 0, "Running")
        supervisor.await_order(0, "Run")
        return supervisor

    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(one, tokens))


def restart(supervisors: list[StandIn], attempt: int) -> float:
    """Seconds from one supervisor's report of a failure until the last is told to start."""
    began, culprit = time.monotonic(), supervisors[0]
    culprit.report(attempt, attempt, "Running", FAILURE, pulse=STEPPED)
    for supervisor in supervisors:
        supervisor.await_order(attempt + 1, "Prepare")
        # A real one answers at once, and again when its processes have gone.
        failure = FAILURE if supervisor is culprit else SYMPTOM
        for phase in ("Running", "Stopped"):
            supervisor.report(attempt, attempt + 1, phase, failure, pulse=STEPPED)
    for supervisor in supervisors:
        supervisor.await_order(attempt + 1, "Run")
        supervisor.report(attempt + 1, attempt + 1, "Running")
    return time.monotonic() - began


def pulse(pod: int, step: int, attempt: int) -> Object:
    """That of a pod with eight healthy ranks, whose steps take a second."""
    phases = [100, 90_000, 2_000, 5_000, 300_000, 550_000 + pod, 50_000, 0]
    window = {"steps": 20, "medianMicros": sum(phases), "phases": phases}
    timing = {"recent": window, "longer": window | {"steps": 200}, "atFirst": phases, "noise": [3_000] * 6}
    steps = {"run": attempt, "count": step, "done": step, "microsPerStep": 10**6, "firstAgeMillis": 1000 * step}
    return {"evidence": "Steps", "steps": steps, "timings": [timing | {"rank": 8 * pod + it} for it in range(8)]}


def train(supervisors: list[StandIn], attempt: int) -> None:
    began = time.monotonic()
    for second in range(PULSE_SECONDS, RAN_WELL_SECONDS, PULSE_SECONDS):
        for pod, supervisor in enumerate(supervisors):
            supervisor.report(attempt, attempt, "Running", pulse=pulse(pod, second, attempt))
            time.sleep(max(0, began + second - PULSE_SECONDS * (1 - pod / len(supervisors)) - time.monotonic()))
    time.sleep(max(0, began + RAN_WELL_SECONDS - time.monotonic()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pods", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=5, help="the table gives medians over this many restarts")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    port = free_port()
    with Plane() as plane:
        install(plane)
        with Operator(plane, *operator_flags(port)) as operator:
            namespace, pid = Namespace(plane), operator.process.pid
            until("the operator listens", lambda: "listening for supervisors" in operator.log())
            run = {**IN_PLACE, "serviceMode": "Shared", "backoffLimit": options.runs}
            run["failurePolicy"] = run["failurePolicy"] | {"avoidNodes": "Never"}
            owl = namespace.submit(job("JAXJob", {"Worker": options.pods}, run=run, container={"command": ["train"]}))
            names = [f"owl-worker-{index}" for index in range(options.pods)]
            with step(f"starting {options.pods} pods"), ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
                until(
                    "the pods exist",
                    lambda: owl.status().get("tracking", {}).get("created") == {"Worker": f"0-{options.pods - 1}"},
                    600,
                )
                list(pool.map(namespace.kubelet.run, names))
                tokens = list(pool.map(lambda name: pod_token(namespace, name), names))
                until("the pods run", lambda: owl.status()["ready"] == f"{options.pods}/{options.pods}", 120)
            memory_before, began = memory_mb(pid), time.monotonic()
            with step("connecting"):
                supervisors = connect(owl, port, tokens)
            connecting = time.monotonic() - began

            seconds, written, idle, passes = [], [], [], []
            for attempt in range(options.runs):
                with step(f"restart {attempt + 1}"):
                    cpu_before, passes_before = cpu_seconds(pid), operator.metric("workqueue_adds_total")
                    train(supervisors, attempt)
                    passes.append(operator.metric("workqueue_adds_total") - passes_before)
                    idle.append((cpu_seconds(pid) - cpu_before) / RAN_WELL_SECONDS)
                    writes_before = writes(plane)
                    seconds.append(restart(supervisors, attempt))
                    owl.await_condition("Running")
                    written.append(writes(plane) - writes_before)
            rows = {
                'From the report to the last "start"': f"{statistics.median(seconds):.2f} s",
                "API writes for that, Events included": f"{statistics.median(written):.0f}",
                "Until all have connected": f"{connecting:.1f} s",
                "The operator's memory before they connect": f"{memory_before:.0f} MB",
                "At its peak": f"{memory_mb(pid, peak=True):.0f} MB",
                "Its share of a core while they train": f"{statistics.median(idle):.1%}",
                "Its passes in that minute, those for the first step included": f"{statistics.median(passes):.0f}",
            }
    print(f"| {options.pods:,} supervisors | |\n| --- | --: |")
    for title, figure in rows.items():
        print(f"| {title} | {figure} |")


if __name__ == "__main__":
    main()
