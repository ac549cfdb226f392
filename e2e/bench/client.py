"""A thin HTTP/1.1 client. The benchmark shares its cores with what it measures, so it must cost little."""

import asyncio
import json
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any

type Object = dict[str, Any]
type Link = tuple[asyncio.StreamReader, asyncio.StreamWriter]

# Enough requests in flight to keep the API server busy; more only queue inside it.
IN_FLIGHT = 32
JSON = "application/json"
PROTOBUF = "application/vnd.kubernetes.protobuf"
_BRIEF = f"{PROTOBUF};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class RefusedError(Exception):
    """The server answered with an error status."""


class Client:
    def __init__(self, host: str, port: int, tls: ssl.SSLContext, *, token: str = "", server_name: str = "") -> None:
        self._address, self._tls, self._server_name = (host, port), tls, server_name or host
        self._headers = f"Host: {host}\r\n" + (f"Authorization: Bearer {token}\r\n" if token else "")
        self._idle: list[Link] = []
        self.writes = 0

    async def send(self, method: str, path: str, body: Object | bytes = b"", accept: str = JSON) -> bytes:
        self.writes += method != "GET"
        # The server hangs up on a connection that has been idle for long.
        while self._idle and self._idle[-1][1].is_closing():
            self._idle.pop()
        link = self._idle.pop() if self._idle else await self._connect()
        try:
            status, length = await self._ask(link, method, path, body, accept)
            if length is None:
                reply = b"".join([chunk async for chunk in _chunks(link[0])])
            else:
                reply = await link[0].readexactly(length)
        except BaseException:
            link[1].transport.abort()
            raise
        self._idle.append(link)
        if status >= 300:
            raise RefusedError(f"{method} {path}: {status} {reply[:500].decode(errors='replace')}")
        return reply

    async def call(self, method: str, path: str, body: Object | bytes = b"") -> Object:
        reply: Object = json.loads(await self.send(method, path, body))
        return reply

    async def write(self, method: str, path: str, body: Object | bytes) -> None:
        """A write that costs the API server as little as it can."""
        await self.send(method, f"{path}?fieldValidation=Ignore", body, _BRIEF)

    def stream(self, path: str, accept: str) -> ssl.SSLSocket:
        """Blocks until a reply's body begins, and returns a socket that does not. HTTP/1.0 has no chunks."""
        link = self._tls.wrap_socket(socket.create_connection(self._address), server_hostname=self._server_name)
        link.sendall(f"GET {path} HTTP/1.0\r\n{self._headers}Accept: {accept}\r\n\r\n".encode())
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := link.recv(1)):
            head += byte
        if head[9:12] != b"200":
            link.close()
            raise RefusedError(f"GET {path}: {head.decode(errors='replace')}")
        link.setblocking(False)
        return link

    async def warm_up(self, connections: int = IN_FLIGHT) -> None:
        """Gets the TLS handshakes done before a clock starts."""
        self._idle += await asyncio.gather(*(self._connect() for _ in range(connections - len(self._idle))))

    def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].transport.abort()

    async def _connect(self) -> Link:
        return await asyncio.open_connection(*self._address, ssl=self._tls, server_hostname=self._server_name)

    async def _ask(
        self, link: Link, method: str, path: str, body: Object | bytes, accept: str
    ) -> tuple[int, int | None]:
        """Sends a request. Returns the reply's status, and its length unless it comes in chunks."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        media = "application/merge-patch+json" if method == "PATCH" else JSON
        head = f"{method} {path} HTTP/1.1\r\n{self._headers}Accept: {accept}, */*\r\nContent-Type: {media}\r\n"
        link[1].write(f"{head}Content-Length: {len(content)}\r\n\r\n".encode() + content)
        reply = (await link[0].readuntil(b"\r\n\r\n")).lower()
        _, sized, after = reply.partition(b"\r\ncontent-length: ")
        return int(reply[9:12]), int(after.partition(b"\r\n")[0]) if sized else None


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while True:
        size = int(await reader.readuntil(b"\r\n"), 16)
        chunk = await reader.readexactly(size + 2)
        if not size:
            return
        yield chunk[:-2]


async def each[T](items: Iterable[T], action: Callable[[T], Awaitable[object]]) -> None:
    """Applies `action` to the items in order, `IN_FLIGHT` at a time."""
    queue = iter(items)

    async def work() -> None:
        for item in queue:
            await action(item)

    async with asyncio.TaskGroup() as group:
        for _ in range(IN_FLIGHT):
            group.create_task(work())
