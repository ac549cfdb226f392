"""Whatever befalls a job with snapshots, it ends with the weights of an undisturbed run. On real nodes."""

import json
import os
import random
import re
import signal
import time
from collections import Counter
from contextlib import ExitStack
from datetime import datetime

import pytest

from harness import ROOT, Job, paced, until
from harness.faults import evict, program_pid
from harness.frameworks import PYTORCH, add_claim, with_code
from harness.installs import cli
from harness.jobs import pod_specs
from harness.manifests import parse

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]
PRELOAD = {
    "plain.py": ["torch.distributed.fsdp"],
    "hugging_face.py": ["transformers.trainer"],
    "lightning_module.py": ["pytorch_lightning"],
    "trl_with_lora.py": ["transformers.trainer", "transformers.models.gpt2.modeling_gpt2", "trl.trainer.sft_trainer"],
}
HABITS = {"ACCUMULATION": 2, "SAMPLES": 108}


def policy(folder, program, every, **supervisor):
    preload = ["torch", "torch._dynamo", "torch.distributed.checkpoint.state_dict", *PRELOAD[program]]
    snapshots = {"path": str(folder), "everySeconds": every}
    failures = {"restartStrategy": "InPlace", "avoidNodes": "Never", "nodeLostAfterSeconds": 5}
    failures |= {"forceDeleteAfterSeconds": 1}
    supervisor |= {"preload": preload, "snapshots": snapshots}
    return {"backoffLimit": 100, "failurePolicy": failures, "supervisor": supervisor}


def final_weights(owl):
    owl.job.await_condition("Succeeded", 600)
    return [owl.ledger.entries("finished", rank)[-1]["weights"] for rank in range(2)]


def undisturbed(ns, folder, program, **env):
    """Without snapshots, too."""
    return final_weights(paced.run_on_nodes(ns, folder / "calm", program, {}, **env, PACE=0))


def rank_pid(owl, rank):
    return program_pid(owl.job, f"{owl.job.name}-worker-{rank}", "LOCAL_RANK=0")


def catch(what, check, seconds=200):
    """Like `until`, for what lasts only milliseconds."""
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, what
        time.sleep(0.001)
    return found


@pytest.mark.timeout(1500)
@pytest.mark.parametrize(
    ("seed", "program", "env"),
    [
        (1, "plain.py", {"WRAPPER": "fsdp"}),
        (2, "hugging_face.py", {}),
        (3, "lightning_module.py", {}),
        (4, "trl_with_lora.py", {}),
    ],
    ids=["fsdp", "hugging-face", "lightning", "trl-with-lora"],
)
def test_25_kills_at_random_moments_change_no_weight(cluster, node_ns, seed, program, env):
    folder, chance, env = cluster.folder / "volumes" / node_ns.name, random.Random(seed), HABITS | env
    owl = paced.run_on_nodes(
        node_ns,
        folder / "owl",
        program,
        policy(folder / "owl", program, 1),
        **env,
        STEPS=700,
        PACE=0.1,
        BALLAST=200_000,
    )
    calls, hits = folder / "owl/training-snapshots", Counter()

    def newest(name):
        """The run of the newest snapshot that has this file."""
        return max((int(it.parent.name.split("-")[1]) for it in calls.glob(f"*/call-*/run-*/{name}")), default=0)

    def unfinished():
        return {it for it in calls.glob("*/call-*/run-*") if not (it / "snapshot.json").exists()}

    while hits.total() < 25:
        # Each attempt but those that are killed in their resume gets as far as a snapshot.
        run, rank = newest("snapshot.json"), chance.randrange(2)
        until("there is a new snapshot", lambda: newest("snapshot.json") > run, 400)  # noqa: B023
        attempt, pid, moment = owl.job.status()["attempt"], rank_pid(owl, rank), chance.choice(["step", "snapshot"])
        known = unfinished()
        writing = catch("a snapshot is begun", lambda: unfinished() - known) if moment == "snapshot" else set()  # noqa: B023
        time.sleep(chance.uniform(0, 0.01 if writing else 1))
        os.kill(pid, signal.SIGKILL)
        if chance.random() < 0.3 and hits.total() < 24:
            catch("a resume is begun", lambda: list(calls.glob("*/call-*/run-*/try-*")))
            os.kill(rank_pid(owl, chance.randrange(2)), signal.SIGKILL)
            hits["resume" if list(calls.glob("*/call-*/run-*/try-*")) else "step"] += 1
            attempt += 1
        until("it has restarted", lambda: owl.job.status()["attempt"] > attempt, 100)  # noqa: B023
        hits["snapshot" if writing and writing <= unfinished() else "step"] += 1

    owl.trouble("hurry")
    weights = final_weights(owl)
    print(f"kills in the middle of: {dict(hits)}; {owl.ledger.repeats()[0]} steps were repeated")
    assert weights == undisturbed(node_ns, folder, program, **env, STEPS=700, BALLAST=200_000)
    assert owl.job.status()["attempt"] >= 25 and hits["snapshot"] and hits["resume"]
    assert list(calls.iterdir()) == [], "a job that has succeeded leaves no snapshots"


