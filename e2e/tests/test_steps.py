"""The step clock, with real supervisors and the real frameworks, against a ledger that the program keeps."""

import os
import re
import signal
import sys

import pytest

from harness import Namespace, job, paced, until
from harness.installs import cli
from harness.local_kubelet import LocalKubelet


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
def test_the_loss_agrees_with_the_programs_ledger(
    supervising_operator, supervised_plane, tmp_path, program, strategy, env
):
    run = {"failurePolicy": {"restartStrategy": strategy, "restartScope": "Job"}}
    with paced.run_locally(supervised_plane, tmp_path, program, run, PACE=0.25, STEPS=70, SAVE_EVERY=30, **env) as (
        owl,
        kubelet,
    ):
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

        listed, screen = (
            cli(supervised_plane, *it, "-n", owl.job.namespace.name).stdout for it in (["list"], ["status", "owl"])
        )
        assert "step 70" in listed and f"{steps['repeated']} repeated, saved at" in screen, listed + screen
        series = f'training_operator_job_steps_total{{job_namespace="{owl.job.namespace.name}",kind="repeated"}}'
        until("the metric has the repeats", lambda: supervising_operator.metrics().get(series) == steps["repeated"])


def test_a_pattern_gives_the_steps_of_any_program(supervised_plane, tmp_path):
    program = "import os, time\nfor step in range(10, 210, 10): time.sleep(0.1); print('iteration', step)"
    run = {"supervisor": {"stall": {"progressPattern": r"iteration (\d+)"}}}
    ns = Namespace(supervised_plane)
    with LocalKubelet(ns, tmp_path, {}):
        owl = ns.submit(job("JAXJob", {"Worker": 1}, run=run, container={"command": [sys.executable, "-c", program]}))
        owl.await_condition("Succeeded")
        assert owl.status()["steps"]["done"] == 200 and owl.status()["progress"].startswith("step 200, 0.0")


@pytest.mark.full
@pytest.mark.parametrize("program", ["ddp.py", "hugging_face.py", "lightning_module.py"])
def test_slow_input_and_a_loss_that_is_nan_are_warnings(supervised_plane, tmp_path, program):
    with paced.run_locally(supervised_plane, tmp_path, program, SAMPLES=10_000) as (owl, _):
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
def test_a_job_that_diverges_fails_before_it_saves_again(supervised_plane, tmp_path):
    run = {"supervisor": {"divergence": {"action": "Fail"}, "checkpoint": {}}}
    with paced.run_locally(
        supervised_plane, tmp_path, "ddp.py", run, PACE=0.01, STEPS=10**6, SAVE_EVERY=50, NAN_FROM=110
    ) as (
        owl,
        kubelet,
    ):
        failed = owl.job.await_condition("Failed", 300)
        assert re.search(r"the loss of rank \d on \S+ has not been finite since step 110$", failed["message"])
        until("the programs have ended", lambda: all(pod.process.poll() is not None for pod in kubelet.pods.values()))
        assert owl.ledger.entries("saved")[-1]["step"] == 100 and owl.job.status()["restarts"] == 0
