"""Tells the supervisor when the loss or the gradient norm stays not finite, and when it is finite again."""

from __future__ import annotations

from .. import notes
from .clock import clock
from .device import ScalarReader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# How many readings in a row count as staying. In fp16, the norm overflows until the loss scale has come down.
READINGS_OF_LOSS = 10
READINGS_OF_NORM = 40


class Quantity:
    def __init__(self, torch: Any, name: str, patience: int) -> None:
        self._reader, self._name, self._patience = ScalarReader(torch), name, patience
        self._bad_readings, self._bad_since = 0, 0

    @property
    def is_bad(self) -> bool:
        return self._bad_readings > 0

    def observe(self, tensor: Any) -> float | None:
        value = self._reader.read(tensor)
        if value is None:
            return None
        if value - value == 0:
            if self._bad_readings >= self._patience:
                notes.finite_again(self._name)
            self._bad_readings = 0
            return value
        if self._bad_readings == 0:
            self._bad_since = clock.step + 1
        self._bad_readings += 1
        if self._bad_readings == self._patience:
            notes.not_finite(self._name, self._bad_since)
        return value
