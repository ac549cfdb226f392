"""A job of the manual's page on launchers, whose ranks fail when they are told to."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from .jobs import Object, job
from .manifests import parse
from .shell import ROOT
from .waiting import until

PROGRAMS = Path(__file__).with_name("programs") / "drills"


def files(program: str) -> dict[str, str]:
    """All the drills' files, with one of them also as train.py."""
    return {it.name: it.read_text() for it in PROGRAMS.glob("*.*")} | {"train.py": (PROGRAMS / program).read_text()}


def recipes() -> dict[str, Object]:
    """The first YAML below each heading of the page."""
    sections = re.findall(r"^#+ ([^\n]*)\n(.*?)(?=^#+ |\Z)", (ROOT / "docs/launchers.md").read_text(), re.S | re.M)
    blocks = {title: re.search(r"```yaml\n(.*?)```", text, re.S) for title, text in sections}
    return {title: parse(block[1])[0] for title, block in blocks.items() if block}


@dataclass
class Drill:
    """`folder` is where the ranks and the test talk."""

    folder: Path
    ranks: int
    _seen: set[Path] = field(default_factory=set)

    def job(self, recipe: Object, run: Object, env: dict[str, str]) -> Object:
        """A recipe has the fields of the job and of its container that differ from the page's first job."""
        spec: Object = {"kind": "PyTorchJob", "replicas": 2} | recipe
        variables = [{"name": name, "value": value} for name, value in (env | {"DRILL": str(self.folder)}).items()]
        container = {"command": spec.pop("command"), "env": spec.pop("env", []) + variables}
        kind, replicas = spec.pop("kind"), {"Worker": spec.pop("replicas")}
        defaults: Object = {"nprocPerNode": "2"} if kind == "PyTorchJob" else {}
        return job(kind, replicas, run=run, container=container, **(defaults | spec))

    def await_training(self, seconds: float) -> set[str]:
        """Waits until a new set of ranks has made some steps. Returns how they started: warm or cold."""

        def new() -> list[Path]:
            found = [file for file in self.folder.glob("rank-*") if file not in self._seen]
            return found if len(found) >= self.ranks else []

        found = until("all ranks train", new, seconds)
        for _ in range(3):
            found[0].unlink()
            until("the ranks make another step", found[0].exists, seconds)
        self._seen.update(found)
        return {file.name.split("-")[2] for file in found}

    def order(self, rank: int, fault: str) -> None:
        """`fault` is raise, exit or hang."""
        (self.folder / "order").write_text(fault)
        (self.folder / "order").rename(self.folder / f"fault-{rank}")

    def saved(self) -> list[int]:
        return sorted(int(file.name.removeprefix("saved-")) for file in self.folder.glob("saved-*"))
