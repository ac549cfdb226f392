"""The snapshots of one call that trains. All of this runs in the thread that trains."""

from __future__ import annotations

import contextlib
import io
import os
import signal
import sys
import time
from dataclasses import dataclass
from typing import Any, Callable

import torch

from .. import notes
from ..guard import guarded, is_from_signal_handler
from ..steps import saves, sheet
from ..steps.clock import clock
from . import opening, randomness, shelf, staging
from .obstacle import Obstacle, explain
from .peers import Peers
from .rounds import Copy, Rounds
from .schedule import Schedule
from .weights import Weights

TERMINATED = 143
# A trainer's ranks would wait for each other anyway, as long as PyTorch's default timeout.
TRAINERS_PATIENCE = 1800
# A write that takes longer is reported.
SLOW_WRITE_SECONDS = 120
# How long the end of training waits for a write to break off, and how long a failure does.
WAIT_AT_END_SECONDS, WAIT_AFTER_FAILURE_SECONDS = 30, 0.2
WAIT_FOR_EXITS_SECONDS = 2

report = guarded("snapshots")(notes.snapshots)


@dataclass
class Found:
    """A snapshot whose files are sound."""

    snapshot: shelf.Snapshot
    common: dict[str, Any]
    # This rank's part. With another number of ranks it is that of some rank, which fits only roughly.
    own: dict[str, Any]
    has_same_ranks: bool


class CannotResume(RuntimeError):
    """The only error of ours that reaches the program, because it must not train on with half of a snapshot."""


def _serialised(value: object) -> bytes:
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


