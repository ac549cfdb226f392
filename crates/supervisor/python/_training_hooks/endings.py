"""Reports how this process ends, and how its children have."""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from . import notes
from .guard import Observed, guarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

MAX_CHAINED = 4
MAX_FRAMES = 20
MAX_CHARACTERS = 8000

_has_reported_exception = False
_is_watching_exits = False
has_exited_with_error = False
# The process whose `os._exit` is reported. Forks such as DataLoader workers always end that way, and are left out.
_reporting_pid = 0


def install() -> None:
    Observed(os, "waitpid", after=_report_child)
    Observed(sys, "exit", before=_report_call_of_exit)
    Observed(os, "_exit", before=_report_immediate_exit)


def report_fatal_exceptions() -> None:
    """Called last in Python's start, so that the hook of a user's own sitecustomize still prints the exception."""
    print_exception = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        print_exception(kind, error, trace)
        # Some libraries call the hook for an exception that they survive. Only a fatal one is in `last_value`.
        if getattr(sys, "last_value", None) is error:
            _report_exception(error)

    sys.excepthook = excepthook
    atexit.register(_report_shutdown)


def report_this_process() -> None:
    global _reporting_pid
    _reporting_pid = os.getpid()


def watch_exits() -> None:
    """From now on, `has_exited_with_error` tells exit handlers whether a failing `sys.exit` has ended the program."""
    global _is_watching_exits
    _is_watching_exits = True


class _WatchedExit(SystemExit):
    """A `SystemExit` that notices when nothing has caught it: the interpreter then reads `code` with no frame left."""

    def __getattribute__(self, name: str) -> object:
        global has_exited_with_error
        has_exited_with_error |= name == "code" and sys._getframe().f_back is None
        return super().__getattribute__(name)

    def __reduce__(self) -> tuple[object, ...]:
        return SystemExit, self.args


def describe(error: BaseException | None) -> list[notes.Value]:
    """The exception, and then those that led to it."""
    import traceback

    def bounded(text: str) -> str:
        half = MAX_CHARACTERS // 2
        return text if len(text) <= MAX_CHARACTERS else f"{text[:half]}\n…\n{text[-half:]}"

    chain: list[notes.Value] = []
    while error is not None and len(chain) < MAX_CHAINED:
        frames = traceback.format_tb(error.__traceback__, -MAX_FRAMES)
        summary = traceback.format_exception_only(type(error), error)
        chain.append({"frames": bounded("".join(frames)), "summary": bounded("".join(summary))})
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return chain


@guarded("exceptions")
def _report_exception(error: BaseException) -> None:
    global _has_reported_exception
    _has_reported_exception = True
    notes.raised(describe(error))


def _report_call_of_exit(*arguments: object) -> None:
    _report_exit(*arguments)
    if _is_watching_exits and len(arguments) == 1 and isinstance(arguments[0], (int, str)) and arguments[0]:
        raise _WatchedExit(arguments[0])


@guarded("exits")
def _report_exit(status: object = None, *_: object) -> None:
    """Hydra, click and `torch.multiprocessing` catch the exception, and exit while they handle it."""
    if status is None or (isinstance(status, int) and status & 0xFF == 0):
        return
    handled = sys.exc_info()[1]
    exceptions = describe(handled) if isinstance(handled, Exception) else []
    if isinstance(status, int):
        notes.exiting(status & 0xFF, exceptions)
    else:
        message: notes.Value = {"frames": "", "summary": str(status)[:MAX_CHARACTERS]}
        notes.exiting(1, [message, *exceptions])


@guarded("exits")
def _report_immediate_exit(status: object = None, *_: object) -> None:
    if os.getpid() == _reporting_pid:
        _report_exit(status)
        notes.shutting_down()


@guarded("exits")
def _report_shutdown() -> None:
    error = getattr(sys, "last_value", None)
    # The program has put its own excepthook in place of ours. Debuggers and test runners set `last_value` too, for
    # exceptions that never reached the top.
    if error and error.__traceback__ and not error.__traceback__.tb_frame.f_back and not _has_reported_exception:
        _report_exception(error)
    notes.shutting_down()


@guarded("children")
def _report_child(waited: tuple[int, int]) -> None:
    child, status = waited
    if child and (os.WIFSIGNALED(status) or os.WIFEXITED(status)):
        exit_code = 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        if exit_code:
            notes.child_ended(child, exit_code, _thread.get_native_id() == os.getpid())
