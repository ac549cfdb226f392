"""Notices when the program saves a checkpoint, and what it loads before its first step."""

from __future__ import annotations

import os
import sys
import time
from _thread import get_ident

from ..guard import guarded
from . import sheet
from .clock import OTHER, SAVING, clock
from .wrapping import FAILED, argument, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .wrapping import Arguments, Named


class Save:
    """One call that saves, from its start."""

    def __init__(self) -> None:
        self._outer = clock.enter(SAVING, OTHER)
        self._step, self._trained = clock.step, clock.sheet.cells[sheet.TRAINED_SECONDS]
        self._began = time.monotonic()

    def stops_blocking(self) -> None:
        clock.leave(self._outer)
        clock.sheet.cells[sheet.SAVING_SECONDS] += time.monotonic() - self._began

    def returned(self, result: Any) -> None:
        self.stops_blocking()
        # `async_save` returns a future, or an object that holds one.
        future = getattr(result, "upload_completion", result)
        if hasattr(future, "add_done_callback"):
            future.add_done_callback(guarded("saves")(self._finished_in_background))
        elif result is not FAILED:
            self.finished()

    def _finished_in_background(self, future: Any) -> None:
        if not future.cancelled() and future.exception() is None:
            self.finished()

    def finished(self) -> None:
        cells = clock.sheet.cells
        cells[sheet.SAVED_AT], cells[sheet.TRAINED_SECONDS_AT_SAVE] = time.monotonic(), self._trained
        cells[sheet.SAVED_STEP] = self._step


def time_saves(owner: Any, name: str, is_checkpoint: Callable[[Arguments, Named], bool] = lambda *_: True) -> None:
    def begin(arguments: Arguments, named: Named) -> Save | None:
        is_outermost = clock.count > 0 and clock.phase != SAVING and get_ident() == clock.thread
        return Save() if is_outermost and is_checkpoint(arguments, named) else None

    wrap(owner, name, begin, Save.returned)


def _note_loads(owner: Any, name: str, path_of: Callable[[Arguments, Named], object]) -> None:
    def begin(arguments: Arguments, named: Named) -> object:
        return path_of(arguments, named) if clock.count == 0 else None

    def end(path: object, result: object) -> None:
        if result is not FAILED and isinstance(path, (str, bytes, os.PathLike)) and os.path.exists(path):
            _loaded_file_of_age(time.time() - os.path.getmtime(path))

    wrap(owner, name, begin, end)


def _loaded_file_of_age(seconds: float) -> None:
    written, cells = time.monotonic() - max(seconds, 0), clock.sheet.cells
    if not cells[sheet.LOADED_FILE_AT] > written:
        cells[sheet.LOADED_FILE_AT] = written


def _path(file: object) -> object:
    return file if isinstance(file, (str, bytes, os.PathLike)) else getattr(file, "name", None)


@guarded("torch.save")
def watch_torch_files(serialization: Any) -> None:
    def is_checkpoint(arguments: Arguments, named: Named) -> bool:
        """Pickling a tensor also calls `torch.save`, into memory, and programs store their predictions with it."""
        is_state = isinstance(argument(arguments, named, 0, "obj"), (dict, sys.modules["torch"].nn.Module))
        return is_state and type(argument(arguments, named, 1, "f")).__name__ != "BytesIO"

    time_saves(serialization, "save", is_checkpoint)
    _note_loads(serialization, "load", lambda arguments, named: _path(argument(arguments, named, 0, "f")))


@guarded("distributed checkpoints")
def watch_distributed_saves(saver: Any) -> None:
    for name in ("save", "async_save", "save_state_dict"):
        if hasattr(saver, name):
            time_saves(saver, name)


@guarded("distributed checkpoints")
def watch_distributed_loads(loader: Any) -> None:
    def folder(_: Arguments, named: Named) -> object:
        return named.get("checkpoint_id") or getattr(named.get("storage_reader"), "path", None)

    _note_loads(loader, "load", folder)


@guarded("safetensors")
def watch_safetensors(safetensors: Any) -> None:
    time_saves(safetensors, "save_file")
    _note_loads(safetensors, "load_file", lambda arguments, named: argument(arguments, named, 0, "filename"))


def watch_optimizer_loads(optimizer_class: Any) -> None:
    """Adam and most other optimizers count their steps, so their state says where a plain loop has resumed."""

    def end(optimizer: Any, result: object) -> None:
        if result is FAILED:
            return
        states = [state for state in optimizer.state.values() if isinstance(state, dict)]
        if any(states):
            _loaded_file_of_age(0)
        # The optimizer has not stepped yet, so a count that is on a GPU costs no wait.
        counts = [holder["step"] for holder in (*states[:1], *optimizer.param_groups) if "step" in holder]
        clock.step = max([clock.step, *map(int, counts)])

    wrap(optimizer_class, "load_state_dict", lambda arguments, _: arguments[0] if clock.count == 0 else None, end)
