"""The supervisor as a process, around real Python programs, with a real operator and no nodes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import tty
from pathlib import Path

import pytest

from harness import free_port, job, until
from harness.local_kubelet import STAND_INS
from harness.supervisors import IN_PLACE, LocalPod, operator_flags


def test_output_and_input_pass_unchanged(alone):
    process = alone("sh", "-c", "cat; printf 'no newline\\r' >&2", stdin=subprocess.PIPE)
    data = os.urandom(20 << 20)
    assert process.communicate(data) == (data, b"no newline\r") and process.returncode == 0


def test_output_to_one_file_keeps_its_order_and_is_not_held_back(alone):
    script = "for n in 1 2 3 4; do printf $n; printf - >&2; done; cat"
    process = alone("sh", "-c", script, stdin=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert process.stdout.read(8) == b"1-2-3-4-"
    assert process.communicate() == (b"", None)


def test_a_terminal_stays_one(alone):
    ours, containers = os.openpty()
    assert alone("sh", "-c", "test -t 1 && test -t 2 && echo yes", stdout=containers, stderr=containers).wait(20) == 0
    assert os.read(ours, 100) == b"yes\r\n"


def test_a_terminal_that_the_program_makes_non_blocking_loses_nothing(alone):
    ours, containers = os.openpty()
    tty.setraw(containers)
    script = f"{sys.executable} -c 'import os; os.set_blocking(0, False)'; head -c 1000000 /dev/zero"
    alone("sh", "-c", script, stdin=containers, stdout=containers, stderr=containers)
    os.close(containers)
    size = 0
    with contextlib.suppress(OSError):
        while data := os.read(ours, 4096):
            size += len(data)
    assert size == 1_000_000


def test_the_last_output_waits_for_a_slow_reader(alone):
    process = alone("sh", "-c", "head -c 100000 /dev/zero; echo the end")
    time.sleep(6)
    assert process.communicate()[0] == bytes(100_000) + b"the end\n" and process.returncode == 0


@pytest.mark.parametrize("pattern", [r"(?s)(?:.?){900}\bq\b", "("], ids=["hours-of-matching", "invalid"])
def test_no_pattern_holds_the_program_up(alone, pattern):
    process = alone(
        "sh",
        "-c",
        f"yes '█ loss {'01' * 75}' | head -c 300000000",
        flags=[f"--progress-pattern={pattern}"],
        stdout=subprocess.DEVNULL,
    )
    assert process.wait(120) == 0 and (b"progressPattern is unusable" in process.stderr.read()) == (pattern == "(")


POSTS = """
import json, os, urllib.error, urllib.request
token = open(os.environ["KUBEFLOW_TRAINER_SERVER_TOKEN"]).read()
metric = {"name": "loss", "value": "1"}
for token, status in [
    (token, {"progressPercentage": 4, "metrics": None, "lastUpdatedTime": "2026-01-01T00:00:00.1+00:00", "new": 1}),
    ("guess", {}),
    (token, {"progressPercentage": "half"}),
    (token, {"metrics": [metric] * 257}),
    (token, {"padding": "x" * 66_000}),
]:
    body, headers = json.dumps({"trainerStatus": status}).encode(), {"Authorization": f"Bearer {token}"}
    request = urllib.request.Request(os.environ["KUBEFLOW_TRAINER_SERVER_URL"], body, headers)
    try:
        print(urllib.request.urlopen(request).status)
    except urllib.error.HTTPError as refusal:
        print(refusal.code)
"""


def test_a_post_is_answered_without_an_operator_and_past_a_proxy(alone):
    env = {"PATH": os.environ["PATH"], "HTTP_PROXY": f"http://127.0.0.1:{free_port()}"}
    answers, errors = alone(sys.executable, "-c", POSTS, env=env).communicate()
    assert answers.split() == [b"200", b"401", b"400", b"413", b"413"], errors


SAVER = """
import signal, sys, time
def save(*_):
    time.sleep(float(sys.argv[1]))
    sys.exit(print("saved"))
