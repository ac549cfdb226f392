"""The timing of PyTorch's NCCL backend, after ProcessGroupNCCL.cpp.

A collective returns at once, and the rank waits at its next `item()`. If the collective has not ended by its timeout,
a watchdog thread logs that, leaves time for a dump of its records, logs again and aborts the process.
"""

import os
import queue
import resource
import threading
import time


def enqueue(tensor, rank, collective):
    result, timeout = queue.SimpleQueue(), float(os.environ["NCCL_TIMEOUT_SECONDS"])
    watchdog = threading.Timer(timeout, give_up, [rank, int(timeout * 1000)])

    def run():
        try:
            result.put(collective())
        except RuntimeError:
            # NCCL does not notice that a peer on another node has gone.
            return
        watchdog.cancel()

    for thread in (watchdog, threading.Thread(target=run)):
        thread.daemon = True
        thread.start()
    tensor.item = result.get


def give_up(rank, millis):
    def log(text):
        os.write(2, f"[rank{rank}]:[E1231 09:09:08.170204045 ProcessGroupNCCL.cpp:632] {text}\n".encode())

    work = f"WorkNCCL(SeqNum=20585, OpType=ALLREDUCE, NumelIn=1, NumelOut=1, Timeout(ms)={millis})"
    log(f"[Rank {rank}] Watchdog caught collective operation timeout: {work} ran for {millis} milliseconds")
    log(f"[PG ID 0 PG GUID 0(default_pg) Rank {rank}] First PG on this rank to signal dumping.")
    # A tenth of the timeout, as 60 s is of the default 600 s.
    time.sleep(millis / 10_000)
    log(f"[Rank {rank}] To avoid data inconsistency, we are taking the entire process down.")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()
