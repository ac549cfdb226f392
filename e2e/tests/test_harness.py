"""The embedded cluster keeps its own promises."""

import importlib
import os
import pkgutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from harness import BUSYBOX, Namespace, until
from harness.frameworks import Framework
from harness.pins import PINS

OWNER = """
import time
from harness import *
with {} as cluster:
    print(cluster.folder, flush=True)
    time.sleep(600)
"""


def traces(folder):
    found = [folder] if folder.exists() else []
    found += [*Path("/sys/fs/cgroup").glob(f"{folder.name}*"), *Path("/sys/fs/cgroup").glob(f"*/{folder.name}*")]
    processes = subprocess.run(["ps", "-eww", "-o", "args"], text=True, capture_output=True, check=True).stdout
    return found + [line for line in processes.splitlines() if folder.name in line]


@pytest.mark.full
@pytest.mark.parametrize(
    ("cluster_type", "ending"),
    [("ControlPlane()", signal.SIGINT), pytest.param("Cluster(1)", signal.SIGKILL, marks=pytest.mark.nodes)],
)
def test_a_cluster_leaves_nothing_behind(cluster_type, ending):
    command = [sys.executable, "-c", OWNER.format(cluster_type)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as owner:
        folder = Path(owner.stdout.readline().strip())
        assert folder.name and len(traces(folder)) > 3
        os.killpg(owner.pid, ending)
    until("nothing of the cluster is left", lambda: not traces(folder), 60)


def test_every_framework_has_its_pins():
    """A test that needs a neighbour's programs does not run in CI, so it would not show that they are missing."""
    names = [it.name for it in pkgutil.iter_modules(harness.__path__, "harness.") if it.name != "harness.__main__"]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    frameworks = {it.name for it in values if isinstance(it, Framework)}
    assert frameworks and frameworks <= {it.stem for it in PINS.glob("*.json")}


def test_the_stand_in_kubelet_holds_a_deleted_pod_until_it_is_reaped(own_control_plane):
    ns = Namespace(own_control_plane)
    ns.create("pods", {"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": BUSYBOX}]}})
    ns.kubelet.run()
    ns.delete("pods", "a")
    assert ns.kubelet.terminating() == ["a"]
    ns.kubelet.exit("a", 3)
    assert ns.get("pods", "a")["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3
    assert ns.kubelet.reap() == ["a"]
    assert not ns.items("pods")


def test_a_pod_reaches_the_cluster_and_nothing_else(cluster, node_ns):
    container = {"name": "a", "image": BUSYBOX, "command": ["sleep", "600"]}
    node_ns.create("pods", {"metadata": {"name": "a"}, "spec": {"containers": [container]}})
    until("the pod runs", lambda: node_ns.get("pods", "a")["status"]["phase"] == "Running", 90)
    assert "10.96.0.1" in node_ns.kubectl(
        "exec", "a", "--", "nslookup", "-type=a", "kubernetes.default.svc.cluster.local"
    )
    address = node_ns.get("pods", "a")["status"]["podIP"]
    assert address in cluster.run_in_pod_network(node_ns.name, "a", "ip", "address").stdout
    with cluster.network.entered():
        assert cluster.run("ip", "route", "show", "default").stdout == ""
