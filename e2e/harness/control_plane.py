"""A real etcd, API server and controller manager on loopback. Needs no root."""

import base64
import http.client
import json
import secrets
import subprocess
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from .api import Api, ApiError, path
from .janitor import Janitor
from .jobs import Object
from .network import free_port
from .services import ServiceProxy
from .shell import Argument, run, step
from .tools import tool
from .waiting import until

API_ADDRESS = "10.88.0.1"
SERVICE_RANGE, API_SERVICE_ADDRESS = "10.96.0.0/16", "10.96.0.1"


class ControlPlane:
    """Runs for the length of a `with` block."""

    description = "a control plane"
    programs: Sequence[str] = ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl")
    controllers = (
        "garbagecollector,namespace,serviceaccount,resourcequota,clusterrole-aggregation,root-ca-cert-publisher"
    )
    services: ServiceProxy

    def __init__(self, *, api_server_flags: Sequence[str] = ()) -> None:
        self._api_server_flags = list(api_server_flags)
        self._exit = ExitStack()
        self.admin_token = secrets.token_hex(16)
        self.port = free_port()

    def __enter__(self) -> Self:
        for program in self.programs:
            tool(program)
        try:
            with step(f"starting {self.description}"):
                self._janitor = Janitor()
                self._exit.callback(self._janitor.close)
                self.folder = self._janitor.folder
                self._make_credentials()
                self._start()
        except BaseException:
            self._exit.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def _make_credentials(self) -> None:
        request = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        ca = "-subj /CN=e2e-ca -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.crt"
        names = f"IP:127.0.0.1,IP:{API_ADDRESS},IP:{API_SERVICE_ADDRESS},DNS:kubernetes.default.svc"
        server = f"-subj /CN=e2e -addext subjectAltName={names} -addext basicConstraints=critical,CA:FALSE"
        run(*request, *ca.split(), cwd=self.folder)
        run(*request, *f"{server} -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt".split(), cwd=self.folder)
        (self.folder / "tokens.csv").write_text(f"{self.admin_token},admin,admin,system:masters\n")
        self.api = self.api_as(self.admin_token)
        self.kubeconfig = self.write_kubeconfig(self.admin_token)

    def _start(self) -> None:
        self._prepare_network()
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.spawn(
            "etcd",
            [
                tool("etcd"),
                f"--data-dir={self.folder}/etcd",
                "--unsafe-no-fsync",
                "--quota-backend-bytes=8000000000",
                f"--listen-client-urls={client}",
                f"--advertise-client-urls={client}",
                f"--listen-peer-urls={peer}",
            ],
        )
        self._api_server_flags.insert(0, f"--etcd-servers={client}")
        self.start_api_server()
        self.spawn(
            "kube-controller-manager",
            [
                tool("kube-controller-manager"),
                f"--kubeconfig={self.kubeconfig}",
                "--leader-elect=false",
                "--secure-port=0",
                f"--controllers={self.controllers}",
                f"--root-ca-file={self.folder}/ca.crt",
                f"--service-account-private-key-file={self.folder}/tls.key",
                f"--flex-volume-plugin-dir={self.folder}/flex-volumes",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
                "--node-monitor-grace-period=20s",
            ],
        )
        self.await_program(
            "kube-controller-manager", lambda: self.api.get(path("serviceaccounts", "default", "default"))
        )

    def _prepare_network(self) -> None:
        self.services = ServiceProxy(self.api, self.folder / "services.sock")
        self._exit.callback(self.services.close)
        (self.folder / "egress.json").write_text(json.dumps(self.services.egress_configuration()))
        self._api_server_flags[:0] = [
            "--bind-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--egress-selector-config-file={self.folder}/egress.json",
        ]

    def start_api_server(self) -> None:
        self.api_server = self.spawn(
            "kube-apiserver",
            [
                tool("kube-apiserver"),
                f"--advertise-address={API_ADDRESS}",
                f"--secure-port={self.port}",
                f"--tls-cert-file={self.folder}/tls.crt",
                f"--tls-private-key-file={self.folder}/tls.key",
                f"--token-auth-file={self.folder}/tokens.csv",
                "--authorization-mode=RBAC",
                "--allow-privileged",
                "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
                f"--service-cluster-ip-range={SERVICE_RANGE}",
                f"--service-account-issuer=https://{API_ADDRESS}:{self.port}",
                f"--service-account-key-file={self.folder}/tls.crt",
                f"--service-account-signing-key-file={self.folder}/tls.key",
                *self._api_server_flags,
            ],
        )
        self.await_program("kube-apiserver", lambda: self.api.text("GET", "/readyz"))

    def stop_api_server(self) -> None:
        self.api_server.kill()
        self.api_server.wait()

    def restart_api_server(self) -> None:
        self.stop_api_server()
        self.start_api_server()

    def spawn(
        self, name: str, command: Sequence[Argument], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        """Starts a program that ends with the cluster at the latest. Its output goes to `log(name)`."""
        return self._janitor.spawn(name, command, env)

    def log(self, name: str) -> str:
        return self._janitor.log(name).read_text(errors="replace")

    def await_program(self, name: str, ready: Callable[[], object]) -> None:
        """Waits until `ready` returns a true value without an API error, or fails with the program's log."""

        def check() -> object:
            try:
                return ready()
            except (OSError, http.client.HTTPException, ApiError):
                return None

        try:
            until(f"{name} is ready", check, 240)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log(name)[-4000:]}") from None

    def token(self, namespace: str, service_account: str) -> str:
        url = path("serviceaccounts", namespace, f"{service_account}/token")
        return str(self.api.create(url, {"spec": {"expirationSeconds": 86400}})["status"]["token"])

    def api_as(self, token: str) -> Api:
        return Api(self.port, self.folder / "ca.crt", token)

    def write_kubeconfig(self, token: str, namespace: str = "default", server: str = "") -> Path:
        cluster = {
            "server": server or f"https://127.0.0.1:{self.port}",
            "certificate-authority-data": base64.b64encode((self.folder / "ca.crt").read_bytes()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "e2e", "cluster": cluster}],
            "users": [{"name": "e2e", "user": {"token": token}}],
            "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e", "namespace": namespace}}],
            "current-context": "e2e",
        }
        file = self.folder / f"kubeconfig-{secrets.token_hex(4)}"
        file.write_text(json.dumps(config))
        return file

    def run(self, *command: Argument, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs a client, such as helm or our own command line, as the cluster's administrator."""
        env = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": f"{self.folder}/kubectl-cache"}
        return run(*command, stdin=stdin, env=env, check=check)

    def kubectl(self, *arguments: Argument, stdin: str = "") -> str:
        return self.run(tool("kubectl"), *arguments, stdin=stdin).stdout

    def apply(self, objects: Iterable[Object], *flags: str) -> None:
        """Applies on the server's side, and waits until the CRDs among the objects are served."""
        items = list(objects)
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", *flags, stdin=listing)
        crds = [item["metadata"]["name"] for item in items if item["kind"] == "CustomResourceDefinition"]
        until("the CRDs are established", lambda: all(map(self._established, crds)), 120)

    def _established(self, crd: str) -> bool:
        conditions = self.api.get(path("customresourcedefinitions", name=crd))["status"].get("conditions") or []
        return any(condition["type"] == "Established" and condition["status"] == "True" for condition in conditions)
