"""Tells the supervisor what a Python process does. The supervisor decides what role that gives the process.

Every Python in the container pays for these imports, so the modules here import little: not even `typing` or `json`.
"""

from __future__ import annotations

from . import endings, forwarding, jax, lightning, notes, output, pytorch, snapshots, steps, variables
from .guard import guarded
from .imports import after_import, after_lightnings_trainer


@guarded("exceptions and exits")
def install() -> None:
    """Comes before any other import, because modules such as `subprocess` keep the `os.waitpid` that they find."""
    endings.install()
    forwarding.install()
    variables.install()
    after_lightnings_trainer(lightning.defer_sigterm)
    steps.install()
    snapshots.install()
    after_import("torch.distributed.distributed_c10d", pytorch.report_joins)
    after_import("jax._src.distributed", jax.report_joins)
    after_import("jax._src.api", jax.report_failed_exit)


@guarded("preload")
def start() -> None:
    """Ends Python's start-up. With preload, this returns in a fork of the process that has imported the modules."""
    endings.report_fatal_exceptions()
    role, modules = notes.started()
    output.take_own_pipes()
    if modules or role == "learner":
        from .preload import go_warm

        go_warm(role, modules)
    endings.report_this_process()
    steps.loop.say_if_counting()
