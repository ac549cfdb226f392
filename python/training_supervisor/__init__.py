"""Gives a plain PyTorch loop the supervisor's snapshots. Outside a job it does nothing."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

__all__ = ["Stateful", "steps"]


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def steps(
    total: int,
    *,
    model: Stateful | Sequence[Stateful],
    optimizer: Stateful | Sequence[Stateful],
    loader: Iterable[Any] | None = None,
    start: int = 0,
    **others: object,
) -> Iterable[int]:
    """The numbers of the steps that are left to make: `range(start, total)`, unless a snapshot is further on.

    Before it gives the first, it loads that snapshot into the objects that it was given.

    Args:
        total: The number of steps in all.
        model: The model as the loop calls it, with its wrapper of DDP or FSDP, or a list of models.
        optimizer: The optimizer, or a list of them.
        loader: The DataLoader that the loop takes its batches from, or a loader with a `state_dict`.
        start: The steps that are done already, if the program has loaded a checkpoint of its own.
        others: Whatever else changes from step to step, such as `scheduler=` or `scaler=`. Each is a
            `torch.Generator`, or has `state_dict` and `load_state_dict`.
    """
    models, optimizers = (list(it) if isinstance(it, Sequence) else [it] for it in (model, optimizer))
    parts = {"loader": loader, **others}
    named = [*(("model", it) for it in models), *(("optimizer", it) for it in optimizers), *parts.items()]
    for name, part in named:
        is_loader = name == "loader" and hasattr(part, "dataset")
        if part is not None and not (is_loader or hasattr(part, "load_state_dict") or hasattr(part, "set_state")):
            raise TypeError(
                f"{name}= is a {type(part).__name__}, whose state cannot be saved; "
                "pass an object that has state_dict and load_state_dict"
            )
    # An earlier release's supervisor has hooks and no snapshots.
    if "_training_hooks" not in sys.modules or not importlib.util.find_spec("_training_hooks.snapshots"):
        return range(start, total)
    plain = importlib.import_module("_training_hooks.snapshots.plain")
    remaining: Iterable[int] = plain.steps(total, start, models, optimizers, parts)
    return remaining
