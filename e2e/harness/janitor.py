"""Ends a cluster's processes and removes its files, however the process that started it ends.

Run as a script, this leads the process group that all of a cluster's programs join. Its standard input is
a pipe that only the owner holds, so even a `kill -9` of the owner closes it and sets off the clean-up.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path


class Janitor:
    """A temporary folder, and processes, that do not outlive their owner."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="training-e2e-"))
        (self.folder / "log").mkdir()
        self._leader = subprocess.Popen(
            [sys.executable, "-I", __file__, self.folder], stdin=subprocess.PIPE, process_group=0
        )
        self._children: list[subprocess.Popen[bytes]] = []

    def log(self, name: str) -> Path:
        return self.folder / "log" / f"{name}.log"

    def spawn(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        with self.log(name).open("ab") as log:
            child = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=self._leader.pid
            )
        self._children.append(child)
        return child

    def close(self) -> None:
        self._leader.communicate()
        for child in self._children:
            child.wait()
        deadline = time.monotonic() + 60
        while self.folder.exists() and time.monotonic() < deadline:
            time.sleep(0.05)


def _cgroups(name: str) -> list[Path]:
    """The nodes' cgroups under either cgroup version, children first."""
    root = Path("/sys/fs/cgroup")
    tops = [*root.glob(f"{name}-*"), *root.glob(f"*/{name}-*")]
    return [folder for top in tops for folder, _, _ in top.walk(top_down=False)]


def _clean_up_when_orphaned(folder: Path) -> None:
    for stop in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setsid()
    sys.stdin.buffer.read()
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
    # A cgroup can be removed only once its processes are gone.
    deadline = time.monotonic() + 50
    while (cgroups := _cgroups(folder.name)) and time.monotonic() < deadline:
        for cgroup in cgroups:
            with suppress(OSError):
                cgroup.rmdir()
        time.sleep(0.05)
    while folder.exists() and time.monotonic() < deadline:
        shutil.rmtree(folder, ignore_errors=True)
        time.sleep(0.05)


if __name__ == "__main__":
    _clean_up_when_orphaned(Path(sys.argv[1]))
