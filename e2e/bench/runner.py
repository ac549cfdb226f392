"""Which contenders take which workloads, and on how many control planes."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from harness.shell import say

from . import admission, starting, stored
from .results import BARE, OURS, UPSTREAM, Results, Sizes
from .stage import Contender, Plane, Stage

ALONE = {
    "large": starting.large,
    "shared": starting.shared,
    "burst": starting.burst,
    "restart": starting.restart,
    "throttled": starting.throttled,
    "tensorflow": starting.tensorflow,
    "webhook": admission.webhook,
}
TOGETHER = {"resident": stored.resident, "finished": stored.finished, "foreign": stored.foreign}
WORKLOADS = [*ALONE, *TOGETHER]
USUAL = ["large", "burst", "resident"]
# These last seconds and are compared closely, so the machine's moods decide a single run.
REPEATED = ["large", "shared", "burst"]


def takes_part(contender: str, workload: str) -> bool:
    if workload in {"shared", "restart"}:  # Only our API has these features.
        return contender in {OURS, BARE}
    if contender in {BARE, UPSTREAM}:  # At upstream's 20 requests a second, the rest would take hours.
        return workload in {"large", "burst"}
    return True


@dataclass(frozen=True)
class Heat:
    """What happens on one control plane."""

    workload: str
    names: Sequence[str]
    play: Callable[[Stage], Awaitable[None]]

    def __str__(self) -> str:
        return f"{self.workload} with {', '.join(self.names)}"


def heats(workloads: Sequence[str], contenders: Sequence[Contender]) -> Iterator[Heat]:
    for workload in workloads:
        entrants = [contender for contender in contenders if takes_part(contender.name, workload)]
        if workload in ALONE:
            for entrant in entrants:
                yield Heat(workload, [entrant.name], partial(ALONE[workload], contender=entrant))
        elif entrants:
            names = [entrant.name for entrant in entrants]
            yield Heat(workload, names, partial(TOGETHER[workload], contenders=entrants))


def schedule(workloads: Sequence[str], contenders: Sequence[Contender], repeat: int) -> list[Heat]:
    """Contenders take turns in each round. Upstream's defaults set its pace, so it needs only one."""
    first = list(heats(workloads, contenders))
    return first + [heat for heat in first if heat.workload in REPEATED and UPSTREAM not in heat.names] * (repeat - 1)


def run(heat: Heat, results: Results, timeout: float) -> bool:
    """Adds a heat's figures to the results. A failure is reported, and does not stop the other heats."""

    def record(contender: str, measure: str, figure: float) -> None:
        say(f"    {contender} {heat.workload}.{measure} = {figure:.3f}")
        results.add(contender, f"{heat.workload}.{measure}", figure)

    async def play(plane: Plane) -> None:
        async with asyncio.timeout(timeout), asyncio.TaskGroup() as tasks:
            stage = Stage(plane, tasks, Sizes(results.scale), record)
            await heat.play(stage)
            stage.close()

    say(f"=== {heat}")
    start = time.monotonic()
    try:
        with Plane() as plane:
            asyncio.run(play(plane))
    except Exception:
        say(f"{traceback.format_exc()}FAILED: {heat}")
        return False
    say(f"    took {time.monotonic() - start:.0f} s")
    return True
