"""The table of docs/launchers.md. Each row goes through an exception, an exit code, a hang and a save.

`make test` runs the rows side by side with stand-ins for the frameworks, and `make test-full` on real nodes with the
real ones.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest

from harness import Namespace, Operator, drills, free_port, install, pod_specs, stays, until
from harness.drills import Drill
from harness.frameworks import DEEPSPEED, JAX, LIGHTNING, PYTORCH, TENSORFLOW, TRANSFORMERS, Framework, with_code
from harness.local_kubelet import LocalKubelet, install_stand_ins
from harness.supervisors import operator_flags


@dataclass
class Row:
    framework: Framework = PYTORCH
    program: str = "pytorch_loop.py"
    ranks: int = 4
    preload: tuple = ("torch", "torch._dynamo")
    has_hooks: bool = True
    # The shell, and not the operator, restarts the ranks after a failure.
    retries: bool = False


ROWS = {
    "torchrun": Row(),
    "Elastic torchrun": Row(),
    "A shell script as the rank": Row(),
    "Hydra": Row(LIGHTNING, "hydra_loop.py"),
    "Lightning": Row(LIGHTNING, "lightning_loop.py"),
    "accelerate": Row(TRANSFORMERS),
    "accelerate with one process": Row(TRANSFORMERS, ranks=1),
    "DeepSpeed": Row(DEEPSPEED),
    "Plain python": Row(ranks=2),
    "A shell around the launcher": Row(),
    "A shell that retries": Row(retries=True),
    "A script that replaces PYTHONPATH": Row(has_hooks=False),
    "JAX": Row(JAX, "jax_loop.py", ranks=2, preload=("jax",)),
    "TensorFlow": Row(TENSORFLOW, "tensorflow_loop.py", ranks=2, preload=("tensorflow",)),
}
each_row = pytest.mark.parametrize("name", ROWS, ids=lambda name: name.replace(" ", "-"))


def test_the_page_has_a_recipe_for_each_row():
    assert list(drills.recipes()) == list(ROWS)


def job_of(name, drill, preload, limit, save_seconds, **env):
    row = ROWS[name]
    supervisor = {"preload": preload, "checkpoint": {}, "stall": {"afterSeconds": limit, "action": "Restart"}}
    run = {"failurePolicy": {"restartStrategy": "InPlace", "avoidNodes": "Never"}, "supervisor": supervisor}
    env |= {"SAVE_SECONDS": str(save_seconds)} | ({} if row.has_hooks else {"PRINTS": "1"})
    return drill.job(drills.recipes()[name], run, env)


def go_through_faults(name, owl, drill, log, limit, patience):
    row, last = ROWS[name], drill.ranks - 1
    drill.await_training(patience)
    pods = owl.uids()
    stays("a healthy job is not stalled", lambda: not owl.status().keys() & {"blocked", "failures"}, limit + 7)

    def suffer(rank, fault):
        known = len(owl.status().get("failures", []))
        drill.order(rank, fault)
        starts = drill.await_training(patience)
        (failure,) = until("the failure is recorded", lambda: owl.status().get("failures", [])[known:], patience)
        assert (failure.get("rank"), failure["pod"]) == (rank, f"owl-worker-{rank * len(pods) // drill.ranks}"), failure
        assert starts == ({"warm"} if row.has_hooks else {"cold"}), log()
        return failure

    raised = suffer(last, "raise")
    assert raised["exitCode"] == 1 and raised["message"].endswith("ValueError: a sample is damaged"), raised
    assert suffer(last // 2, "exit")["exitCode"] == 42
    hang = suffer(last, "hang")
    assert hang["reason"] == "Stalled" and re.search(
        rf"s: rank {last} is in wait_for_data \(drill.py:\d+\)", hang["message"]
    )

    status = owl.status()
    assert (status["attempt"], raised.get("survived", False)) == (1 if row.retries else 3, row.retries)
    assert status["restarts"] == (1 if row.retries or name == "Elastic torchrun" else 3) and owl.uids() == pods
    assert ("without preload, because" in log()) != row.has_hooks and "stands aside" not in log(), log()

    owl.edit({"runPolicy": {"suspend": True}})
    until("the pods have gone", lambda: not owl.pods(), patience)
    assert drill.saved() == list(range(drill.ranks)) and "warnings" not in owl.status()


@pytest.fixture(scope="module")
def with_stand_ins(request, own_control_plane, tmp_path_factory):
    """The outcome of each chosen row. They mostly wait, so they run at once."""
    path = install_stand_ins(tmp_path_factory.mktemp("python"))

    def run_row(name, folder):
        ns, row = Namespace(own_control_plane), ROWS[name]
        drill = Drill(folder, row.ranks)
        with LocalKubelet(ns, folder, drills.files(row.program)) as kubelet:
            owl = ns.submit(job_of(name, drill, row.preload[:1], limit=3, save_seconds=3, PATH=path))
            go_through_faults(name, owl, drill, kubelet.log, limit=3, patience=60)

    chosen = [it.callspec.params["name"] for it in request.session.items if "with_stand_ins" in it.fixturenames]
    install(own_control_plane)
    with Operator(own_control_plane, *operator_flags(free_port())), ThreadPoolExecutor(5) as pool:
        yield {name: pool.submit(run_row, name, tmp_path_factory.mktemp("row")) for name in chosen}


@each_row
def test_a_row_with_stand_ins(with_stand_ins, name):
    with_stand_ins[name].result()


@pytest.mark.full
@each_row
def test_a_row_with_the_real_framework(cluster, operator_pod, node_ns, name):
    row = ROWS[name]
    drill = Drill(cluster.folder / node_ns.name, row.ranks)
    drill.folder.mkdir()
    # accelerate would kill its child five seconds after a signal of its own.
    body = with_code(node_ns, job_of(name, drill, row.preload, limit=20, save_seconds=7), **drills.files(row.program))
    for pod in pod_specs(body).values():
        pod["volumes"].append({"name": "drill", "hostPath": {"path": str(drill.folder)}})
        pod["containers"][0]["volumeMounts"].append({"name": "drill", "mountPath": str(drill.folder)})
        # Hydra and Lightning write into the working folder, and the code's is read-only.
        pod["initContainers"] = [{**pod["containers"][0], "name": "copy", "command": ["sh", "-c", "cp /code/* /work"]}]
        pod["volumes"].append({"name": "work", "emptyDir": {}})
        pod["containers"][0]["volumeMounts"].append({"name": "work", "mountPath": "/work"})
        pod["containers"][0]["workingDir"] = "/work"
    owl = node_ns.submit(row.framework.provide(cluster, body))
    go_through_faults(name, owl, drill, lambda: "".join(map(node_ns.logs, owl.pods())), limit=20, patience=240)
