"""The subcommands that look at jobs in a cluster."""

import json
import os
import pty
import re
import subprocess
import threading
from contextlib import suppress

import pytest
import yaml

from harness import Namespace, install, job, operator_binary, pod_specs, tool, until
from harness.admission import Admission
from harness.installs import cli, doctor

TORCH = {"Master": 1, "Worker": 2}
RESTART_ALL = {"failurePolicy": {"restartScope": "Job"}, "backoffLimit": 1}


def train(space, *arguments):
    return cli(space.cluster, *arguments, "-n", space.name)


def rows(text):
    return [re.split(r"\s{3,}", line) for line in text.splitlines()]


class Running:
    """A subcommand in the background, on a pipe or on a terminal."""

    def __init__(self, space, *arguments, terminal=False, env=None, kubeconfig=""):
        reader, writer = pty.openpty() if terminal else os.pipe()
        command = [
            operator_binary(),
            *arguments,
            "-n",
            space.name,
            kubeconfig or f"--kubeconfig={space.cluster.kubeconfig}",
        ]
        self.process = subprocess.Popen(command, stdout=writer, stderr=writer, env={"TERM": "xterm", **(env or {})})
        os.close(writer)
        self._bytes = b""
        self._thread = threading.Thread(target=self._read, args=[reader], daemon=True)
        self._thread.start()

    def _read(self, reader):
        with suppress(OSError):
            while chunk := os.read(reader, 1 << 16):
                self._bytes += chunk
        os.close(reader)

    @property
    def output(self):
        return self._bytes.decode(errors="replace")

    def await_text(self, text):
        until(f"it prints {text!r}", lambda: text in self.output, 60)

    def end(self):
        try:
            return self.process.wait(90)
        finally:
            self.process.kill()
            self._thread.join()


def test_list_shows_every_kind_and_namespace(operator, ns):
    assert train(ns, "list").stderr == f"No jobs in namespace {ns.name}.\n"
    ns.start(job("PyTorchJob", TORCH), 3)
    body = job("TFJob", {"Worker": 1}, name="ant", run={"suspend": True})
    body["metadata"]["labels"] = {"team": "vision"}
    ns.submit(body).await_condition("Suspended")
    until("all ranks are counted", lambda: "3/3" in train(ns, "list").stdout)
    assert [row[:4] for row in rows(train(ns, "list").stdout)] == [
        ["NAME", "KIND", "STATE", "RUNNING"],
        ["ant", "TFJob", "Suspended", "0/1"],
        ["owl", "PyTorchJob", "Running", "3/3"],
    ]
    assert [ns.name, "owl"] in [row[:2] for row in rows(cli(ns.cluster, "list", "-A").stdout)]
    for form in ("json", "yaml"):
        (item,) = yaml.safe_load(train(ns, "list", "-l", "team=vision", "-o", form).stdout)["items"]
        assert (item["kind"], item["metadata"]["name"]) == ("TFJob", "ant")


def as_user(ns, verbs, resources):
    ns.kubectl("create", "role", "user", f"--verb={verbs}", f"--resource={resources}")
    ns.kubectl("create", "rolebinding", "user", "--role=user", f"--serviceaccount={ns.name}:default")
    return f"--kubeconfig={ns.cluster.write_kubeconfig(ns.cluster.token(ns.name, 'default'), ns.name)}"


@pytest.mark.parametrize(("verbs", "resources"), [("get,list", "tfjobs,pods"), ("get", "tfjobs")])
def test_a_user_with_few_rights_gets_what_they_allow_and_no_warnings(operator, ns, verbs, resources):
    ns.start(job("TFJob", {"Worker": 1}), 1)
    user = as_user(ns, verbs, resources)
    shown = until("the rights hold", lambda: (done := cli(ns.cluster, "status", "owl", user)).stdout and done)
    assert (shown.returncode, shown.stderr, "worker-0" in shown.stdout) == (0, "", "pods" in resources)
    listed = cli(ns.cluster, "list", user)
    if "list" in verbs:
        assert ("owl" in listed.stdout, listed.stderr) == (True, "")
    else:
        assert listed.returncode == 2 and "forbidden" in listed.stderr
        assert "you may not list the pods" in cli(ns.cluster, "logs", "owl", user).stderr

    waiting = Running(ns, "wait", "owl", kubeconfig=user)
    waiting.await_text("1/1 running")
    ns.kubelet.exit("owl-worker-0", 0)
    assert waiting.end() == 0 and "warning" not in waiting.output


