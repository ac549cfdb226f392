"""Supervisors beside a control plane that has no nodes: real ones as local processes, and stand-ins."""

import base64
import json
import os
import socket
import ssl
import subprocess
from pathlib import Path

from .jobs import LABEL, Object, variables
from .manifests import operator_binary
from .namespace import Namespace
from .shell import run

AUDIENCE = "supervisor.training.kubeflow.org"
CERTIFICATE = f"{LABEL}operator-certificate"
IN_PLACE = {"failurePolicy": {"restartStrategy": "InPlace"}}


def operator_flags(port: int) -> list[str]:
    return ["--agent-image=agent:1", "--supervisor-host=127.0.0.1", f"--supervisor-port={port}"]


def pod_token(namespace: Namespace, pod: str, audience: str = AUDIENCE) -> str:
    """What the kubelet would project into the pod."""
    spec = {"audiences": [audience], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": pod}}
    token: str = namespace.api.create(namespace.path("serviceaccounts", "default/token"), {"spec": spec})["status"][
        "token"
    ]
    return token


def trusting(pod: Object) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=base64.b64decode(pod["metadata"]["annotations"][CERTIFICATE]))
    return context


class StandIn:
    """Speaks as a supervisor, and runs nothing."""

    def __init__(self, port: int, tls: ssl.SSLContext, hello: Object) -> None:
        plain = socket.create_connection(("127.0.0.1", port), timeout=60)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = tls.wrap_socket(plain, server_hostname=AUDIENCE)
        self._lines = self.socket.makefile("rb")
        self.send(hello)

    def send(self, message: Object) -> None:
        self.socket.sendall(json.dumps(message).encode() + b"\n")

    def report(self, attempt: int, heard: int, phase: str, failure: Object | None = None) -> None:
        self.send({"attempt": attempt, "heard": heard, "phase": phase, "failure": failure})

    def reply(self) -> Object:
        """The next message, or nothing once the operator has closed the connection."""
        try:
            message: Object = json.loads(self._lines.readline() or "{}")
        except (ConnectionError, ssl.SSLEOFError):
            return {}
        return message

    def await_order(self, attempt: int, step: str) -> Object:
        while "order" in (reply := self.reply()):
            order: Object = reply["order"]
            if (order["attempt"], order["step"]) == (attempt, step):
                return order
        raise AssertionError(f"in place of {step} {attempt} came {reply}")


def install(home: Path) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    run(operator_binary(), "agent", "install-supervisor", f"--to={home}")
    return home / "supervisor"


class LocalPod:
    """Runs a stored pod's main container as a process of this machine, in `home`."""

    def __init__(self, namespace: Namespace, name: str, home: Path) -> None:
        pod = namespace.get("pods", name)
        main = pod["spec"]["containers"][0]
        self.home, self._log, self.termination_message = home, home / "log", home / "termination-message"
        program = install(home)
        (home / "token").write_text(pod_token(namespace, name))
        (home / "operator").write_text(pod["metadata"]["annotations"][CERTIFICATE])
        self.termination_message.touch()
        _, agent, supervise, *rest = main["command"]
        files = [f"--identity={home}", f"--termination-message={self.termination_message}"]
        env = {"PATH": os.environ["PATH"], **variables(main)}
        with self._log.open("wb") as log:
            command = [program, agent, supervise, *files, *rest]
            self.process = subprocess.Popen(
                command, env=env, cwd=home, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def log(self) -> str:
        return self._log.read_text()

    def stop(self) -> None:
        """Also ends the processes that a container's end would."""
        self.process.kill()
        self.process.wait()
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if (process / "cwd").readlink() == self.home:
                    os.kill(int(process.name), 9)
            except OSError:
                continue
