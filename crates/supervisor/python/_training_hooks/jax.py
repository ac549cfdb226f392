"""Reports the number and the failed exit of a JAX process, and keeps JAX from swallowing the signal to save."""

from __future__ import annotations

import atexit
import os

from . import endings, notes
from .guard import guarded, hide_own_frame
from .variables import SAVE_SIGNAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any


@guarded("JAX's processes")
def report_joins(distributed: Any) -> None:
    import functools

    original = distributed.initialize

    @functools.wraps(original)
    def initialize(*arguments: object, **named: object) -> object:
        _report_joining(named)
        try:
            result = original(*arguments, **named)
        except BaseException:
            hide_own_frame()
            raise
        _report_joined(distributed.global_state)
        _share_sigterm(distributed.global_state)
        return result

    distributed.initialize = initialize


@guarded("JAX's processes")
def _report_joining(named: dict[str, object]) -> None:
    rank, size = (it if isinstance(it, int) else None for it in map(named.get, ("process_id", "num_processes")))
    notes.joining(rank, size)


@guarded("JAX's processes")
def _report_joined(state: Any) -> None:
    notes.joined(int(state.process_id), int(state.num_processes))


def report_failed_exit(_: object) -> None:
    """JAX has just registered an exit handler that waits minutes for the other processes. Ours runs right before it,
    and so after those of the program."""
    endings.watch_exits()
    atexit.register(_report_failed_exit)


@guarded("JAX's processes")
def _report_failed_exit() -> None:
    if endings.has_exited_with_error:
        notes.waits_to_exit()


class _Watched:
    """JAX's preemption manager, and whether the program has ever asked it if it should save."""

    def __init__(self, manager: object) -> None:
        self._manager, self.was_asked = manager, False

    def __getattr__(self, name: str) -> object:
        self.was_asked |= name == "reached_sync_point"
        return getattr(self._manager, name)


@guarded("JAX's SIGTERM")
def _share_sigterm(state: Any) -> None:
    """JAX has just taken SIGTERM, in C++. A handler that the program set before would never run, and a program that
    does not ask JAX about preemptions would train on through its time to save."""
    import ctypes
    import signal

    if os.environ.get(SAVE_SIGNAL) != str(int(signal.SIGTERM)) or state.preemption_sync_manager is None:
        return
    programs_handler = signal.getsignal(signal.SIGTERM)
    address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(signal.SIGTERM)
    if address in (None, int(signal.SIG_IGN)):
        return
    tell_jax, manager = ctypes.CFUNCTYPE(None, ctypes.c_int)(address), _Watched(state.preemption_sync_manager)

    def handle(number: int, frame: FrameType | None) -> None:
        tell_jax(number)
        if callable(programs_handler):
            programs_handler(number, frame)
        elif not manager.was_asked and signal.getsignal(number) is handle:
            signal.signal(number, programs_handler or signal.SIG_DFL)
            signal.raise_signal(number)

    signal.signal(signal.SIGTERM, handle)
    state.preemption_sync_manager = manager
