"""Reports the true number of a PyTorch rank."""

from __future__ import annotations

import os

from . import endings, notes
from .guard import guarded, hide_own_frame
from .steps import loop

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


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
    loop.has_peers = c10d.get_world_size() > 1
    notes.joined(c10d.get_rank(), c10d.get_world_size())
