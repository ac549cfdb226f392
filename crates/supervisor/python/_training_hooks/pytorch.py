"""Reports the true number of a PyTorch rank, and counts its optimizers' steps."""

from __future__ import annotations

import os
import sys

from . import endings, notes
from .guard import guarded, hide_own_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_is_counting = False


@guarded("PyTorch's ranks")
def report_joins(c10d: Any) -> None:
    import functools

    original = c10d.init_process_group

    @functools.wraps(original)
    def init_process_group(*arguments: object, **named: object) -> object:
        _report_joining(named)
        try:
            result = original(*arguments, **named)
        except BaseException:
            hide_own_frame()
            raise
        _report_joined(c10d)
        return result

    c10d.init_process_group = init_process_group


@guarded("PyTorch's ranks")
def _report_joining(named: dict[str, object]) -> None:
    def number(argument: str, variable: str) -> int | None:
        candidates = (str(named.get(argument)), os.environ.get(variable, ""))
        return next((int(text) for text in candidates if text.isdecimal()), None)

    endings.report_this_process()
    notes.joining(number("rank", "RANK"), number("world_size", "WORLD_SIZE"))


@guarded("PyTorch's ranks")
def _report_joined(c10d: Any) -> None:
    notes.joined(c10d.get_rank(), c10d.get_world_size())


@guarded("PyTorch's steps")
def count_steps(torch: Any) -> None:
    """The supervisor reads the count out of this process's memory, so only the first step costs a system call."""
    import array

    global _is_counting
    counter, is_compiling = array.array("Q", [0]), torch.compiler.is_compiling

    def count(*_: object) -> None:
        # `torch.compile` would guard on the counter's value, and so compile again at every step.
        if not is_compiling():
            counter[0] += 1
            if counter[0] == 1:
                _report_first_step(counter.buffer_info()[0])

    def reset() -> None:
        counter[0] = 0

    sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(count)
    os.register_at_fork(after_in_child=reset)
    _report_first_optimizer(torch.optim.Optimizer)
    _is_counting = True
    say_if_counting()


def _report_first_optimizer(optimizer: Any) -> None:
    import functools

    original = optimizer.__init__

    @functools.wraps(original)
    def __init__(*arguments: object, **named: object) -> None:
        if optimizer.__init__ is __init__:
            optimizer.__init__ = original
            guarded("PyTorch's steps")(notes.made_optimizer)()
        try:
            original(*arguments, **named)
        except BaseException:
            hide_own_frame()
            raise

    optimizer.__init__ = __init__


def say_if_counting() -> None:
    if _is_counting:
        notes.counts_steps()


@guarded("PyTorch's steps")
def _report_first_step(counter_address: int) -> None:
    endings.report_this_process()
    notes.stepped(counter_address)
