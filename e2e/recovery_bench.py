"""Measures how long three faults in a row stall a checkpointing PyTorch job on two nodes.

Our operator restarts the job as a whole. With UPSTREAM_BINARY and UPSTREAM_MANIFESTS set, the Go operator runs
the same job with `restartPolicy: OnFailure`, which is the nearest it has.
"""

import argparse
import itertools
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import OPERATOR_IMAGE, Cluster, Job, Namespace, Object, OperatorPod, images, replica_specs, until
from harness.faults import WORKER, await_steps, kill, last_checkpoint, resilient_job
from harness.shell import say, step

FAULTS: list[tuple[str, Callable[[Job], object]]] = [
    ("kill -9", lambda job: kill(job, WORKER)),
    ("deleted pod", lambda job: job.namespace.delete("pods", WORKER)),
    ("kill -9", lambda job: kill(job, WORKER)),
]
# A step takes a tenth of this, so a longer silence is a stall.
SILENCE_SECONDS = 1.0
WAIT_IMAGE = "e2e.test/wait:1"
# The Go operator's wait trusts nslookup's exit code, which today's busybox sets if any search domain misses.
NSLOOKUP = b'#!/bin/sh\nbusybox nslookup "$1" | grep -q ^Name:\n'


def stall(job: Job, fault: Callable[[Job], object]) -> float:
    """Seconds from the last step before the fault took effect to the first step after it."""
    checkpoints = [last_checkpoint(job)]
    fault(job)

    def resumed() -> float | None:
        checkpoints.append(last_checkpoint(job))
        silence = checkpoints[-1] - checkpoints[-2]
        return silence if silence > SILENCE_SECONDS else None

    return until("training resumes", resumed, 900)


def record(events: Iterator[Object], into: list[tuple[str, float]]) -> None:
    for event in events:
        if event["type"] in ("ADDED", "DELETED"):
            into.append((event["type"], time.monotonic()))


def measure(cluster: Cluster, whole_job: bool, healthy_seconds: float) -> tuple[list[float], list[float]]:
    """The three stalls, and each gap from the last old pod's removal to the first new pod's creation."""
    namespace = Namespace(cluster)
    body = resilient_job(namespace, steps=1_000_000, pause=0.1)
    if not whole_job:
        del body["spec"]["runPolicy"]
        for spec in replica_specs(body).values():
            spec["restartPolicy"] = "OnFailure"
    events: list[tuple[str, float]] = []
    threading.Thread(target=record, args=[namespace.api.watch(namespace.path("pods")), events], daemon=True).start()
    job = namespace.submit(body)
    stalls = []
    for name, fault in FAULTS:
        await_steps(job, 10)
        time.sleep(healthy_seconds)
        with step(f"recovering from: {name}"):
            stalls.append(stall(job, fault))
    pairs = itertools.pairwise(list(events))
    gaps = [added - deleted for (old, deleted), (new, added) in pairs if (old, new) == ("DELETED", "ADDED")]
    namespace.close()
    return stalls, gaps


def deploy_upstream(cluster: Cluster) -> None:
    # Busybox's own shell would prefer its built-in nslookup.
    bash = images.system_program("bash")
    programs: dict[str, Path | bytes] = {"/usr/local/bin/nslookup": NSLOOKUP, "/usr/local/bin/sh": bash}
    cluster.load(images.busybox().plus({**programs, **images.libraries(bash)}), WAIT_IMAGE)
    overlay = Path(os.environ["UPSTREAM_MANIFESTS"]) / "overlays/standalone"
    operator = OperatorPod(cluster, Path(os.environ["UPSTREAM_BINARY"]), overlay)
    operator.pod_spec["securityContext"] = {"runAsUser": 0}
    operator.deploy(f"--pytorch-init-container-image={WAIT_IMAGE}")


def deploy_ours(cluster: Cluster) -> None:
    OperatorPod(cluster).deploy(f"--agent-image={OPERATOR_IMAGE}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="the table gives medians over this many jobs")
    parser.add_argument("--healthy-seconds", type=float, default=10, help="training time before each fault")
    parser.add_argument("--only", choices=["ours", "upstream"])
    options = parser.parse_args()
    operators = {"ours": deploy_ours, "upstream": deploy_upstream}
    if not (os.environ.get("UPSTREAM_BINARY") and os.environ.get("UPSTREAM_MANIFESTS")):
        say("UPSTREAM WAS NOT MEASURED: set UPSTREAM_BINARY and UPSTREAM_MANIFESTS")
        del operators["upstream"]

    table = [["Operator", *(name for name, _ in FAULTS), "Total", "Longest gap between pods"]]
    table.append(["---"] * len(table[0]))
    for name, deploy in operators.items():
        if options.only not in (None, name):
            continue
        with Cluster(nodes=2) as cluster:
            deploy(cluster)
            runs = [measure(cluster, name == "ours", options.healthy_seconds) for _ in range(options.runs)]
        columns = zip(*([*stalls, sum(stalls)] for stalls, _ in runs), strict=True)
        longest_gap = max(gap for _, gaps in runs for gap in gaps)
        table.append([name, *(f"{statistics.median(each):.1f} s" for each in columns), f"{longest_gap * 1000:.0f} ms"])
    for row in table:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
