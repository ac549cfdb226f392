"""A kubelet for a control plane without nodes, which runs each pod's real supervisor as a process of this machine."""

import os
import sys
import threading
import time
import venv
from pathlib import Path
from types import TracebackType
from typing import Self

from .api import ApiError
from .jobs import Object
from .namespace import Namespace
from .supervisors import LocalPod

STAND_INS = Path(__file__).with_name("programs") / "stand_ins"


def install_stand_ins(prefix: Path) -> str:
    """Makes a Python that has the stand-ins in place of the frameworks. Returns the PATH that finds it."""
    venv.create(prefix, symlinks=True)
    packages = prefix / f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
    (packages / "stand_ins.pth").write_text(str(STAND_INS))
    for script in (STAND_INS / "bin").iterdir():
        (prefix / "bin" / script.name).write_text(f"#!{prefix}/bin/python\n{script.read_text()}")
        (prefix / "bin" / script.name).chmod(0o755)
    return f"{prefix}/bin:{os.environ['PATH']}"


class LocalKubelet:
    """Runs for the length of a `with` block. Each pod starts in a fresh folder, which has `files`."""

    def __init__(self, namespace: Namespace, folder: Path, files: dict[str, str]) -> None:
        self._namespace, self._folder, self._files = namespace, folder, files
        self._by_uid: dict[str, LocalPod] = {}
        self._deadlines: dict[str, float] = {}
        self._reported: set[str] = set()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.pods: dict[str, LocalPod] = {}
        # The supervisor of new pods, if it is not the checkout's.
        self.binary: Path | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self._closed.set()
        self._thread.join()
        for pod in self._by_uid.values():
            pod.stop()
        if error:
            error.add_note(f"{self.log()[-6000:]}\n{self._namespace.describe()}")

    def log(self) -> str:
        """Of every pod that there has been."""
        return "".join(pod.log() for pod in list(self._by_uid.values()))

    def _run(self) -> None:
        while not self._closed.wait(0.2):
            for name, pod in self._namespace.items("pods").items():
                try:
                    self._tend(name, pod["metadata"])
                except ApiError as error:
                    if error.code not in (404, 409):
                        raise

    def _tend(self, name: str, metadata: Object) -> None:
        uid, is_deleted, kubelet = metadata["uid"], "deletionTimestamp" in metadata, self._namespace.kubelet
        pod = self._by_uid.get(uid)
        if pod is None and not is_deleted:
            kubelet.run(name, node=f"node-{len(self._by_uid)}")
            home = self._folder / f"pod-{len(self._by_uid)}"
            self._by_uid[uid] = self.pods[name] = LocalPod(self._namespace, name, home, self._files, self.binary)
        elif pod and pod.process.poll() is None:
            if is_deleted and uid not in self._deadlines:
                self._deadlines[uid] = time.monotonic() + metadata["deletionGracePeriodSeconds"]
                pod.process.terminate()
            elif is_deleted and time.monotonic() > self._deadlines[uid]:
                pod.stop()
        elif pod and uid not in self._reported:
            self._reported.add(uid)
            pod.stop()
            code, message = pod.process.returncode, pod.termination_message.read_text()
            kubelet.exit(name, code if code >= 0 else 128 - code, terminated={"message": message})
        elif is_deleted:
            kubelet.reap(name)
