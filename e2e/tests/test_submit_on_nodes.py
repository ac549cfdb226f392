"""The tutorial's own commands, and what `submit` brings into a pod. On real nodes, with the role `edit`."""

import filecmp
import itertools
import json
import re
import shutil
import zipfile

import pytest

from harness import ROOT, Job, job, until
from harness.frameworks import (
    OPEN_MPI_5,
    PYTORCH,
    TRANSFORMERS,
    add_claim,
    add_volume_for,
    claimed_folder,
    mount_model,
    runtime,
)
from harness.injector import injecting
from harness.manifests import parse
from harness.researcher import Researcher

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]
IMAGE = "pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime"
REPORT = """
import json, os, subprocess, sys
from pkg.deep import answer
import extra
shm = os.statvfs("/dev/shm")
print("FACTS", json.dumps({
    "arguments": sys.argv[1:], "answer": answer, "extra": extra.NAME, "ranks": os.environ["WORLD_SIZE"],
    "tool": subprocess.check_output("./tool.sh", text=True), "shm": shm.f_blocks * shm.f_frsize >> 20,
    "variables": [os.environ[name] for name in ("NOTE", "token")], "file": open("/keys/token").read(),
}))
"""


@pytest.fixture
def ada(cluster, node_ns, tmp_path):
    """Nodes cannot pull the image. Its name is given to a small one, and a webhook mounts the framework."""
    cluster.load(runtime(), IMAGE)
    return Researcher(node_ns, tmp_path)


def write_wheel(file):
    with zipfile.ZipFile(file, "w") as wheel:
        wheel.writestr("extra.py", "NAME = 'installed'")
        wheel.writestr("extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1\n")
        wheel.writestr("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("extra-1.dist-info/RECORD", "")


def test_the_program_gets_its_folder_its_packages_and_its_arguments_as_typed(ada, node_ns):
    def as_an_ordinary_user(pod):
        PYTORCH.mount(pod["spec"])
        pod["spec"]["securityContext"] = {"runAsUser": 1000}

    ada.write({"report.py": REPORT, "pkg/deep.py": "answer = 42", "tool.sh": "#!/bin/sh\necho ran"})
    ada.write({"requirements.txt": "./extra-1-py3-none-any.whl"})
    (ada.folder / "tool.sh").chmod(0o700)
    write_wheel(ada.folder / "extra-1-py3-none-any.whl")
    with injecting(node_ns, as_an_ordinary_user):
        done = ada.types(rf"""
            kubectl create secret generic keys --from-literal token=t0
            kubectl train submit --image {IMAGE} --nodes 2 --shm 300Mi --secret keys --secret keys:/keys \
                --pip '-r requirements.txt' -e PIP_TARGET=/project -e USER=ada -e 'NOTE=$(RANK) $$' \
                report.py 'a b' "it's" '"q"' '$(RANK)' '$$ ${{local_rank}}' '' --n 3 -n x -- '*'
        """)
    assert done.returncode == 0 and done.stdout.endswith("Succeeded\n"), done
    assert "it restarts in place" in done.stderr
    expected = {
        "arguments": ["a b", "it's", '"q"', "$(RANK)", "$$ ${local_rank}", "", "--n", "3", "-n", "x", "--", "*"],
        **{"answer": 42, "extra": "installed", "ranks": "2", "tool": "ran\n", "shm": 300},
        **{"variables": ["$(RANK) $$", "t0"], "file": "t0"},
    }
    assert [json.loads(it) for it in re.findall(r"FACTS (.*)", done.stdout)] == [expected] * 2


def test_a_job_that_fails_shows_why_and_exits_1(ada, node_ns):
    ada.write({"train.py": "raise ValueError('no such dataset')"})
    with injecting(node_ns, lambda pod: PYTORCH.mount(pod["spec"])):
        done = ada.types(f"kubectl train submit --image {IMAGE} --max-restarts 0 train.py")
    assert done.returncode == 1 and "ValueError: no such dataset" in done.stdout, done
    assert "Attempt 0 failed in pod train-" in done.stderr


@pytest.mark.guard
def test_python_before_the_script_still_starts_every_rank(ada, node_ns):
    program = "import torch.distributed as d; d.init_process_group('gloo'); d.barrier(); print(f'is {d.get_rank()};')"
    ada.write({"train.py": program})
    with injecting(node_ns, lambda pod: PYTORCH.mount(pod["spec"])):
        done = ada.types(f"kubectl train submit --image {IMAGE} --nodes 2 --procs-per-node 2 python3 -u train.py")
    assert done.returncode == 0 and sorted(re.findall(r"is (\d);", done.stdout)) == list("0123"), done


@pytest.mark.parametrize(
    ("flags", "program", "last_line"),
    [
        ("--nodes 2", "import pefft", "ModuleNotFoundError: No module named 'pefft'"),
        ("", "print((1)", "SyntaxError: '(' was never closed"),
        ("--pip pefft -e PIP_NO_INDEX=1", "", "ERROR: No matching distribution found for pefft"),
    ],
    ids=["module", "syntax", "pip"],
)
def test_a_mistake_is_tried_twice_and_is_the_last_line(ada, node_ns, flags, program, last_line):
    ada.write({"train.py": program})
    with injecting(node_ns, lambda pod: PYTORCH.mount(pod["spec"])):
        done = ada.types(f"kubectl train submit --image {IMAGE} --name owl {flags} train.py 2>&1")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, last_line), done.stdout
    status = Job(node_ns, "PyTorchJob", "owl").status()
    # pip's error is only in the log, which cannot be read until the kubelet has reported the container as running.
    unread = sum(last_line not in it["message"] for it in status["failures"]) if "--pip" in flags else 0
    assert status["restarts"] == min(unread + 1, 3) and "avoidedNodes" not in status