def test_doctor_skips_what_a_user_may_not_read(ns):
    findings = doctor(ns.cluster, as_user(ns, "get", "tfjobs"), levels=("problem", "warning", "skipped"))
    assert {finding["level"] for finding in findings} == {"skipped"}
    assert "operators" in [finding["check"] for finding in findings]


def test_the_kind_is_needed_only_for_a_shared_name(ns):
    for kind in ("TFJob", "JAXJob"):
        ns.submit(job(kind, {"Worker": 1}, run={"suspend": True}))
    for name, words in [("owl", "say which: tfjob/owl or jaxjob/owl"), ("ant", f"no job ant in namespace {ns.name}")]:
        done = train(ns, "status", name)
        assert done.returncode == 2 and words in done.stderr
    assert train(ns, "status", "jaxjob.kubeflow.org/owl").stdout.startswith(f"JAXJob {ns.name}/owl")
    assert "nowhere" in train(ns, "status", "owl", "--context=nowhere").stderr


def test_status_shows_the_first_cause_and_what_blocks(operator, ns):
    owl = ns.start(job("PyTorchJob", TORCH, run=RESTART_ALL), 3)
    old = set(owl.uids().values())
    ns.kubelet.exit("owl-worker-1", 137, terminated={"reason": "OOMKilled", "message": "bad \x1b]0;title\x07 luck"})
    until("the job restarts", lambda: ns.kubelet.reap() is None or len(set(owl.uids().values()) - old) == 3)
    ns.kubelet.run("owl-master-0", restarts=0)
    ns.kubelet.wait("owl-worker-0", "ImagePullBackOff", "no such image \x9b2J")
    until("the job is blocked", lambda: owl.status().get("blocked"))

    text = train(ns, "status", "owl").stdout
    assert "attempt 1, 1 restart of 1" in text and re.search("Blocked for .*: ImagePull\n.*no such image", text)
    assert ["worker-0", "ImagePullBackOff", "stand-in", "0"] in [row[:4] for row in rows(text)]
    assert ["0", "worker-1", "stand-in", "OOMKilled (exit 137)"] in [row[1:] for row in rows(text)]
    data = train(ns, "status", "owl", "-o", "json").stdout
    assert [item["kind"] for item in json.loads(data)["items"]] == ["PyTorchJob", "Pod", "Pod", "Pod"]
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", text + data + train(ns, "status", "owl", "-o", "yaml").stdout)

    for env, is_coloured in [({}, True), ({"NO_COLOR": "1"}, False)]:
        shown = Running(ns, "status", "owl", terminal=True, env=env)
        assert shown.end() == 0 and ("\x1b[" in shown.output) == is_coloured and "\x1b]" not in shown.output


@pytest.mark.parametrize(("code", "outcome"), [(0, "Succeeded"), (1, "Failed")])
def test_wait_and_watch_end_with_the_job(operator, ns, code, outcome):
    ns.start(job("TFJob", {"Worker": 1}), 1)
    piped, drawn = Running(ns, "wait", "owl"), Running(ns, "wait", "owl", terminal=True)
    watch = Running(ns, "status", "owl", "--watch")
    for each in (piped, drawn, watch):
        each.await_text("1/1 running")
    ns.kubelet.exit("owl-worker-0", code)
    assert (piped.end(), drawn.end(), watch.end()) == (code, code, 0)
    assert piped.output.splitlines()[-1].startswith(f"tfjob/owl {outcome}") and "\x1b" not in piped.output
    assert "\r\x1b[K" in drawn.output and f"{outcome} after" in watch.output
    assert train(ns, "wait", "owl").returncode == code
    assert "stays so" in train(ns, "suspend", "owl").stderr


def test_an_edit_that_will_not_run_says_so_and_fails_the_wait(operator, ns):
    Admission(ns).await_webhook()
    body = job("TFJob", {"Worker": 1}, container={"args": ["--lr=1"]})
    owl = ns.start(body, 1)

    def apply(rate):
        pod_specs(body)["Worker"]["containers"][0]["args"] = [f"--lr={rate}"]
        command = ["apply", "--server-side", "--force-conflicts", "--namespace", ns.name, "--filename=-"]
        return ns.cluster.run(tool("kubectl"), *command, stdin=json.dumps(body)).stderr

    assert "old template" in apply(2)
    until("status says so", lambda: "keep the old template" in train(ns, "status", "owl").stdout)
    apply(1)
    ns.kubelet.exit("owl-worker-0", 0)
    assert train(ns, "wait", "owl").returncode == 0

    owl.edit({"tfReplicaSpecs": {"Worker": {"template": {"spec": {"nodeSelector": {"flavor": "spot"}}}}}})
    assert (ns.api.warnings, train(ns, "wait", "owl").returncode) == ([], 0)

    assert "Warning" in apply(3)
    waited = train(ns, "wait", "owl")
    assert waited.returncode == 1 and "that of an earlier spec" in waited.stdout
    assert "that of an earlier spec" in train(ns, "status", "owl").stdout


