"""Reports the rank variables that a process sets for itself, so that children that inherit them are no ranks."""

from __future__ import annotations

import os

from . import notes
from .guard import Observed, guarded

NAMES = ("RANK", "LOCAL_RANK")
# The supervisor sets it to the number of the signal that means "save".
SAVE_SIGNAL = "TRAINING_SUPERVISOR_SAVE_SIGNAL"


def install() -> None:
    # `os.environ` calls it.
    Observed(os, "putenv", before=_report)


@guarded("rank variables")
def _report(name: str | bytes = "", value: str | bytes = "", *_: object) -> None:
    if isinstance(name, (str, bytes)) and os.fsdecode(name) in NAMES:
        notes.set_variable(os.fsdecode(name), os.fsdecode(value))
