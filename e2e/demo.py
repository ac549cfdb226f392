"""Trains examples/pytorch/in-place.yaml on two throwaway nodes, kills a rank, and offers the web page."""

import os
import signal
import sys

from harness import OPERATOR_IMAGE, Cluster, Namespace, OperatorPod, until
from harness.faults import await_steps, resilient_job, stall, torchrun_rank_pid
from harness.frameworks import PYTORCH
from harness.installs import cli
from harness.shell import say, step
from harness.web_page import PageServer


def show(namespace: Namespace, *arguments: str) -> None:
    print(f"\n$ kubectl {' '.join(arguments)}\n{namespace.kubectl(*arguments)}", end="", flush=True)


def show_train(namespace: Namespace, *arguments: str) -> None:
    output = cli(namespace.cluster, *arguments, "--namespace", namespace.name).stdout
    print(f"\n$ kubectl train {' '.join(arguments)}\n{output}", end="", flush=True)


def train(namespace: Namespace) -> None:
    with step("submitting examples/pytorch/in-place.yaml"):
        job = namespace.submit(resilient_job(namespace, steps=120, pause=0.1, name="in-place"))
        await_steps(job, 45)
    show(namespace, "get", "pods", "--output", "wide")

    rank = torchrun_rank_pid(job, 3)
    print(f"\n$ kill -9 {rank}    # rank 3", flush=True)
    last_step, next_step = stall(job, lambda: os.kill(rank, signal.SIGKILL))
    job.await_condition("Succeeded", 120)
    until("both pods end", lambda: all(pod["status"]["phase"] == "Succeeded" for pod in job.pods().values()))
    show_train(namespace, "logs", job.name, "--replica", "master", "--attempt", "1")
    show_train(namespace, "status", job.name)
    print(f"\nTraining went on in the same pods, and lost {next_step - last_step:.1f} s.")


def offer_page(namespace: Namespace) -> None:
    cluster = namespace.cluster
    with PageServer(cluster.write_kubeconfig(cluster.admin_token, namespace.name)) as server:
        print(f"\n$ kubectl train ui\n{server.address(f'/jobs/{namespace.name}/pytorchjob/in-place')}", flush=True)
        if sys.stdin.isatty():
            input("Open that address to see where the job's time went. Enter removes the cluster. ")
        else:
            print("In a terminal, the page and the cluster stay until you press Enter.")


def main() -> None:
    if os.geteuid() != 0:
        sys.exit('The demo runs real kubelets, which need root. Try: sudo -E env PATH="$PATH" make demo')
    PYTORCH.install()
    with Cluster(nodes=2) as cluster:
        OperatorPod(cluster).deploy(f"--agent-image={OPERATOR_IMAGE}")
        namespace = Namespace(cluster, "demo")
        try:
            train(namespace)
        except AssertionError as error:
            sys.exit(f"{error}\n{namespace.describe()}")
        offer_page(namespace)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        say("\nInterrupted. The cluster is gone.")
        sys.exit(130)