@pytest.mark.timeout(1500)
def test_no_stop_repeats_a_step_and_a_hang_or_a_lost_node_goes_back_to_the_last_snapshot(cluster, node_ns):
    folder, program, env = cluster.folder / "volumes" / node_ns.name, "hugging_face.py", HABITS | {"STEPS": 900}
    run = policy(folder / "owl", program, 4, stall={"afterSeconds": 8, "action": "Restart"})
    owl = paced.run_on_nodes(node_ns, folder / "owl", program, run, **env, PACE=0.25)

    def train(*arguments):
        done = cli(cluster, *arguments, "--namespace", node_ns.name)
        assert done.returncode == 0, done

    def suspend():
        train("suspend", "owl")
        until("the pods have gone", lambda: not owl.job.pods(), 100)
        train("resume", "owl")

    def preempt():
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        node_ns.kubectl(
            "patch",
            "pod",
            "owl-worker-0",
            "--subresource=status",
            "-p",
            json.dumps({"status": {"conditions": [condition]}}),
        )
        node_ns.delete("pods", "owl-worker-0")

    def reach_the_deadline():
        ran = time.time() - datetime.fromisoformat(owl.job.status()["startTime"]).timestamp()
        limits = {"activeDeadlineSeconds": int(ran) + 70, "supervisor": {"checkpoint": {"beforeDeadlineSeconds": 68}}}
        owl.job.edit({"runPolicy": limits})
        assert "deadline" in owl.job.await_condition("Failed", 100)["message"]
        train("rerun", "owl", "--name=wren", "--detach")
        owl.job = Job(node_ns, "PyTorchJob", "wren")
        owl.job.edit({"runPolicy": {"activeDeadlineSeconds": None, "supervisor": {"checkpoint": None}}})

    def survives(fault):
        """Returns how many steps it made the job repeat."""
        starts, repeated = owl.ledger.starts(), owl.ledger.repeats()[0]
        fault()
        until("it trains again", lambda: owl.ledger.starts() > starts, 400)
        owl.ledger.await_step(max(it["step"] for it in owl.ledger.entries("step")) + 3)
        return owl.ledger.repeats()[0] - repeated

    owl.ledger.await_step(5, 400)
    for stop in (
        lambda: evict(owl.job, "owl-worker-1"),
        preempt,
        suspend,
        lambda: train("restart", "owl"),
        reach_the_deadline,
    ):
        assert survives(stop) == 0 and not owl.ledger.entries("finished") and not owl.warnings()
    assert survives(lambda: os.kill(rank_pid(owl, 1), signal.SIGSTOP)) < 25
    with ExitStack() as outage:
        assert survives(lambda: outage.enter_context(cluster.cut("node2"))) < 25
    owl.trouble("hurry")
    assert final_weights(owl) == undisturbed(node_ns, folder, program, **env)


def test_the_manuals_job_has_snapshots_unless_its_folder_is_not_shared_or_its_memory_is_short(cluster, node_ns):
    page = (ROOT / "docs/snapshots.md").read_text()
    volume = add_claim(node_ns)
    code = {"training_supervisor": paced.files()["training_supervisor.py"]}
    loop = re.findall(r"```python\n(.*?)```", page, re.S)[0].replace("steps(2000", "steps(10**6")

    def start(name, program=loop, change=lambda pod: None):
        (body,) = parse(re.findall(r"```yaml\n(.*?)```", page, re.S)[0])
        body["metadata"]["name"], body["spec"]["nprocPerNode"] = name, "1"
        change(pod_specs(body)["Worker"])
        return node_ns.submit(PYTORCH.provide(cluster, with_code(node_ns, body, train=program, **code)))

    owl = start("owl")
    until("it has a snapshot", lambda: "lastSaved" in owl.status().get("steps", {}), 300)
    assert list(volume.glob("training-snapshots/owl-*/call-0-*/run-1-*/snapshot.json"))
    owl.delete()

    def limit_memory(pod):
        pod["containers"][0]["resources"] = {"limits": {"memory": "1500Mi"}}

    large = loop.replace("model = ", "layer.register_buffer('large', torch.ones(200_000_000))\nmodel = ", 1)
    large = large.replace("Parallel(layer", "Parallel(layer, broadcast_buffers=False, init_sync=False")
    for name, program, change, words in [
        ("apart", loop, lambda pod: pod.update(volumes=[{"name": "models", "emptyDir": {}}]), "does not see the files"),
        ("large", large, limit_memory, "give it more memory"),
    ]:
        other = start(name, program, change)
        until(words, lambda: words in json.dumps(other.status().get("warnings")), 300)  # noqa: B023
        until("it trains on", lambda: other.status().get("steps", {}).get("done", 0) > 20, 100)  # noqa: B023
        assert other.status()["restarts"] == 0
        other.delete()