def test_wait_tells_a_timeout_from_a_deletion(ns):
    owl = ns.submit(job("TFJob", {"Worker": 1}, run={"suspend": True}))
    assert train(ns, "wait", "owl", "--timeout=200ms").returncode == 3
    waiting = Running(ns, "wait", "owl")
    waiting.await_text("0/1 running")
    owl.delete()
    assert waiting.end() == 4


@pytest.mark.full
def test_wait_outlasts_the_api_server(own_control_plane):
    install(own_control_plane)
    space = Namespace(own_control_plane)
    owl = space.submit(job("TFJob", {"Worker": 1}))
    waiting = Running(space, "wait", "owl")
    waiting.await_text("New")
    own_control_plane.stop_api_server()
    waiting.await_text("trying again")
    assert "no answer from the API server" in train(space, "list").stderr
    own_control_plane.start_api_server()
    space.api.patch(f"{owl.path}/status", {"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}})
    assert waiting.end() == 0


def test_suspend_and_resume(operator, ns):
    owl = ns.submit(job("PyTorchJob", TORCH))
    owl.await_pods(3)
    assert train(ns, "suspend", "owl").stdout == "pytorchjob/owl suspended\n"
    owl.await_pods(0)
    assert train(ns, "suspend", "owl").stdout == "pytorchjob/owl is already suspended\n"
    assert train(ns, "resume", "owl").stdout == "pytorchjob/owl resumed\n"
    owl.await_pods(3)


def shell(script):
    return {"command": ["sh", "-c", script]}


def test_logs_follow_every_rank_across_a_restart_of_the_job(operator_pod, node_ns):
    script = r"""
        echo "attempt $TRAINING_ATTEMPT"; printf '\033[31mred\033[0m\a\r50%%\n'; sleep 3
        case $TRAINING_ATTEMPT$HOSTNAME in 0*worker-1) echo failing; exit 1;; 0*) trap exit TERM; sleep 60 & wait;; esac
        echo done"""
    body = job("JAXJob", {"Worker": 2}, run=RESTART_ALL, container=shell(script))
    node_ns.submit(body)
    following = Running(node_ns, "logs", "owl", "-f")
    assert following.end() == 0
    lines = following.output.splitlines()
    for rank, end in [("worker-0", []), ("worker-1", ["failing"])]:
        own = [line.removeprefix(f"{rank} | ") for line in lines if line.startswith(rank)]
        assert own == ["attempt 0", "red", "50%", *end, "attempt 1", "red", "50%", "done"], following.output
    assert train(node_ns, "logs", "owl", "--replica=worker-1", "--tail=1").stdout == "worker-1 | done\n"
    assert "it has worker-0 to worker-1" in train(node_ns, "logs", "owl", "--replica=master").stderr
    assert "it has jax" in train(node_ns, "logs", "owl", "-c", "main").stderr


@pytest.mark.full
def test_logs_follow_a_container_that_restarts_and_end_with_the_job(operator_pod, node_ns):
    script = """
        case $HOSTNAME in *ps-0) while sleep 0.2; do echo serving; done;; esac
        if [ -e /state/ran ]; then seq 4 2000; sleep 6; else touch /state/ran; seq 3; sleep 3; exit 1; fi"""
    mount = {"volumeMounts": [{"name": "state", "mountPath": "/state"}]}
    pod = {"volumes": [{"name": "state", "emptyDir": {}}]}
    node_ns.submit(job("TFJob", {"PS": 1, "Worker": 1}, restart="OnFailure", container=shell(script) | mount, pod=pod))
    following = Running(node_ns, "logs", "owl", "-f")
    following.await_text("| 2000")
    assert train(node_ns, "logs", "owl", "--previous", "-r", "worker").stdout.split()[2::3] == ["1", "2", "3"]
    assert following.end() == 0
    assert re.findall(r"worker-0 \| (.*)", following.output) == [str(number) for number in range(1, 2001)]
    assert "ps-0     | serving" in following.output
    assert train(node_ns, "logs", "owl", "--tail=0").stdout == ""