class Session:
    """Once `is_on` is false, it has stood aside and does nothing more. Every rank must make the same calls."""

    # A training inside another, such as a probe in a callback, gets no snapshots and leaves the outer one alone.
    _outermost: Session | None = None

    def __init__(self, recipe: object, details: object, patience: float) -> None:
        """`patience` is how many seconds the ranks may be apart when they come here."""
        self.is_on = self._has_seen_ending = False
        self._peers: Peers | None = None
        self._opening: opening.Opening | None = None
        self._rounds: Rounds | None = None
        self._weights: Weights | None = None
        self._devices: list[Any] = []
        self._resumed: shelf.Snapshot | None = None
        self._loading: shelf.Snapshot | None = None
        self._rejection: str | None = None
        self._reported: str | None = ""
        self._is_half_loaded = self._keeps_frozen = False
        if Session._outermost is not None:
            return
        Session._outermost = self
        with self.shielded():
            self._peers = Peers()
            self._opening = opening.open_call(self._peers, recipe, details, patience)
            self.is_on = True

    @contextlib.contextmanager
    def shielded(self) -> Any:
        """An error makes the session stand aside, and the program goes on as it would have."""
        try:
            yield
        except Exception as error:
            if is_from_signal_handler(error) or isinstance(error, CannotResume):
                raise
            self.stand_aside(explain(error))
            if self._is_half_loaded:
                raise CannotResume(f"a snapshot was only partly loaded: {explain(error)}") from error

    def stand_aside(self, why: str) -> None:
        self.is_on = False
        if self._peers is not None:
            self._peers.leave(why)
        if Session._outermost is self:
            report(False, why or None)

    def next_snapshot(self, from_step: int) -> Found | None:
        """The newest that has not been tried, unless the program's own checkpoint is of a later step."""
        with self.shielded():
            while self.is_on and self._opening and self._peers and self._opening.candidates:
                snapshot = self._opening.candidates.pop(0)
                if snapshot.step >= from_step and (found := self._verify(snapshot, self._opening, self._peers)):
                    return found
            if self._is_half_loaded:
                raise CannotResume(self._rejection)
        return None

    def _verify(self, snapshot: shelf.Snapshot, opened: opening.Opening, peers: Peers) -> Found | None:
        ranks: list[int] = []
        parts: list[Any] = []

        def check_files() -> None:
            ranks.append(snapshot.verify(opened.settings["owner"], peers.rank, peers.size))

        def read_parts() -> None:
            for name in ("common.pt", f"rank-{peers.rank % ranks[0]}.pt"):
                parts.append(torch.load(snapshot.folder / name, map_location="cpu", weights_only=False))

        is_sound = self._all_can(snapshot, check_files) and self._all_can(snapshot, read_parts)
        return Found(snapshot, parts[0], parts[1], ranks[0] == peers.size) if is_sound else None

    def _all_can(self, snapshot: shelf.Snapshot, action: Callable[[], object]) -> bool:
        assert self._peers is not None
        trouble = None
        try:
            action()
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            trouble = explain(error)
        trouble = self._peers.first_trouble(trouble)
        if trouble:
            self._rejection = f"the snapshot of step {snapshot.step} was not resumed from, because {trouble}"
            if self._peers.rank == 0:
                snapshot.mark("rejected")
                if self._loading == snapshot:
                    snapshot.mark("unloadable")
                self._say(self._rejection)
        return not trouble

    def _say(self, text: str) -> None:
        print(f"training-supervisor: {text}", file=sys.stderr, flush=True)

    def follow(self, models: list[Any], optimizers: list[Any]) -> None:
        """Comes once the models have their wrappers, and before anything is loaded into them."""
        with self.shielded():
            if self.is_on and self._peers:
                self._keeps_frozen |= self._weights is not None and self._weights.keeps_frozen
                self._weights = Weights(models, optimizers, self._peers.size)
                self._weights.keeps_frozen = self._keeps_frozen
                devices = {weight.device for model in models for weight in model.parameters()}
                self._devices = sorted((it for it in devices if it.type not in ("cpu", "meta")), key=str)

    def load(self, found: Found, load_the_rest: Callable[[Any, Any], None]) -> bool:
        """`load_the_rest` gets the two values that the trainer gave at the snapshot's step."""
        with self.shielded():
            if not (self.is_on and self._weights and self._peers):
                return False
            snapshot, weights = found.snapshot, self._weights
            parts = (snapshot.folder, found.common["weights"], found.own["weights"] if found.has_same_ranks else None)
            if not self._all_can(snapshot, lambda: weights.check_fit(*parts)):
                return False
            if self._peers.rank == 0:
                snapshot.mark(f"try-{snapshot.tries}")
            self._is_half_loaded, self._loading = True, snapshot
            if not self._all_can(snapshot, lambda: weights.load(*parts)):
                return False
            if not self._all_can(snapshot, lambda: load_the_rest(found.common["trainer"], found.own["trainer"])):
                return False
            self._is_half_loaded, self._resumed = False, snapshot
            if self._peers.rank == 0:
                self._say(f"resuming from the snapshot of step {snapshot.step}")
            return True
        return False

    def restore_randomness(self, found: Found) -> None:
        """With another number of ranks, several would draw the same numbers."""
        if found.has_same_ranks:
            randomness.set_state(found.own["random"], self._devices)

    def step_ended(self, step: int, describe: Callable[[], tuple[Any, Any]], before_exit: Callable[[], None]) -> None:
        """`describe` gives the trainer's state: what all ranks share, and this rank's own."""
        if not self.is_on:
            return
        with self.shielded():
            rounds = self._rounds or self._begin()
            self._report(rounds)
            began = time.monotonic()
            if not (self.is_on and rounds.appointment.is_due(step)):
                return
            is_for_stop, waited = rounds.is_for_stop, time.monotonic() - began
            rounds.copies.put(self._copy(step, describe, waited))
            if is_for_stop and (trouble := rounds.stop_outcomes.get()):
                self.stand_aside(trouble)
            elif is_for_stop:
                self._exit(before_exit)

    def _begin(self) -> Rounds:
        """After the first step, when the optimizer has made its state."""
        peers, opened, weights = self._peers, self._opening, self._weights
        assert peers and opened and weights
        if self._resumed is not None and peers.rank == 0:
            self._resumed.forget_tries()
        size = staging.Share(weights.capture()[0], peers.rank, peers.size).bytes
        self._stage, settings = staging.Stage(opened.ranks_here), opened.settings
        self._rounds = Rounds(peers, opened.call, opened.run, settings["owner"], self._stage)
        schedule = Schedule.start(settings["overheadPercent"], settings["everySeconds"], time.monotonic(), size)
        self._rounds.start(schedule, size)
        return self._rounds

    def _report(self, rounds: Rounds) -> None:
        """Only a rank that makes another whole step reports an ending, so that the death of a peer is no warning."""
        trouble, since = rounds.trouble or (None if rounds.has_saved else self._rejection), rounds.writing_since
        if since is not None and time.monotonic() > since + SLOW_WRITE_SECONDS:
            trouble = (
                f"writing a snapshot takes more than {SLOW_WRITE_SECONDS} s; the volume is slow or does not answer"
            )
        if rounds.ending is not None:
            if self._has_seen_ending:
                self.stand_aside(rounds.ending)
            self._has_seen_ending = True
        elif trouble != self._reported:
            report(True, trouble)
            self._reported = trouble

    def _copy(self, step: int, describe: Callable[[], tuple[Any, Any]], waited: float) -> Copy:
        assert self._peers and self._weights
        # The copy would wait for the GPU's backlog anyway, and that wait is no cost of the snapshot.
        for device in self._devices:
            getattr(torch, device.type).synchronize(device)
        began, save, rank = time.monotonic(), saves.Save(), self._peers.rank
        files, trouble = {}, None
        try:
            random = randomness.get_state(self._devices)
            (state, common, own), (trainers_common, trainers_own) = self._weights.capture(), describe()
            files[f"rank-{rank}.pt"] = _serialised({"weights": own, "trainer": trainers_own, "random": random})
            if rank == 0:
                files["common.pt"] = _serialised({"weights": common, "trainer": trainers_common})
            self._stage.copy(staging.Share(state, rank, self._peers.size))
        except Exception as error:
            if is_from_signal_handler(error):
                raise
            trouble = explain(error)
        finally:
            save.stops_blocking()
        clock.sheet.cells[sheet.SAVING_SECONDS] += waited
        blocked = time.monotonic() - began + waited
        return Copy(step, blocked, trouble, files, self._weights.buffer_names(), save.finished)

    def _exit(self, before_exit: Callable[[], None]) -> None:
        """The program's last lines would take a half-trained model for the final one."""
        assert self._peers is not None
        try:
            # When the first rank has gone, its launcher signals the others, and their handlers must not run.
            with contextlib.suppress(ValueError):
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            before_exit()
            # No rank exits while another still saves. Rank 0 goes last, since it may hold the store.
            with contextlib.suppress(Obstacle, RuntimeError):
                self._peers.first_trouble(None)
                self._peers.gather(None, WAIT_FOR_EXITS_SECONDS)
        except Exception:
            import traceback

            traceback.print_exc()
        finally:
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            os._exit(TERMINATED)

    def close(self, has_returned: bool, is_finished: bool) -> None:
        with contextlib.suppress(Exception):
            if self._peers is not None:
                self._peers.leave()
            if self._rounds is not None:
                self._rounds.join(WAIT_AT_END_SECONDS if has_returned else WAIT_AFTER_FAILURE_SECONDS)
            if self._opening is not None:
                opening.close_call(self._opening, has_returned, is_finished)
        if self.is_on:
            self.is_on = False
            report(False, None)
        self._weights = None
        if Session._outermost is self:
            Session._outermost = None


def refuse(why: str) -> None:
    """For a trainer that gets no session at all."""
    if Session._outermost is None:
        report(False, why)
