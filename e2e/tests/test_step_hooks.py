"""The step clock's hooks under the real PyTorch: what they count, and that the program cannot notice them."""

import json
import re
import subprocess

import pytest

from harness.frameworks import PYTORCH

START = """
import json, os, subprocess, torch
def steps():
    (rank,) = json.loads(subprocess.check_output([f"/proc/{os.getppid()}/exe", "agent", "steps"]))["ranks"]
    return rank
def new(kind=torch.optim.Adam):
    weight = torch.ones(2, requires_grad=True)
    return weight, kind([weight], lr=0.1)
"""
COUNTS = """
from torch.distributed.checkpoint.state_dict import get_state_dict
def counted(loop):
    before = steps()["step"]
    for _ in range(10):
        loop()
    return steps()["step"] - before
class Derived(torch.optim.SGD):
    def step(self):
        super().step()
class Wrapping(torch.optim.Optimizer):
    def __init__(self, weights, lr):
        super().__init__(weights, {})
        self.inner = torch.optim.SGD(weights, lr=lr)
    def step(self):
        self.inner.step()
def train(*pairs, batches=1):
    for weight, optimizer in pairs:
        for _ in range(batches):
            weight.sum().backward()
        optimizer.step()
model = torch.nn.Linear(1, 1)
get_state_dict(model, torch.optim.Adam(model.parameters()))
first, second, _, derived, wrapping = new(), new(), new(torch.optim.SGD), new(Derived), new(Wrapping)
train(first)
found = {"first": steps()["step"], "accumulation": counted(lambda: train(first, batches=4))}
found["two optimizers"] = counted(lambda: train(first, second))
for name, pair in {"derived": derived, "wrapping": wrapping}.items():
    train(pair, pair)
    found[name] = counted(lambda: train(pair))
before = steps()["step"]
if not os.fork():
    train(first, first, first)
    os._exit(0)
os.wait()
print(json.dumps(found | {"steps of a fork": steps()["step"] - before}))
"""


def output_of(alone, program):
    process = alone(PYTORCH.install() / "bin/python", "-c", START + program)
    output, errors = process.communicate()
    assert process.returncode == 0 and b"stands aside" not in errors, errors.decode()
    return output, errors


def test_each_step_counts_once(alone):
    tens = dict.fromkeys(["accumulation", "two optimizers", "derived", "wrapping"], 10)
    assert json.loads(output_of(alone, COUNTS)[0]) == {"first": 1, "steps of a fork": 0, **tens}


COMPILED = {
    "optimizer": """
step = torch.compile(lambda: optimizer.step(), backend="eager")
def train():
    model(torch.ones(2)).sum().backward()
    step()
""",
    "model": """
compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
def train():
    compiled(torch.ones(2)).sum().backward()
    optimizer.step()
""",
    "whole step": """
batches = iter(torch.utils.data.DataLoader(torch.ones(99, 2)))
@torch.compile(backend="eager")
def train():
    model(next(batches)).sum().backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    torch.save(model.state_dict(), os.devnull)
""",
}


@pytest.mark.full
@pytest.mark.parametrize("part", COMPILED)
def test_the_compiler_finds_the_same_graphs_and_no_more_breaks(alone, part):
    program = f"""
torch.manual_seed(0)
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.Adam(model.parameters())
{COMPILED[part]}
counters, frames_seen = torch._dynamo.utils.counters, []
for _ in range(12):
    train()
    frames_seen.append(counters["frames"]["total"])
assert frames_seen[2] == frames_seen[-1]
print(model.weight.tolist(), dict(counters["stats"]))
print(sum(counters["graph_break"].values()))
"""
    bare = subprocess.run([PYTORCH.install() / "bin/python", "-c", START + program], capture_output=True, check=True)
    output, errors = output_of(alone, program)
    (results, breaks), (bare_results, bare_breaks) = output.splitlines(), bare.stdout.splitlines()
    assert results == bare_results and b"unique_graphs" in results and int(breaks) <= int(bare_breaks)
    time_and_pid = re.compile(rb"^W\d+ [\d:.]+ +\d+ ", re.MULTILINE)
    assert time_and_pid.sub(b"", errors) == time_and_pid.sub(b"", bare.stderr)


UNNOTICED = """
import gc, inspect, pickle, signal, traceback, weakref
assert pickle.loads(pickle.dumps(torch.save)) is torch.save
assert "pickle_module" in inspect.signature(torch.save).parameters
weight, optimizer = new()
weight.sum().backward()
optimizer.step()
freed = weakref.ref(optimizer)
del optimizer
gc.collect()
try:
    torch.ones(1).backward()
except RuntimeError:
    assert freed() is None and "_training_hooks" not in traceback.format_exc(), traceback.format_exc()
# A signal arrives during a long garbage collection, and its handler raises an exception.
litter = [[] for _ in range(3_000_000)]
signal.signal(signal.SIGALRM, signal.default_int_handler)
try:
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    gc.collect()
    signal.pause()
except KeyboardInterrupt:
    print("interrupted")
"""


def test_the_program_cannot_notice_the_hooks(alone):
    assert output_of(alone, UNNOTICED)[0] == b"interrupted\n"
