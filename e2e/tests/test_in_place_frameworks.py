"""Every kind survives a killed rank in place, with its real framework. So does a program that is not Python."""

import os
import signal

import pytest

from harness import Namespace, job, pod_specs, until
from harness.faults import program_pid
from harness.frameworks import (
    JAX,
    OPEN_MPI_5,
    PADDLE,
    PYTORCH,
    RUNTIME,
    TENSORFLOW,
    XGBOOST,
    example,
    manuals_job,
    runtime,
    with_code,
)
from harness.results import results, weights
from harness.supervisors import IN_PLACE

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]

# Each example's collective step. The first attempt repeats it for ever, so that there is training to interrupt.
FRAMEWORKS = {
    "tensorflow": ("tensorflow/mirrored", TENSORFLOW, "mirrored.py", "", "train()", {0: 1.5, 1: 1.5}),
    "jax": (
        "jax/sum",
        JAX,
        "sum.py",
        "",
        'float(jax.pmap(lambda it: jax.lax.psum(it, "p"), axis_name="p")(mine)[0])',
        {0: 3, 1: 3},
    ),
    "xgboost": ("xgboost/boost", XGBOOST, "train.py", "    ", "xgboost.train({}, mine)", {0: 60, 1: 60, 2: 60}),
    "paddle": ("paddle/collective", PADDLE, "all_reduce.py", "", "dist.all_reduce(total)", {0: 3, 1: 3}),
}


def with_long_first_attempt(script, indent, step):
    loop = [
        "import os, time",
        'while os.environ["TRAINING_ATTEMPT"] == "0":',
        f"    {step}",
        "    print('a step is done', flush=True)",
        "    time.sleep(0.2)",
    ]
    before, result, after = script.rpartition(f"\n{indent}print(")
    return before + "".join(f"\n{indent}{line}" for line in loop) + result + after


def kill_a_rank(owl, pod, *variables, replaced=()):
    """Returns the failure on record once the job has succeeded in the same pods."""
    until("the first attempt trains", lambda: "a step is done" in owl.namespace.logs(pod), 300)
    pods = owl.uids()
    os.kill(program_pid(owl, pod, *variables), signal.SIGKILL)
    owl.await_condition("Succeeded", 300)
    (failure,) = owl.status()["failures"]
    assert (failure["pod"], failure["exitCode"], owl.status()["attempt"]) == (pod, 137, 1)
    assert {name for name, uid in owl.uids().items() if uid != pods[name]} <= set(replaced)
    return failure


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_a_framework_survives_a_killed_rank(node_ns, name):
    file, framework, script, indent, step, expected = FRAMEWORKS[name]
    body = example(node_ns, file, framework)
    code = node_ns.get("configmaps", f"{name}-code")["data"][script]
    node_ns.patch("configmaps", f"{name}-code", {"data": {script: with_long_first_attempt(code, indent, step)}})
    body["spec"]["runPolicy"] = IN_PLACE
    for pod in pod_specs(body).values():
        main = pod["containers"][0]
        if main["command"][0] == "sh":
            main["command"] = ["python", f"/code/{script}"]
    owl = node_ns.submit(body)
    # The tracker cannot listen again within a minute of a connection that it closed.
    replaced = ["boost-master-0"] if name == "xgboost" else []
    is_launched = name == "paddle"
    failure = kill_a_rank(owl, f"{owl.name}-worker-1", *["PADDLE_LOCAL_RANK=0"] * is_launched, replaced=replaced)
    assert failure.get("rank") == (None if name == "xgboost" else 1)
    until("every rank reports", lambda: {rank: it for rank, (_, it) in results(owl).items()} == expected)


def test_a_program_that_is_not_python_under_restricted_pod_security(cluster, request):
    ns = Namespace(cluster, labels={"pod-security.kubernetes.io/enforce": "restricted"})
    request.addfinalizer(ns.close)
    cluster.load(runtime(), RUNTIME)
    security = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "readOnlyRootFilesystem": True}
    user = {"runAsNonRoot": True, "runAsUser": 1234, "seccompProfile": {"type": "RuntimeDefault"}}
    script = '[ "$TRAINING_ATTEMPT" = 1 ] || { echo a step is done; exec sleep 600; }'
    container = {"image": RUNTIME, "command": ["sh", "-c", script], "securityContext": security | user}
    body = job("JAXJob", {"Worker": 2}, run=IN_PLACE, container=container, pod={"automountServiceAccountToken": False})
    failure = kill_a_rank(ns.submit(body), "owl-worker-1")
    assert failure["message"] == "the program was killed by signal 9"


NO_LAST_CALL = {"key": "last_call_timeout", "value": "1"}
ELASTIC = """
import os, time, torch.distributed as dist
dist.init_process_group("gloo")
attempt, restarts = os.environ["TRAINING_ATTEMPT"], os.environ["TORCHELASTIC_RESTART_COUNT"]
print(f"attempt {attempt}, round {restarts}", flush=True)
dist.barrier()
if attempt == "0":
    raise SystemExit(42)
"""


def test_in_a_job_that_can_change_its_size_torchruns_own_restarts_come_first(cluster, node_ns):
    container = {"command": ["torchrun", "train.py"]}
    elastic = {"minReplicas": 1, "maxReplicas": 2, "maxRestarts": 1, "rdzvConf": [NO_LAST_CALL]}
    body = job("PyTorchJob", {"Worker": 1}, run=IN_PLACE, container=container, elasticPolicy=elastic, nprocPerNode="1")
    owl = node_ns.submit(PYTORCH.provide(cluster, with_code(node_ns, body, train=ELASTIC)))
    pods = owl.await_pods(1)["owl-worker-0"]["metadata"]["uid"]
    owl.await_condition("Succeeded", 300)
    rounds = [line for line in node_ns.logs("owl-worker-0").splitlines() if line.startswith("attempt")]
    assert rounds == ["attempt 0, round 0", "attempt 0, round 1", "attempt 1, round 0"]
    failures = [(it["rank"], it["exitCode"], it.get("survived", False)) for it in owl.status()["failures"]]
    assert failures == [(0, 42, True), (0, 42, False)] and owl.uids() == {"owl-worker-0": pods}


def test_an_mpi_launcher_runs_under_the_supervisor(node_ns):
    body = example(node_ns, "mpi/all-reduce", OPEN_MPI_5)
    body["spec"].setdefault("runPolicy", {})["supervisor"] = {}
    owl = node_ns.submit(body)
    owl.await_condition("Succeeded", 300)
    supervised = [
        name for name, pod in owl.pods().items() if "supervise" in pod["spec"]["containers"][0].get("command", [])
    ]
    assert supervised == [f"{owl.name}-launcher"] and len(results(owl, *supervised)) > 1


@pytest.mark.parametrize("page", ["../README.md", "supervisor.md", "troubleshooting.md", "checkpoints.md"])
def test_the_manuals_example(node_ns, page):
    owl = node_ns.submit(manuals_job(node_ns, page))
    assert not node_ns.api.warnings
    owl.await_condition("Succeeded", 300)
    assert len(weights(owl)) == 4 and not any("training-supervisor" in node_ns.logs(pod) for pod in owl.pods())


def test_a_crash_loop_under_the_supervisor_still_quotes_the_log(cluster, node_ns):
    container = {"command": ["sh", "-c", "echo no such dataset; exit 3"]}
    body = job("JAXJob", {"Worker": 1}, restart="OnFailure", run={"supervisor": {}}, container=container)
    owl = node_ns.submit(PYTORCH.provide(cluster, body))
    until("the loop is named", lambda: "no such dataset" in owl.status().get("blocked", {}).get("message", ""), 120)
