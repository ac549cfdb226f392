"""The memory that a rank shares with the supervisor, so that a step costs no system call. `steps/sheet.rs` reads it.

It is an array of doubles: a header, and then a ring with one record for each step. NaN stands for "unknown". Times are
those of the monotonic clock.
"""

from __future__ import annotations

import os

from .. import endings, notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

UNKNOWN = float("nan")

(
    COUNT,  # The steps that this process has made. It is written last.
    PHASE,  # What the rank does now.
    ORIGIN,  # The step that the program resumed from, if that is known.
    TOTAL,
    FIRST_STEP_AT,
    LAST_STEP_AT,
    LOADED_FILE_AT,  # When the newest file was written that the program loaded before its first step.
    SAVED_STEP,
    SAVED_AT,
    SAVING_SECONDS,
    TRAINED_SECONDS,
    TRAINED_SECONDS_AT_SAVE,
    IS_PIPELINE_STAGE,
) = range(13)
HEADER_LENGTH = 16

# A record has these, and then the seconds of each phase.
RECORD_COUNT, RECORD_STEP, RECORD_SECONDS, RECORD_LOSS, RECORD_PHASES = range(5)
RECORD_LENGTH = 12
RECORDS = 1024

after_first_step: list[Callable[[], None]] = []


class Sheet:
    """Until the first step it is only a header in private memory."""

    def __init__(self) -> None:
        self.cells = memoryview(bytearray(8 * HEADER_LENGTH)).cast("d")
        for cell in (ORIGIN, TOTAL, LOADED_FILE_AT, SAVED_STEP):
            self.cells[cell] = UNKNOWN

    def share(self) -> None:
        import mmap
        import struct

        endings.report_this_process()
        descriptor = notes.stepped()
        try:
            shared = memoryview(mmap.mmap(descriptor, 0)).cast("d")
        finally:
            os.close(descriptor)
        shared[:HEADER_LENGTH] = self.cells
        self.cells = shared
        self._pack_record = struct.Struct(f"{RECORD_LENGTH}d").pack_into
        self._pack_phases = struct.Struct(f"{RECORD_LENGTH - RECORD_PHASES}d").pack_into
        while after_first_step:
            after_first_step.pop()()

    def leave_to_parent(self) -> None:
        """In a fork, which must not write into the sheet of the rank that it came from."""
        self.cells = memoryview(bytearray(self.cells[:HEADER_LENGTH])).cast("d")
        for cell in (COUNT, SAVING_SECONDS, TRAINED_SECONDS, TRAINED_SECONDS_AT_SAVE):
            self.cells[cell] = 0

    def add_step(self, count: int, step: int, seconds: float, loss: float, phases: list[float]) -> None:
        self._pack_record(self.cells, _offset(count), count, step, seconds, loss, *phases)
        self.cells[COUNT] = count

    def fill_in_phases(self, count: int, phases: list[float]) -> None:
        if self.cells[COUNT] - count < RECORDS:
            self._pack_phases(self.cells, _offset(count) + 8 * RECORD_PHASES, *phases)


def _offset(count: int) -> int:
    return 8 * (HEADER_LENGTH + count % RECORDS * RECORD_LENGTH)
