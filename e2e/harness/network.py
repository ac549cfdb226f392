"""Free ports, private networks, and relays between sockets."""

import os
import random
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_handed_out: set[int] = set()


def free_port() -> int:
    """A port below the ephemeral range, so that no outgoing connection takes it before it is used."""
    while True:
        port = random.SystemRandom().randrange(12000, 30000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _handed_out:
                _handed_out.add(port)
                return port


@contextmanager
def _restoring_network() -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as original:
        try:
            yield
        finally:
            os.setns(original, os.CLONE_NEWNET)


class Network:
    """A network namespace. It has no name, so it goes when its last user does. Needs root."""

    def __init__(self) -> None:
        with _restoring_network():
            os.unshare(os.CLONE_NEWNET)
            self._descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and processes that this thread makes meanwhile belong to the network."""
        with _restoring_network():
            os.setns(self._descriptor, os.CLONE_NEWNET)
            yield

    def close(self) -> None:
        os.close(self._descriptor)


class Relay:
    """Joins each connection to `listener` with the one that `dial` makes for it."""

    def __init__(self, listener: socket.socket, dial: Callable[[socket.socket], socket.socket]) -> None:
        self._listener, self._dial = listener, dial
        self._clients: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=[self._listener.accept()[0]], daemon=True).start()

    def _join(self, client: socket.socket) -> None:
        self._clients.add(client)
        with client, suppress(OSError), self._dial(client) as server:
            answers = threading.Thread(target=_copy, args=[server, client], daemon=True)
            answers.start()
            _copy(client, server)
            answers.join()
        self._clients.discard(client)

    def disconnect(self) -> None:
        """Ends the open connections."""
        for client in list(self._clients):
            _hang_up(client)

    def close(self) -> None:
        _hang_up(self._listener)
        self._listener.close()
        self.disconnect()


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        if target.family == socket.AF_INET:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    _hang_up(target)
