"""The process that was really started. It passes its signals on to the warm child, and exits as that does."""

from __future__ import annotations

import array
import contextlib
import os
import resource
import signal
import socket
import sys

from .channel import STANDARD_FILES, receive, send
from .process import PER_ATTEMPT, conditions

# These cannot be caught, or concern this process itself.
NOT_FORWARDED = ("KILL", "STOP", "CHLD", "FPE", "ILL", "SEGV", "BUS", "ABRT", "TRAP", "SYS", "TTIN", "TTOU", "PIPE")


def stand_in(connection: socket.socket) -> None:
    """Has the warm parent run the program. Returns only if that parent is out of date."""
    receive(connection)
    connection.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", STANDARD_FILES))])
    send(connection, (conditions(), {name: os.environ.get(name) for name in PER_ATTEMPT}, sys.argv, os.getpid()))
    child = receive(connection)
    if child is None:
        return

    def forward(number: int, _frame: object) -> None:
        with contextlib.suppress(OSError):
            os.kill(child, number)

    for number in signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in NOT_FORWARDED}:
        signal.signal(number, forward)
    try:
        send(connection, "go")
        status = receive(connection)
    except OSError:
        forward(signal.SIGKILL, None)
        status = signal.SIGKILL
    if os.WIFSIGNALED(status):
        # The child's core file is the one to keep.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
