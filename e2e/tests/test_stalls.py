"""A rank that hangs is named, and a job that is only quiet is left alone. On real nodes."""

import os
import re
import signal
import time

import pytest

from harness import job, stays, until
from harness.faults import SLEEP, SPIN, await_steps, faulty_job, torchrun_rank_pid
from harness.frameworks import PYTORCH, with_code
from harness.installs import cli
from harness.mixed_faults import mixed_job, run_through_faults
from harness.results import weights

pytestmark = pytest.mark.usefixtures("operator_pod")
full = pytest.mark.full
LIMIT = 10
HANGS = {
    "sleeps": (SLEEP, r"is in sleep \(faulty.py:\d+\)"),
    "spins": (SPIN, r"is in spin \(faulty.py:\d+\)"),
    "is-stopped": (signal.SIGSTOP, "is stopped by a signal"),
}


def train(ns, **stall):
    body = faulty_job(ns, steps=100)
    body["spec"]["runPolicy"]["supervisor"]["stall"] = {"afterSeconds": LIMIT, "progressPattern": r"step +\d+", **stall}
    owl = ns.submit(body)
    await_steps(owl, 5)
    return owl


def hang(owl, how):
    """Returns the message that names rank 3, which must come in time."""
    os.kill(torchrun_rank_pid(owl, 3), HANGS[how][0])

    def named():
        status = owl.status()
        return next((it for it in [status.get("blocked"), *status.get("failures", [])] if it), {}).get("message")

    message = until("the stall is named", named, LIMIT + 15)
    assert re.match(f"no progress for over 10s: rank 3 {HANGS[how][1]}; ranks? ", message), message
    return message


@pytest.mark.parametrize("how", [pytest.param(how, marks=full) for how in HANGS])
def test_a_hang_restarts_the_job_which_then_finishes(node_ns, how):
    owl = train(node_ns, action="Restart")
    pods = owl.uids()
    hang(owl, how)
    owl.await_condition("Succeeded", 200)
    (failure,) = owl.status()["failures"]
    assert (failure["reason"], failure["pod"], failure["rank"]) == ("Stalled", "in-place-worker-0", 3)
    until("all four ranks report", lambda: len(weights(owl)) == 4)
    assert owl.uids() == pods and owl.status()["timeSpent"]["stalledSeconds"] >= LIMIT


def test_by_default_a_hang_is_only_reported(cluster, node_ns):
    owl = train(node_ns)
    stopped = torchrun_rank_pid(owl, 3)
    message = hang(owl, "is-stopped")
    assert (owl.status()["blocked"]["reason"], owl.status()["attempt"]) == ("Stalled", 0)

    screen = cli(cluster, "status", owl.name, "--namespace", node_ns.name).stdout
    assert message in screen and re.search(r"master-0 .* \d+s ago\n", screen) and "s stalled" in screen, screen
    stacks = cli(cluster, "stacks", owl.name, "--namespace", node_ns.name)
    assert "rank 3 (worker-0)\n  stopped by a signal\n" in stacks.stdout and stacks.returncode == 0, stacks
    assert "/code/train.py:" in stacks.stdout and "rank 0 (master-0)" in stacks.stdout, stacks
    viewer = cluster.write_kubeconfig(cluster.token(node_ns.name, "default"), node_ns.name)
    node_ns.kubectl("create", "role", "read", "--verb=get,list", "--resource=pods,pytorchjobs")
    node_ns.kubectl("create", "rolebinding", "read", "--role=read", f"--serviceaccount={node_ns.name}:default")
    until("it is refused", lambda: "may not exec" in cli(cluster, "stacks", owl.name, "--kubeconfig", viewer).stderr)

    os.kill(stopped, signal.SIGCONT)
    until("the report is taken back", lambda: "blocked" not in owl.status())
    owl.await_condition("Succeeded", 200)
    assert "failures" not in owl.status()


@full
@pytest.mark.guard
def test_a_hang_without_a_restart_in_place_has_the_pods_recreated(node_ns):
    body = faulty_job(node_ns, steps=60)
    stall = {"afterSeconds": LIMIT, "progressPattern": r"step +\d+", "action": "Restart"}
    body["spec"]["runPolicy"] = {"supervisor": {"stall": stall, "checkpoint": {"timeoutSeconds": 600}}}
    owl = node_ns.submit(body)
    await_steps(owl, 5)
    pods = owl.uids()
    hang(owl, "sleeps")
    owl.await_condition("Succeeded", 200)
    assert not set(owl.uids().values()) & set(pods.values())


QUIET = {
    "silent-save": """
print("saving")
with open("/tmp/checkpoint", "wb") as file:
    for _ in range(70 * 4 * (rank == 0)):
        file.write(bytes(100_000))
        time.sleep(0.25)
time.sleep(70 * (rank != 0))
""",
    "bar": """
for step in range(70):
    print(f"\\r{step}/70", end="", flush=True)
    time.sleep(1)
""",
    "one-prints": """
for step in range(70):
    rank == 1 and print(step)
    time.sleep(1)
""",
}


@full
def test_nothing_that_only_looks_like_a_hang_is_restarted(cluster, node_ns, operator_pod):
    """The operator is also away for longer than the limit."""
    run = {"supervisor": {"stall": {"afterSeconds": 5, "startupSeconds": 30, "action": "Restart"}}}
    jobs = []
    for name, code in QUIET.items():
        body = job("PyTorchJob", {"Worker": 2}, name=name, run=run, container={"command": ["python", "train.py"]})
        code = f"import os, time\nrank = int(os.environ['HOSTNAME'][-1])\n{code}"
        jobs.append(node_ns.submit(PYTORCH.provide(cluster, with_code(node_ns, body, train=code))))
    for owl in jobs:
        owl.await_condition("Running", 60)
    stays("none is stalled", lambda: not any("blocked" in owl.status() for owl in jobs), 25)
    operator_pod.scale(0)
    time.sleep(10)
    operator_pod.scale(1)
    for owl in jobs:
        owl.await_condition("Succeeded", 90)
        assert "failures" not in owl.status() and not any(it["reason"] == "Stalled" for it in owl.events())


@full
def test_the_time_lost_to_five_faults_is_within_a_tenth_of_the_programs_own(cluster, node_ns, operator_pod):
    owl = node_ns.submit(mixed_job(node_ns))
    costs, _ = run_through_faults(owl, seconds_between=12)

    def time_spent():
        """The program goes on saving, and that is written with its steps."""
        return owl.status()["timeSpent"] | {"savingSeconds": None}

    before = time_spent()
    operator_pod.scale(0)
    operator_pod.scale(1)
    stays("a new leader changes nothing", lambda: time_spent() == before, 15)
    spent = time_spent()
    print(costs, sum(costs.values()), spent)
    assert spent == before and "lowerBound" not in spent and len(owl.status()["failures"]) == 5
    assert spent["stalledSeconds"] + spent["recoveringSeconds"] == pytest.approx(sum(costs.values()), rel=0.1)