def test_an_ordinary_user_can_write_its_checkpoints_under_restricted_pod_security(ada, node_ns):
    add_claim(node_ns).chmod(0o777)
    node_ns.kubectl("label", "namespace", node_ns.name, "pod-security.kubernetes.io/enforce=restricted")
    done = ada.types(f"kubectl train submit --image {IMAGE} --checkpoints models sh -c 'id -u >/checkpoints/user'")
    assert done.returncode == 0, done
    assert [it.read_text() for it in claimed_folder(node_ns, "models").glob("*/user")] == ["1000\n"]


@pytest.mark.parametrize("is_reported", [True, False], ids=["running", "start-unreported"])
def test_a_pod_on_a_node_that_is_cut_off_stops_writing_before_the_next_one_starts(ada, node_ns, cluster, is_reported):
    on_node2 = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node2"]}]}
    affinity = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 50, "preference": on_node2}]}
    }
    write = "echo $me >>/checkpoints/writers"
    ada.write({"team.json": json.dumps(job("PyTorchJob", {"Worker": 1}, pod={"affinity": affinity}))})
    loop = f"trap '{write}' TERM; while :; do {write}; sleep 0.05; done"
    ada.write({"train.sh": f"me=$(cat /proc/sys/kernel/random/uuid); {loop}"})
    writers = add_claim(node_ns) / "owl/writers"
    ada.types(f"kubectl train submit -d -f team.json --image {IMAGE} --name owl --checkpoints models/owl sh train.sh")
    until("it writes", writers.exists, 60)
    if is_reported:
        Job(node_ns, "PyTorchJob", "owl").await_condition("Running")

    def turns():
        return [len(list(lines)) for _, lines in itertools.groupby(writers.read_text().split())]

    with cluster.cut("node2"):
        until("the next pod has written for a while", lambda: sum(turns()[1:]) > 100, 180)
    assert len(turns()) == 2


def test_mpi_runs_a_rank_on_each_worker(ada, node_ns):
    shutil.copy(ROOT / "examples/mpi/all_reduce.py", ada.folder)
    with injecting(node_ns, lambda pod: OPEN_MPI_5.mount(pod["spec"])):
        done = ada.types(f"kubectl train submit --image {IMAGE} --kind mpi --nodes 2 --name sum all_reduce.py")
    assert done.returncode == 0 and all(f"rank {it} on sum-worker-{it}" in done.stdout for it in (0, 1)), done


