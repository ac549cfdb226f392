"""The Go operator as a process, for comparisons and upgrade tests."""

import base64
import shutil
from pathlib import Path

from .api import path
from .operator import Operator
from .shell import Argument


class UpstreamOperator(Operator):
    """It reads its certificate from a volume at a fixed path under /tmp, so it gets a /tmp of its own."""

    @property
    def _tmp(self) -> Path:
        return self.cluster.folder / self.name

    def _command(self) -> list[Argument]:
        self._tmp.mkdir(exist_ok=True)
        shutil.copy(self.kubeconfig, self._tmp / "kubeconfig")
        # The binary may itself be under /tmp, and stays reachable from the working directory.
        script = 'cd "$1" && mount --bind "$2" /tmp && shift 2 && exec "$@"'
        wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
        program = [f"./{self.binary.name}", *self.flags, "--kubeconfig=/tmp/kubeconfig"]
        return [*wrapper, self.binary.parent, self._tmp, *program]

    def ready(self) -> bool:
        """Also refreshes the volume from the Secret, as a kubelet would."""
        namespace, name = self._service
        data = self.cluster.api.get(path("secrets", namespace, f"{name}-webhook-cert")).get("data", {})
        volume = self._tmp / "k8s-webhook-server/serving-certs"
        volume.mkdir(parents=True, exist_ok=True)
        for key in ("tls.key", "tls.crt"):
            file, content = volume / key, base64.b64decode(data.get(key, ""))
            if content and not (file.exists() and file.read_bytes() == content):
                file.write_bytes(content)
        return super().ready()
