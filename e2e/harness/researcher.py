"""Somebody with a shell, a folder, the kubectl plugin and no more than the role `edit` in one namespace."""

import base64
import io
import os
import signal
import subprocess
import tarfile
from collections.abc import Iterable
from pathlib import Path

from .jobs import Object
from .manifests import operator_binary
from .namespace import Namespace
from .shell import run
from .tools import tool
from .waiting import until


def archive_of(objects: Iterable[Object]) -> tarfile.TarFile:
    """The code in a submitted job's ConfigMaps."""
    parts = sorted(part for it in objects if it["kind"] == "ConfigMap" for part in it.get("binaryData", {}).items())
    return tarfile.open(fileobj=io.BytesIO(b"".join(base64.b64decode(content) for _, content in parts)))


class Researcher:
    def __init__(self, namespace: Namespace, home: Path) -> None:
        self.home, self.folder = home, home / "project"
        self.folder.mkdir()
        (home / "bin").mkdir()
        for name in ("training-operator", "kubectl-train", "kubectl_complete-train"):
            (home / "bin" / name).symlink_to(operator_binary())
        namespace.kubectl("create", "serviceaccount", "ada")
        namespace.kubectl(
            "create", "rolebinding", "ada", "--clusterrole=edit", f"--serviceaccount={namespace.name}:ada"
        )
        kubeconfig = namespace.cluster.write_kubeconfig(namespace.cluster.token(namespace.name, "ada"), namespace.name)
        programs = f"{home}/bin:{tool('kubectl').parent}:{os.environ['PATH']}"
        self._env = {"HOME": str(home), "KUBECONFIG": str(kubeconfig), "PATH": programs}
        until("the role has its rules", lambda: not self.types("kubectl auth can-i create pytorchjobs").returncode)

    def write(self, files: dict[str, str | bytes]) -> None:
        for name, content in files.items():
            (file := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)

    def types(self, commands: str) -> subprocess.CompletedProcess[str]:
        return run("bash", "-ec", commands, env=self._env, cwd=self.folder, check=False)

    def starts(self, command: str) -> "Foreground":
        return Foreground(command, self.folder, self._env, self.home / "terminal")


class Foreground:
    """A command that is still running."""

    def __init__(self, command: str, folder: Path, env: dict[str, str], screen: Path) -> None:
        self._screen = screen
        with screen.open("wb") as file:
            self.process = subprocess.Popen(
                ["bash", "-c", f"exec {command}"], cwd=folder, env=env, stdout=file, stderr=file
            )

    def shown(self) -> str:
        return self._screen.read_text(errors="replace")

    def await_text(self, text: str, seconds: float = 30) -> None:
        until(f"it says {text!r}", lambda: text in self.shown() or self.process.poll() is not None, seconds)
        assert text in self.shown(), self.shown()

    def press_ctrl_c(self) -> int:
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(10)
