"""What a program itself has written down of its steps, to hold the job's status against."""

import json
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from .jobs import Object
from .waiting import until


@dataclass
class Ledger:
    folder: Path

    def entries(self, event: str, rank: int = 0) -> list[Object]:
        file = self.folder / f"ledger-{rank}"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def step(self) -> int:
        return int(self.entries("step")[-1]["step"]) if self.entries("step") else 0

    def await_step(self, step: int, seconds: float = 300) -> None:
        until(f"step {step} is made", lambda: self.step() >= step, seconds)

    def starts(self) -> int:
        """How often the steps have begun."""
        return len(self.entries("started"))

    def pid(self, rank: int) -> int:
        return int(self.entries("step", rank)[-1]["pid"])

    def timed_steps(self) -> list[tuple[float, bool]]:
        """The seconds of each step, and whether it was kept. A process's first step counts as a typical one."""
        steps, saves = self.entries("step"), {(it["process"], it["step"]) for it in self.entries("saved")}

        def seconds(earlier: Object, later: Object) -> float | None:
            is_plain = earlier["process"] == later["process"] and (earlier["process"], earlier["step"]) not in saves
            return later["time"] - earlier["time"] if is_plain else None

        lengths = [None, *(seconds(*pair) for pair in pairwise(steps))]
        known = sorted(length for length in lengths if length is not None)
        last_made = {entry["step"]: position for position, entry in enumerate(steps)}
        typical, final = known[len(known) // 2], steps[-1]["step"]
        return [
            (length or typical, last_made[entry["step"]] == position and entry["step"] <= final)
            for position, (entry, length) in enumerate(zip(steps, lengths, strict=True))
        ]

    def repeats(self) -> tuple[int, float]:
        """How many steps were made in vain, and their seconds."""
        lost = [seconds for seconds, is_kept in self.timed_steps() if not is_kept]
        return len(lost), sum(lost)
