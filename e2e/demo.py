"""Trains examples/pytorch/ddp.yaml on a throwaway cluster of two nodes, with the operator as a pod."""

import os
import sys

from harness import OPERATOR_IMAGE, Cluster, Namespace, OperatorPod, until
from harness.frameworks import PYTORCH, example
from harness.shell import say, step


def show(namespace: Namespace, *arguments: str) -> None:
    print(f"\n$ kubectl {' '.join(arguments)}\n{namespace.kubectl(*arguments)}", end="", flush=True)


def train(namespace: Namespace) -> None:
    with step("submitting examples/pytorch/ddp.yaml"):
        job = namespace.submit(example(namespace, "pytorch/ddp", PYTORCH))
        job.await_pods(2)
        until("both pods start", lambda: all(pod["status"]["phase"] != "Pending" for pod in job.pods().values()), 300)
    show(namespace, "get", "pods", "--output", "wide")

    print("\n$ kubectl logs --follow ddp-master-0", flush=True)
    for line in namespace.api.lines(namespace.path("pods", "ddp-master-0/log", follow="true")):
        print(line, flush=True)
    job.await_condition("Succeeded", 120)
    show(namespace, "get", "pytorchjobs")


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


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        say("\nInterrupted. The cluster is gone.")
        sys.exit(130)
