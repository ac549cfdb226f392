"""The agent, as the init containers and kubexec.sh call it. Real mpirun is in test_mpi.py."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from harness import BUSYBOX, LABEL, OPERATOR_IMAGE, operator_binary, stays, until


def worker(name, job="owl", containers=None):
    labels = {f"{LABEL}job-name": job, f"{LABEL}operator-name": "mpijob-controller"}
    spec = {"containers": containers or [{"name": "mpi", "image": BUSYBOX}]}
    return {"metadata": {"name": name, "labels": labels}, "spec": spec}


def grant(ns, *rules):
    ns.create("roles", {"metadata": {"name": "launcher"}, "rules": [{"apiGroups": [""], **rule} for rule in rules]})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "launcher"}
    subjects = [{"kind": "ServiceAccount", "name": "default"}]
    ns.create("rolebindings", {"metadata": {"name": "launcher"}, "roleRef": role, "subjects": subjects})


def as_launcher(ns):
    return {"KUBECONFIG": str(ns.cluster.write_kubeconfig(ns.cluster.token(ns.name, "default"), ns.name))}


@contextmanager
def delivering(ns, folder, *hosts):
    """The process, and a function that waits for a line of its output."""
    write_hostfile(folder, *hosts)
    command = [operator_binary(), "agent", "deliver", "--to", folder, "--hostfile", folder / "hostfile", "--job", "owl"]
    with (folder / "log").open("w") as log, subprocess.Popen(command, env=as_launcher(ns), stdout=log) as process:
        try:
            yield process, lambda text: until(f"it says {text}", lambda: text in (folder / "log").read_text())
        finally:
            process.kill()


def write_hostfile(folder, *hosts):
    (folder / "new").write_text("".join(f"{host} slots=1\n" for host in hosts))
    (folder / "new").replace(folder / "hostfile")


def test_delivery_waits_for_live_workers_and_follows_the_hostfile(ns, tmp_path):
    for index in range(3):
        ns.create("pods", worker(f"owl-worker-{index}"))
    ns.kubelet.run("owl-worker-0", "owl-worker-1")
    ns.delete("pods", "owl-worker-1")
    hosts = ["owl-launcher", "owl-worker-0", "owl-worker-1", "owl-worker-2"]
    with delivering(ns, tmp_path, *hosts) as (process, says):
        says("cannot see the workers yet: pods is forbidden")
        grant(ns, {"resources": ["pods"], "verbs": ["get", "list", "watch"]})
        says("waiting for 2 of 3 workers to run: owl-worker-1, owl-worker-2\n")
        write_hostfile(tmp_path, *hosts[:3])
        says("waiting for 1 of 2 workers to run: owl-worker-1\n")
        ns.kubelet.reap()
        ns.create("pods", worker("owl-worker-1"))
        stays("a pending worker is not enough", lambda: process.poll() is None, 0.5)
        ns.kubelet.run("owl-worker-1")
        assert process.wait(30) == 0
    usage = subprocess.run([tmp_path / "kubectl", "exec", "--help"], capture_output=True, text=True, check=True)
    assert "--container" in usage.stdout


def test_delivery_ends_when_told_to(ns, tmp_path):
    with delivering(ns, tmp_path, "owl-worker-0") as (process, says):
        says("waiting for 1 of 1 workers")
        process.send_signal(signal.SIGTERM)
        # Not -15: the default action would do nothing to process 1 of a container.
        assert process.wait(10) == 143


@pytest.fixture
def kubectl(node_ns, tmp_path):
    """Starts the agent's exec beside a worker whose proxy comes first, with a launcher's rights."""
    idle = ["sh", "-c", "trap exit TERM; sleep 600 & wait"]
    containers = [
        {"name": name, "image": BUSYBOX, "command": idle, "env": [{"name": "ME", "value": name}]}
        for name in ("proxy", "mpi")
    ]
    pod = worker("owl-worker-0", containers=containers)
    pod["metadata"]["annotations"] = {"kubectl.kubernetes.io/default-container": "mpi"}
    node_ns.create("pods", pod)
    grant(node_ns, {"resources": ["pods"], "verbs": ["get"]}, {"resources": ["pods/exec"], "verbs": ["get", "create"]})
    until("the worker runs", lambda: node_ns.get("pods", "owl-worker-0")["status"]["phase"] == "Running", 90)
    os.symlink(operator_binary(), tmp_path / "kubectl")
    env = as_launcher(node_ns)

    def start(script, *flags, pod="owl-worker-0"):
        command = [tmp_path / "kubectl", "exec", pod, *flags, "--", "/bin/sh", "-c", script]
        return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def outcome(process):
    stdout, stderr = process.communicate(timeout=120)
    return process.returncode, stdout, stderr


@pytest.mark.full
def test_exec_carries_output_and_exit_codes(kubectl):
    assert outcome(kubectl("echo $ME; echo 'a&b=c %20 é' >&2; exit 42")) == (42, "mpi\n", "a&b=c %20 é\n")
    assert outcome(kubectl("printf $ME", "--container", "proxy")) == (0, "proxy", "")
    assert outcome(kubectl("seq 300000")) == (0, "".join(f"{number}\n" for number in range(1, 300_001)), "")
    daemons = [kubectl(f"sleep 2; echo {number}; exit {number}") for number in range(40)]
    assert [outcome(daemon) for daemon in daemons] == [(number, f"{number}\n", "") for number in range(40)]


@pytest.mark.full
def test_exec_says_what_went_wrong(node_ns, kubectl):
    missing = 'error: exec in pod owl-worker-9: pods "owl-worker-9" not found\n'
    assert outcome(kubectl("true", pod="owl-worker-9")) == (1, "", missing)
    code, _, complaint = outcome(kubectl("true", "-c", "absent"))
    assert code == 1 and "container absent is not valid" in complaint

    daemon = kubectl("printf 'up, '; sleep 600")
    assert daemon.stdout.read(4) == "up, "
    node_ns.delete("pods", "owl-worker-0", gracePeriodSeconds=1)
    assert outcome(daemon)[0] != 0


@pytest.mark.full
def test_the_wait_for_a_name_ends_when_its_pod_is_ready(node_ns, operator_pod):
    def waiter(name, *arguments):
        container = {"name": "wait", "image": OPERATOR_IMAGE, "args": ["agent", "wait-dns", *arguments]}
        node_ns.create(
            "pods", {"metadata": {"name": name}, "spec": {"containers": [container], "restartPolicy": "Never"}}
        )
        until(f"{name} waits", lambda: f"waiting for {arguments[0]}" in node_ns.logs(name), 90)

    def phase(name):
        return node_ns.get("pods", name)["status"]["phase"]

    selector = {f"{LABEL}job-name": "owl"}
    node_ns.create(
        "services", {"metadata": {"name": "owl-master-0"}, "spec": {"clusterIP": "None", "selector": selector}}
    )
    waiter("patient", "owl-master-0")
    waiter("hasty", "owl-master-0", "--max-tries", "1")
    waiter("deleted", "wren-master-0")
    until("the limit ends a wait", lambda: phase("hasty") == "Failed")
    assert "owl-master-0 did not resolve" in node_ns.logs("hasty")
    node_ns.delete("pods", "deleted", gracePeriodSeconds=600)
    until("a deleted pod does not use up its grace period", lambda: not node_ns.find("pods", "deleted"))

    assert phase("patient") == "Running"
    node_ns.create("pods", worker("master", containers=[{"name": "a", "image": BUSYBOX, "command": ["sleep", "600"]}]))
    until("the wait is over", lambda: phase("patient") == "Succeeded", 60)
    assert node_ns.get("pods", "master")["status"]["podIP"] in node_ns.logs("patient")
