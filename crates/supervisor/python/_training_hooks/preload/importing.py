"""Imports modules in a process that is to be forked, and finds those that a fork could not use."""

from __future__ import annotations

import os
import sys
import warnings

from .process import has_threads, open_files

GPU_DEVICES = ("/dev/nvidia-uvm", "/dev/kfd")


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return os.fork()


def reseed() -> None:
    # `random` does this by itself.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def import_for_forks(module: str) -> str | None:
    """Returns why this process is of no use any more, if it is not."""
    try:
        __import__(module)
    except BaseException as error:
        return f"importing {module} failed: {error!r}"
    if has_threads():
        # A library whose threads can survive a fork, such as OpenBLAS, ends them at one.
        trial = fork()
        if not trial:
            os._exit(0)
        os.waitpid(trial, 0)
    if has_threads():
        return f"importing {module} starts threads, which a fork would lose"
    if set(open_files().values()) & set(GPU_DEVICES):
        return f"importing {module} initialises the GPU, which a forked process cannot use"
    return None
