"""A DataLoader's place in its data.

A pass over the data has its order from the random state at its first draw. To resume, that state is put back for a
moment, and the indexes that were used are drawn and thrown away. No data is read for them.
"""

from __future__ import annotations

import itertools
import weakref
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..steps.wrapping import wrap
from . import randomness

# A pass that has begun, on its iterator: the sampler's iterator, and how the pass started.
PASS = "_training_pass"


class Replay:
    """What the next pass over a dataset must do."""

    def __init__(self, start: dict[str, Any] | None, skipped: int) -> None:
        self.start, self.skipped = start, skipped


class Reading:
    """What is known of the passes over one dataset."""

    def __init__(self) -> None:
        self.latest_start: dict[str, Any] | None = None
        self.replay: Replay | None = None
        # What is added to the epochs that the program gives its sampler, since its own count has begun again.
        self.epoch_offset = 0
        self.owns_epochs = False


_readings: dict[int, Reading] = {}


def reading_of(dataset: Any) -> Reading:
    if id(dataset) not in _readings:
        _readings[id(dataset)] = Reading()
        # Lists cannot be followed by a weak reference. A stale entry is overwritten at its next pass.
        if hasattr(dataset, "__weakref__"):
            weakref.finalize(dataset, _readings.pop, id(dataset), None)
    return _readings[id(dataset)]


def _samplers(sampler: Any) -> list[Any]:
    """It, and those that it wraps."""
    found: list[Any] = []
    while sampler is not None and len(found) < 8:
        found.append(sampler)
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", None))
    return found


def _generators(holders: list[Any]) -> list[Any]:
    return [it.generator for it in holders if isinstance(getattr(it, "generator", None), torch.Generator)]


def _with_epoch(samplers: list[Any]) -> list[Any]:
    return [it for it in samplers if isinstance(getattr(it, "epoch", None), int)]


def follow_loaders() -> None:
    wrap(_BaseDataLoaderIter, "_next_index", _begin_pass_if_new, lambda *_: None)


def _begin_pass_if_new(arguments: tuple[Any, ...], _: object) -> None:
    iterator = arguments[0]
    if vars(iterator).get(PASS, (None,))[0] is iterator._sampler_iter:
        return
    reading, samplers = reading_of(iterator._dataset), _samplers(iterator._index_sampler)
    replay, reading.replay = reading.replay, None
    counted = _with_epoch(samplers) if reading.owns_epochs else []
    if replay is not None and replay.start is not None:
        start = replay.start
        if counted:
            reading.epoch_offset = start["epoch"] - counted[0].epoch
        for generator, state in zip(_generators(samplers), start["generators"]):
            generator.set_state(state)
        with randomness.set_aside():
            randomness.set_state(start["random"])
            _draw_afresh(iterator, counted, reading.epoch_offset, replay.skipped)
    else:
        start = {
            "random": randomness.get_state(),
            "generators": [generator.get_state() for generator in _generators(samplers)],
            "epoch": next((it.epoch + reading.epoch_offset for it in _with_epoch(samplers)), 0),
        }
        if counted and reading.epoch_offset:
            _draw_afresh(iterator, counted, reading.epoch_offset, 0)
    reading.latest_start = start
    vars(iterator)[PASS] = (iterator._sampler_iter, start)


def _draw_afresh(iterator: Any, counted: list[Any], epoch_offset: int, skipped: int) -> None:
    for sampler in counted:
        sampler.epoch += epoch_offset
    try:
        indexes = iter(iterator._index_sampler)
        following = list(itertools.islice(indexes, skipped, skipped + 1))
    finally:
        for sampler in counted:
            sampler.epoch -= epoch_offset
    iterator._sampler_iter = itertools.chain(following, indexes)


def start_of_pass(iterator: Any) -> dict[str, Any] | None:
    """Absent if the iterator has drawn nothing yet."""
    indexes, start = getattr(iterator, PASS, (None, None))
    return start if indexes is getattr(iterator, "_sampler_iter", None) else None


def is_stateful(loader: Any) -> bool:
    """Accelerate's loaders have the methods, whether they work or not."""
    return hasattr(loader, "load_state_dict") and bool(getattr(loader, "use_stateful_dataloader", True))


def can_skip(loader: Any) -> bool:
    """Otherwise the batches up to the place must be read again."""
    return isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)


def generator_states(loader: Any) -> list[Any]:
    return [it.get_state() for it in _generators([loader, *_samplers(getattr(loader, "_index_sampler", None))])]


def set_generator_states(loader: Any, states: list[Any]) -> None:
    for generator, state in zip(_generators([loader, *_samplers(getattr(loader, "_index_sampler", None))]), states):
        generator.set_state(state)
