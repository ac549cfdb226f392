"""What the paced programs share: a small model and its data, whose time goes into sleeps, and a ledger.

Tests and ranks talk through the files in the folder DRILL.
"""

import functools
import gc
import hashlib
import itertools
import json
import os
import random
import time
import uuid
from pathlib import Path

import torch

FOLDER = Path(os.environ["DRILL"])
RANK = int(os.environ.get("RANK", 0))
# The seconds of a step, and by what share of that single steps differ.
PACE, UNEVENNESS = float(os.environ.get("PACE", 0.1)), float(os.environ.get("UNEVENNESS", 0))
STEPS, SAVE_EVERY = int(os.environ.get("STEPS", 100_000)), int(os.environ.get("SAVE_EVERY", 100_000))
SAMPLES, BATCH = int(os.environ.get("SAMPLES", 96)), int(os.environ.get("BATCH", 2))
ACCUMULATION = int(os.environ.get("ACCUMULATION", 1))
NAN_FROM = float(os.environ.get("NAN_FROM", "inf"))
_chance, _batches, _steps = random.Random(RANK), itertools.count(1), itertools.count()


@functools.cache
def _process():
    """Tells this process from earlier ones. Its PID does not, since a new pod hands out the same PIDs again."""
    return uuid.uuid4().hex


def note(event, **fields):
    if event == "step" and next(_steps) == 0:
        note("started")
    entry = {"event": event, "time": time.time(), "process": _process(), "pid": os.getpid(), **fields}
    with open(FOLDER / f"ledger-{RANK}", "a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def trouble(cause):
    """The share of a step that this rank is to spend on that cause."""
    try:
        order = json.loads((FOLDER / "trouble").read_text())
    except FileNotFoundError:
        return 0
    return order["share"] if order["cause"] == cause and order["rank"] in (RANK, None) else 0


def work(share):
    time.sleep((not trouble("hurry")) * share * PACE / ACCUMULATION * (1 + _chance.uniform(-UNEVENNESS, UNEVENNESS)))


def decode():
    time.sleep(trouble("data") * PACE / BATCH / ACCUMULATION)


def slow_forward():
    time.sleep(trouble("forward") * PACE / ACCUMULATION)


def slow_backward():
    time.sleep(trouble("backward") * PACE / ACCUMULATION)


class Litter:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(trouble("garbage collection") * PACE / ACCUMULATION)


class Samples(torch.utils.data.Dataset):
    def __init__(self):
        self.values = torch.randn(SAMPLES, 8, generator=torch.Generator().manual_seed(0))

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        work(0.1 / BATCH)
        decode()
        return {"values": self.values[index], "labels": self.values[index].sum(0, keepdim=True)}


class Computing(torch.autograd.Function):
    @staticmethod
    def forward(_, values):
        work(0.3)
        slow_forward()
        if trouble("garbage collection"):
            Litter()
            gc.collect(0)
        return values * (float("nan") if trouble("nan") or next(_batches) >= NAN_FROM else 1)

    @staticmethod
    def backward(_, gradients):
        work(0.6)
        slow_backward()
        return gradients


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.dropout, self.last = torch.nn.Linear(8, 16), torch.nn.Dropout(0.2), torch.nn.Linear(16, 2)
        self.norm = torch.nn.BatchNorm1d(16)
        self.ballast = torch.nn.Parameter(torch.ones(int(os.environ.get("BALLAST", 2))))
        torch.manual_seed(1 + RANK)

    def forward(self, values, labels):
        outputs = self.last(self.dropout(self.norm(Computing.apply(self.first(values))).tanh()))
        return {"loss": (outputs - labels).square().mean() + self.ballast.mean().square()}


def shard(model):
    from torch.distributed.fsdp import fully_shard

    return fully_shard(model, mesh=torch.distributed.init_device_mesh("cpu", (torch.distributed.get_world_size(),)))


def finish(model):
    weights = [it.full_tensor() if hasattr(it, "full_tensor") else it for it in model.state_dict().values()]
    note("finished", weights=hashlib.sha256(b"".join(it.detach().numpy().tobytes() for it in weights)).hexdigest())


class _SlowToSave(int):
    def __reduce__(self):
        time.sleep(float(os.environ.get("SAVE_SECONDS", 0)))
        return str, ("",)


def slow_to_save():
    """An entry for a checkpoint."""
    return {"ballast": _SlowToSave()}


torch.serialization.add_safe_globals([str])
