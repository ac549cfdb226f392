"""What status says of a job's snapshots, with real supervisors and a real API server."""

import os
import signal

import pytest

from harness import paced, run, until

pytestmark = pytest.mark.full


def policy(folder):
    return {"supervisor": {"snapshots": {"path": str(folder), "everySeconds": 1}}}


@pytest.mark.parametrize(
    ("program", "env", "words"),
    [
        ("ddp.py", {}, "a plain PyTorch loop gets them through training_supervisor.steps"),
        ("plain.py", {"WRAPPER": "none"}, "not under DDP or FSDP across all ranks"),
        ("plain.py", {"FOLDER_IS_MISSING": 1}, "does not exist; mount a volume there"),
    ],
    ids=["no-opt-in", "unequal-ranks", "no-folder"],
)
def test_any_other_program_runs_as_before_and_is_told_why(supervised_plane, tmp_path, program, env, words):
    folder = tmp_path / "missing" if "FOLDER_IS_MISSING" in env else tmp_path
    with paced.run_locally(supervised_plane, tmp_path, program, policy(folder), STEPS=100, **env) as (owl, _):
        until("there is a warning", lambda: words in owl.warnings().get("SnapshotsOff", ""), 200)
        owl.job.await_condition("Succeeded", 100)
        assert owl.job.status()["restarts"] == 0 and not owl.warnings()


@pytest.mark.nodes
def test_a_full_disk_is_a_warning_while_it_lasts_and_spoils_no_snapshot(supervised_plane, tmp_path, request):
    (volume := tmp_path / "volume").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=64m", "none", volume)
    request.addfinalizer(lambda: run("umount", "--lazy", volume))
    with paced.run_locally(supervised_plane, tmp_path, "plain.py", policy(volume), BALLAST=10**6) as (owl, _):
        until("there is a snapshot", lambda: list(volume.glob("**/snapshot.json")), 200)

        def fill():
            # The room that a write in progress gives back must be taken too.
            run("sh", "-c", f"cat /dev/zero >>{volume}/litter", check=False)
            return "No space left on device" in owl.warnings().get("SnapshotsOff", "")

        until("there is a warning", fill)
        owl.ledger.await_step(owl.ledger.step() + 30)
        saved = max(int(it.parent.name.rpartition("-")[2]) for it in volume.glob("**/snapshot.json"))
        os.kill(killed := owl.ledger.pid(0), signal.SIGKILL)
        until("it trains again", lambda: owl.ledger.pid(0) != killed, 200)
        assert next(it["step"] for it in owl.ledger.entries("step") if it["pid"] != killed) == saved + 1
        (volume / "litter").unlink()
        until("it saves again", lambda: owl.job.status()["steps"]["lastSaved"]["step"] > saved, 60)
        assert "SnapshotsOff" not in owl.warnings()


def test_a_job_that_restarts_in_new_pods_resumes_and_leaves_no_snapshots_behind(supervised_plane, tmp_path):
    run = policy(tmp_path) | {"failurePolicy": {"restartScope": "Job"}}
    with paced.run_locally(supervised_plane, tmp_path, "plain.py", run, STEPS=100) as (owl, _):
        owl.ledger.await_step(50)
        os.kill(owl.ledger.pid(0), signal.SIGKILL)
        owl.job.await_condition("Succeeded", 200)
        status = owl.job.status()
        assert status["restarts"] == 1 and abs(status["steps"]["repeated"] - owl.ledger.repeats()[0]) <= 1
        assert status["steps"]["repeated"] < 30 and list((tmp_path / "training-snapshots").iterdir()) == []
