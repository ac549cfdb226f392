"""Watches that take as little as they can from what is being measured.

Pods and Services come as protobuf, which the API server encodes once for all its watchers, as it does for a
real cluster's scheduler. Events are read in batches, since waking for each costs more than reading it.
"""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass

from .client import JSON, PROTOBUF, Client, Object, RefusedError

# An event may be seen this much late.
PAUSE_SECONDS = 0.01
_MAGIC = b"k8s\0"
# The tags of ObjectMeta in Kubernetes' generated.proto.
_NAME, _UID, _VERSION, _GRACE = 1, 5, 6, 10


@dataclass(frozen=True)
class Event:
    verb: str
    # A whole job, or the few fields of metadata that the workloads read.
    object: Object


async def watch(client: Client, path: str) -> AsyncIterator[list[Event]]:
    """Every event of a collection, its present objects first."""
    accept, take = (JSON, take_json) if path.endswith("jobs") else (PROTOBUF, take_protobuf)
    version = ""
    while True:
        link = await asyncio.to_thread(client.stream, f"{path}?watch=1&resourceVersion={version}", accept)
        with link:
            unread = bytearray()
            while await _read_on(link, unread):
                if events := list(take(unread)):
                    version = events[-1].object["metadata"]["resourceVersion"]
                    yield events
                await asyncio.sleep(PAUSE_SECONDS)


async def _read_on(link: ssl.SSLSocket, unread: bytearray) -> bool:
    """Waits for more, and adds all that has arrived. Returns whether the stream is still open."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    while True:
        before = len(unread)
        with suppress(ssl.SSLWantReadError):
            while data := link.recv(1 << 16):
                unread += data
            return len(unread) > before
        if len(unread) > before:
            return True
        readable.clear()
        loop.add_reader(link, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(link)


def take_json(unread: bytearray) -> Iterator[Event]:
    """Removes the events that have arrived whole."""
    while end := unread.find(b"\n") + 1:
        event = json.loads(unread[:end])
        del unread[:end]
        if event["type"] == "ERROR":
            raise RefusedError(f"a watch failed: {event['object']}")
        yield Event(event["type"], event["object"])


def take_protobuf(unread: bytearray) -> Iterator[Event]:
    """Removes the events that have arrived whole."""
    while len(unread) >= (end := 4 + int.from_bytes(unread[:4])):
        event = _fields(bytes(unread[4:end]), last=2)
        del unread[:end]
        whole = _fields(_fields(event[2], last=1)[1].removeprefix(_MAGIC), last=2)[2]
        if event[1] == b"ERROR":
            raise RefusedError(f"a watch failed: {whole!r}")
        fields = _fields(_fields(whole, last=1)[1], last=_GRACE)
        metadata = {
            "name": fields[_NAME].decode(),
            "uid": fields[_UID].decode(),
            "resourceVersion": fields[_VERSION].decode(),
            "deletionGracePeriodSeconds": _varint(fields.get(_GRACE, b"\0"), 0)[0],
        }
        yield Event(event[1].decode(), {"metadata": metadata})


def _fields(message: bytes, last: int) -> dict[int, bytes]:
    """The fields up to tag `last`. Kubernetes writes them in order, and each is a varint or has a length."""
    fields, position = {}, 0
    while position < len(message):
        key, start = _varint(message, position)
        if key >> 3 > last:
            break
        number, position = _varint(message, start)
        if key & 7:
            start, position = position, position + number
        fields[key >> 3] = message[start:position]
    return fields


def _varint(data: bytes, position: int) -> tuple[int, int]:
    """The number at `position`, and where it ends."""
    number = shift = 0
    while data[position] & 0x80:
        number |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return number | data[position] << shift, position + 1
