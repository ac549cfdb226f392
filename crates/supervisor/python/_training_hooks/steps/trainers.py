"""Takes the number of the step, and the total, from Hugging Face's and Lightning's trainers.

The program's own list of callbacks stays as it is, since trainers print it and store it in checkpoints.
"""

from __future__ import annotations

import sys

from ..guard import guarded
from . import sheet
from .clock import clock
from .saves import time_saves
from .wrapping import argument, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .wrapping import Arguments, Named


def begin_training(counter: Any, total: float) -> None:
    """`counter` has the last finished step as `global_step`."""
    clock.trainers_step, clock.step = lambda: int(counter.global_step), counter.global_step
    clock.sheet.cells[sheet.TOTAL] = total if 0 < total < float("inf") else sheet.UNKNOWN


def end_training(*_: object) -> None:
    """Also lets go of the trainer, whose model the program may want to free."""
    clock.trainers_step = None


@guarded("Hugging Face's Trainer")
def follow_hugging_face(module: Any) -> None:
    def begin(arguments: Arguments, named: Named) -> None:
        state = argument(arguments, named, 2, "state")
        begin_training(state, state.max_steps)

    wrap(module.CallbackHandler, "on_train_begin", begin, end_training)
    wrap(module.Trainer, "train", lambda *_: True, end_training)
    time_saves(module.Trainer, "_save_checkpoint")


@guarded("Lightning's Trainer")
def follow_lightning(module: Any) -> None:
    def begin(arguments: Arguments, _: Named) -> None:
        trainer = arguments[0].lightning_module.trainer
        begin_training(trainer, trainer.estimated_stepping_batches)

    strategy = sys.modules[module.__name__.replace("trainer.trainer", "strategies.strategy")].Strategy
    wrap(strategy, "on_train_start", begin, end_training)
    wrap(strategy, "teardown", end_training, end_training)
    time_saves(module.Trainer, "save_checkpoint")
