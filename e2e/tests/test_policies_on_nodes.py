"""The manual's rules for success, ignored failures and defaults, with real programs on real nodes."""

import json
import os
import re
import signal

import pytest

from harness import BUSYBOX, OPERATOR_IMAGE, ROOT, job, pod_specs, replica_specs, until
from harness.faults import await_steps, kill, torchrun_rank_pid
from harness.frameworks import PYTORCH, TENSORFLOW, example, with_code
from harness.manifests import parse

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]
EVALUATED = """
import json, os, time
import tensorflow as tf
weight = tf.Variable(0.0)
checkpoint = tf.train.Checkpoint(weight=weight)
if json.loads(os.environ["TF_CONFIG"])["task"]["type"] == "chief":
    for _ in range(3):
        weight.assign_add(1.0)
        checkpoint.save("/saves/step")
else:
    for latest in tf.train.checkpoints_iterator("/saves"):
        checkpoint.restore(latest).expect_partial()
        time.sleep(15)
        print("evaluated", weight.numpy(), flush=True)
        if weight.numpy() == 3:
            break
"""


def manuals(page, word):
    """The first YAML on the page that has the word."""
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    return parse(next(block for block in blocks if word in block))[0]


def test_tensorflows_evaluator_finishes_its_last_round_before_the_clean_up(node_ns):
    run = manuals("jobs.md", "Evaluator")["spec"]["runPolicy"]
    body = job("TFJob", {"Chief": 1, "Worker": 1, "Evaluator": 1}, run=run, container={"command": ["python", "a.py"]})
    body = TENSORFLOW.provide(node_ns.cluster, with_code(node_ns, body, a=EVALUATED))
    saves = {"path": str(node_ns.cluster.folder / "volumes" / node_ns.name), "type": "DirectoryOrCreate"}
    for pod in pod_specs(body).values():
        pod["volumes"].append({"name": "saves", "hostPath": saves})
        pod["containers"][0]["volumeMounts"].append({"name": "saves", "mountPath": "/saves"})
    pod_specs(body)["Worker"].update(terminationGracePeriodSeconds=1)
    pod_specs(body)["Worker"]["containers"][0]["command"] = ["sleep", "999"]
    owl = node_ns.submit(body)
    until("the Chief is done", lambda: owl.status().get("replicaStatuses", {}).get("Chief", {}).get("succeeded"), 180)
    assert "Succeeded" not in owl.conditions()
    owl.await_condition("Succeeded", 120)
    assert "evaluated 3.0" in node_ns.logs("owl-evaluator-0")
    until("the Worker is cleaned up", lambda: "owl-worker-0" not in owl.pods())


def test_elastic_pytorch_finishes_without_a_worker_that_it_lost(node_ns):
    body = example(node_ns, "pytorch/elastic", PYTORCH)
    body["spec"] |= manuals("failures.md", "Ignore,")
    replica_specs(body)["Worker"]["replicas"] = 3
    owl = node_ns.submit(body)
    until("three ranks train", lambda: any("ranks 3  loss" in node_ns.logs(pod) for pod in owl.pods()), 240)
    uids = owl.uids()
    kill(owl, "elastic-worker-2")
    owl.await_condition("Succeeded", 400)
    del uids["elastic-worker-2"]
    assert owl.uids() == uids and any("step  600  ranks 2" in node_ns.logs(pod) for pod in uids)
    status = owl.status()
    assert ([it["pod"] for it in status["failures"]], status["restarts"]) == (["elastic-worker-2"], 0)


def test_a_job_ends_beside_a_proxy_that_never_exits(node_ns):
    run = manuals("jobs.md", "judgeBy")["runPolicy"] | {"stopPodsAfterSeconds": 3}
    body = job("JAXJob", {"Worker": 2}, run=run, container={"command": ["sh", "-c", "sleep 2; echo trained"]})
    proxy = {"name": "istio-proxy", "image": BUSYBOX, "command": ["sh", "-c", "trap exit TERM; sleep 999 & wait"]}
    pod_specs(body)["Worker"]["containers"].append(proxy)
    owl = node_ns.submit(body)
    owl.await_condition("Succeeded", 60)
    until("its pods have stopped", lambda: all(it["status"]["phase"] == "Failed" for it in owl.pods().values()), 90)
    assert [node_ns.logs(pod, container="jax") for pod in owl.pods()] == ["trained\n"] * 2
    assert owl.status()["replicaStatuses"]["Worker"]["succeeded"] == 2 and "failures" not in owl.status()


DEFAULTS = f"--default-run-policy={json.dumps(manuals('install.md', 'defaultRunPolicy')['defaultRunPolicy'])}"


@pytest.mark.operator_flags(f"--agent-image={OPERATOR_IMAGE}", DEFAULTS)
@pytest.mark.guard
def test_a_job_written_for_upstream_survives_a_killed_rank_in_place(node_ns):
    body = example(node_ns, "pytorch/resilient", PYTORCH)
    del body["spec"]["runPolicy"]
    for replica in replica_specs(body).values():
        replica["restartPolicy"] = "OnFailure"
        replica["template"]["spec"]["containers"][0]["command"] += ["--steps=150", "--pause=0.1"]
    owl = node_ns.submit(body)
    await_steps(owl, 20)
    uids = owl.uids()
    os.kill(torchrun_rank_pid(owl, 1), signal.SIGKILL)
    owl.await_condition("Succeeded", 240)
    (failure,) = owl.status()["failures"]
    assert (failure["rank"], failure["exitCode"], owl.status()["attempt"], owl.uids()) == (1, 137, 1, uids)
