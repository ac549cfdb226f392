import ctypes
import signal
import types

import group

global_state = types.SimpleNamespace(process_id=0, num_processes=1, preemption_sync_manager=None)


def initialize(coordinator_address, num_processes, process_id):
    vars(global_state).update(process_id=process_id, num_processes=num_processes, preemption_sync_manager=object())
    global_state.peers = group.join(process_id, num_processes)
    # A handler in C, of which Python's `signal` module knows nothing.
    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGTERM, libc.getpid)
