"""How the ranks talk about snapshots: through the key-value store that their process group was formed with.

A group of our own would need connections that the job may not have, and could keep a thread in C++ while Python exits.
Here every wait is a poll in Python, which ends as soon as any rank leaves.
"""

from __future__ import annotations

import contextlib
import pickle
import threading
import time
from typing import Any

import torch.distributed as dist

from .obstacle import Obstacle


class Left(Obstacle):
    """This rank or another has stopped taking part."""


class Peers:
    def __init__(self) -> None:
        is_distributed = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        self.rank: int = dist.get_rank() if is_distributed else 0
        self.size: int = dist.get_world_size() if is_distributed else 1
        self.has_left = threading.Event()
        # The store serves every rank, so a large job polls it less often.
        self.pause = max(0.05, self.size / 2000)
        self._exchanges = 0
        self._store: Any = None
        if is_distributed:
            store = dist.distributed_c10d._get_default_store()
            # A connection of our own is not held up while the program waits on its.
            with contextlib.suppress(AttributeError, RuntimeError):
                store = store.clone()
            session = store.add(f"training-snapshots/sessions/{self.rank}", 1)
            self._store = dist.PrefixStore(f"training-snapshots/{session}", store)

    def leave(self, why: str = "") -> None:
        """The reason is empty if training has simply ended."""
        if not self.has_left.is_set():
            self.has_left.set()
            with contextlib.suppress(AttributeError, RuntimeError):
                self._store.compare_set("left", "", f"{self.rank}:{why}")

    def next_flag(self) -> str:
        """A name that all ranks come to, and that no flag has had."""
        return f"{self._next_key()}/flag"

    def raise_flag(self, name: str) -> None:
        if self._store is not None:
            self._store.set(name, "1")

    def has_flag(self, name: str) -> bool:
        return self._store is not None and bool(self._store.check([name]))

    def check_presence(self) -> None:
        if self.has_left.is_set():
            raise Left("")
        if self.has_flag("left"):
            raise Left(self._store.get("left").decode().partition(":")[2])

    def _await(self, keys: list[str], seconds: float | None) -> None:
        began = time.monotonic()
        while not self._store.check(keys):
            self.check_presence()
            waited = time.monotonic() - began
            if seconds is not None and waited > seconds:
                raise Obstacle(f"not all ranks took part within {seconds:.0f} s; some may run other code")
            self.has_left.wait(min(self.pause, max(waited / 4, self.pause / 25)))

    def _next_key(self) -> str:
        self._exchanges += 1
        return str(self._exchanges)

    def _take(self, key: str) -> Any:
        value = self._store.get(key)
        self._store.delete_key(key)
        return pickle.loads(value)

    def gather(self, value: Any, seconds: float | None = None) -> list[Any]:
        """Rank 0 gets every rank's value, and the others get none."""
        key = self._next_key()
        if self.rank:
            self._store.set(f"{key}/{self.rank}", pickle.dumps(value))
            return []
        keys = [f"{key}/{rank}" for rank in range(1, self.size)]
        if keys:
            self._await(keys, seconds)
        return [value, *map(self._take, keys)]

    def scatter(self, values: list[Any], seconds: float | None = None) -> Any:
        """Each rank gets its own of the values that rank 0 gives."""
        key = self._next_key()
        if self.rank:
            self._await([f"{key}/{self.rank}"], seconds)
            return self._take(f"{key}/{self.rank}")
        for rank in range(1, self.size):
            self._store.set(f"{key}/{rank}", pickle.dumps(values[rank]))
        return values[0]

    def broadcast(self, value: Any, seconds: float | None = None) -> Any:
        return self.scatter([value] * self.size, seconds)

    def first_trouble(self, trouble: str | None) -> str | None:
        """Every rank learns whether some rank has had one."""
        return self.broadcast(next(filter(None, self.gather(trouble)), None))  # type: ignore[no-any-return]
