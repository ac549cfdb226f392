"""The snapshots on the volume. This layout is stored data: see docs/snapshots.md.

call-0-RECIPE-IDENTITY/       one call of `train`, `fit` or `steps`
    run-3-step-120/           one snapshot. Each set of ranks has a higher run than all that have written before
        snapshot.json         written last, so without it the folder is no snapshot
"""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from .files import checksum, write_file
from .obstacle import Obstacle

FORMAT = 1
MANIFEST = "snapshot.json"
KEPT = 2
# A snapshot after which this many starts made no step is passed over, if there is an older one.
MOST_TRIES = 2


@dataclass(frozen=True, order=True)
class Snapshot:
    run: int
    step: int
    folder: Path

    @property
    def is_complete(self) -> bool:
        return (self.folder / MANIFEST).exists()

    @property
    def is_rejected(self) -> bool:
        return (self.folder / "rejected").exists()

    @property
    def tries(self) -> int:
        return len(list(self.folder.glob("try-*")))

    def mark(self, name: str) -> None:
        """Marks are hints, which a full disk must not turn into a failure."""
        with contextlib.suppress(OSError):
            (self.folder / name).touch()

    def forget_tries(self) -> None:
        for mark in self.folder.glob("try-*"):
            mark.unlink(missing_ok=True)

    def commit(self, owner: str, ranks: int, files: dict[str, list[int]]) -> None:
        manifest = {"format": FORMAT, "owner": owner, "step": self.step, "ranks": ranks, "files": files}
        write_file(self.folder / f"{MANIFEST}.new", json.dumps(manifest).encode())
        (self.folder / f"{MANIFEST}.new").rename(self.folder / MANIFEST)

    def verify(self, owner: str, rank: int, size: int) -> int:
        """Checks this rank's share of the files. Returns the number of ranks that wrote them."""
        manifest = json.loads((self.folder / MANIFEST).read_bytes())
        if manifest["format"] != FORMAT:
            raise Obstacle(f"it has the format {manifest['format']}, which is of a later release")
        if (manifest["owner"], manifest["step"]) != (owner, self.step):
            raise Obstacle("it was copied from another job or step")
        for name, expected in sorted(manifest["files"].items())[rank::size]:
            if checksum(self.folder / name) != expected:
                raise Obstacle(f"its file {name} is damaged")
        return int(manifest["ranks"])


@dataclass(frozen=True, order=True)
class Call:
    """`recipe` is a hash of what must be equal for a resume. `identity` is one of all that could tell calls apart."""

    number: int
    recipe: str
    identity: str
    parent: Path

    @property
    def folder(self) -> Path:
        return self.parent / f"call-{self.number}-{self.recipe}-{self.identity}"

    @property
    def is_finished(self) -> bool:
        return (self.folder / "finished").exists()

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            (self.folder / "finished").touch()

    def snapshots(self) -> list[Snapshot]:
        """Complete or not, the newest first."""
        names = [re.fullmatch(r"run-(\d+)-step-(\d+)", it.name) for it in self.folder.glob("run-*")]
        return sorted((Snapshot(int(it[1]), int(it[2]), self.folder / it[0]) for it in names if it), reverse=True)

    def new_snapshot(self, run: int, step: int) -> Snapshot:
        return Snapshot(run, step, self.folder / f"run-{run}-step-{step}")

    def candidates(self) -> list[Snapshot]:
        """In the order in which to try them. One that broke off while it was loaded could fail every start."""
        usable = [it for it in self.snapshots() if it.is_complete and not (it.folder / "unloadable").exists()]
        return sorted(usable, key=lambda it: (it.is_rejected, it.tries >= MOST_TRIES))

    def prune(self, run: int, step: int) -> None:
        """A later run's folders are left alone, since this one may be on a node that is cut off. So is a rejected
        snapshot that is further on than the training, since the fault may have been the volume's."""
        ours = [it for it in self.snapshots() if it.run <= run]
        kept = [it for it in ours if it.is_complete and not it.is_rejected and it.step <= step][:KEPT]
        for snapshot in ours:
            if snapshot not in kept and not (snapshot.is_complete and snapshot.step > step):
                remove(snapshot)


def remove(snapshot: Snapshot) -> None:
    with contextlib.suppress(OSError):
        (snapshot.folder / MANIFEST).unlink()
    shutil.rmtree(snapshot.folder, ignore_errors=True)


def calls_in(parent: Path) -> list[Call]:
    names = [re.fullmatch(r"call-(\d+)-(\w+)-(\w+)", it.name) for it in parent.glob("call-*")]
    return sorted(Call(int(it[1]), it[2], it[3], parent) for it in names if it)


def choose_call(wanted: Call, known: list[Call], may_guess: bool) -> Call:
    """A script may skip the stages that it has finished, so an equal call may have had a higher number. Its arguments
    may also hold the time, so an unfinished call of this number and recipe is taken for the same."""
    alike = [it for it in known if it.recipe == wanted.recipe]
    equal = [it for it in alike if it.identity == wanted.identity and it.number >= wanted.number]
    interrupted = [it for it in alike if it.number == wanted.number and not it.is_finished and may_guess]
    return (equal or interrupted or [wanted])[0]
