"""A control plane with real nodes, on a private network with no route out. Needs root.

The control plane and CoreDNS sit on a bridge, with one link to each node's network. The API server is also
relayed to this machine's loopback, so clients need not enter the cluster's network.
"""

import os
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from . import images
from .api import path
from .control_plane import API_ADDRESS, ControlPlane
from .images import Image
from .jobs import BUSYBOX
from .network import Network, Relay
from .node import DNS_ADDRESS, PAUSE, Node
from .shell import Argument, run
from .tools import install_node_packages, tool
from .waiting import until


class Cluster(ControlPlane):
    """Runs for the length of a `with` block. Its nodes are `node1`, `node2` and so on."""

    programs = (*ControlPlane.programs, "kube-scheduler", "kubelet", "kube-proxy", "coredns")
    controllers = "*"

    def __init__(self, nodes: int = 2, *, api_server_flags: Sequence[str] = ()) -> None:
        if os.geteuid() != 0:
            raise PermissionError("a cluster with nodes needs root")
        install_node_packages()
        super().__init__(api_server_flags=api_server_flags)
        self.description = f"a cluster of {nodes} node{'s' * (nodes != 1)}"
        self._size = nodes
        self.nodes: dict[str, Node] = {}

    def spawn(
        self, name: str, command: Sequence[Argument], env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        with self.network.entered():
            return super().spawn(name, command, env)

    def _prepare_network(self) -> None:
        self.network = Network()
        self._exit.callback(self.network.close)
        _configure(
            self.network,
            "link add bridge0 up type bridge",
            f"address add {API_ADDRESS}/24 dev bridge0",
            f"address add {DNS_ADDRESS}/32 dev lo",
        )
        self._exit.callback(Relay(socket.create_server(("127.0.0.1", self.port)), self._dial_api_server).close)
        # With no kube-proxy beside it, the API server calls a webhook's endpoints and not its Service.
        self._api_server_flags[:0] = ["--enable-aggregator-routing", "--kubelet-preferred-address-types=InternalIP"]

    def _dial_api_server(self, _client: socket.socket) -> socket.socket:
        with self.network.entered():
            return socket.create_connection(("127.0.0.1", self.port))

    def _start(self) -> None:
        super()._start()
        scheduler = [f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        self.spawn("kube-scheduler", [tool("kube-scheduler"), *scheduler])
        self._start_dns()
        for number in range(1, self._size + 1):
            self._boot(Node(number, self.folder))
        for node in self.nodes.values():
            self.await_program(node.name, partial(self.is_ready, node.name))
        self.load(images.busybox(), BUSYBOX)
        self.load(images.pause(), PAUSE)

    def _start_dns(self) -> None:
        # No cache: a remembered miss would hide a new pod's name for seconds.
        (self.folder / "Corefile").write_text(f"""
            .:53 {{
                bind {DNS_ADDRESS}
                kubernetes cluster.local in-addr.arpa {{
                    kubeconfig {self.kubeconfig} e2e
                }}
            }}
        """)
        self.spawn("coredns", [tool("coredns"), "-conf", self.folder / "Corefile"])

    def _boot(self, node: Node) -> None:
        self.nodes[node.name] = node
        self._exit.callback(node.network.close)
        _configure(
            self.network,
            f"link add {node.name} type veth peer eth0 netns {node.network.path}",
            f"link set {node.name} master bridge0 up",
            f"route add {node.pod_range} via {node.address}",
        )
        _configure(
            node.network,
            f"address add {node.address}/24 dev eth0",
            "link set eth0 up",
            f"route add default via {API_ADDRESS}",
        )
        kubeconfig = self.write_kubeconfig(self.admin_token, server=f"https://{API_ADDRESS}:{self.port}")
        env = {"PATH": os.environ["PATH"], "KUBECONFIG": str(kubeconfig), "NODE_ADDRESS": node.address}
        command = node.configure()
        with node.network.entered():
            self._janitor.spawn(node.name, command, env)

    def is_ready(self, node: str) -> bool:
        conditions = self.api.get(path("nodes", name=node))["status"].get("conditions", [])
        return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)

    def load(self, image: Image, *names: str) -> None:
        """Puts an image on every node, under each of the names."""
        archive = self.folder / "image.tar"
        image.write(archive, *names)
        self.load_archive(archive)
        archive.unlink()

    def load_archive(self, archive: Path) -> None:
        for node in self.nodes.values():
            node.ctr("images", "import", archive)

    @contextmanager
    def cut(self, *nodes: str) -> Iterator[None]:
        """Meanwhile the nodes have no link. Their pods run on, and Kubernetes gives them up after 20 s."""
        for node in nodes:
            _configure(self.network, f"link set {node} down")
        try:
            yield
        finally:
            for node in nodes:
                _configure(self.network, f"link set {node} up")
            until(f"{nodes} are back", lambda: all(map(self._is_usable, nodes)), 180)

    @contextmanager
    def kubelets_frozen(self) -> Iterator[None]:
        """Meanwhile no node reports, as when all lose the API server. Their pods run on."""
        kubelets = f"^{tool('kubelet')} .*{self.folder}/"
        run("pkill", "-STOP", "--full", kubelets)
        try:
            yield
        finally:
            run("pkill", "-CONT", "--full", kubelets)
            until("the nodes are back", lambda: all(map(self._is_usable, self.nodes)), 180)

    def _is_usable(self, node: str) -> bool:
        return self.is_ready(node) and not self.api.get(path("nodes", name=node))["spec"].get("taints")

    def container_pid(self, namespace: str, pod: str, container: str = "") -> int:
        """This machine's id for the first process of a running container, by default the pod's first."""
        stored = self.api.get(path("pods", namespace, pod))
        container = container or stored["spec"]["containers"][0]["name"]
        status = next(status for status in stored["status"]["containerStatuses"] if status["name"] == container)
        cgroup = status["containerID"].removeprefix("containerd://")
        for process in Path("/proc").glob("[0-9]*"):
            try:
                # The last id in NSpid is the one inside the container.
                ids = (process / "status").read_text().partition("NSpid:")[2].splitlines()[0].split()
                if ids[-1] == "1" and cgroup in (process / "cgroup").read_text():
                    return int(process.name)
            except OSError:
                continue
        raise ProcessLookupError(f"container {container} of pod {pod} is not running")

    def run_in_pod_network(
        self, namespace: str, pod: str, *command: Argument, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Runs one of this machine's programs, such as nft, in a pod's network."""
        network = f"--net=/proc/{self.container_pid(namespace, pod)}/ns/net"
        return run("nsenter", network, *command, stdin=stdin, check=check)


def _configure(network: Network, *commands: str) -> None:
    with network.entered():
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        run("ip", "-batch", "-", stdin="\n".join(["link set lo up", *commands, ""]))
