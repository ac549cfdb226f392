"""What every program of the launchers' table does in a step: it fails when a test says so, and saves on SIGTERM.

Tests and ranks talk through the files in the folder DRILL.
"""

import os
import signal
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["DRILL"])
WAS_PRELOADED = any(name in sys.modules for name in ("torch", "jax", "tensorflow"))
signals = []


def listen_for_sigterm():
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))


def step(rank):
    time.sleep(0.1)
    (FOLDER / f"rank-{rank}-{'warm' if WAS_PRELOADED else 'cold'}-{os.getpid()}").touch()
    if (order := FOLDER / f"fault-{rank}").exists():
        fault = order.read_text()
        order.unlink()
        {"raise": read_sample, "exit": lambda: sys.exit(42), "hang": wait_for_data}[fault]()


def read_sample():
    raise ValueError("a sample is damaged")


def wait_for_data():
    time.sleep(1e6)


def save(rank):
    time.sleep(float(os.environ["SAVE_SECONDS"]))
    (FOLDER / f"saved-{rank}").touch()


def train(rank, size, count, prints=False):
    """`count` adds a number up over all ranks. Nothing is saved unless every rank has had its own signal."""
    while count(len(signals[:1])) < size:
        step(rank)
        if prints:
            print("a step is done")
    save(rank)
