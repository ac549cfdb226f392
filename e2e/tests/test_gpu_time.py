"""The account of GPU time, in `usage`, `list`, the metrics and the series by which alerts name a job."""

import json
import re
import shlex
import time

import pytest

from harness import LABEL, ROOT, hardware, job, until
from harness.installs import cli

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/1 nodes"}


def test_gpus_that_wait_for_the_rest_of_their_job_are_lost_and_name_its_owner(control_plane, ns, operator):
    def train(*arguments):
        done = cli(control_plane, *arguments, "-n", ns.name)
        assert done.returncode == 0, done
        return done.stdout + done.stderr

    def metric(name, **labels):
        return operator.metric(f"training_operator_{name}", job_namespace=ns.name, **labels)

    assert train("usage") == f"No job in namespace {ns.name} has held a GPU.\n"
    body = job("PyTorchJob", {"Worker": 3}, container=hardware.gpus(256), run={"cleanPodPolicy": "None"})
    body["metadata"]["annotations"] = {f"{LABEL}submitted-by": "ada"}
    owl, began = ns.submit(body), time.monotonic()
    ns.start(job("JAXJob", {"Worker": 1}, name="wren", container=hardware.gpus(1)), 1)
    owl.await_pods(3)
    ns.patch("pods", "owl-worker-2/status", {"status": {"conditions": [UNSCHEDULABLE]}})
    ns.kubelet.run("owl-worker-0", "owl-worker-1")
    until("the wait is counted", lambda: metric("accelerator_seconds_total", activity="waiting") >= 3 * 512)
    assert metric("job_trouble", job_name="owl", kind="PyTorchJob", owner="ada", reason="IdleGpus") == 1
    assert metric("job_trouble") == 1 and re.search(r"owl .* 512/768 +Unschedulable", train("list"))

    ns.kubelet.run("owl-worker-2")
    until("it trains", lambda: metric("accelerator_seconds_total", activity="training") >= 2 * 768)
    assert metric("job_trouble") == 0
    for pod in owl.pods():
        ns.kubelet.exit(pod, 0)
    owl.await_condition("Succeeded")
    until("it holds none", lambda: owl.status()["gpuTime"]["held"] == 0)

    ada, nobody = json.loads(train("usage", "--by", "owner", "-o", "json"))["groups"]
    assert (ada["name"], ada["gpus"], nobody["name"], nobody["gpus"]) == ("ada", 0, "", 1)
    assert ada["lostByCause"]["WaitingForPods"] >= 3 * 512 and ada["keptSeconds"] >= 2 * 768
    assert ada["heldSeconds"] <= 768 * (time.monotonic() - began + 1)
    assert metric("accelerator_seconds_total") == pytest.approx(ada["heldSeconds"] + nobody["heldSeconds"], abs=2 * 768)
    commands = re.findall(r"^kubectl train (usage.*?)(?: +#.*)?$", (ROOT / "docs/usage.md").read_text(), re.M)
    assert commands and all("WaitingForPods" in train(*shlex.split(command)) for command in commands)
