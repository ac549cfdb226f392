"""What keeps a job from running shows in `kubectl get`, as real kubelets and the real scheduler report it."""

import time

import pytest

from harness import BUSYBOX, job, path, pod_specs, until
from harness.frameworks import PYTORCH
from harness.installs import cli

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]
POD = "owl-worker-0"


def sleeper(container=None, pod=None):
    return job("PyTorchJob", {"Worker": 1}, container={"command": ["sleep", "600"], **(container or {})}, pod=pod)


def pod_says(ns, *reasons):
    status = str((ns.find("pods", POD) or {}).get("status"))
    return any(reason in status for reason in reasons)


def assert_shown(ns, owl, reason, *words, seconds=10):
    """Call this as soon as Kubernetes has reported the cause."""
    reported = time.monotonic()
    until(f"the job is blocked by {reason}", lambda: owl.status().get("blocked", {}).get("reason") == reason, seconds)
    print(f"{reason} showed after {time.monotonic() - reported:.2f} s")
    assert reason in ns.kubectl("get", "pytorchjobs")
    message = owl.status()["blocked"]["message"]
    assert all(word in message for word in (POD, *words)), message


def assert_cleared(ns, owl, reason):
    owl.await_condition("Running", 120)
    until("nothing blocks the job", lambda: "blocked" not in owl.status(), 10)
    assert reason not in ns.kubectl("get", "pytorchjobs")
    assert not owl.status().get("restarts")


def test_a_wrong_image(node_ns):
    body = sleeper({"image": "e2e.test/misspelt:1"})
    owl = node_ns.submit(body)
    until("the pull fails", lambda: pod_says(node_ns, "ErrImagePull", "ImagePullBackOff"), 120)
    assert_shown(node_ns, owl, "ImagePull", "misspelt")
    pod_specs(body)["Worker"]["containers"][0]["image"] = BUSYBOX
    owl.edit(body["spec"])
    assert_cleared(node_ns, owl, "ImagePull")


def test_a_full_quota(node_ns):
    node_ns.create("resourcequotas", {"metadata": {"name": "team"}, "spec": {"hard": {"pods": "0"}}})
    until("the quota is in force", lambda: node_ns.get("resourcequotas", "team")["status"].get("used"))
    owl = node_ns.submit(sleeper())
    assert_shown(node_ns, owl, "QuotaExceeded", "team")
    node_ns.patch("resourcequotas", "team", {"spec": {"hard": {"pods": "1"}}})
    assert_cleared(node_ns, owl, "QuotaExceeded")


def test_an_unschedulable_pod(node_ns):
    pool = {"e2e.test/pool": node_ns.name}
    owl = node_ns.submit(sleeper(pod={"nodeSelector": pool}))
    until("the scheduler gives up", lambda: pod_says(node_ns, "Unschedulable"))
    assert_shown(node_ns, owl, "Unschedulable", "0/2 nodes are available")
    node_ns.api.patch(path("nodes", name="node1"), {"metadata": {"labels": pool}})
    assert_cleared(node_ns, owl, "Unschedulable")


def test_a_missing_secret(node_ns):
    owl = node_ns.submit(sleeper({"envFrom": [{"secretRef": {"name": "bucket"}}]}))
    until("the kubelet misses the Secret", lambda: pod_says(node_ns, "CreateContainerConfigError"), 60)
    assert_shown(node_ns, owl, "ContainerConfig", "bucket")
    node_ns.create("secrets", {"metadata": {"name": "bucket"}})
    assert_cleared(node_ns, owl, "ContainerConfig")


def test_a_missing_config_map(node_ns):
    mount = {"volumeMounts": [{"name": "code", "mountPath": "/code"}]}
    owl = node_ns.submit(sleeper(mount, {"volumes": [{"name": "code", "configMap": {"name": "my-code"}}]}))
    until("the kubelet misses it", lambda: node_ns.items("events", fieldSelector="reason=FailedMount"), 60)
    assert_shown(node_ns, owl, "VolumeMount", 'configmap "my-code" not found', seconds=20)
    node_ns.create("configmaps", {"metadata": {"name": "my-code"}})
    assert_cleared(node_ns, owl, "VolumeMount")


def test_a_crash_loop_under_torchrun(cluster, node_ns):
    typo = {"command": ["torchrun", "--no-python", "python", "-c", "import os; os.pth.join('a')"]}
    owl = node_ns.submit(PYTORCH.provide(cluster, job("PyTorchJob", {"Worker": 1}, container=typo, nprocPerNode="1")))
    until("the kubelet backs off", lambda: pod_says(node_ns, "CrashLoopBackOff"), 180)
    assert_shown(node_ns, owl, "CrashLoop", "restarted", "exited with code 1", "has no attribute 'pth'")
    restarts = owl.status()["containerRestarts"]
    (row,) = cli(cluster, "list", "--namespace", node_ns.name).stdout.splitlines()[1:]
    # The container may restart between the readings.
    assert 0 < restarts <= int(row.split()[5]) <= owl.status()["containerRestarts"] and "CrashLoop" in row


def test_a_silent_node(cluster, node_ns):
    owl = node_ns.submit(sleeper(pod={"nodeSelector": {"kubernetes.io/hostname": "node2"}}))
    owl.await_condition("Running", 60)
    pods = owl.uids()
    with cluster.cut("node2"):
        until("Kubernetes gives the node up", lambda: not cluster.is_ready("node2"), 90)
        assert_shown(node_ns, owl, "NodeSilent", "node2")
    until("nothing blocks the job", lambda: "blocked" not in owl.status(), 90)
    assert owl.uids() == pods and not owl.status().get("failures")
