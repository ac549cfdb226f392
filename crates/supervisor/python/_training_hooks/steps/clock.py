"""Books every moment of the thread that trains to one phase of a step."""

from __future__ import annotations

import _thread
from time import monotonic

from . import sheet
from .sheet import UNKNOWN, Sheet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections import deque
    from collections.abc import Callable

    from .device import DeviceTimer

# In the order of `StepPhase` in Rust. The program's own code is UNNAMED until the next hook shows what it was.
GC, OPTIMIZER, OTHER, DATA, FORWARD, BACKWARD, SYNC, SAVING, UNNAMED = range(9)
PHASES = 8
UNKNOWN_PHASES = [UNKNOWN] * PHASES
# A step that takes this long, and this many times as long as the last, has hung. It counts as a step like the last.
HANG_SECONDS, HANG_FACTOR = 60, 20


class Clock:
    def __init__(self) -> None:
        self.sheet = Sheet()
        # Asks the trainer, if there is one, for the number of its last finished step.
        self.trainers_step: Callable[[], int] | None = None
        self.step = 0
        self.loss = UNKNOWN
        self.collections: deque[float] | None = None
        self._begin()

    def _begin(self) -> None:
        self.thread = _thread.get_ident()
        self.count, self.phase, self.has_gradients = 0, UNNAMED, False
        self.device: DeviceTimer | None = None
        self._since, self._spent, self._last_seconds = monotonic(), [0.0] * PHASES, 0.0

    def begin_in_fork(self) -> None:
        self.sheet.leave_to_parent()
        self._begin()

    def time_garbage_collection(self) -> None:
        """The callback is made of built-ins alone. Python code would run the program's pending signal handlers, and
        the collector would swallow their exceptions."""
        import collections
        import functools
        import gc

        class Stamps(map):  # type: ignore[type-arg]
            start = stop = property(next)

        self.collections = collections.deque(maxlen=4096)
        gc.callbacks.append(functools.partial(getattr, Stamps(self.collections.append, iter(monotonic, None))))

    def turn(self, past: int, present: int) -> None:
        """Books the time since the last turn to the phase `past`."""
        now, stamps, collecting = monotonic(), self.collections, 0.0
        seconds = now - self._since
        if stamps:
            while len(stamps) > 1:
                collecting += abs(stamps.popleft() - stamps.popleft())
            collecting = 0.0 if past == SAVING else min(collecting, seconds)
            self._spent[GC] += collecting
        self._spent[past] += seconds - collecting
        self._since = now
        self.sheet.cells[sheet.PHASE] = self.phase = present
        if self.device is not None:
            self.device.mark(past, collecting)

    def enter(self, phase: int, unnamed_was: int) -> int:
        """Returns the phase to give to `leave`."""
        outer = self.phase
        self.turn(unnamed_was if outer == UNNAMED else outer, phase)
        return outer

    def leave(self, outer: int, _result: object = None) -> None:
        self.turn(OTHER if self.phase == UNNAMED else self.phase, outer)

    def end_step(self) -> None:
        spent, now = self._spent, self._since
        self.step = (self.trainers_step() if self.trainers_step else self.step) + 1
        if self.count == 0:
            self._begin_run(now)
            seconds, spent = UNKNOWN, UNKNOWN_PHASES
        else:
            seconds = sum(spent) - spent[SAVING]
            if seconds > HANG_SECONDS and seconds > HANG_FACTOR * self._last_seconds > 0:
                seconds = self._last_seconds
            self._last_seconds = seconds
            self.sheet.cells[sheet.TRAINED_SECONDS] += seconds
        self.count += 1
        self.sheet.cells[sheet.LAST_STEP_AT] = now
        # A GPU works behind the host's back, so the host's timers say nothing of its phases.
        self.sheet.add_step(self.count, self.step, seconds, self.loss, UNKNOWN_PHASES if self.device else spent)
        self._spent, self.has_gradients = [0.0] * PHASES, False
        if self.device is not None:
            for count, phases in self.device.end_step(self.count, now):
                self.sheet.fill_in_phases(count, phases)

    def _begin_run(self, now: float) -> None:
        if self.trainers_step or self.step > 1:
            self.sheet.cells[sheet.ORIGIN] = self.step - 1
        self.sheet.cells[sheet.FIRST_STEP_AT] = now
        self.sheet.share()


clock = Clock()
