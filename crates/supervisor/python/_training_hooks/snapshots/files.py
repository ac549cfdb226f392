"""Writes a snapshot's files and checks them."""

from __future__ import annotations

import contextlib
import io
import os
import zlib
from pathlib import Path
from typing import Any

BLOCK = 1 << 20
# Data that waits for the disk counts against the pod's memory, and would push the dataset out of the cache.
MOST_CACHED = 64 << 20


class CheckedFile(io.RawIOBase):
    """A new file that leaves little in the cache, and whose `checksum` is ready without a second read."""

    def __init__(self, path: Path) -> None:
        self._file = open(path, "wb")  # noqa: SIM115 (`close` closes it)
        self._size = self._crc = self._synced = 0

    @property
    def checksum(self) -> list[int]:
        return [self._size, self._crc]

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        for start in range(0, len(view), BLOCK):
            block = view[start : start + BLOCK]
            self._crc, self._size = zlib.crc32(block, self._crc), self._size + self._file.write(block)
            if self._size - self._synced >= MOST_CACHED:
                self.sync()
        return len(view)

    def sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        with contextlib.suppress(OSError):
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._synced = self._size

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self.sync()


def write_file(path: Path, content: bytes) -> list[int]:
    """Returns the checksum."""
    with CheckedFile(path) as file:
        file.write(content)
    return file.checksum


def checksum(path: Path) -> list[int]:
    """The size and the CRC-32."""
    size = crc = 0
    with open(path, "rb", buffering=0) as file:
        while block := file.read(BLOCK):
            size, crc = size + len(block), zlib.crc32(block, crc)
    return [size, crc]
