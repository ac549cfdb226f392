"""When the next snapshot is due. It is pure, and its times are seconds."""

from __future__ import annotations

from dataclasses import dataclass

# Under a budget, no two snapshots come closer than this, and the volume rests twice as long as it has worked.
LEAST_INTERVAL = 10.0
INTERVALS_PER_WRITE = 3
# What the first copy is expected to take.
BYTES_A_SECOND, LEAST_BLOCKING = 2e9, 0.05


@dataclass
class Schedule:
    percent: float
    every: float | None
    began: float
    last_began: float
    last_blocked: float
    last_write: float = 0.0
    all_blocked: float = 0.0

    @classmethod
    def start(cls, percent: float, every: float | None, now: float, size: int) -> Schedule:
        return cls(percent, every, now, now, LEAST_BLOCKING + size / BYTES_A_SECOND)

    def note(self, began: float, blocked: float, write: float) -> None:
        self.last_began, self.last_blocked, self.last_write = began, blocked, write
        self.all_blocked += blocked

    def due(self) -> float:
        """Under a budget, training earns a snapshot's time before that is spent."""
        if self.every is not None:
            return self.last_began + self.every
        earned_at = self.began + (self.all_blocked + self.last_blocked) * 100 / self.percent
        rest = max(LEAST_INTERVAL, INTERVALS_PER_WRITE * self.last_write, self.last_blocked * 100 / self.percent)
        # One copy that was slow by chance is made up for over several intervals.
        return max(self.last_began + rest, min(earned_at, self.last_began + 2 * rest))