@pytest.mark.timeout(1800)
def test_the_tutorial(ada, node_ns):
    page = (ROOT / "docs/tutorial.md").read_text()
    steps = iter(re.findall(r"```sh\n(.*?)```", page, re.S))
    shutil.copy(ROOT / "examples/transformers/fine_tune.py", ada.folder)
    add_volume_for(node_ns, parse(re.findall(r"<<EOF\n(.*?)^EOF", page, re.S | re.M)[0])[0])
    owl, saves = Job(node_ns, "PyTorchJob", "tutorial"), claimed_folder(node_ns, "models")

    def with_transformers(pod):
        TRANSFORMERS.mount(pod["spec"])
        mount_model(pod["spec"])

    def step():
        done = ada.types(next(steps))
        print(done.stdout[-1500:], done.stderr[-1500:])
        assert done.returncode == 0
        return done.stdout

    def last_saved():
        return max(int(it.parent.name.split("-")[3]) for it in saves.glob("training-snapshots/*/*/*/snapshot.json"))

    def await_training(attempt):
        def losses():
            return node_ns.logs("tutorial-worker-0").rpartition("starting attempt")[2].count("'loss'")

        until(
            f"attempt {attempt} runs", lambda: owl.status()["attempt"] == attempt and "Running" in owl.conditions(), 240
        )
        until("it trains", lambda: owl.status()["timeSpent"]["activity"] == "Training" and losses() > 1, 300)

    with_transformers({"spec": {"containers": []}})  # Their first use installs them, which outlasts a webhook's call.
    with injecting(node_ns, with_transformers):
        step()
        step()
        screen = ada.starts(next(steps))
        screen.await_text("Progress: ", 400)
        screen.await_text("'loss'", 120)
        assert screen.press_ctrl_c() == 130
        assert "Progress: " in step()

        step()
        await_training(1)
        assert owl.status()["steps"]["repeated"] == 0 and last_saved() > 0
        uids = owl.uids()
        step()
        await_training(2)
        saved = last_saved()
        assert owl.uids() == uids and owl.status()["steps"]["done"] >= saved
        assert re.search(r"0 +worker-1 .*PodDeleted.*\n.* 1 +worker-1.*Error", step())

        assert step().endswith("trains on the new code\n")
        assert owl.uids() == uids and owl.status()["attempt"] == 3 and len(owl.status()["failures"]) == 2

        step()
        until("the pods have gone", lambda: not owl.pods(), 180)
        assert last_saved() > saved
        assert "rank 0 | {'loss'" in step()
        end = step()
        assert end.count("This is the new code") == 2
        totals = dict(re.findall(r"rank (\d) stopped after step 80; its weights add up to (\S+)", end))
        assert totals.keys() == {"0", "1"} and totals["0"] == totals["1"], "the ranks have trained one model"

        assert "stopped after step 2" in step()
        step()
    assert next(steps, None) is None and not owl.exists()
    (kept,) = saves.glob("training-results/tutorial-*/tutorial-worker-0/model/model.safetensors")
    assert filecmp.cmp(ada.home / "tutorial-model/model.safetensors", kept, shallow=False)


def test_the_manuals_resumable_program_loses_no_step_to_a_restart(ada, node_ns):
    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/checkpoints.md").read_text(), re.S)
    ada.write({"train.py": program})
    add_claim(node_ns)
    with injecting(node_ns, lambda pod: PYTORCH.mount(pod["spec"])):
        screen = ada.starts(f"kubectl train submit --image {IMAGE} --nodes 2 --checkpoints models --name owl train.py")
        screen.await_text("| step 10\n", 180)
        assert "attempt 1" in ada.types("kubectl train restart owl").stdout
        assert screen.process.wait(240) == 0
    starts = re.findall(r"worker-0 \| starting after step (\d+)", screen.shown())
    assert len(starts) == 2 and int(starts[1]) >= 10
    assert re.findall(r"worker-0 \| step (\d+)", screen.shown()) == [str(step) for step in range(1, 201)]
