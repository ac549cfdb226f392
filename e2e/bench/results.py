"""A run's figures, as stored in JSON."""

import json
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

OURS, UPSTREAM, TUNED, BARE = "ours", "upstream", "upstream-tuned", "bare"


@dataclass(frozen=True)
class Sizes:
    """How large the workloads are, at a fraction of their full size."""

    scale: float

    def of(self, full: int) -> int:
        return max(2, round(full * self.scale))


@dataclass
class Results:
    machine: str
    scale: float
    # By contender, then by `workload.measure`; one figure for each repetition.
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    @staticmethod
    def load(file: Path) -> "Results":
        stored = json.loads(file.read_text())
        return Results(stored["machine"], stored["scale"], stored["samples"])

    def save(self, file: Path, **more: object) -> None:
        file.write_text(json.dumps({**asdict(self), **more}, indent=1, ensure_ascii=False) + "\n")

    def add(self, contender: str, measure: str, figure: float) -> None:
        self.samples.setdefault(contender, {}).setdefault(measure, []).append(round(figure, 4))

    def merge(self, newer: "Results") -> None:
        """Takes over whatever `newer` measured, and keeps the rest."""
        if (self.machine, self.scale) != (newer.machine, newer.scale):
            raise ValueError(
                f"results at scale {self.scale:g} on {self.machine} cannot be merged "
                f"with results at scale {newer.scale:g} on {newer.machine}; choose another --output"
            )
        for contender, measures in newer.samples.items():
            self.samples.setdefault(contender, {}).update(measures)

    def forget(self, workload: str, contenders: Sequence[str]) -> None:
        """Drops a workload's figures, so that old ones cannot pass for those of a run that failed."""
        for measures in (self.samples.get(contender, {}) for contender in contenders):
            for measure in [name for name in measures if name.startswith(f"{workload}.")]:
                del measures[measure]

    def median(self, contender: str, measure: str) -> float | None:
        figures = self.samples.get(contender, {}).get(measure)
        return statistics.median(figures) if figures else None
