"""Snapshots for a plain loop. `training_supervisor.steps` calls `steps` here, so its signature must not change."""

from __future__ import annotations

import functools
import os
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _BaseDataLoaderIter

from ..steps import trainers
from ..steps.wrapping import FAILED, wrap
from . import SETTINGS, places, randomness
from .session import Session

# Wrapping the model has just brought the ranks together.
PATIENCE_SECONDS = 120
# An epoch may be as short as one step.
MOST_POSTPONED = 2
# By the dataset's id, while a loop runs.
_followed: dict[int, _Loader] = {}


class _Loader:
    """Follows the iterators that the program makes of a DataLoader, however it goes from one to the next."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self._start: Any = None
        self._batches = 0
        # The place to resume from, until the program has asked for its first batch.
        self.place: dict[str, Any] | None = None
        _watch_iterators()
        _followed[id(loader.dataset)] = self

    @property
    def is_exhausted(self) -> bool:
        return places.can_skip(self.loader) and self._batches == len(self.loader)

    def state_dict(self) -> dict[str, Any]:
        # Accelerate's loaders fetch one batch ahead.
        used = self._batches - (getattr(self.loader, "end_of_dataloader", True) is False)
        return {"start": self._start, "batches": max(used, 0), "generators": places.generator_states(self.loader)}

    def load_state_dict(self, place: dict[str, Any]) -> None:
        self.place = place if place["start"] is not None else None
        self._start, self._batches = place["start"], place["batches"]
        places.reading_of(self.loader.dataset).owns_epochs = True

    def before_batch(self, iterator: Any) -> None:
        place, self.place = self.place, None
        if place is None:
            return
        skips = places.can_skip(self.loader)
        places.set_generator_states(self.loader, place["generators"])
        places.reading_of(self.loader.dataset).replay = places.Replay(place["start"], place["batches"] if skips else 0)
        with randomness.set_aside():
            # Its workers have begun with the first batches of the epoch.
            iterator._reset(self.loader)
            for _ in range(0 if skips else place["batches"]):
                iterator._next_data()

    def after_batch(self, iterator: Any) -> None:
        start = places.start_of_pass(iterator)
        self._start, self._batches = start, self._batches + 1 if start is self._start else 1


@functools.lru_cache(maxsize=None)
def _watch_iterators() -> None:
    def begin_iter(arguments: Any, _: object) -> Any:
        """Making an iterator draws a seed, which the interrupted run did not do at this point."""
        followed = _followed.get(id(arguments[0].dataset))
        return randomness.get_state() if followed and followed.place is not None else None

    def begin_batch(arguments: Any, _: object) -> Any:
        """A pass without gradients is an evaluation."""
        iterator = arguments[0]
        followed = _followed.get(id(iterator._dataset))
        if followed is None or not torch.is_grad_enabled():
            return None
        if places.can_skip(followed.loader) and iterator._index_sampler is not followed.loader._index_sampler:
            return None
        followed.before_batch(iterator)
        return followed, iterator

    def end_batch(begun: Any, batch: object) -> None:
        if batch is not FAILED:
            begun[0].after_batch(begun[1])

    wrap(DataLoader, "__iter__", begin_iter, lambda before, _: randomness.set_state(before))
    wrap(_BaseDataLoaderIter, "__next__", begin_batch, end_batch)


class _Loop:
    def __init__(self, total: int, models: list[Any], optimizers: list[Any], others: dict[str, Any]) -> None:
        loader = others.get("loader")
        is_plain = isinstance(loader, DataLoader) and not places.is_stateful(loader)
        dataset: Any = getattr(loader, "dataset", None)
        rates = [getattr(it, "defaults", {}).get("lr") for it in optimizers]
        recipe = (rates, len(dataset) if places.can_skip(loader) else None)
        self.session = Session(recipe, total, PATIENCE_SECONDS)
        self._parts = {name: part for name, part in others.items() if part is not None}
        self._loader: _Loader | None = None
        self._postponed = 0
        with self.session.shielded():
            if is_plain and self.session.is_on:
                self._parts["loader"] = self._loader = _Loader(loader)
        self.session.follow(models, optimizers)

    def resume(self, start: int, total: int) -> int:
        while found := self.session.next_snapshot(start):
            if found.snapshot.step <= total and self.session.load(found, self._load_the_rest):
                self.session.restore_randomness(found)
                return found.snapshot.step
        return start

    def _describe(self) -> tuple[Any, Any]:
        parts = self._parts.items()
        return None, {
            name: it.get_state() if isinstance(it, torch.Generator) else it.state_dict() for name, it in parts
        }

    def _load_the_rest(self, _: Any, own: Any) -> None:
        for name, part in self._parts.items():
            (part.set_state if isinstance(part, torch.Generator) else part.load_state_dict)(own[name])

    def step_ended(self, step: int) -> None:
        """At the very end of an epoch it is not known how the program will begin the next, so a snapshot waits."""
        is_at_end = self._loader is not None and self._loader.is_exhausted
        self._postponed = self._postponed + 1 if is_at_end and self._postponed < MOST_POSTPONED else 0
        if not self._postponed:
            self.session.step_ended(step, self._describe, lambda: None)

    def close(self, is_finished: bool) -> None:
        if self._loader is not None:
            _followed.pop(id(self._loader.loader.dataset), None)
        self.session.close(True, is_finished)


def steps(total: int, start: int, models: list[Any], optimizers: list[Any], others: dict[str, Any]) -> Iterator[int]:
    loop = _Loop(total, models, optimizers, others) if SETTINGS in os.environ else None
    counter, is_finished = types.SimpleNamespace(global_step=start), False
    try:
        counter.global_step = loop.resume(start, total) if loop else start
        trainers.begin_training(counter, total)
        for step in range(counter.global_step, total):
            yield step
            counter.global_step = step + 1
            if loop and step + 1 < total:
                loop.step_ended(step + 1)
        is_finished = True
    finally:
        trainers.end_training()
        if loop:
            loop.close(is_finished)