signal.signal(signal.SIGUSR1, save)
print("ready", flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize(("seconds", "said"), [(1, b"saved\n"), (600, b"")], ids=["in-time", "too-slow"])
def test_a_stop_has_the_program_save_past_its_shell_and_is_no_success(alone, seconds, said):
    script = f'"$0" -c "$1" {seconds}; sleep 1; echo the shell went on'
    process = alone("sh", "-c", script, sys.executable, SAVER, flags=["--save-timeout=3", "--save-signal=SIGUSR1"])
    assert process.stdout.readline() == b"ready\n"
    process.terminate()
    assert (process.communicate(timeout=30)[0], process.returncode) == (said, 143)
    assert "was told to stop before it had finished" in alone.message()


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


@pytest.mark.parametrize("code", [0, 3])
@pytest.mark.parametrize("form", ["inline", "file", "shebang"])
@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_script_outlives_its_own_kill_0(alone, tmp_path, shell, form, code):
    script = f"#!/usr/bin/env {shell}\ntrap 'kill 0' EXIT; sleep 600 & echo $0 $1; exit {code}"
    (file := tmp_path / "run.sh").write_text(script)
    file.chmod(0o755)
    command = {"inline": [shell, "-c", script, file], "file": [shell, file], "shebang": [file]}[form]
    process = alone(*command, "word")
    assert (process.communicate(timeout=20)[0].decode(), process.returncode) == (f"{file} word\n", code)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGQUIT", "SIGWINCH"])
def test_an_exit_0_on_a_stop_signal_is_no_success(alone, name):
    process = alone("sh", "-c", f"trap 'exit 0' {name[3:]}; echo ready; sleep 600 & wait")
    assert process.stdout.readline() == b"ready\n"
    process.send_signal(signal.Signals[name])
    assert process.wait(20) == (0 if name == "SIGWINCH" else 143)


SLOW_TO_END = """
import os, signal, sys, time
def end(*_):
    with open(sys.argv[1], "wb", buffering=0) as file:
        for _ in range(35):
            file.write(bytes(int(sys.argv[2])))
            time.sleep(0.1)
    sys.exit(print("done"))
signal.signal(signal.SIGTERM, end)
os.kill(os.getppid(), signal.SIGKILL)
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("flags", "size", "said"),
    [([], 1, b""), (["--stop-grace=30"], 1, b"done\n"), ([], 200_000, b"done\n")],
    ids=["killed", "longer-grace", "writing-a-checkpoint"],
)
def test_what_is_left_of_an_attempt_gets_its_grace(alone, tmp_path, flags, size, said):
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", SLOW_TO_END, tmp_path / "file", str(size)]
    assert alone(*command, flags=flags).communicate(timeout=60)[0] == said


def test_pythons_resource_tracker_gets_to_remove_shared_memory(alone):
    script = (
        "import os, signal, time; from multiprocessing.shared_memory import SharedMemory; signal.signal(15, print); "
        "memory = SharedMemory(create=True, size=1); print(memory.name); os.kill(os.getppid(), 9); time.sleep(600)"
    )
    name = alone("sh", "-c", '"$0" -c "$1"; true', sys.executable, script).communicate(timeout=30)[0].split()[0]
    assert name.startswith(b"psm_") and not Path("/dev/shm", name.decode()).exists()


@pytest.mark.parametrize(
    "script",
    [
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (9, 9)); [open('/dev/null') for _ in range(9)]",
        "import os; os.waitpid(1, 0)",
        "import os; os.environ['RANK'] = 'a\\0b'",
        "import pickle, sys; print(pickle.loads(pickle.dumps(sys.exit)) is sys.exit, sys.exit); sys.exit('no data')",
    ],
    ids=["no-files-left", "waitpid", "putenv", "exit"],
)
def test_the_hooks_do_not_show_in_what_a_program_prints(alone, script):
    bare, process = (
        subprocess.run([sys.executable, "-c", script], capture_output=True),
        alone(sys.executable, "-c", script),
    )
    assert (*process.communicate(), process.returncode) == (bare.stdout, bare.stderr, 1)
    assert "exited with code 1" in alone.message()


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
        variables = start["facts"]["env"].items()
        start["facts"]["env"] = {name: it for name, it in variables if "SUPERVISOR" not in name and "URL" not in name}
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


def test_the_scripts_before_the_training_keep_no_modules(run_locally, tmp_path):
    (tmp_path / "standard.py").write_text("import json, os.path")
    (tmp_path / "prepare.py").write_text("import heavy")
    script = "; ".join(f"{sys.executable} {tmp_path}/{name}.py" for name in ("standard", "prepare", "train"))
    _, pod = run_locally("owl", "", ["heavy"], ["sh", "-c", f"{script}; exit $?"])
    assert [start["warm"] for start in two_starts(pod)] == [True, True]
    children = Path(f"/proc/{pod.process.pid}/task/{pod.process.pid}/children").read_text().split()
    assert len(children) == 2 and pod.log().count("importing heavy") == 3, "the shell, and train.py's warm parent"


MEETS_A_PEER = """
import threading, group, torch.distributed
threading.Thread(target=group.join, args=[0, 2]).start()
torch.distributed.init_process_group("gloo", rank=1, world_size=2)
"""


def test_a_script_after_one_that_met_other_pods_starts_no_sooner_than_without_preload(run_locally, tmp_path):
    (tmp_path / "pretrain.py").write_text(MEETS_A_PEER)
    pretrain = f"DRILL={tmp_path} PYTHONPATH=$PYTHONPATH:{STAND_INS} {sys.executable} {tmp_path}/pretrain.py"
    script = f"[ $TRAINING_ATTEMPT = 0 ] || {pretrain} && {sys.executable} {tmp_path}/train.py; exit $?"
    _, pod = run_locally("owl", "", ["heavy"], ["sh", "-c", script])
    assert [start["warm"] for start in two_starts(pod)] == [True, False]


def test_a_finished_program_exits_once_the_job_is_decided(run_locally):
    owl, pod = run_locally("owl", "", [], ["true"])
    assert pod.process.wait(20) == 0 and owl.status()["tracking"]["inPlace"]["step"] == "Leaving"
    owl.namespace.kubelet.exit("owl-worker-0", 0)
    owl.await_condition("Succeeded")


def test_a_later_attempts_mark_kills_the_program_before_it_can_save(alone, tmp_path):
    script = f"trap 'touch {tmp_path}/saved' TERM; echo started; while :; do sleep 0.1; done"
    process = alone("sh", "-c", script, flags=["--fence=/proc/unwritable", f"--fence={tmp_path}"])
    assert process.stdout.readline() == b"started\n"
    (mark,) = tmp_path.glob(".attempt-*")
    assert mark.read_text() == "0 0\n"
    mark.write_text("1 1\n")
    assert process.wait(20) != 0 and b"another pod has taken" in process.stderr.read()
    assert not (tmp_path / "saved").exists()

    late = alone("echo", "started", flags=[f"--fence={tmp_path}"])
    assert (late.communicate()[0], late.returncode, mark.read_text()) == (b"", 143, "1 1\n")


def test_a_replicas_next_pod_starts_only_when_the_last_has_ended_within_one_attempt(alone, tmp_path):
    def start(name, replica):
        script = f"echo started; while :; do echo {name} >>{tmp_path}/{replica}; sleep 0.02; done"
        process = alone("sh", "-c", script, flags=[f"--fence={tmp_path}", f"--fence-as={replica}"])
        assert process.stdout.readline() == b"started\n"
        return process

    old, peer, new = start("old", "worker-0"), start("peer", "worker-1"), start("new", "worker-0")
    until("the new pod writes", lambda: (tmp_path / "worker-0").read_text().count("new") > 10)
    assert "old" not in (tmp_path / "worker-0").read_text().partition("new")[2]
    assert old.wait(10) != 0 and (peer.poll(), new.poll()) == (None, None)
