"""The step clock, with real supervisors and the real frameworks, against a ledger that the program keeps."""

import os
import random
import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Namespace, Operator, free_port, install, job, paced, until
from harness.installs import cli
from harness.local_kubelet import LocalKubelet
from harness.supervisors import operator_flags


@pytest.fixture(scope="module")
def operator(own_control_plane):
    install(own_control_plane)
    with Operator(own_control_plane, *operator_flags(free_port())) as operator:
        yield operator


@pytest.fixture
def plane(own_control_plane, operator):
    return own_control_plane


@pytest.mark.full
@pytest.mark.parametrize(
    ("program", "strategy", "env"),
    [
        pytest.param("ddp.py", "InPlace", {"SAVE_SECONDS": 2}, marks=pytest.mark.guard),
        ("ddp.py", "Recreate", {"OPTIMIZER": "SGD"}),
        ("fsdp.py", "InPlace", {}),
        ("hugging_face.py", "InPlace", {"ACCUMULATION": 2}),
        ("lightning_module.py", "Recreate", {"ACCUMULATION": 2}),
    ],
    ids=["ddp", "ddp-with-sgd", "fsdp", "hugging-face", "lightning"],
)
def test_the_loss_agrees_with_the_programs_ledger(plane, operator, tmp_path, program, strategy, env):
    run = {"failurePolicy": {"restartStrategy": strategy, "restartScope": "Job"}}
    with paced.run_locally(plane, tmp_path, program, run, PACE=0.25, STEPS=70, SAVE_EVERY=30, **env) as (owl, kubelet):
        # The first kill comes before any save.
        for step, rank in [(12, 1), (52, 0)]:
            owl.ledger.await_step(step)
            os.kill(owl.ledger.pid(rank), signal.SIGKILL)
        owl.job.await_condition("Succeeded", 300)
        status, (repeated, seconds) = owl.job.status(), owl.ledger.repeats()
        steps, spent = status["steps"], status["timeSpent"]
        print(f"the ledger has {repeated} repeated steps in {seconds:.1f} s; status has {steps} and {spent}")
        assert repeated >= 34 and abs(steps["repeated"] - repeated) <= 2
        assert abs(spent["repeatedSeconds"] - seconds) <= 1 + 0.05 * seconds
        assert steps["done"] == 70 and steps["lastSaved"]["step"] == owl.ledger.entries("saved")[-1]["step"]
        assert steps.get("total") == (None if program in ("ddp.py", "fsdp.py") else 70)
        assert 0.25 <= float(steps["secondsPerStep"]) < 0.5
        assert spent.get("savingSeconds", 0) == pytest.approx(2 * env.get("SAVE_SECONDS", 0), abs=1)
        assert "stands aside" not in kubelet.log()

        listed, screen = (cli(plane, *it, "-n", owl.job.namespace.name).stdout for it in (["list"], ["status", "owl"]))
        assert "step 70" in listed and f"{steps['repeated']} repeated, saved at" in screen, listed + screen
        series = f'training_operator_job_steps_total{{job_namespace="{owl.job.namespace.name}",kind="repeated"}}'
        until("the metric has the repeats", lambda: operator.metrics().get(series) == steps["repeated"])


def test_a_pattern_gives_the_steps_of_any_program(plane, tmp_path):
    program = "import os, time\nfor step in range(10, 210, 10): time.sleep(0.1); print('iteration', step)"
    run = {"supervisor": {"stall": {"progressPattern": r"iteration (\d+)"}}}
    ns = Namespace(plane)
    with LocalKubelet(ns, tmp_path, {}):
        owl = ns.submit(job("JAXJob", {"Worker": 1}, run=run, container={"command": [sys.executable, "-c", program]}))
        owl.await_condition("Succeeded")
        assert owl.status()["steps"]["done"] == 200 and owl.status()["progress"].startswith("step 200, 0.0")


CAUSES = {"data": "decode", "garbage collection": "__del__", "forward": "slow_forward", "backward": "slow_backward"}


