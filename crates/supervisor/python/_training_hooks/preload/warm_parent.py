"""The process that holds the imported modules, and forks the program at every start."""

from __future__ import annotations

import array
import contextlib
import gc
import os
import select
import signal
import socket
import sys

from .. import notes
from .channel import STANDARD_FILES, receive, say, send
from .importing import fork, import_for_forks, reseed
from .process import conditions, own_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn


def listen_at(slot: str) -> socket.socket:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(slot)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(slot)
    listener.listen()
    return listener


def leave_copy(not_its_own: list[Any], life: Callable[[], None]) -> bool:
    """Leaves a copy of this process behind to run `life`. Returns False here, and True wherever `life` returns."""
    # Forked twice, it is no child of the launcher's.
    between = os.fork()
    if between:
        os.waitpid(between, 0)
        return False
    try:
        if os.fork():
            os._exit(0)
        os.setsid()
        for file in not_its_own:
            file.close()
        notes.is_warm_parent()
        life()
    except BaseException:
        os._exit(1)
    return True


def close_standard_files() -> None:
    """Whoever reads an attempt's output waits for the last writer to close it."""
    sys.stdout.flush()
    sys.stderr.flush()
    with open(os.devnull, "r+") as nowhere:
        for number in STANDARD_FILES:
            os.dup2(nowhere.fileno(), number)


def leave_warm_parent(slot: str, modules: list[str], not_its_own: list[Any], *, is_kept_after_success: bool) -> bool:
    """Returns False in this process, and True in each child that the warm parent forks."""

    def life() -> None:
        imported_under = conditions()
        import_all(slot, modules)
        own = own_files()
        # An update of the job's code must reach a module of its own that the user has listed.
        stamps = [os.stat(file).st_mtime_ns for file in own]

        def is_current() -> bool:
            return all(os.path.exists(it) and os.stat(it).st_mtime_ns == stamp for it, stamp in zip(own, stamps))

        serve(listener, imported_under, is_current, None if is_kept_after_success else slot)

    with listen_at(slot) as listener:
        return leave_copy(not_its_own, life)


def import_all(slot: str, modules: list[str]) -> None:
    def give_up(why: str) -> NoReturn:
        say(f"starting without preload, because {why}")
        open(f"{slot}.cold", "w").close()
        os._exit(0)

    # Python puts this folder first only after its start, and a module there hides an installed one.
    first = os.getcwd() if sys.argv[0] == "-m" else os.path.dirname(os.path.realpath(sys.argv[0]))
    added = [] if getattr(sys.flags, "safe_path", False) else [first]
    sys.path[:0] = added
    for module in modules:
        if why := import_for_forks(module):
            give_up(why)
        try:
            # In a child, an error here would be too late for a cold start.
            reseed()
        except BaseException as error:
            give_up(f"importing {module} failed: {error!r}")
    for folder in added:
        sys.path.remove(folder)
    close_standard_files()


def serve(
    listener: socket.socket, imported_under: dict[str, str], is_current: Callable[[], bool], slot_to_close: str | None
) -> None:
    """Returns only in a child. With `slot_to_close`, it ends for good once a child has succeeded."""
    # The collector would touch every object, and so copy its page into each child.
    gc.freeze()
    while True:
        with listener.accept()[0] as connection:
            files = array.array("i")
            try:
                notes.is_warm_parent()
                send(connection, "ready")
                for _, _, data in connection.recvmsg(1, socket.CMSG_LEN(3 * files.itemsize))[1]:
                    files.frombytes(data)
                present, variables, arguments, stand_in = receive(connection)
                changed = sorted(name for name, _ in present.items() ^ imported_under.items())
                if changed := changed or ([] if is_current() else ["the program's code"]):
                    os.dup2(files[2], 2)
                    say(f"importing the preloaded modules again, because {changed[0]} has changed")
                    listener.close()
                    send(connection, None)
                    os._exit(0)
                child = fork()
                if not child:
                    return become_program(connection, files, variables, arguments, stand_in)
            except OSError:
                continue
            finally:
                for number in files:
                    os.close(number)
            status = await_child(child, connection)
            is_last = status == 0 and slot_to_close is not None
            if is_last:
                open(f"{slot_to_close}.cold", "w").close()
            with contextlib.suppress(OSError):
                send(connection, status)
            if is_last:
                os._exit(0)


def become_program(
    connection: socket.socket,
    files: array.array[int],
    variables: dict[str, str | None],
    arguments: list[str],
    stand_in: int,
) -> None:
    try:
        os.setsid()
        notes.was_preloaded(stand_in)
        send(connection, os.getpid())
        # Had the supervisor ended the attempt before this process existed, no answer would come.
        receive(connection)
    except OSError:
        os._exit(1)
    for number in STANDARD_FILES:
        os.dup2(files[number], number)
    for name, value in variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :] = arguments[1:]
    sys.argv[:] = arguments
    reseed()


def await_child(child: int, connection: socket.socket) -> int:
    """Returns the child's status, and ends the child if the stand-in goes first."""
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    wakeup = signal.set_wakeup_fd(wake)
    events = select.poll()
    events.register(woken, select.POLLIN)
    # Only its closing is of interest: what it sends is for the child.
    events.register(connection, 0)
    found, status = os.waitpid(child, os.WNOHANG)
    while not found:
        is_abandoned = connection.fileno() in dict(events.poll())
        if is_abandoned:
            os.kill(child, signal.SIGKILL)
        else:
            os.read(woken, 64)
        found, status = os.waitpid(child, 0 if is_abandoned else os.WNOHANG)
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGCHLD, handler or signal.SIG_DFL)
    os.close(woken)
    os.close(wake)
    return status
