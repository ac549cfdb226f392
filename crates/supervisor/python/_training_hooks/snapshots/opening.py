"""Finds the folder of one call that trains, and makes sure that all ranks share it."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from .. import notes
from . import SETTINGS, shelf
from .obstacle import Obstacle
from .peers import Peers

# The supervisor empties this folder whenever the program starts anew.
NOTES = Path(notes.HOME, "snapshots")
CALLS_MADE, LOCK = NOTES / "calls", NOTES / "lock"
# It stays for the pod's life, once two programs have trained in it at the same time.
HAS_RIVALS = Path(notes.HOME, "snapshot-rivals")


@dataclass
class Opening:
    settings: dict[str, Any]
    call: shelf.Call
    run: int
    candidates: list[shelf.Snapshot]
    ranks_here: int
    lock: IO[str] | None


def _digest(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:8]


def _callers() -> list[tuple[str, int]]:
    """The program's own lines that have led here."""
    frame: Any = sys._getframe()
    lines = []
    while frame := frame.f_back:
        file = frame.f_code.co_filename
        if not any(part in file for part in ("-packages/", "/lib/python", "<frozen", "/_training_hooks/")):
            lines.append((os.path.basename(file), frame.f_lineno))
    return lines


def open_call(peers: Peers, recipe: object, details: object, patience: float) -> Opening:
    """A snapshot is resumed only by a call with an equal `recipe`. `details` help to tell calls apart."""
    settings = json.loads(os.environ[SETTINGS])
    if not os.path.isdir(settings["path"]):
        raise Obstacle(f"the folder {settings['path']} does not exist; mount a volume there that all pods share")
    replicas = peers.gather(settings["replica"], patience)
    lock, found = None, None
    if peers.rank == 0:
        lock = _lock()
        # The pods of one job may each train a model of their own.
        scope = settings["replica"] if len(set(replicas)) == 1 and settings["mayTrainAlone"] else ""
        identity = _digest((details, sys.argv, _callers()))
        found = (*_find_call(Path(settings["folder"], scope), _digest(recipe), identity), replicas)
    call, run, candidates, replicas = peers.broadcast(found, patience)
    # Only rank 0 makes the folder. Listing those above it makes a network file system forget that it was missing.
    on_the_way = [it for it in reversed([call.folder, *call.folder.parents]) if Path(settings["path"]) in it.parents]
    is_seen = all(it.name in os.listdir(it.parent) for it in on_the_way)
    unshared = None if is_seen else f"{settings['replica']} does not see the files of rank 0 in {settings['path']}"
    unshared = peers.first_trouble(unshared)
    if unshared:
        raise Obstacle(f"{unshared}; mount a volume there that all pods share")
    return Opening(settings, call, run, candidates, replicas.count(settings["replica"]), lock)


def _lock() -> IO[str]:
    """Unlike `flock`, this lock does not live on in a DataLoader's workers."""
    lock = LOCK.open("a")
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        HAS_RIVALS.touch()
        lock.close()
        raise Obstacle("several programs train in this pod at once, and only one of them has snapshots") from None
    return lock


def _find_call(parent: Path, recipe: str, identity: str) -> tuple[shelf.Call, int, list[shelf.Snapshot]]:
    known, number = shelf.calls_in(parent), int(CALLS_MADE.read_text()) if CALLS_MADE.exists() else 0
    call = shelf.choose_call(shelf.Call(number, recipe, identity, parent), known, not HAS_RIVALS.exists())
    for earlier in known:
        if earlier.number < number:
            earlier.finish()
    call.folder.mkdir(parents=True, exist_ok=True)
    snapshots = call.snapshots()
    return call, max((it.run for it in snapshots), default=0) + 1, call.candidates()


def close_call(opening: Opening, has_returned: bool, is_finished: bool) -> None:
    """A call that raised an exception keeps its number, in case the program tries it again."""
    if opening.lock is not None:
        if has_returned:
            CALLS_MADE.write_text(str(opening.call.number + 1))
        if is_finished:
            opening.call.finish()
        opening.lock.close()
