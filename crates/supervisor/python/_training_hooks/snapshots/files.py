"""Writes a snapshot's files and checks them."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import io
import mmap
import os
import zlib
from pathlib import Path
from typing import Any

BLOCK = 1 << 20
# Large enough to keep a network volume busy, and a multiple of any disk's sector.
WRITE_BLOCK = 8 << 20
# Data that waits for the disk counts against the pod's memory, and would push the dataset out of the cache.
MOST_CACHED = 64 << 20


class CheckedFile(io.RawIOBase):
    """A new file that leaves little in the cache, and whose `checksum` is ready without a second read.

    Whole blocks bypass the cache where the volume allows that, which takes a third less of the CPU that trains."""

    def __init__(self, path: Path) -> None:
        self._file = open(path, "wb", buffering=0)  # noqa: SIM115 (`close` closes it)
        # A direct write needs memory that begins at a page.
        self._block = memoryview(mmap.mmap(-1, WRITE_BLOCK))
        self._size = self._crc = self._synced = self._filled = 0
        self._bypass_cache(True)

    @property
    def checksum(self) -> list[int]:
        return [self._size, self._crc]

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        view = rest = memoryview(data).cast("B")
        while len(rest):
            # The copy holds Python's lock, so it goes in pieces.
            piece = rest[: min(BLOCK, WRITE_BLOCK - self._filled)]
            self._crc, rest = zlib.crc32(piece, self._crc), rest[len(piece) :]
            self._block[self._filled : self._filled + len(piece)] = piece
            self._filled, self._size = self._filled + len(piece), self._size + len(piece)
            if self._filled == WRITE_BLOCK:
                self._write_block()
        return len(view)

    def _bypass_cache(self, is_wanted: bool) -> None:
        with contextlib.suppress(OSError):
            fcntl.fcntl(self._file, fcntl.F_SETFL, os.O_DIRECT if is_wanted else 0)

    def _write_block(self) -> None:
        rest, self._filled = self._block[: self._filled], 0
        try:
            rest = rest[self._file.write(rest) :]
        except OSError as error:
            # A volume may refuse any direct write, and all refuse one of an odd size.
            if error.errno != errno.EINVAL:
                raise
        while len(rest):
            self._bypass_cache(False)
            rest = rest[self._file.write(rest) :]
        if self._size - self._synced >= MOST_CACHED:
            self._sync()

    def _sync(self) -> None:
        os.fsync(self._file.fileno())
        with contextlib.suppress(OSError):
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        self._synced = self._size

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self._write_block()
                self._sync()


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
