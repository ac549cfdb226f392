"""The state of the random number generators that a program may draw from."""

from __future__ import annotations

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch


def get_state(devices: list[Any] | None = None) -> dict[str, Any]:
    """Only the given devices are asked, since asking another would open a context on it."""
    numpy = sys.modules.get("numpy")
    return {
        "python": random.getstate(),
        "numpy": numpy and numpy.random.get_state(),
        "cpu": torch.get_rng_state(),
        "devices": [getattr(torch, device.type).get_rng_state(device) for device in devices or []],
    }


def set_state(state: dict[str, Any], devices: list[Any] | None = None) -> None:
    random.setstate(state["python"])
    if state["numpy"] is not None and "numpy" in sys.modules:
        sys.modules["numpy"].random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    for device, of_device in zip(devices or [], state["devices"]):
        getattr(torch, device.type).set_rng_state(of_device, device)


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """What is drawn on the host meanwhile will be drawn again."""
    before = get_state()
    try:
        yield
    finally:
        set_state(before)
