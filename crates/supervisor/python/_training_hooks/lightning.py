"""Makes Lightning's ranks act on the signal to save at the same batch.

Its handler for SIGTERM starts a broadcast, which hangs if the signal finds the ranks on either side of another
collective. Lightning also broadcasts rank 0's flag before every batch, so the flag is raised only there.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

from .guard import guarded
from .steps.wrapping import FAILED, wrap
from .variables import SAVE_SIGNAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


@guarded("Lightning's SIGTERM")
def defer_sigterm(module: Any) -> None:
    package = module.__name__.rpartition(".trainer.trainer")[0]
    loop = sys.modules[f"{package}.loops"]._TrainingEpochLoop
    if os.environ.get(SAVE_SIGNAL) != str(_signal.SIGTERM) or not hasattr(loop, "_broadcast_sigterm_tensor"):
        return
    connector_class = module._SignalConnector
    notify = connector_class._sigterm_notifier_fn

    def note_sigterm(connector: Any, *arguments: object) -> None:
        # An evaluation has no such broadcast, and may take longer than the time to save.
        if connector.trainer.world_size > 1 and connector.trainer.training:
            connector.has_deferred_sigterm = True
        else:
            notify(connector, *arguments)

    def before_broadcast(arguments: Any, _: object) -> Any:
        connector = arguments[0].trainer._signal_connector
        if connector.trainer.is_global_zero and getattr(connector, "has_deferred_sigterm", False):
            connector.received_sigterm = True
        return connector

    def after_broadcast(connector: Any, result: object) -> None:
        connector.received_sigterm |= result is FAILED

    wrap(loop, "_broadcast_sigterm_tensor", before_broadcast, after_broadcast)
    connector_class._sigterm_notifier_fn = note_sigterm