def slow_one_rank_at_a_time(plane, folder, seed, trials):
    """Returns for each trial whether the first warning was right, after how many steps it came, and its text."""
    chance, results = random.Random(seed), []
    with paced.run_locally(plane, folder, "ddp.py", ranks_per_pod=2, PACE=0.4, SAMPLES=10_000) as (owl, _):
        for _ in range(trials):
            owl.ledger.await_step(owl.ledger.step() + 22, 600)
            rank, (cause, function) = chance.randrange(4), chance.choice(list(CAUSES.items()))
            began = owl.ledger.step()
            owl.trouble(cause, rank, 0.2)
            until("a warning or 60 steps", lambda: owl.warnings() or owl.ledger.step() > began + 60, 120)  # noqa: B023
            message, steps = owl.warnings().get("SlowRank", ""), owl.ledger.step() - began
            node = owl.job.pods()[f"owl-worker-{rank // 2}"]["spec"]["nodeName"]
            right = rf"rank {rank} on {node} takes 1\.[12] times .* {cause} phase, in {function} \(paced.py:\d+\)"
            results.append((bool(re.fullmatch(right, message)), steps, f"{cause} in rank {rank}: {message}"))
            owl.trouble(None)
            until("the warning is withdrawn", lambda: not owl.warnings(), 60)
    return results


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_a_rank_that_is_a_fifth_slower_is_named_within_30_steps(plane, tmp_path):
    with ThreadPoolExecutor() as pool:
        jobs = [pool.submit(slow_one_rank_at_a_time, plane, tmp_path / str(seed), seed, 25) for seed in range(2)]
    results = [result for it in jobs for result in it.result()]
    print(*results, sep="\n")
    assert sum(is_right and steps <= 30 for is_right, steps, _ in results) >= 48


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_a_healthy_job_raises_no_alarm_in_10000_steps(plane, tmp_path):
    habits = {"UNEVENNESS": 0.5, "EVALUATE_EVERY": 50, "SAVE_EVERY": 70, "SAVE_SECONDS": 0.3}
    with paced.run_locally(plane, tmp_path, "ddp.py", ranks_per_pod=2, PACE=0.03, STEPS=10_000, **habits) as (owl, _):
        owl.job.await_condition("Succeeded", 1400)
        assert owl.job.status()["steps"]["done"] == 10_000
        assert [event["message"] for event in owl.job.events() if event["type"] == "Warning"] == []


@pytest.mark.full
@pytest.mark.parametrize("program", ["ddp.py", "hugging_face.py", "lightning_module.py"])
def test_slow_input_and_a_loss_that_is_nan_are_warnings(plane, tmp_path, program):
    with paced.run_locally(plane, tmp_path, program, SAMPLES=10_000) as (owl, _):
        owl.ledger.await_step(3)
        for rank, reason, words in [
            (1, "SlowRank", r"rank 1 on \S+ takes [12]\.\d times .* data phase, in decode \(paced.py:\d+\)"),
            (None, "WaitingForData", r"waits for its data for [5-7]\d% of each step, in decode \(paced.py:\d+\)"),
        ]:
            owl.trouble("data", rank, 2)
            until(words, lambda: re.search(words, owl.warnings().get(reason, "")), 60)  # noqa: B023
        owl.trouble(None)
        until("the warning is withdrawn", lambda: not owl.warnings())
        began = owl.ledger.step()
        owl.trouble("nan", 1)
        until("rank 1 is named", lambda: "the loss of rank 1" in owl.warnings().get("NotFinite", ""))
        assert 0 <= int(owl.warnings()["NotFinite"].split()[-1]) - began <= 3
        assert "Running" in owl.job.conditions()


@pytest.mark.full
def test_a_job_that_diverges_fails_before_it_saves_again(plane, tmp_path):
    run = {"supervisor": {"divergence": {"action": "Fail"}, "checkpoint": {}}}
    with paced.run_locally(plane, tmp_path, "ddp.py", run, PACE=0.01, STEPS=10**6, SAVE_EVERY=50, NAN_FROM=110) as (
        owl,
        kubelet,
    ):
        failed = owl.job.await_condition("Failed", 300)
        assert re.search(r"the loss of rank \d on \S+ has not been finite since step 110$", failed["message"])
        until("the programs have ended", lambda: all(pod.process.poll() is not None for pod in kubelet.pods.values()))
        assert owl.ledger.entries("saved")[-1]["step"] == 100 and owl.job.status()["restarts"] == 0
