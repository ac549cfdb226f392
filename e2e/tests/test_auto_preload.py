"""`supervisor.autoPreload` with the real supervisor as a local process, and stand-ins for PyTorch and a library."""

import json
import os
import shutil
import signal
import sys

import pytest

from harness import free_port, job, until
from harness.local_kubelet import STAND_INS
from harness.supervisors import IN_PLACE, LocalPod, operator_flags

LIBRARY = "import os, random; MODE = os.environ.get('MODE'); FOLDER = os.getcwd()"
PROGRAM = """
import json, os, random, sys, time
warm = [name for name in ("torch", "library", "own") if name in sys.modules]
import torch, own
{before}
import library
facts = [library.MODE, library.FOLDER, os.environ.get("MODE"), getattr(library, "DRAWN", None)]
optimizer = torch.optim.SGD([], lr=1)
optimizer.step()
print(json.dumps({{"warm": warm, "facts": facts, "pid": os.getpid()}}), flush=True)
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("before", "library", "warm"),
    [
        ("", "", ["torch", "library"]),
        ("os.environ['MODE'] = 'mine'", "", ["torch"]),
        ("os.chdir('/')", "", ["torch"]),
        ("random.seed(1)", "DRAWN = random.random()", ["torch"]),
    ],
    ids=["plain", "variable", "folder", "seed"],
)
def test_it_preloads_only_what_the_program_cannot_tell_apart(start_operator, ns, tmp_path, before, library, warm):
    operator = start_operator(*operator_flags(free_port()))
    until("the operator listens", lambda: "listening for supervisors" in operator.log())
    packages = tmp_path / "lib/site-packages"
    shutil.copytree(STAND_INS, packages)
    (packages / "library.py").write_text(f"{LIBRARY}\n{library}")
    container = {"command": [sys.executable, "train.py"], "env": [{"name": "PYTHONPATH", "value": str(packages)}]}
    run = {**IN_PLACE, "supervisor": {"autoPreload": True}}
    ns.start(job("JAXJob", {"Worker": 1}, run=run, container=container), pods=1)
    pod = LocalPod(ns, "owl-worker-0", tmp_path / "home", {"train.py": PROGRAM.format(before=before), "own.py": ""})

    def starts():
        return [json.loads(line) for line in pod.log().splitlines(keepends=True) if line.endswith("}\n")]

    try:
        until("it has made a step", starts)
        until("the modules are learned", lambda: any(it.is_socket() for it in pod.home.rglob("warm-*")))
        os.kill(starts()[0]["pid"], signal.SIGKILL)
        until("it starts again", lambda: len(starts()) == 2)
        first, second = starts()
        assert (first["warm"], second["warm"], second["facts"]) == ([], warm, first["facts"]), pod.log()
    finally:
        pod.stop()
