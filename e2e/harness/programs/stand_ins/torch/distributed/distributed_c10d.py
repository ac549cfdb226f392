import os
import sys
import traceback

import group

from . import nccl

_add_up, _state = group.add_up_in(__file__), {}


def init_process_group(backend, rank=None, world_size=None):
    rank = int(os.environ["RANK"]) if rank is None else rank
    size = world_size or int(os.environ["WORLD_SIZE"])
    _state.update(rank=rank, size=size, peers=group.join(rank, size))
    print_exception = sys.excepthook

    def excepthook(*exception):
        lines = "".join(traceback.format_exception(*exception)).splitlines()
        sys.stderr.write("".join(f"[rank{rank}]: {line}\n" for line in lines))
        with open(os.devnull, "w") as sys.stderr:
            print_exception(*exception)
        sys.stderr = sys.__stderr__

    sys.excepthook = excepthook


def get_rank():
    return _state["rank"]


def get_world_size():
    return _state["size"]


def all_reduce(tensor):
    if "NCCL_TIMEOUT_SECONDS" in os.environ:
        return nccl.enqueue(tensor, get_rank(), lambda: _add_up(_state["peers"], get_rank(), tensor.values[0]))
    tensor.values[0] = _add_up(_state["peers"], get_rank(), tensor.values[0])
