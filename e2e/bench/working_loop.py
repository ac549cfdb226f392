"""What a killed rank and an update cost the tutorial's job, with nothing but `submit`'s defaults."""

import os
import re
import signal
import tempfile
import time
from pathlib import Path

from harness import ROOT, Cluster, Job, Namespace, Object, until
from harness.faults import program_pid
from harness.frameworks import TRANSFORMERS, add_claim, mount_model, runtime
from harness.injector import injecting
from harness.researcher import Researcher

IMAGE = "research/transformers:1"
# The script gets one more line after its imports. What follows that line loads its state.
FIRST_OWN_LINE = 'MODEL = "'
STAMP = "import time; print(f'imported at {time.time()};', flush=True)\n"
STEPS_TO_SETTLE = 20


def measure(cluster: Cluster) -> dict[str, dict[str, str]]:
    def with_transformers(pod: Object) -> None:
        TRANSFORMERS.mount(pod["spec"])
        mount_model(pod["spec"])

    cluster.load(runtime(), IMAGE)
    namespace = Namespace(cluster)
    add_claim(namespace)
    with_transformers({"spec": {"containers": []}})
    owl, pods = Job(namespace, "PyTorchJob", "owl"), ("owl-worker-0", "owl-worker-1")

    def stamps(pod: str) -> list[float]:
        return [float(it) for it in re.findall(r"imported at ([\d.]+);", namespace.logs(pod))]

    def await_steps(count: int) -> None:
        until("it trains", lambda: namespace.logs(pods[0]).rpartition("imported at")[2].count("'loss'") >= count, 400)

    def cost(began: float, attempt: int) -> dict[str, str]:
        until("the attempt has begun", lambda: owl.status()["attempt"] == attempt, 120)
        stored = time.time()
        until("the ranks have their modules", lambda: all(len(stamps(it)) > attempt for it in pods), 120)
        await_steps(1)
        return {
            "Until the new attempt is stored": f"{stored - began:.2f} s",
            "**Until every rank is past its imports**": f"{max(stamps(it)[attempt] for it in pods) - began:.2f} s",
            "Until the next step has ended": f"{time.time() - began:.1f} s",
        }

    with tempfile.TemporaryDirectory() as home, injecting(namespace, with_transformers):
        ada = Researcher(namespace, Path(home))
        script = (ROOT / "examples/transformers/fine_tune.py").read_text()
        ada.write({"fine_tune.py": (script := script.replace(FIRST_OWN_LINE, STAMP + FIRST_OWN_LINE))})
        began = time.time()
        flags = f"--image {IMAGE} --name owl --nodes 2 --checkpoints models"
        ada.types(f"kubectl train submit -d {flags} fine_tune.py --output /checkpoints").check_returncode()
        owl.await_condition("Running", 120)
        columns = {"The first start": cost(began, 0)}

        await_steps(STEPS_TO_SETTLE)
        rank, began = program_pid(owl, pods[1], "LOCAL_RANK=0"), time.time()
        os.kill(rank, signal.SIGKILL)
        columns["A killed rank"] = cost(began, 1)

        await_steps(3)
        ada.write({"fine_tune.py": f"{script}print('done')\n"})
        began = time.time()
        ada.types("kubectl train update owl --detach").check_returncode()
        columns["An update"] = cost(began, 2)
        print(*re.findall(r"training-supervisor: .*", namespace.logs(pods[0])), sep="\n")
    return columns
