"""Measures what faults cost real training on two nodes. The part `kept` is the share of the wall time that a Trainer
script spends on steps that are kept. The part `restart` is how long a lost rank stalls examples/pytorch/in-place.yaml,
and `nodes` how long a lost node does.

With UPSTREAM_BINARY and UPSTREAM_MANIFESTS set, the Go operator runs the same job with `restartPolicy: OnFailure`,
which is the nearest it has.
"""

import argparse
import os
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from bench import kept_work, lost_node, many_nodes, working_loop
from bench.meters import cpu_seconds, memory_mb
from harness import (
    OPERATOR_IMAGE,
    ROOT,
    Cluster,
    Namespace,
    Object,
    OperatorPod,
    free_port,
    images,
    replica_specs,
    until,
)
from harness.faults import await_steps, evict, last_checkpoint, resilient_job, stall, torchrun_rank_pid
from harness.frameworks import PYTORCH
from harness.shell import say, step

PRELOADED, IN_PLACE, RECREATE, UPSTREAM = "In place, preloaded", "In place", "Recreate", "Upstream"
WORKER = "in-place-worker-0"
MEASURES = {
    "stall": ("**From the last step to the next**", "s"),
    "decision": ("Until the restart is stored", "s"),
    "pods": ("From there until every pod may start its program", "s"),
    "program": ("From there until the first step", "s"),
    "first": ("From submitting the job to its first step", "s"),
    "memory": ("The supervisor's memory", "MB"),
    "cpu": ("The supervisor's share of a core", "%"),
}
HEALTHY_SECONDS = 5
SECONDS_WITHOUT_FAULTS = 180
WAIT_IMAGE = "e2e.test/wait:1"
# The Go operator's wait trusts nslookup's exit code, which today's busybox sets if any search domain misses.
NSLOOKUP = b'#!/bin/sh\nbusybox nslookup "$1" | grep -q ^Name:\n'


def job_for(contender: str, body: Object) -> Object:
    policy = body["spec"]["runPolicy"]
    if contender != PRELOADED:
        del policy["supervisor"]
    if contender == RECREATE:
        policy["failurePolicy"].update(restartStrategy="Recreate", restartScope="Job")
    if contender == UPSTREAM:
        del body["spec"]["runPolicy"]
        for spec in replica_specs(body).values():
            spec["restartPolicy"] = "OnFailure"
    return body


def note_phases(changes: Iterator[Object], times: dict[str, float]) -> None:
    """When the restart is stored, and when the job's status first shows that every pod runs or may run it."""
    for change in changes:
        status = change["object"].get("status") or {}
        if status.get("attempt"):
            times.setdefault("decided", time.time())
            in_place = status["tracking"].get("inPlace")
            if in_place["step"] == "Training" if in_place else status["ready"] == "2/2":
                times.setdefault("started", time.time())


def measure(cluster: Cluster, contender: str, fault: str) -> dict[str, float]:
    namespace = Namespace(cluster)
    body = job_for(contender, resilient_job(namespace, steps=1_000_000, pause=0.1, name="in-place"))
    times = dict[str, float]()
    changes = namespace.api.watch(namespace.path("pytorchjobs"))
    threading.Thread(target=note_phases, args=[changes, times], daemon=True).start()
    submitted = time.time()
    job = namespace.submit(body)
    figures = {"first": until("the first step", lambda: last_checkpoint(job), 300) - submitted}
    await_steps(job, 5)
    first_process = cluster.container_pid(namespace.name, WORKER)
    cpu_before = cpu_seconds(first_process)
    time.sleep(HEALTHY_SECONDS)
    if contender in (PRELOADED, IN_PLACE):
        figures["cpu"] = (cpu_seconds(first_process) - cpu_before) / HEALTHY_SECONDS * 100
        figures["memory"] = memory_mb(first_process, peak=True)

    rank = torchrun_rank_pid(job, 3)
    faults = {"kill": lambda: os.kill(rank, signal.SIGKILL), "evict": lambda: evict(job, WORKER)}
    last_step, next_step = stall(job, faults[fault])
    figures["stall"] = next_step - last_step
    if contender != UPSTREAM:
        until("the job runs again", lambda: "started" in times)
        decided, started = times["decided"], times["started"]
        figures.update(decision=decided - last_step, pods=started - decided, program=next_step - started)
    job.delete()
    until("the pods have gone", lambda: not job.pods(), 90)
    return figures


def print_table(columns: dict[str, dict[str, str]]) -> None:
    print(f"| | {' | '.join(columns)} |\n| --- |{' --: |' * len(columns)}")
    for title in next(iter(columns.values()), {}):
        print(f"| {title} | {' | '.join(column[title] for column in columns.values())} |")
    print()


