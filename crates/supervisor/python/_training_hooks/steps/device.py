"""Times phases and reads numbers on a GPU without ever waiting for it: events are recorded, and polled later."""

from __future__ import annotations

from .clock import GC, PHASES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    # The phase that ends at an event, and how much of it was garbage collection.
    Mark = tuple[int, float, Any]

# Of steps that are faster than this, only some are timed.
TIMING_INTERVAL_SECONDS = 0.05
MAX_MARKS = 1024
MAX_WAITING_STEPS = 4


class DeviceTimer:
    """An event passes once both the host and the GPU have reached it. So a wait for data that the GPU's backlog hides
    counts as nothing, as it should. On other accelerators than CUDA's, no step is timed."""

    def __init__(self, torch: Any, device: Any) -> None:
        self._cuda, self._device = torch.cuda, device
        self._spare: list[Any] = []
        # Of the present step, if it is being timed.
        self._marks: list[Mark] | None = None
        self._waiting: list[tuple[int, list[Mark]]] = []
        self._next_timing = 0.0 if device.type == "cuda" else float("inf")

    def mark(self, past: int, collecting: float) -> None:
        if self._marks is None:
            return
        if len(self._marks) >= MAX_MARKS or self._cuda.is_current_stream_capturing():
            self._marks = None
            return
        event = self._spare.pop() if self._spare else self._cuda.Event(enable_timing=True)
        # The current device may be another, on which a recording would allocate a context.
        event.record(self._cuda.current_stream(self._device))
        self._marks.append((past, collecting, event))

    def end_step(self, count: int, now: float) -> list[tuple[int, list[float]]]:
        """Returns the earlier steps that the GPU has finished meanwhile, with the seconds of their phases."""
        if self._marks is not None:
            self._waiting.append((count, self._marks))
        self._marks, finished = None, []
        if self._device.type != "cuda" or self._cuda.is_current_stream_capturing():
            return []
        while self._waiting and all(event.query() for _, _, event in reversed(self._waiting[0][1])):
            earlier, marks = self._waiting.pop(0)
            finished.append((earlier, _phases(marks)))
            self._spare.extend(event for _, _, event in marks)
        if now >= self._next_timing and len(self._waiting) < MAX_WAITING_STEPS:
            self._marks, self._next_timing = [], now + TIMING_INTERVAL_SECONDS
            self.mark(GC, 0.0)
        return finished


def _phases(marks: list[Mark]) -> list[float]:
    spent = [0.0] * PHASES
    for (_, _, start), (phase, collecting, end) in zip(marks, marks[1:]):
        seconds = max(start.elapsed_time(end) / 1000, 0.0)
        spent[GC] += min(collecting, seconds)
        spent[phase] += seconds - min(collecting, seconds)
    return spent


class ScalarReader:
    """Reads a tensor of one number. One on a GPU is copied in the background, and returned by a later call."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._copy: Any = None
        self._copied: Any = None

    def read(self, tensor: Any) -> float | None:
        # Any operation on a DTensor or another subclass could start a collective.
        if type(tensor) is not self._torch.Tensor:
            tensor = getattr(tensor, "_local_tensor", None)
            if type(tensor) is not self._torch.Tensor:
                return None
        if tensor.is_cpu:
            return float(tensor.item())
        cuda = self._torch.cuda
        if not tensor.is_cuda or cuda.is_current_stream_capturing():
            return None
        if self._copy is None:
            earlier = None
        elif self._copied.query():
            earlier = float(self._copy.item())
        else:
            return None
        if self._copy is None or self._copy.dtype != tensor.dtype:
            self._copy = self._torch.empty((), dtype=tensor.dtype, device="cpu", pin_memory=True)
        self._copy.copy_(tensor.detach().reshape(()), non_blocking=True)
        self._copied = cuda.Event()
        self._copied.record(cuda.current_stream(tensor.device))
        return earlier
