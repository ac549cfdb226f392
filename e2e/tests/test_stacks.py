"""Looking at a rank never disturbs it."""

import json
import subprocess
import sys

import pytest

from harness import until
from harness.frameworks import PYTORCH
from harness.pins import pinned_environment

# Calls go through C and back into Python, as in torch.nn.Module. A signal at the wrong instruction crashed this.
CALLS = """
import os
class Layer:
    def __init__(self, inner): self.inner = inner
    def __call__(self, *arguments): return self.forward(*arguments)
    def forward(self, x): return self.inner(x) if self.inner else sum(it for it in range(3))
model = Layer(Layer(Layer(Layer(None))))
print("ready")
while not os.path.exists("stop"):
    assert all(model(1) == 3 for _ in range(1000))
"""
# It compiles afresh in every round, and trains with the compiled model and with the plain one.
COMPILES = """
import os, torch
torch.set_num_threads(1)
model = torch.nn.Sequential(*(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()) for _ in range(4)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
print("ready")
while not os.path.exists("stop"):
    torch.compiler.reset()
    compiled, batch = torch.compile(model, backend="aot_eager"), torch.randn(4, 8)
    for _ in range(200):
        optimizer.zero_grad()
        (loss := compiled(batch).square().mean()).backward()
        assert torch.allclose(loss, model(batch).square().mean())
        optimizer.step()
"""


def sample(alone, folder, python, program, count):
    """Returns the files that the samples were in, once the program has ended well."""
    (folder / "train.py").write_text(program)
    with open(folder / "errors", "w") as errors:
        process = alone(python, "train.py", cwd=folder, stderr=errors)
    assert process.stdout.readline() == b"ready\n", (folder / "errors").read_text()
    stacks = [stack for _ in range(count) for stack in alone.stacks()]
    (folder / "stop").touch()
    assert process.wait(120) == 0 and "panic" not in (folder / "errors").read_text(), (folder / "errors").read_text()
    whole = [stack for stack in stacks if stack["frames"] and stack["frames"][0]["file"].endswith("train.py")]
    print(f"{len(whole)} of {count} samples are whole stacks")
    assert len(whole) > 0.9 * count
    return {frame["file"] for stack in whole for frame in stack["frames"]}


def test_a_busy_program_runs_on(alone, tmp_path):
    assert sample(alone, tmp_path, sys.executable, CALLS, 1500)


@pytest.mark.full
@pytest.mark.parametrize("program", [CALLS, COMPILES], ids=["calls", "torch.compile"])
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_it_runs_on_through_20000_samples(alone, tmp_path, version, program):
    prefix = pinned_environment(
        f"pytorch-on-{version}", conda=[f"python={version}", "pytorch=2.10=cpu_generic*", "numpy"]
    )
    files = sample(alone, tmp_path, prefix / "bin/python", program, 20_000)
    assert any("/_dynamo/" in file for file in files) == (program == COMPILES)


def test_a_program_without_hooks_that_holds_the_gil_shows_its_line(alone):
    process = alone(sys.executable, "-I", "-uc", "import re\nprint('ready')\nre.match('(a+)+b', 'a' * 99)")
    assert process.stdout.readline() == b"ready\n"
    command = [process.args[0], "agent", "stacks"]
    until(
        "it is in the match",
        lambda: [it["line"] for it in json.loads(subprocess.check_output(command))[0]["frames"]][:1] == [3],
    )


LOADER = """
import time, torch
class Samples(torch.utils.data.Dataset):
    def __len__(self): return 100
    def __getitem__(self, index): return self.download() if index == 3 else index
    def download(self): time.sleep(600)
for batch in torch.utils.data.DataLoader(Samples(), num_workers=2):
    print(batch.item())
"""


def test_a_rank_that_waits_for_its_data_loader_shows_the_workers_stack(alone):
    process = alone(PYTORCH.install() / "bin/python", "-c", LOADER)
    assert [process.stdout.readline() for _ in range(3)] == [b"0\n", b"1\n", b"2\n"]

    def functions():
        (stack,) = alone.stacks()
        return [frame["function"] for frame in stack["frames"]]

    until("the worker's line is the innermost", lambda: functions()[-1] == "Samples.download")
    assert functions().count("<module>") == 1 and "_worker_loop" in functions()
