"""One node of the embedded cluster: a real kubelet, containerd and kube-proxy."""

import json
import subprocess
from pathlib import Path

from .jobs import Object
from .network import Network
from .shell import Argument, run
from .tools import tool

DNS_ADDRESS = "10.96.0.10"
PAUSE = "e2e.test/pause:1"


class Node:
    def __init__(self, number: int, cluster_folder: Path) -> None:
        self.name = f"node{number}"
        self.address = f"10.88.0.{10 + number}"
        self.pod_range = f"10.244.{number}.0/24"
        self.network = Network()
        self._folder = cluster_folder / self.name
        self._cgroup = f"{cluster_folder.name}-{self.name}"
        self.containerd_socket = self._folder / "containerd.sock"

    def configure(self) -> list[Argument]:
        """Writes the node's configuration and returns the command that boots it."""
        (self._folder / "cni").mkdir(parents=True)
        (self._folder / "cni/pods.conflist").write_text(json.dumps(self._cni()))
        (self._folder / "kubelet.json").write_text(json.dumps(self._kubelet()))
        (self._folder / "containerd.toml").write_text(self._containerd())
        (self._folder / "resolv.conf").touch()
        # When the first process of a PID namespace dies, the kernel ends all the others.
        isolated = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts", "--ipc"]
        script = Path(__file__).with_suffix(".sh")
        return [*isolated, script, self.name, self._folder, self._cgroup, tool("kubelet"), tool("kube-proxy")]

    def run(self, *command: Argument, stdin: str = "", check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs one of this machine's programs in the node's network."""
        with self.network.entered():
            return run(*command, stdin=stdin, check=check)

    def ctr(self, *arguments: Argument) -> str:
        return run("ctr", "--address", self.containerd_socket, "--namespace", "k8s.io", *arguments).stdout

    def _cni(self) -> Object:
        addresses = {"type": "host-local", "subnet": self.pod_range, "routes": [{"dst": "0.0.0.0/0"}]}
        return {"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": addresses}]}

    def _kubelet(self) -> Object:
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{self.containerd_socket}",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "cgroupDriver": "cgroupfs",
            "cgroupRoot": f"/{self._cgroup}",
            "failCgroupV1": False,
            "failSwapOn": False,
            "clusterDNS": [DNS_ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": f"{self._folder}/resolv.conf",
            "volumePluginDir": f"{self._folder}/volume-plugins",
            # The disk is the developer's, and may well be nearly full.
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
            "nodeLeaseDurationSeconds": 16,
        }

    def _containerd(self) -> str:
        return f"""
            version = 2
            grpc.address = "{self.containerd_socket}"
            [plugins."io.containerd.internal.v1.opt"]
            path = "{self._folder}/opt"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE}"
            disable_apparmor = true
            disable_hugetlb_controller = true
            restrict_oom_score_adj = true
            [plugins."io.containerd.grpc.v1.cri".cni]
            bin_dir = "/usr/lib/cni"
            conf_dir = "{self._folder}/cni"
        """
