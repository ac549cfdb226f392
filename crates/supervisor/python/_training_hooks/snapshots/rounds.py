"""The thread that takes snapshots. In each round the ranks agree on a step, copy their state there, and write it."""

from __future__ import annotations

import contextlib
import os
import queue
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable

from .. import notes
from . import shelf, staging
from .files import checksum, write_file
from .obstacle import Obstacle, explain
from .peers import Left, Peers
from .schedule import Schedule

# The supervisor makes this file when the ranks are to take a snapshot and exit.
STOP_REQUEST = Path(notes.HOME, "snapshot-and-stop")
# A rank proposes a step that lies this many of the ranks' pauses ahead, so that it seldom has to wait for the answer.
PAUSES_AHEAD = 3
LONGEST_WAIT_FOR_ANSWER = 60
# Where cores are short, the thread gets a tenth of what training and its loaders get.
NICENESS = 10


@dataclass
class Copy:
    """What the thread that trains hands over, beside the stage."""

    step: int
    blocked: float
    trouble: str | None
    files: dict[str, bytes]
    buffers: set[str]
    saved: Callable[[], None]


class Appointment:
    """The step of the next copy. No rank can miss it, since it is the latest of their proposals, and a rank that has
    reached its own proposal waits for the answer."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._step, self._reached_at, self._pace = 0, time.monotonic(), float("inf")
        self._proposal: int | None = None
        self._agreed: int | None = None

    def propose(self, seconds_ahead: float) -> int:
        with self._changed:
            since = min(time.monotonic() - self._reached_at, self._pace)
            self._proposal = self._step + 1 + int((since + seconds_ahead) / self._pace)
            return self._proposal

    def settle(self, step: int | None) -> None:
        with self._changed:
            self._proposal, self._agreed = None, step
            self._changed.notify_all()

    def is_due(self, step: int) -> bool:
        with self._changed:
            now = time.monotonic()
            if self._step and step > self._step:
                self._pace = max((now - self._reached_at) / (step - self._step), 1e-6)
            if not self._changed.wait_for(
                lambda: self._proposal is None or step < self._proposal, LONGEST_WAIT_FOR_ANSWER
            ):
                raise Obstacle("the ranks could not agree on a step in time")
            self._step, self._reached_at = step, now
            is_due = self._agreed is not None and step >= self._agreed
            self._agreed = None if is_due else self._agreed
            return is_due


class Rounds:
    def __init__(self, peers: Peers, call: shelf.Call, run: int, owner: str, stage: staging.Stage) -> None:
        self._peers, self._call, self._run, self._owner, self._stage = peers, call, run, owner, stage
        self.appointment = Appointment()
        self.copies: queue.Queue[Copy] = queue.Queue()
        # Of a round for a stop: why it failed, or None.
        self.stop_outcomes: queue.Queue[str | None] = queue.Queue()
        self.is_for_stop = self.has_saved = self._has_tried_to_stop = False
        self.writing_since: float | None = None
        # The last round's trouble, and why the rounds have ended. The thread that trains reports them.
        self.trouble: str | None = None
        self.ending: str | None = None
        self._thread: threading.Thread | None = None

    def start(self, schedule: Schedule, size: int) -> None:
        self._thread = threading.Thread(target=self._serve, args=[schedule, size], name="snapshots", daemon=True)
        self._thread.start()

    def join(self, seconds: float) -> None:
        if self._thread is not None:
            self._thread.join(seconds)

    def _serve(self, schedule: Schedule, size: int) -> None:
        try:
            # On Linux this applies to the calling thread alone.
            with contextlib.suppress(OSError):
                os.nice(NICENESS)
            self._stage.reserve(size)
            while not (self.is_for_stop and self.trouble is None):
                self._take_one(schedule)
        except BaseException as error:
            self.ending = explain(error)
            self._peers.leave(self.ending)
            self.appointment.settle(None)
            self.stop_outcomes.put(self.ending or "training has ended")
            self._stage.release()

    def _await_round(self, schedule: Schedule, number: str) -> None:
        peers = self._peers
        while True:
            peers.check_presence()
            is_asked = not self._has_tried_to_stop and STOP_REQUEST.exists()
            if is_asked:
                peers.raise_flag("stop")
            if peers.rank:
                if peers.has_flag(number):
                    return
            else:
                self.is_for_stop = is_asked or (not self._has_tried_to_stop and peers.has_flag("stop"))
                if self.is_for_stop or time.monotonic() >= schedule.due():
                    return peers.raise_flag(number)
            peers.has_left.wait(peers.pause * 2)

    def _take_one(self, schedule: Schedule) -> None:
        peers = self._peers
        self._await_round(schedule, peers.next_flag())
        proposals = peers.gather(self.appointment.propose(PAUSES_AHEAD * peers.pause * (peers.size > 1)))
        step, self.is_for_stop = peers.broadcast((max(proposals, default=0), self.is_for_stop))
        self._has_tried_to_stop |= self.is_for_stop
        self.appointment.settle(step)
        copy = self._await_copy()
        self.writing_since = began = time.monotonic()
        blocked, self.trouble = self._write(copy)
        self.writing_since = None
        schedule.note(began, blocked, time.monotonic() - began)
        if self.trouble is None:
            self.has_saved = True
            copy.saved()
        if self.is_for_stop:
            self.stop_outcomes.put(self.trouble)

    def _await_copy(self) -> Copy:
        while True:
            try:
                return self.copies.get(timeout=self._peers.pause * 2)
            except queue.Empty:
                self._peers.check_presence()

    def _write(self, copy: Copy) -> tuple[float, str | None]:
        """Returns the longest time that a rank was blocked, and why the snapshot has failed if it has."""
        peers, snapshot = self._peers, self._call.new_snapshot(self._run, copy.step)
        bad = None if copy.trouble else self._stage.first_not_finite(copy.buffers)
        trouble = copy.trouble or (bad and f"{bad} is not finite")
        offers = peers.gather((copy.step, copy.blocked, trouble, self._stage.plan))
        planned, trouble = _tried(lambda: self._plan(snapshot, offers)) if offers else (None, None)
        plans, metadata = planned or ([None] * peers.size, None)
        plan, trouble = peers.scatter([(plan, trouble) for plan in plans])
        if trouble is None:
            written = peers.gather(_tried(lambda: self._write_share(snapshot, plan, copy)))
            trouble = _tried(lambda: self._commit(snapshot, metadata, written))[1] if written else None
            trouble = peers.broadcast(trouble)
        # A stop does not wait for old files to go.
        if peers.rank == 0 and not (self.is_for_stop and trouble is None):
            _tried(lambda: self._call.prune(self._run, copy.step))
        blocked = max((offer[1] for offer in offers), default=0.0)
        return blocked, trouble and f"the snapshot of step {copy.step} failed: {trouble}"

    def _plan(self, snapshot: shelf.Snapshot, offers: list[Any]) -> tuple[list[Any], Any]:
        for step, _, trouble, _ in offers:
            if trouble or step != snapshot.step:
                raise Obstacle(trouble or "the ranks are at different steps")
        self._call.prune(self._run, snapshot.step)
        snapshot.folder.mkdir(parents=True)
        return staging.plan_together(snapshot.folder, [plan for *_, plan in offers])

    def _write_share(self, snapshot: shelf.Snapshot, plan: Any, copy: Copy) -> tuple[list[Any], dict[str, list[int]]]:
        results, checksums = self._stage.write(snapshot.folder, plan, self._check_own_presence)
        checksums.update({name: write_file(snapshot.folder / name, content) for name, content in copy.files.items()})
        return results, checksums

    def _check_own_presence(self) -> None:
        if self._peers.has_left.is_set():
            raise Left("")

    def _commit(self, snapshot: shelf.Snapshot, metadata: Any, written: list[Any]) -> None:
        for _, trouble in written:
            if trouble:
                raise Obstacle(trouble)
        staging.finish(snapshot.folder, metadata, [results for (results, _), _ in written])
        files = {name: it for (_, checksums), _ in written for name, it in checksums.items()}
        files[".metadata"] = checksum(snapshot.folder / ".metadata")
        snapshot.commit(self._owner, self._peers.size, files)


def _tried(action: Callable[[], Any]) -> tuple[Any, str | None]:
    """The result, or why there is none."""
    try:
        return action(), None
    except Left:
        raise
    except Exception as error:
        # `torch.save` replaces the error of a full disk with one about its own file format.
        return None, explain(error.__context__ if isinstance(error.__context__, OSError) else error)
