"""Assertions about things that take time."""

import time
from collections.abc import Callable

POLL_SECONDS = 0.1


def until[T](what: str, check: Callable[[], T | None], seconds: float = 30) -> T:
    """The first true value that `check` returns."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        if time.monotonic() > deadline:
            raise AssertionError(f"not within {seconds:g} s: {what}")
        time.sleep(POLL_SECONDS)
    return value


def stays(what: str, check: Callable[[], object], seconds: float = 2) -> None:
    """Fails as soon as `check` is false."""
    deadline = time.monotonic() + seconds
    while check():
        if time.monotonic() > deadline:
            return
        time.sleep(POLL_SECONDS)
    raise AssertionError(f"did not stay true: {what}")