def own_cold_start() -> float:
    """From starting two torchruns of two ranks on this machine, with no cluster around them, to the first step."""
    prefix, port = PYTORCH.install(), free_port()
    env = {"PATH": f"{prefix}/bin:/bin", "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        checkpoint, began = Path(folder) / "latest", time.time()
        launcher = ["torchrun", "--nnodes=2", "--nproc-per-node=2", f"--master-port={port}"]
        program = [str(ROOT / "examples/pytorch/train.py"), "--steps=1", f"--checkpoint={checkpoint}"]
        nodes = [
            subprocess.Popen([*launcher, f"--node-rank={node}", *program], env=env, stdout=subprocess.DEVNULL)
            for node in range(2)
        ]
        if any(node.wait(300) for node in nodes):
            raise RuntimeError("the example failed outside the cluster")
        return checkpoint.stat().st_mtime - began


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


def measure_kept_work(options: argparse.Namespace, chosen: list[str]) -> None:
    faults, columns = kept_work.plan_faults(options.faults, options.seed), dict[str, dict[str, str]]()
    for name in (it for it in (kept_work.SNAPSHOTS, kept_work.OWN_CHECKPOINTS, UPSTREAM) if it in chosen):
        with Cluster(nodes=2) as cluster:
            (deploy_upstream if name == UPSTREAM else deploy_ours)(cluster)
            if name == kept_work.SNAPSHOTS:
                with step("measuring snapshots without faults"):
                    print_table({"By default": kept_work.without_faults(cluster, SECONDS_WITHOUT_FAULTS)})
            with step(f"running through {len(faults)} faults: {name}"):
                columns[name] = kept_work.through_faults(cluster, name, faults)
            say(f"    {columns[name]}")
    print_table(columns)


def measure_restarts(options: argparse.Namespace, chosen: list[str]) -> None:
    runs, cold_starts = defaultdict[str, list[dict[str, float]]](list), []
    for deploy, names in ((deploy_ours, [PRELOADED, IN_PLACE, RECREATE]), (deploy_upstream, [UPSTREAM])):
        contenders = [name for name in names if name in chosen]
        if not contenders:
            continue
        with Cluster(nodes=2) as cluster:
            deploy(cluster)
            for _ in range(options.runs):
                cold_starts += [own_cold_start()] if IN_PLACE in contenders else []
                for name in contenders:
                    with step(f"measuring: {name}"):
                        runs[name].append(measure(cluster, name, options.fault))
                    say(f"    {runs[name][-1]['stall']:.2f} s")

    def cell(name: str, key: str, unit: str) -> str:
        figures = [run[key] for run in runs[name] if key in run]
        return f"{statistics.median(figures):.{2 if unit == 's' else 1}f} {unit}" if figures else ""

    print_table({name: {title: cell(name, key, unit) for key, (title, unit) in MEASURES.items()} for name in runs})
    if cold_starts:
        print(f"The program's own cold start takes {statistics.median(cold_starts):.2f} s.")


def measure_nodes(_options: argparse.Namespace, _chosen: list[str]) -> None:
    with Cluster(nodes=3) as cluster, step("losing a node, twice"):
        operator = OperatorPod(cluster)
        operator.pod_spec["nodeSelector"] = {"kubernetes.io/hostname": "node1"}
        operator.deploy(f"--agent-image={OPERATOR_IMAGE}")
        print_table({name: lost_node.measure(cluster, name) for name in (lost_node.WITH_SPARE, lost_node.FREE_NODE)})
    with step(f"watching {many_nodes.NODES} nodes"):
        print_table({f"{many_nodes.NODES} nodes": many_nodes.measure()})


def measure_loop(_options: argparse.Namespace, _chosen: list[str]) -> None:
    with Cluster(nodes=2) as cluster, step("killing a rank of a submitted job, and updating it"):
        deploy_ours(cluster)
        print_table(working_loop.measure(cluster))


def main() -> None:
    everyone = [kept_work.SNAPSHOTS, kept_work.OWN_CHECKPOINTS, PRELOADED, IN_PLACE, RECREATE, UPSTREAM]
    parts = {"kept": measure_kept_work, "restart": measure_restarts, "nodes": measure_nodes, "loop": measure_loop}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, help="by default all")
    parser.add_argument("--only", action="append", choices=everyone)
    parser.add_argument("--faults", type=int, default=4, help="for kept: each adds three minutes to the run")
    parser.add_argument("--seed", type=int, default=1, help="for kept: it chooses the faults' times, kinds and pods")
    parser.add_argument("--runs", type=int, default=5, help="for restart: the table gives medians over this many jobs")
    parser.add_argument(
        "--fault", choices=["kill", "evict"], default="kill", help="for restart: kill -9 for a rank, or an eviction"
    )
    options = parser.parse_args()
    chosen = options.only or everyone
    if UPSTREAM in chosen and not (os.environ.get("UPSTREAM_BINARY") and os.environ.get("UPSTREAM_MANIFESTS")):
        say("UPSTREAM WAS NOT MEASURED: set UPSTREAM_BINARY and UPSTREAM_MANIFESTS")
        chosen.remove(UPSTREAM)
    for name in [options.part] if options.part else parts:
        parts[name](options, chosen)


if __name__ == "__main__":
    main()
