"""What status says of programs that go wrong in unusual ways. Real supervisors, with stand-ins for the frameworks."""

import re
import signal
from contextlib import ExitStack

import pytest

from harness import Namespace, Operator, drills, free_port, install, job, stays, until
from harness.drills import Drill
from harness.installs import cli
from harness.local_kubelet import LocalKubelet, install_stand_ins
from harness.supervisors import operator_flags

STRATEGIES = pytest.mark.parametrize("strategy", ["InPlace", "Recreate"])


@pytest.fixture(scope="module")
def path(own_control_plane, tmp_path_factory):
    install(own_control_plane)
    with Operator(own_control_plane, *operator_flags(free_port())):
        yield install_stand_ins(tmp_path_factory.mktemp("python"))


@pytest.fixture
def start(own_control_plane, path, tmp_path):
    """Starts a job of the manual's recipes, by default with four ranks in two pods."""
    with ExitStack() as stack:

        def start(recipe, strategy="InPlace", *, ranks=4, run=None, files=None, **env):
            ns, drill = Namespace(own_control_plane), Drill(tmp_path, ranks)
            stack.callback(ns.close)
            kubelet = stack.enter_context(LocalKubelet(ns, tmp_path, drills.files("pytorch_loop.py") | (files or {})))
            policy = {"failurePolicy": {"restartScope": "Job", "restartStrategy": strategy}, "supervisor": {}}
            recipe = {"command": ["sh", "-c", recipe]} if isinstance(recipe, str) else recipe
            owl = ns.submit(drill.job(recipe, policy | (run or {}), {"PATH": path, "SAVE_SECONDS": "0", **env}))
            stack.callback(lambda: print(kubelet.log()[-3000:], ns.describe()))
            return owl, drill, kubelet

        yield start


def failures(owl, count=1, seconds=40):
    until(f"{count} failures are recorded", lambda: len(owl.status().get("failures", [])) >= count, seconds)
    return owl.status()["failures"]


@STRATEGIES
@pytest.mark.parametrize(
    "script",
    ["torchrun train.py | cat", "python -c \"import subprocess; subprocess.run(['torchrun', 'train.py'])\""],
    ids=["pipe", "python"],
)
def test_a_wrapper_that_drops_the_exit_code_is_no_success(start, strategy, script):
    owl, drill, _ = start(script, strategy, run={"backoffLimit": 0})
    drill.order(3, "raise")
    owl.await_condition("Failed", 60)
    (failure,) = owl.status()["failures"]
    assert failure["rank"] == 3 and failure["message"].endswith("ValueError: a sample is damaged")


@STRATEGIES
def test_a_container_that_is_stopped_without_a_deletion_is_no_success(start, strategy):
    """As after a failed liveness probe. The program saves and exits 0."""
    one = {"replicas": 1, "nprocPerNode": "1", "command": ["python", "train.py"]}
    owl, drill, kubelet = start(one, strategy, ranks=1)
    drill.await_training(30)
    kubelet.pods["owl-worker-0"].process.send_signal(signal.SIGTERM)
    assert "told to stop before it had finished" in failures(owl)[0]["message"] and drill.saved() == [0]
    drill.await_training(30)


def test_a_helper_that_fails_in_the_background_fails_nothing(start):
    owl, drill, _ = start("(python -c 'raise OSError' &); torchrun train.py")
    drill.await_training(30)
    assert owl.status()["attempt"] == 0 and "failures" not in owl.status()


def train_a_while(owl, drill):
    """Status counts whole seconds, and only then is the program known to make steps."""
    drill.await_training(30)
    until("it trains", lambda: owl.status()["timeSpent"]["activity"] == "Training")
    stays("it trains on", lambda: owl.status()["timeSpent"]["activity"] == "Training", 1.5)


def test_a_command_that_cannot_run_twice_costs_time_once_and_never_the_job(start):
    owl, drill, _ = start("mkdir clone && torchrun train.py", run={"backoffLimit": 2})
    for restarts in (1, 2):
        train_a_while(owl, drill)
        drill.order(1, "exit")
        until("it is counted", lambda restarts=restarts: owl.status()["restarts"] == restarts)
    drill.await_training(30)
    assert [(it["exitCode"], it.get("counted", False)) for it in failures(owl)] == [(42, True), (1, False), (42, True)]
    assert any(event["reason"] == "RestartingInNewPods" for event in owl.events())


STALE_LOCK = """
import os, time, pytorch_loop
while os.path.exists(lock := f"lock-{os.environ['RANK']}"):
    time.sleep(0.1)
open(lock, "w").close()
pytorch_loop.main()
"""


def test_a_lock_that_an_attempt_leaves_does_not_hang_the_job(start):
    run = {"backoffLimit": 1, "supervisor": {"stall": {"afterSeconds": 3, "startupSeconds": 3}}}
    owl, drill, _ = start({"command": ["torchrun", "locks.py"]}, run=run, files={"locks.py": STALE_LOCK})
    train_a_while(owl, drill)
    drill.order(1, "exit")
    # Imports that are slow on a busy machine look like a transfer, which is allowed a pause of a minute.
    drill.await_training(150)
    assert [(it["reason"], it.get("counted", False)) for it in failures(owl)] == [("Error", True), ("Stalled", False)]


