"""The operator as a process beside a control plane, with the rights and arguments that its manifests give it."""

import http.client
import itertools
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from .api import path
from .control_plane import ControlPlane
from .manifests import OPERATOR_NAME, OPERATOR_NAMESPACE, operator_binary
from .network import free_port
from .shell import Argument
from .waiting import until

_numbers = itertools.count(1)


class Operator:
    """One replica, behind the Service. The manifests must be installed first. Later flags override earlier ones."""

    process: subprocess.Popen[bytes]

    def __init__(
        self,
        cluster: ControlPlane,
        *flags: str,
        binary: Path | None = None,
        env: Mapping[str, str] | None = None,
        namespace: str = OPERATOR_NAMESPACE,
        deployment: str = OPERATOR_NAME,
    ) -> None:
        self.cluster, self.binary = cluster, binary or operator_binary()
        self.name = f"{deployment}-{next(_numbers)}"
        self.metrics_port, self.health_port, self.webhook_port = free_port(), free_port(), free_port()
        self._service = (namespace, deployment)
        pod = cluster.api.get(path("deployments", namespace, deployment))["spec"]["template"]["spec"]
        self.kubeconfig = cluster.write_kubeconfig(cluster.token(namespace, pod["serviceAccountName"]), namespace)
        self.env = {"MY_POD_NAMESPACE": namespace, "MY_POD_NAME": self.name, **(env or {})}
        self.flags = [
            *pod["containers"][0].get("args", []),
            f"--kubeconfig={self.kubeconfig}",
            f"--metrics-bind-address=127.0.0.1:{self.metrics_port}",
            f"--health-probe-bind-address=127.0.0.1:{self.health_port}",
            f"--webhook-server-port={self.webhook_port}",
            *flags,
        ]

    def start(self, *, wait: bool = True) -> Self:
        """Starts the process, again if it has ended, and by default waits for /readyz."""
        self.process = self.cluster.spawn(self.name, self._command(), self.env)
        self.cluster.services.add(*self._service, self.webhook_port)
        if wait:
            until("the operator is ready", self._ready_or_fail, 90)
        return self

    def _command(self) -> list[Argument]:
        return [self.binary, *self.flags]

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _ready_or_fail(self) -> bool:
        if not self.alive():
            raise AssertionError(f"the operator exited {self.process.returncode}:\n{self.log()[-4000:]}")
        return self.ready()

    def alive(self) -> bool:
        return self.process.poll() is None

    def ready(self) -> bool:
        try:
            return http_get(self.health_port, "/readyz")[0] == 200
        except OSError:
            return False

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        """Ends the process as a kubelet does, and returns its exit code."""
        self.cluster.services.remove(*self._service, self.webhook_port)
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        try:
            return self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.kill()
            return self.process.returncode

    def log(self) -> str:
        """All that this replica has printed, over all its starts."""
        return self.cluster.log(self.name)

    def metrics(self) -> dict[str, float]:
        """Each sample by its name and labels, as exposed: `name{label="value"}`."""
        lines = http_get(self.metrics_port, "/metrics")[1].splitlines()
        samples = (line.rpartition(" ") for line in lines if line and not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def metric(self, name: str, /, **labels: str) -> float:
        """The sum of a metric's samples that have these labels."""
        return sum(
            value
            for sample, value in self.metrics().items()
            if sample.partition("{")[0] == name and all(f'{key}="{text}"' in sample for key, text in labels.items())
        )


def http_get(port: int, url: str) -> tuple[int, str]:
    """The status and body of a plain request to a loopback port."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", url)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    finally:
        connection.close()
