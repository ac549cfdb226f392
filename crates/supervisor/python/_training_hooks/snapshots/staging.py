"""Copies a state into host memory, and writes and reads it as one of PyTorch's distributed checkpoints.

The steps are those of `torch.distributed.checkpoint.save`, through its planners and its storage layer, with `peers`
in place of a process group.
"""

from __future__ import annotations

import dataclasses
import mmap
from pathlib import Path
from typing import Any, Callable

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.planner import WriteItemType

from ..memory import free_memory
from .files import CheckedFile
from .obstacle import Obstacle

ALIGNMENT = 64


def _is_first_replica(tensor: Any) -> bool:
    """Of a DTensor, whether this rank is the first of those that hold the same shard."""
    placements = getattr(tensor, "placements", None)
    if placements is None:
        return True
    return all(at == 0 or not it.is_replicate() for it, at in zip(placements, tensor.device_mesh.get_coordinate()))


def _is_finite(tensor: torch.Tensor) -> bool:
    if tensor.numel() == 0 or tensor.dtype not in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
        return True
    # Unlike `isfinite`, this allocates nothing.
    return all(bool(extreme.isfinite()) for extreme in torch.aminmax(tensor))


class Share:
    """The part of a state that one rank writes. What all ranks hold is divided among them."""

    def __init__(self, state: dict[str, Any], rank: int, size: int) -> None:
        self._planner = planner = dcp.DefaultSavePlanner()
        planner.set_up_planner(state_dict=state, is_coordinator=rank == 0)
        plan, loads, items = planner.create_local_plan(), [0] * size, []
        for item in plan.items:
            if item.type == WriteItemType.SHARD:
                is_mine = _is_first_replica(planner.state_dict[item.index.fqn])
            else:
                owner = loads.index(min(loads))
                loads[owner] += item.tensor_storage_size() or 1
                is_mine = owner == rank
            items += [item] if is_mine else []
        self.plan = dataclasses.replace(plan, items=items)
        self.data = {item.index: planner.resolve_data(item) for item in items}
        self.bytes = sum(_room_for(it) for it in self.data.values() if isinstance(it, torch.Tensor))


def _room_for(tensor: torch.Tensor) -> int:
    return int(tensor.numel() * tensor.element_size() // ALIGNMENT + 1) * ALIGNMENT


class Stage:
    """One copy, whose memory is used again for every snapshot."""

    def __init__(self, ranks_here: int) -> None:
        self._ranks_here = ranks_here
        self._memory: mmap.mmap | None = None
        self._data: dict[Any, Any] = {}
        self.plan: Any = None

    def reserve(self, size: int) -> None:
        """Touches the pages too, which takes longer than a copy does."""
        if self._memory is not None and len(self._memory) >= size:
            return
        self.release()
        needed, free = size * self._ranks_here, free_memory()
        if needed > free:
            raise Obstacle(
                f"a copy of the state needs {needed >> 20} MiB, and the pod can spare {max(int(free), 0) >> 20} MiB; "
                "give it more memory"
            )
        # Shared pages are not copied on write after a DataLoader has forked its workers.
        self._memory = mmap.mmap(-1, size + ALIGNMENT, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))

    def release(self) -> None:
        self._memory, self._data = None, {}

    def copy(self, share: Share) -> None:
        self.reserve(share.bytes)
        self.plan, self._data, offset = share.plan, dict(share.data), 0
        for index, source in share.data.items():
            if isinstance(source, torch.Tensor):
                count = source.numel()
                if count:
                    room = torch.frombuffer(self._memory, dtype=source.dtype, count=count, offset=offset)
                else:
                    room = torch.empty(0, dtype=source.dtype, device="cpu")
                self._data[index] = room.view(source.shape).copy_(source.detach())
                offset += _room_for(source)

    def first_not_finite(self, exempt: set[str]) -> str | None:
        tensors = ((index.fqn, it) for index, it in self._data.items() if isinstance(it, torch.Tensor))
        return next((name for name, tensor in tensors if name not in exempt and not _is_finite(tensor)), None)

    def write(self, folder: Path, plan: Any, check_presence: Callable[[], None]) -> tuple[list[Any], dict[str, Any]]:
        """Returns the results for `finish`, and the files' checksums by their names."""
        data, files, writer = self._data, {}, _writer(folder)

        class Planner(dcp.DefaultSavePlanner):  # type: ignore[misc]
            def resolve_data(self, item: Any) -> Any:
                check_presence()
                return data[item.index]

        def create_stream(path: str, _mode: str) -> CheckedFile:
            files[Path(path).name] = CheckedFile(Path(path))
            return files[Path(path).name]

        writer.fs.create_stream, writer.sync_files = create_stream, False
        results = list(writer.write_data(plan, Planner()).wait())
        return results, {name: file.checksum for name, file in files.items()}


def _writer(folder: Path) -> Any:
    # Copying ahead is for tensors on a GPU, and would make this thread open a context on the first.
    return dcp.FileSystemWriter(folder, per_thread_copy_ahead=0)


def plan_together(folder: Path, plans: list[Any]) -> tuple[list[Any], Any]:
    """Returns each rank's final plan, and the checkpoint's metadata."""
    planner = dcp.DefaultSavePlanner()
    planner.set_up_planner(state_dict={}, is_coordinator=True)
    plans, metadata = planner.create_global_plan(plans)
    return _writer(folder).prepare_global_plan(plans), metadata


def finish(folder: Path, metadata: Any, results: list[list[Any]]) -> None:
    _writer(folder).finish(metadata, results)


def stored_shapes(folder: Path) -> dict[str, tuple[int, ...] | None]:
    """By the entries' dotted paths. An entry that is no tensor has no shape."""
    entries = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    return {name: tuple(entry.size) if hasattr(entry, "size") else None for name, entry in entries.items()}


def read_into(folder: Path, state: dict[str, Any]) -> None:
    """Each rank reads what it needs by itself, however many ranks wrote it."""
    reader, planner = dcp.FileSystemReader(folder), dcp.DefaultLoadPlanner()
    metadata = reader.read_metadata()
    planner.set_up_planner(state, metadata, True)
    reader.set_up_storage_reader(metadata, True)
    reader.read_data(planner.create_local_plan(), planner).wait()
