"""The notes that a process sends to the supervisor. `notes.rs` reads them, and `tests/notes.jsonl` holds one of each.

A note is one connection with one JSON object. The sender waits until the supervisor has answered and closed it.
"""

from __future__ import annotations

import _socket
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Union

    Value = Union[None, bool, int, str, "list[Value]", "dict[str, Value]"]

HOME = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
TIMEOUT_SECONDS = 2.0

_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))}


def to_json(value: Value) -> str:
    if isinstance(value, str):
        return f'"{value.translate(_ESCAPES)}"'
    if isinstance(value, list):
        return f"[{','.join(map(to_json, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(name)}:{to_json(item)}" for name, item in value.items()) + "}"
    return "null" if value is None else str(value).lower()


def _exchange(note: str, timeout: float | None, fields: dict[str, Value]) -> tuple[bytes, list[int]]:
    """Returns the answer, and a file descriptor if one came with it. The caller's guard takes any error."""
    text = to_json({"pid": os.getpid(), "note": note, **fields})
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        connection.connect(f"{HOME}/notes")
        connection.sendall(text.encode(errors="replace"), _socket.MSG_NOSIGNAL)
        connection.shutdown(_socket.SHUT_WR)
        answer, attached, _, _ = connection.recvmsg(16384, _socket.CMSG_LEN(4))
        return answer, [memoryview(data).cast("i")[0] for _, _, data in attached]
    finally:
        connection.close()


def _send(note: str, timeout: float | None = TIMEOUT_SECONDS, **fields: Value) -> str:
    return _exchange(note, timeout, fields)[0].decode()


def started() -> tuple[str, list[str]]:
    """Returns this process's role, as far as preloading cares, and the modules to preload for it."""
    role, *modules = _send("started").split() or [""]
    return role, modules


def set_variable(name: str, value: str) -> None:
    _send("setVariable", name=name, value=value)


def own_pipe(inode: int) -> int | None:
    """A file descriptor to write to in place of the pipe with this inode."""
    return next(iter(_exchange("wantsOwnPipe", TIMEOUT_SECONDS, {"inode": inode})[1]), None)


def is_warm_parent() -> None:
    _send("isWarmParent")


def was_preloaded(stand_in: int) -> None:
    _send("wasPreloaded", standIn=stand_in)


def joining(rank: int | None, size: int | None) -> None:
    _send("joining", rank=rank, size=size)


def joined(rank: int | None, size: int | None) -> None:
    _send("joined", rank=rank, size=size)


def counts_steps() -> None:
    _send("countsSteps")


def made_optimizer() -> None:
    _send("madeOptimizer")


def stepped() -> int:
    """Returns the file descriptor of this process's sheet. Without it no step would be seen, so this waits longer."""
    return _exchange("stepped", 10 * TIMEOUT_SECONDS, {})[1][0]


def not_finite(quantity: str, step: int) -> None:
    """If this is to end the job, the supervisor keeps the rank waiting here, so that it saves no more checkpoints."""
    _send("notFinite", None, quantity=quantity, step=step)


def finite_again(quantity: str) -> None:
    _send("finiteAgain", quantity=quantity)


def snapshots(is_on: bool, trouble: str | None) -> None:
    """A rank that has them on is asked for a snapshot before a stop, in place of a signal."""
    _send("snapshots", isOn=is_on, trouble=trouble)


def raised(exceptions: list[Value]) -> None:
    _send("raised", exceptions=exceptions)


def exiting(exit_code: int, exceptions: list[Value]) -> None:
    _send("exiting", exitCode=exit_code, exceptions=exceptions)


def shutting_down() -> None:
    _send("shuttingDown")


def waits_to_exit() -> None:
    _send("waitsToExit")


def forwarding(target: int, signal: int) -> bool:
    """Returns whether that process has had the signal from the supervisor."""
    return _send("forwarding", target=target, signal=signal) == "had"


def child_ended(child: int, exit_code: int, is_main_thread: bool) -> None:
    """The supervisor may keep a launcher waiting here, so that it does not kill its other ranks yet."""
    _send("childEnded", None, child=child, exitCode=exit_code, isMainThread=is_main_thread)


def stood_aside(hook: str, why: str) -> None:
    _send("stoodAside", hook=hook, why=why)
