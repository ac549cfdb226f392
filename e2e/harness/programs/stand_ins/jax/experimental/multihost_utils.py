import array

import group

from .._src.distributed import global_state

_add_up = group.add_up_in(__file__)


def process_allgather(number):
    return array.array("i", [_add_up(global_state.peers, global_state.process_id, number)])
