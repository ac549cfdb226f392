"""A running job survives an upgrade: today's operator leads the supervisors of format 2, also beside its own."""

import pytest

from harness import ControlPlane, Namespace, Operator, drills, free_port, install, stays, until
from harness.admission import Admission
from harness.drills import Drill
from harness.local_kubelet import LocalKubelet, install_stand_ins
from harness.releases import FORMAT_2, is_in_history, release
from harness.supervisors import operator_flags

RUN = {
    "failurePolicy": {"restartStrategy": "InPlace", "avoidNodes": "Never"},
    "supervisor": {"checkpoint": {}, "stall": {"afterSeconds": 3, "action": "Restart", "progressPattern": "a step"}},
}


def test_a_job_of_format_2_goes_through_its_faults_after_an_upgrade(tmp_path):
    if not is_in_history(FORMAT_2):
        pytest.skip(f"this clone lacks commit {FORMAT_2}; run `git fetch --unshallow`")
    old, flags, drill = release(FORMAT_2), operator_flags(free_port()), Drill(tmp_path, 4)
    env = {"PATH": install_stand_ins(tmp_path / "python"), "SAVE_SECONDS": "1", "PRINTS": "1"}
    with ControlPlane() as plane:
        install(plane, old / "config/overlays/standalone")
        ns = Namespace(plane)
        with LocalKubelet(ns, tmp_path, drills.files("pytorch_loop.py")) as kubelet:
            kubelet.binary = old / "training-operator"
            with Operator(plane, *flags, binary=kubelet.binary):
                Admission(ns).await_webhook()
                owl = ns.submit(drill.job({"command": ["torchrun", "train.py"]}, RUN, env))
                drill.await_training(30)
                assert suffer(owl, drill, 1, "exit")["exitCode"] == 42
            pods, failures = owl.uids(), owl.status()["failures"]

            kubelet.binary = None
            install(plane)
            with Operator(plane, *flags):
                stays("the job trains on", lambda: owl.status()["failures"] == failures, 10)
                assert suffer(owl, drill, 3, "raise")["message"].endswith("ValueError: a sample is damaged")
                assert "rank 2 is in wait_for_data" in suffer(owl, drill, 2, "hang")["message"]
                assert owl.uids() == pods and "warnings" not in owl.status()

                ns.delete("pods", "owl-worker-1")
                drill.await_training(60)
                assert drill.saved() == [0, 1, 2, 3]
                assert suffer(owl, drill, 3, "exit")["exitCode"] == 42
                assert (owl.status()["attempt"], owl.uids()["owl-worker-0"]) == (5, pods["owl-worker-0"])


def suffer(owl, drill, rank, fault):
    """Returns the failure on record once the ranks train again."""
    known = len(owl.status().get("failures", []))
    drill.order(rank, fault)
    drill.await_training(60)
    (failure,) = until("the failure is recorded", lambda: owl.status().get("failures", [])[known:])
    assert failure["rank"] == rank, failure
    return failure
