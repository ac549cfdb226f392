"""What follows `submit`: results, `cp`, logs, `exec` and `update`. On real nodes, with the role `edit`."""

import hashlib
import os
import pty
import random
import re

import pytest

from harness import Job, until
from harness.api import path
from harness.frameworks import PYTORCH, add_claim, runtime
from harness.injector import injecting
from harness.researcher import Researcher

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]
IMAGE = "research/torch:1"
SUBMIT = f"kubectl train submit --image {IMAGE} --name owl"
TRAIN = """
import os, pathlib, sys, time
was_warm = "torch" in sys.modules
import torch, torch.distributed as dist
os.environ["FLAVOUR"] = "mine"
import flavoured
import settings

dist.init_process_group("gloo")
rank, saved = dist.get_rank(), pathlib.Path("outputs/step")
print(f"rank {rank} starts {'warm' if was_warm else 'cold'} on {settings.NAME}, {flavoured.FLAVOUR}", flush=True)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
saved.parent.mkdir(exist_ok=True)
for step in range(100_000):
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    saved.write_text(str(step))
    if step % 10 == 0:
        print(f"step {step} of rank {rank} on {settings.NAME}", flush=True)
    time.sleep(0.1)
"""


@pytest.fixture
def ada(cluster, node_ns, tmp_path):
    cluster.load(runtime(), IMAGE)
    return Researcher(node_ns, tmp_path)


def said(ada, command, code=0):
    done = ada.types(command)
    assert done.returncode == code, done
    return done.stdout


@pytest.fixture
def default_class(cluster, node_ns):
    """It has one volume to give, which only one pod can have."""
    folder = cluster.folder / "volumes" / node_ns.name
    folder.mkdir(parents=True)
    metadata = {"name": node_ns.name, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    classes = "/apis/storage.k8s.io/v1/storageclasses"
    node_ns.api.create(classes, {"metadata": metadata, "provisioner": "kubernetes.io/no-provisioner"})
    volume = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "100Gi"}, "hostPath": {"path": str(folder)}}
    volume["storageClassName"] = node_ns.name
    node_ns.api.create(path("persistentvolumes"), {"metadata": {"name": node_ns.name}, "spec": volume})
    yield
    node_ns.api.delete(f"{classes}/{node_ns.name}")


@pytest.mark.guard
@pytest.mark.usefixtures("default_class")
def test_what_a_script_writes_outlives_its_pods_on_a_claim_that_is_made_for_it(ada, node_ns):
    shared = ada.types(f"{SUBMIT} --nodes 2 -d true; kubectl train delete owl")
    assert "will be lost" in shared.stderr and "several pods can share" in shared.stderr, shared
    until(
        "nothing is left of it", lambda: not node_ns.items("persistentvolumeclaims") and not node_ns.items("pods"), 60
    )

    write = "mkdir -p outputs/a; head -c 30000000 /dev/urandom >'outputs/a/-m $x'"
    ada.write({"run.sh": f"{write}; ln -s /etc outputs/out; sha1sum outputs/a/*"})
    done = ada.types(f"{SUBMIT} sh run.sh")
    assert done.returncode == 0 and "is kept on the new claim owl-" in done.stderr, done
    node_ns.kubectl("delete", "pod", "owl-worker-0")

    fetched = ada.types(re.search(r"To fetch what it wrote: (.*)", done.stderr)[1])
    assert fetched.returncode == 0 and "Left out ./outputs/out, which is a link out" in fetched.stderr, fetched
    digest = hashlib.sha1((ada.folder / "owl/outputs/a/-m $x").read_bytes()).hexdigest()
    assert sorted(it.name for it in (ada.folder / "owl").iterdir()) == ["outputs", "run.sh"]
    assert f"worker-0 | {digest}" in done.stdout and f"worker-0 | {digest}" in said(ada, "kubectl train logs owl")
    assert "has no nothing" in ada.types("kubectl train cp owl:nothing .").stderr
    until("no helper stays", lambda: not node_ns.items("pods"))
    assert "persistentvolumeclaim/owl-" in said(ada, "kubectl train delete owl --results")