def test_each_restart_of_an_elastic_torchrun_is_recorded_with_its_first_cause(start):
    elastic = {
        "command": ["torchrun", "train.py"],
        "elasticPolicy": {"minReplicas": 1, "maxReplicas": 2, "maxRestarts": 5},
    }
    owl, drill, _ = start(elastic, TORCH_ELASTIC_SHUTDOWN_TIMEOUT="1")
    for count, (rank, fault) in enumerate([(3, "raise"), (1, "exit")], 1):
        drill.await_training(30)
        drill.order(rank, fault)
        failures(owl, count)
    drill.await_training(30)
    assert [(it["rank"], it["exitCode"], it["survived"]) for it in failures(owl)] == [(3, 1, True), (1, 42, True)]
    assert (owl.status()["attempt"], owl.status()["restarts"]) == (0, 0)
    assert sum(event["reason"] == "FailureSurvived" for event in owl.events()) == 2


def hang_under_nccl(start, strategy, timeout):
    env = {"NCCL_TIMEOUT_SECONDS": str(timeout), "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "2"}
    owl, drill, _ = start({"command": ["torchrun", "train.py"]}, strategy, **env)
    drill.await_training(30)
    drill.order(2, "hang")
    (failure,) = failures(owl, seconds=timeout * 1.1 + 60)
    assert (failure["reason"], failure["rank"], failure["pod"]) == ("Stalled", 2, "owl-worker-1"), failure
    assert re.search(
        r": rank 2 is in wait_for_data \(drill.py:\d+\); ranks 0, 1, 3 are in count \(train.py", failure["message"]
    )
    drill.await_training(30)


@STRATEGIES
def test_nccls_timeout_names_the_rank_that_hung(start, strategy):
    hang_under_nccl(start, strategy, timeout=20)


@pytest.mark.full
def test_it_does_so_with_nccls_default_timeout_and_ours(start):
    hang_under_nccl(start, "InPlace", timeout=600)


FAILS_TO_SAVE = """
import drill, pytorch_loop
def save(rank):
    if rank == 2:
        raise OSError(28, "No space left on device")
drill.save = save
pytorch_loop.main()
"""


@pytest.mark.parametrize(
    ("program", "env", "words"),
    [
        (FAILS_TO_SAVE, {}, r"owl-worker-1: rank 2 raised an exception\n.*No space left on device"),
        ("import pytorch_loop; pytorch_loop.main()", {"SAVE_SECONDS": "600"}, "had not exited after 3 s"),
        (
            "import drill, pytorch_loop; drill.listen_for_sigterm = int; pytorch_loop.main()",
            {},
            "no handler for SIGTERM",
        ),
    ],
    ids=["raises", "times-out", "has-no-handler"],
)
def test_a_failed_save_is_a_warning(start, own_control_plane, program, env, words):
    run = {"supervisor": {"checkpoint": {"timeoutSeconds": 3}}}
    owl, drill, _ = start({"command": ["torchrun", "saves.py"]}, run=run, files={"saves.py": program}, **env)
    drill.await_training(30)
    owl.edit({"runPolicy": {"suspend": True}})
    until("the pods have gone", lambda: not owl.pods())
    (warning,) = owl.status()["warnings"]
    assert warning["reason"] == "SaveFailed" and re.search(words, warning["message"], re.S), warning
    listed, screen = (
        cli(own_control_plane, *it, "-n", owl.namespace.name).stdout for it in (["list"], ["status", "owl"])
    )
    assert "SaveFailed" in listed and re.search(r"Warning for \w+: SaveFailed\n  the save failed in pod", screen), (
        screen
    )


def test_a_job_that_waits_for_its_peers_does_not_train(start):
    owl, drill, _ = start('while [ $RANK = 1 ] && [ ! -e "$DRILL/go" ]; do sleep 0.2; done; torchrun train.py')
    owl.await_condition("Running")
    until("it is starting", lambda: owl.status()["timeSpent"]["activity"] == "Starting")
    stays("it is starting", lambda: owl.status()["timeSpent"]["activity"] == "Starting", 2)
    (drill.folder / "go").touch()
    until("it trains", lambda: owl.status()["timeSpent"]["activity"] == "Training")
    assert "lowerBound" not in owl.status()["timeSpent"]


def test_a_supervisor_that_does_not_connect_is_a_warning(own_control_plane, path):
    ns = Namespace(own_control_plane)
    owl = ns.start(job("JAXJob", {"Worker": 1}, run={"supervisor": {}}, container={"command": ["train"]}), pods=1)
    (warning,) = until("there is a warning", lambda: owl.status().get("warnings"), 70)
    assert warning["reason"] == "NotConnected" and "pod owl-worker-0" in warning["message"]
