"""Keeps modules imported from one attempt to the next.

The first time that a program starts, it leaves a copy of itself behind, which imports the modules: its warm parent.
On this and every later start, that parent forks a child, which goes on with the interpreter's start and so runs the
program as usual. The process that was really started only stands in for that child: it passes on its signals and
exits as it does. Each rank has a warm parent of its own, so modules see that rank's variables.
"""

from __future__ import annotations

import binascii
import contextlib
import fcntl
import os
import re
import socket
import sys
import time

from ..notes import HOME
from .channel import STANDARD_FILES, say
from .process import command_line, has_threads, open_files
from .stand_in import stand_in
from .warm_later import leave_parent_to_warm
from .warm_parent import leave_warm_parent

LOCAL_RANKS = ("LOCAL_RANK", "PADDLE_LOCAL_RANK")


def go_warm(role: str, modules: list[str]) -> None:
    """Returns in the process that is to run the program: a warm one if there can be one, or else this.

    `role` is "launcher", "rank", or "script" for one that may be the training program or only a step before it.
    A "learner" is a rank whose modules are not known yet.
    """
    identity = repr([command_line(), os.getcwd(), os.getuid(), *map(os.environ.get, LOCAL_RANKS)])
    slot = f"{HOME}/warm-{binascii.crc32(identity.encode(errors='replace')):08x}"
    if os.path.exists(f"{slot}.cold") or (role == "script" and imports_only_standard_modules()):
        return
    # Before Python 3.9, nothing shows that the program has set a variable.
    if role == "learner" and sys.version_info < (3, 9):
        return
    if open_files().keys() != set(STANDARD_FILES) or has_threads():
        return say("starting without preload, because a fork would lack a file or a thread that this process has")
    # This fails if the program runs twice at once, or if the warm parent ends before it has a child.
    with contextlib.suppress(OSError), open(f"{slot}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for _ in range(2):
            with socket.socket(socket.AF_UNIX) as connection:
                if connection.connect_ex(slot):
                    if role == "learner":
                        return leave_parent_to_warm(slot, [lock, connection])
                    if leave_warm_parent(slot, modules, [lock, connection], is_kept_after_success=role != "script"):
                        return await_first_launcher() if role == "launcher" else None
                    connection.connect(slot)
                stand_in(connection)


def imports_only_standard_modules() -> bool:
    """Such a script has no use for the modules, and would only wait for them."""
    try:
        with open(sys.argv[0], errors="replace") as script:
            statements = re.findall(r"\bfrom +([\w.]+) +import\b|\bimport +([\w., ]+)", script.read())
    except OSError:
        return False
    names = {name.strip().split(" ")[0].split(".")[0] for it in statements for name in "".join(it).split(",")}
    return names <= set(getattr(sys, "stdlib_module_names", ()))


def await_first_launcher() -> None:
    """Warm torchruns start together, and one that dials the first pod too early sleeps half a second or more."""
    host, port = os.environ.get("PET_MASTER_ADDR"), os.environ.get("PET_MASTER_PORT")
    if not (host and port) or os.environ.get("PET_NODE_RANK", "0") == "0":
        return
    with contextlib.suppress(OSError, ValueError):
        family, kind, _, _, address = socket.getaddrinfo(host, int(port), type=socket.SOCK_STREAM)[0]
        deadline = time.monotonic() + 0.5
        while time.monotonic() < deadline:
            with socket.socket(family, kind) as probe:
                probe.settimeout(0.5)
                if not probe.connect_ex(address):
                    return
            time.sleep(0.02)
