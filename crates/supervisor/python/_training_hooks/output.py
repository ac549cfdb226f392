"""Gives a rank that shares its pod pipes of its own, so that the supervisor knows its lines from the others'."""

from __future__ import annotations

import os

from . import notes
from .guard import guarded


@guarded("the ranks' lines")
def take_own_pipes() -> None:
    if "LOCAL_RANK" not in os.environ or os.environ.get("LOCAL_WORLD_SIZE") == "1":
        return
    inodes = {number: os.fstat(number).st_ino for number in (1, 2)}
    # After `2>&1` both are one pipe, and stay so.
    for inode in set(inodes.values()):
        if (pipe := notes.own_pipe(inode)) is not None:
            for number in (number for number in inodes if inodes[number] == inode):
                os.dup2(pipe, number)
            os.close(pipe)
