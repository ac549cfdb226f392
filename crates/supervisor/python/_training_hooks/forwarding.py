"""Keeps a rank from getting the signal to save twice.

Lightning's first rank passes SIGTERM on to the ranks that it has started, and the supervisor signals those too.
A second run of their handler is a collective operation that no other rank joins. To other programs it means "exit now".
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

from . import notes
from .guard import Observed, code_of_handler, guarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType


def install() -> None:
    Observed(os, "kill", unless=_repeats_the_supervisors_signal)


@guarded("signals")
def _repeats_the_supervisors_signal(target: object = None, number: object = None, *_: object) -> bool:
    if not (isinstance(target, int) and isinstance(number, int) and 0 < number < _signal.NSIG):
        return False
    handler = code_of_handler(number)
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code not in handler:
        frame = frame.f_back
    return frame is not None and notes.forwarding(int(target), int(number))