def test_files_go_to_and_from_a_running_job_and_a_shell_opens_in_it(ada, node_ns):
    ada.write({"run.sh": "hostname >name; exec sleep 600"})
    said(ada, f"{SUBMIT} --nodes 2 -d sh run.sh")
    until("it runs", lambda: ada.types("kubectl train exec owl -r worker-1 -- test -s name").returncode == 0, 90)
    Job(node_ns, "PyTorchJob", "owl").await_condition("Running")
    weights = random.Random(0).randbytes(20 << 20)
    ada.write({"data/deep/é $(x).bin": weights})

    assert said(ada, "kubectl train cp data owl:").count("Copied 20.0 MiB") == 2
    said(ada, "kubectl train cp 'owl:/project/data/deep/é $(x).bin' back.bin -r worker-1")
    assert (ada.folder / "back.bin").read_bytes() == weights
    assert "also in 1 other replica" in ada.types("kubectl train cp owl:name .").stderr
    said(ada, "kubectl train cp owl:name all --all-replicas")
    names = [(ada.folder / it).read_text() for it in ("name", "all/worker-0/name", "all/worker-1/name")]
    assert names == ["owl-worker-0\n", "owl-worker-0\n", "owl-worker-1\n"]
    assert "cannot make" in ada.types("kubectl train cp owl:data name/data").stderr
    assert "mkdir" in ada.types("kubectl train cp data owl:name/a/b").stderr

    assert (
        said(ada, "echo typed | kubectl train exec owl -r worker-1 -- sh -c 'cat - name; exit 7'", 7)
        == "typed\nowl-worker-1\n"
    )
    keys, terminal = pty.openpty()
    shell = ada.starts(f"kubectl train exec owl <{os.ttyname(terminal)} >{os.ttyname(terminal)}")
    os.read(keys, 1)
    os.write(keys, b"test -t 0 && exit 9\n")
    assert shell.process.wait(30) == 9, shell.shown()


@pytest.mark.timeout(1200)
def test_a_running_job_gets_new_code_and_keeps_its_logs(ada, node_ns):
    add_claim(node_ns)
    ada.write({"train.py": TRAIN, "settings.py": "NAME = 'one'"})
    ada.write({"flavoured.py": "import os; FLAVOUR = os.environ.get('FLAVOUR')"})
    owl = Job(node_ns, "PyTorchJob", "owl")

    def starts():
        return re.findall(r"rank 3 \| rank 3 starts (.*)", said(ada, "kubectl train logs owl --rank 3"))

    with injecting(node_ns, lambda pod: PYTORCH.mount(pod["spec"])):
        said(ada, f"{SUBMIT} -d --nodes 2 --procs-per-node 2 --checkpoints models --max-restarts 0 train.py")
        owl.await_condition("Running", 120)
        following = ada.starts("kubectl train logs owl --rank 3 -f")
        following.await_text("rank 3 | step 100 of rank 3", 240)
        pods = owl.uids()
        assert said(ada, "kubectl train exec owl --rank 3 -- hostname") == "owl-worker-1\n"

        ada.write({"settings.py": "NAME = 'two'"})
        assert said(ada, "kubectl train update owl") == "pytorchjob/owl trains on the new code\n"
        ada.write({"settings.py": "NAME = three"})
        assert "NameError: name 'three'" in said(ada, "kubectl train update owl", 1)
        until("the earlier code is back", lambda: len(starts()) == 3, 120)
        assert starts() == ["cold on one, mine", "warm on two, mine", "warm on two, mine"]
        status = owl.status()
        assert owl.uids() == pods and (status["attempt"], status["restarts"]) == (3, 0)
        assert "UpdateTakenBack" in [it["reason"] for it in status["warnings"]]
        until("it is followed", lambda: following.shown().count("step 0 of rank 3") == 3, 60)
        following.press_ctrl_c()
        assert not re.search(r"of rank [012]", following.shown())

        said(ada, "kubectl train suspend owl")
        until("the pods have gone", lambda: not owl.pods(), 120)
        everything = said(ada, "kubectl train logs owl")
        assert everything.count(" starts ") == 12 and "NameError" in everything
        assert said(ada, "kubectl train logs owl --attempt 1 --rank 0,1 | grep -c starts") == "2\n"
        said(ada, "kubectl train cp owl:outputs . && kubectl train cp train.py owl:/checkpoints/")
        assert (ada.folder / "outputs/step").exists()

        said(ada, "kubectl train resume owl")
        until("new pods run the code that works", lambda: starts()[3:] == ["cold on two, mine"], 180)
        said(ada, "kubectl train exec owl -- test -s /checkpoints/train.py")
