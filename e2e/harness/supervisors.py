"""Supervisors beside a control plane that has no nodes: real ones as local processes, and stand-ins."""

import base64
import json
import os
import re
import socket
import ssl
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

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

    def report(self, attempt: int, heard: int, phase: str, failure: Object | None = None, **more: object) -> None:
        self.send({"attempt": attempt, "heard": heard, "phase": phase, "failure": failure, **more})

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


def install(home: Path, binary: Path | None = None) -> Path:
    home.mkdir(parents=True, exist_ok=True)
    run(binary or operator_binary(), "agent", "install-supervisor", f"--to={home}")
    return home / "supervisor"


def expand(word: str, env: Object) -> str:
    """As the kubelet fills in `$(NAME)`."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda it: env.get(it[1], it[0]) if it[1] else "$", word)


class LocalPod:
    """Runs a stored pod's main container as a process of this machine, in `home`, which gets `files`."""

    def __init__(
        self,
        namespace: Namespace,
        name: str,
        home: Path,
        files: Mapping[str, str] | None = None,
        binary: Path | None = None,
    ) -> None:
        pod = namespace.get("pods", name)
        main = pod["spec"]["containers"][0]
        self.home, self._log, self.termination_message = home, home / "log", home / "termination-message"
        program = install(home, binary)
        (home / "token").write_text(pod_token(namespace, name))
        (home / "operator").write_text(pod["metadata"]["annotations"][CERTIFICATE])
        self.termination_message.touch()
        for file, text in (files or {}).items():
            (home / file).write_text(text)
            (home / file).chmod(0o755)
        env = {"PATH": os.environ["PATH"], "HOSTNAME": name, **variables(main)}
        _, agent, supervise, *rest = (expand(word, env) for word in main["command"])
        places = [f"--identity={home}", f"--termination-message={self.termination_message}"]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [program, agent, supervise, *places, *rest],
                env={name: value for name, value in env.items() if isinstance(value, str)},
                cwd=home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def log(self) -> str:
        return self._log.read_text(errors="replace")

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


class Alone:
    """Starts commands under a supervisor that has no operator, each in a session of its own as in a container."""

    def __init__(self, home: Path) -> None:
        self._home, self._program = home, install(home)
        self._started: list[subprocess.Popen[bytes]] = []

    def __call__(self, *command: str | Path, flags: Sequence[str] = (), **options: Any) -> subprocess.Popen[bytes]:
        (self._home / "message").write_text("")
        usual = ["--operator=127.0.0.1:1", "--kind=JAXJob", "--job=j", "--job-uid=u", "--epoch=0", "--attempt=0"]
        files = [f"--identity={self._home}", f"--termination-message={self._home / 'message'}"]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True, **options}
        words = [self._program, "agent", "supervise", *usual, *flags, *files, "--", *command]
        self._started.append(subprocess.Popen(words, **options))
        return self._started[-1]

    def message(self) -> str:
        """The termination message."""
        return (self._home / "message").read_text()

    def stacks(self) -> list[Object]:
        """What `agent stacks` prints, without the cost of starting it."""
        with socket.socket(socket.AF_UNIX) as notes:
            notes.connect(str(self._home / "notes"))
            notes.sendall(b'{"pid":0,"note":"wantsStacks"}')
            notes.shutdown(socket.SHUT_WR)
            stacks: list[Object] = json.load(notes.makefile())
            return stacks

    def stop(self) -> None:
        for process in self._started:
            if process.poll() is None:
                os.killpg(process.pid, 9)
                process.wait()
