"""The messages between a stand-in and its warm parent."""

from __future__ import annotations

import marshal
import os
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STANDARD_FILES = (0, 1, 2)


def say(text: str) -> None:
    os.write(2, f"training-supervisor: {text}\n".encode(errors="replace"))


def send(connection: socket.socket, message: Any) -> None:
    payload = marshal.dumps(message)
    connection.sendall(len(payload).to_bytes(4, "big") + payload, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> Any:
    def read(count: int) -> bytes:
        data = b""
        while len(data) < count:
            part = connection.recv(count - len(data))
            if not part:
                raise ConnectionError("the other side has gone")
            data += part
        return data

    return marshal.loads(read(int.from_bytes(read(4), "big")))
