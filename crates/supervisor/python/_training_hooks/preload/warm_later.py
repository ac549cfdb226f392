"""The warm parent of a program whose modules are learned. It imports nothing before the program's first step."""

from __future__ import annotations

import contextlib
import marshal
import os
import sys
import time

from .. import notes
from ..memory import free_memory
from . import learning
from .importing import fork, import_for_forks, reseed
from .process import conditions
from .warm_parent import close_standard_files, leave_copy, listen_at, serve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The imports of PyTorch and transformers take about half of this.
MEMORY_FOR_A_RANK = 1 << 30


def leave_parent_to_warm(slot: str, not_its_own: list[Any]) -> None:
    """Returns in this process, which is to learn, and in each child that the warm parent forks."""
    learner, lesson = os.getpid(), f"{slot}.learned-by-{os.getpid()}"
    if not leave_copy(not_its_own, lambda: _warm(slot, lesson, learner)):
        learning.begin(lesson)


def _warm(slot: str, lesson: str, learner: int) -> None:
    close_standard_files()
    imported_under = conditions()
    while not os.path.exists(lesson):
        if not os.path.exists(f"/proc/{learner}"):
            os._exit(0)
        time.sleep(0.25)
    with open(lesson, "rb") as file:
        modules, files, outline = marshal.load(file)
    os.unlink(lesson)
    # A start that comes meanwhile waits here, since the imports are partly done.
    with listen_at(slot) as listener:
        # An import cannot be undone, so each try is made in a fork.
        while modules:
            if not (trial := fork()):
                notes.is_warm_parent()
                if (usable := _import_usable(modules)) < len(modules):
                    with open(lesson, "w") as count:
                        count.write(str(usable))
                    os._exit(0)
                return serve(listener, imported_under, lambda: learning.outline_of(files) == outline, None)
            os.waitpid(trial, 0)
            with contextlib.suppress(FileNotFoundError), open(lesson) as count:
                os.unlink(lesson)
                modules = modules[: int(count.read())]
                continue
            break
    os._exit(0)


def _import_usable(modules: list[tuple[str, bool]]) -> int:
    """Returns how many were imported before the first that must not be."""
    if free_memory() < MEMORY_FOR_A_RANK * int(os.environ.get("LOCAL_WORLD_SIZE", "1")):
        return 0
    for position, (module, follows_logging_setup) in enumerate(modules):
        if module in sys.modules:
            continue
        generators, handlers = _random_states(), _log_handlers()
        if import_for_forks(module):
            return position
        # The program's own seeds and its own set-up of logging would then come after the module's.
        after = _random_states()
        has_drawn = any(after[name] != state for name, state in generators.items())
        if has_drawn or (follows_logging_setup and _log_handlers() != handlers):
            return position
    reseed()
    return len(modules)


def _random_states() -> dict[str, object]:
    states: dict[str, object] = {}
    if module := sys.modules.get("random"):
        states["random"] = module.getstate()
    if module := sys.modules.get("numpy.random"):
        _, keys, *rest = module.get_state()
        states["numpy"] = (keys.tobytes(), rest)
    if module := sys.modules.get("torch"):
        states["torch"] = module.get_rng_state().tolist()
    return states


def _log_handlers() -> list[object]:
    return list(sys.modules["logging"].root.handlers) if "logging" in sys.modules else []
