import os
import signal
import subprocess
import sys
import time


class ChildFailedError(Exception):
    pass


class SignalException(Exception):
    pass


def _raise_signal(number, _):
    raise SignalException(f"got signal {number}")


def launch(command):
    count, max_restarts = int(os.environ["PET_NPROC_PER_NODE"]), int(os.environ.get("PET_MAX_RESTARTS", 0))
    node, nodes = int(os.environ["HOSTNAME"][-1]), int(os.environ["PET_NNODES"].split(":")[-1])
    signal.signal(signal.SIGTERM, _raise_signal)
    for restarts in range(max_restarts + 1):
        ranks = []
        for local in range(count):
            numbers = {"RANK": node * count + local, "LOCAL_RANK": local, "WORLD_SIZE": nodes * count}
            numbers |= {"TORCHELASTIC_RESTART_COUNT": restarts, "TORCHELASTIC_MAX_RESTARTS": max_restarts}
            env = os.environ | {name: str(number) for name, number in numbers.items()}
            ranks.append(subprocess.Popen(command, env=env, start_new_session=True))
        try:
            while not any(codes := [rank.poll() for rank in ranks]):
                if None not in codes:
                    sys.exit(0)
                time.sleep(0.1)
        finally:
            _close(ranks)
    local, code = next((local, code) for local, code in enumerate(codes) if code)
    raise ChildFailedError(
        f"Root Cause (first observed failure):\n  rank : {node * count + local}\n  exitcode : {code}"
    )


def _close(ranks):
    for number in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + float(os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", 30))
        for rank in (rank for rank in ranks if rank.poll() is None):
            os.killpg(rank.pid, number)
        while time.monotonic() < deadline and None in [rank.poll() for rank in ranks]:
            time.sleep(0.02)
