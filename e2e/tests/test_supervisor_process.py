"""The supervisor as a process, around real Python programs, with a real operator and no nodes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from harness import free_port, job, until
from harness.supervisors import IN_PLACE, LocalPod, install, operator_flags


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Starts a command under a supervisor that has no operator."""
    home = tmp_path_factory.mktemp("alone")
    program = install(home)

    def start(*command, **options):
        (home / "message").write_text("")
        flags = ["--operator=127.0.0.1:1", "--kind=JAXJob", "--job=j", "--job-uid=u", "--epoch=0", "--attempt=0"]
        files = [f"--identity={home}", f"--termination-message={home / 'message'}"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen([program, "agent", "supervise", *flags, *files, "--", *command], **pipes)

    start.message = (home / "message").read_text
    return start


def test_output_and_input_are_the_containers_own_files(alone, tmp_path):
    """So no speed of writing, and no stalled reader, can make the supervisor matter."""
    script = "stat -L -c %i /proc/$$/fd/0 /proc/$$/fd/1 /proc/$$/fd/2 > files; cat; printf 'no newline\\r' >&2"
    process = alone("sh", "-c", script, stdin=subprocess.PIPE, cwd=tmp_path)
    pipes = [os.fstat(pipe.fileno()).st_ino for pipe in (process.stdin, process.stdout, process.stderr)]
    data = os.urandom(20 << 20)
    assert process.communicate(data) == (data, b"no newline\r") and process.returncode == 0
    # The shell's own output is the file while it runs `stat`.
    assert [int(inode) for inode in (tmp_path / "files").read_text().split()][::2] == pipes[::2]


def test_a_signal_reaches_the_program_while_its_log_is_stalled(alone):
    process = alone("sh", "-c", "trap 'exit 7' TERM; yes >&2 & echo ready; wait")
    assert process.stdout.readline() == b"ready\n"
    process.terminate()
    assert process.wait(20) == 7


def test_no_descendant_outlives_the_program(alone):
    process = alone("sh", "-c", "setsid sh -c 'trap \"\" TERM; echo $$; while :; do sleep 1; done' & sleep 1; exit 3")
    stubborn = int(process.stdout.readline())
    assert process.wait(20) == 3 and alone.message() == "attempt 0: the program exited with code 3\n"
    assert not Path(f"/proc/{stubborn}/task/{stubborn}/fd/1").exists()


def test_a_missing_command_is_named(alone):
    assert alone("no-such-trainer").wait(20) == 127 and 'cannot start "no-such-trainer"' in alone.message()


@pytest.mark.parametrize("own_hook", ["", "import sys; sys.excepthook = lambda *_: None; "])
def test_python_keeps_its_path_and_its_sitecustomize_and_its_exception_is_seen(alone, tmp_path, own_hook):
    (tmp_path / "sitecustomize.py").write_text("MINE = True")
    script = f"{own_hook}import sys, sitecustomize; print(sys.path, sitecustomize.MINE); raise KeyError('lr')"
    command, env = [sys.executable, "-c", script], {**os.environ, "PYTHONPATH": str(tmp_path)}
    bare = subprocess.run(command, env=env, capture_output=True)
    process = alone(*command, env=env)
    assert process.communicate() == (bare.stdout, bare.stderr) and b"True" in bare.stdout
    assert process.returncode == 1 and alone.message().endswith("KeyError: 'lr'\n")


PROGRAM = """
import json, os, random, sys, time
was_warm = "heavy" in sys.modules
import heavy
facts = {
    "argv": sys.argv, "path": sys.path, "cwd": os.getcwd(), "name": __name__, "env": dict(os.environ),
    "files": sorted(os.listdir("/proc/self/fd")),
}
print(json.dumps({"facts": facts, "warm": was_warm, "random": random.random(), "pid": os.getpid()}), flush=True)
time.sleep(600)
"""


@pytest.fixture
def run_locally(start_operator, ns, tmp_path):
    """Starts a job of one pod whose program imports `heavy`, and returns the job and the pod."""
    operator = start_operator(*operator_flags(free_port()))
    until("the operator listens", lambda: "listening for supervisors" in operator.log())
    (tmp_path / "train.py").write_text(PROGRAM)
    pods = []

    def start(name, heavy, preload, command=None):
        (tmp_path / "heavy.py").write_text(f"import random; print('importing heavy', flush=True)\n{heavy}")
        command = command or [sys.executable, str(tmp_path / "train.py"), "--lr", "a b"]
        run = {**IN_PLACE, "supervisor": {"preload": preload}}
        owl = ns.start(job("JAXJob", {"Worker": 1}, name=name, run=run, container={"command": command}), pods=1)
        pods.append(LocalPod(ns, f"{name}-worker-0", tmp_path / "home"))
        return owl, pods[-1]

    yield start
    for pod in pods:
        pod.stop()


def two_starts(pod):
    """What the program says in its first attempt, and in the one after it has been killed."""

    def starts():
        return [json.loads(line) for line in pod.log().splitlines(keepends=True) if line.endswith("}\n")]

    os.kill(until("the program starts", starts)[0]["pid"], signal.SIGKILL)
    until("the program starts again", lambda: len(starts()) == 2)
    return starts()


def test_a_preloaded_start_differs_from_a_cold_one_only_in_its_imports(run_locally):
    owl, pod = run_locally("owl", "", [])
    cold = two_starts(pod)
    pod.stop()
    owl.delete()
    owl.namespace.delete("pods", "owl-worker-0", gracePeriodSeconds=0)
    owl, pod = run_locally("owl", "", ["heavy"])
    warm = two_starts(pod)
    assert [start["warm"] for start in cold + warm] == [False, False, True, True]
    assert pod.log().count("importing heavy") == 1 and warm[0]["random"] != warm[1]["random"]
    for start in cold + warm:
        start["facts"]["env"] = {name: it for name, it in start["facts"]["env"].items() if "SUPERVISOR" not in name}
    assert [start["facts"] for start in warm] == [start["facts"] for start in cold]
    assert [start["facts"]["env"]["TRAINING_ATTEMPT"] for start in warm] == ["0", "1"]
    assert owl.status()["failures"][0]["message"] == "the program was killed by signal 9"


@pytest.mark.parametrize(
    ("heavy", "why"),
    [
        ("import threading, time; threading.Thread(target=time.sleep, args=[600]).start()", "starts threads"),
        ("import sys\nif not hasattr(sys.modules['__main__'], 'was_warm'): raise OSError('not yet')", "not yet"),
    ],
    ids=["threads", "error"],
)
def test_a_module_that_cannot_be_preloaded_starts_cold_and_says_why(run_locally, heavy, why):
    _, pod = run_locally("owl", heavy, ["heavy"])
    assert [start["warm"] for start in two_starts(pod)] == [False, False]
    (line,) = (line for line in pod.log().splitlines() if "starting without preload" in line)
    assert "heavy" in line and why in line


def test_a_changed_variable_has_the_modules_imported_again(run_locally, tmp_path):
    script = f"export THREADS=$TRAINING_ATTEMPT; {sys.executable} {tmp_path}/train.py | cat"
    _, pod = run_locally("owl", "", ["heavy"], ["bash", "-o", "pipefail", "-c", script])
    assert [start["warm"] for start in two_starts(pod)] == [True, True]
    assert pod.log().count("importing heavy") == 2 and "because THREADS has changed" in pod.log()


def test_a_finished_program_exits_once_the_job_is_decided(run_locally):
    owl, pod = run_locally("owl", "", [], ["true"])
    assert pod.process.wait(20) == 0 and owl.status()["tracking"]["inPlace"]["step"] == "Leaving"
    owl.namespace.kubelet.exit("owl-worker-0", 0)
    owl.await_condition("Succeeded")
