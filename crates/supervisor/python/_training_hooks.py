"""Tells the supervisor of each rank: that it has started, where it is, what it raised, and how it ended."""

from __future__ import annotations

import _socket
import atexit
import os
import sys

# Importing `typing` would slow the start of every Python.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import TracebackType

HOME = os.path.dirname(os.path.dirname(__file__))
PRELOAD = "TRAINING_SUPERVISOR_PRELOAD"
# The nearest process above that has these hooks: "supervisor PID" or "python PID". Below a rank, nothing has.
PARENT = "TRAINING_SUPERVISOR_PARENT"
NO_HOOKS = "none 0"

LAUNCHERS = ("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate")
RANK_VARIABLES = (("RANK", "LOCAL_RANK"), ("PADDLE_TRAINER_ID", "PADDLE_LOCAL_RANK"))
EXCEPTION_CHARACTERS = 600
TRACEBACK_CHARACTERS = 30_000

real_waitpid = os.waitpid


def tell(*fields: object, timeout: float | None = 1.0) -> None:
    """Sends a note and waits until the supervisor has taken it. Nothing here may disturb the program."""
    note = "".join(str(field).replace("\0", " ") + "\0" for field in fields)
    try:
        connection = _socket.socket(_socket.AF_UNIX)
        try:
            connection.settimeout(timeout)
            connection.connect(f"{HOME}/notes")
            connection.sendall(note.encode(errors="replace"), _socket.MSG_NOSIGNAL)
            connection.shutdown(_socket.SHUT_WR)
            connection.recv(1)
        finally:
            connection.close()
    except OSError:
        pass


def waitpid(pid: int, options: int, /) -> tuple[int, int]:
    """`os.waitpid`, which returns a failed rank only when the supervisor lets it."""
    found, status = real_waitpid(pid, options)
    if os.WIFSIGNALED(status):
        tell("ended", found, 128 + os.WTERMSIG(status), timeout=None)
    elif os.WIFEXITED(status) and status:
        tell("ended", found, os.WEXITSTATUS(status), timeout=None)
    return found, status


def command_line() -> list[str]:
    """The interpreter, its flags and the script or module, without the program's own arguments."""
    with open("/proc/self/cmdline", "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
    return words[: len(words) - len(sys.argv) + 1]


def is_launcher() -> bool:
    return os.path.basename(command_line()[-1]) in LAUNCHERS


def _rank() -> tuple[str, str] | None:
    numbers = ((os.environ.get(name, ""), os.environ.get(local, "")) for name, local in RANK_VARIABLES)
    return next((pair for pair in numbers if all(pair)), None)


def _is_torchruns_last_try() -> bool:
    restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT")
    return restarts is not None and restarts == os.environ.get("TORCHELASTIC_MAX_RESTARTS")


def _report_exceptions(is_command: bool) -> None:
    pid, print_exception, reported = os.getpid(), sys.excepthook, []

    def report(error: BaseException) -> None:
        import traceback

        reported.append(error)
        frames = "".join(traceback.format_tb(error.__traceback__))
        summary = "".join(traceback.format_exception_only(type(error), error))
        whole = "".join(traceback.format_exception(type(error), error, error.__traceback__))
        brief = f"Traceback (most recent call last):\n{frames[-TRACEBACK_CHARACTERS:]}{summary[:EXCEPTION_CHARACTERS]}"
        tell("raised", os.getpid(), int(is_command and os.getpid() == pid), brief, whole[-TRACEBACK_CHARACTERS:])

    def excepthook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        print_exception(kind, error, trace)
        # Some libraries call the hook for an exception that they survive. Python names a fatal one first.
        if getattr(sys, "last_value", None) is error:
            report(error)

    def after_another_hook() -> None:
        error = getattr(sys, "last_value", None)
        # Debuggers and test runners set it too, for exceptions that never reached the top.
        if error and error.__traceback__ and not error.__traceback__.tb_frame.f_back and not reported:
            report(error)

    sys.excepthook = excepthook
    atexit.register(after_another_hook)


def begin(go_warm: Callable[[str | None, bool], None] | None) -> None:
    parent_kind, _, parent_pid = os.environ.get(PARENT, NO_HOOKS).partition(" ")
    if parent_kind == "none":
        return
    is_started_directly = parent_pid == str(os.getppid())
    rank = _rank() if parent_kind == "python" and not is_launcher() else None
    os.environ[PARENT] = NO_HOOKS
    if go_warm:
        go_warm(rank[1] if rank else None, parent_kind == "supervisor")

    _report_exceptions(is_command=parent_kind == "supervisor" and is_started_directly)
    tell("python", os.getpid())
    if rank:
        tell("rank", os.getpid(), *rank, parent_pid, int(is_started_directly and _is_torchruns_last_try()))
    else:
        os.environ[PARENT] = f"python {os.getpid()}"
        os.waitpid = waitpid
