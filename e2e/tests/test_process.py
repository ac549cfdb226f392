"""The operator as a process: flags, probes, logs, signals and its limits on requests."""

import json
import os
import pty
import re
import signal
import socket
import subprocess
import time

import pytest

from harness import ROOT, Namespace, Operator, free_port, install, job, operator_binary, path, run, stays, until
from harness.admission import LEASE, Admission
from harness.operator import http_get


def manager(*arguments, **env):
    return run(operator_binary(), *arguments, env=env, check=False)


def test_help_lists_every_documented_flag():
    flags = re.findall(r"^\| `(--[a-z-]+)", (ROOT / "docs/flags.md").read_text(), re.MULTILINE)
    assert {"--leader-elect", "--zap-devel", "--webhook-lease-seconds"} < set(flags)
    for spelling in ("-h", "-help", "--help"):
        done = manager(spelling)
        assert (done.returncode, re.findall(r"^  (--[a-z-]+)", done.stdout, re.MULTILINE)) == (0, flags)


def test_version():
    assert re.fullmatch(r"training-operator \d+\.\d+\.\d+\n", manager("--version").stdout)


@pytest.mark.parametrize(
    ("argument", "code", "words"),
    [
        ("--leader-elekt", 2, "flag provided but not defined: -leader-elekt"),
        ("-controller-threads=many", 2, "-controller-threads: use a whole number"),
        ("doctr", 2, 'unknown command "doctr"'),
        ("--kubeconfig=/no/such/file", 1, "/no/such/file"),
    ],
)
def test_a_mistake_ends_the_process_and_is_named(argument, code, words):
    done = manager(argument)
    assert done.returncode == code
    assert words in done.stderr


def test_with_no_arguments_on_a_terminal_it_prints_help_and_runs_no_operator(control_plane):
    ours, terminal = pty.openpty()
    env = {"KUBECONFIG": str(control_plane.kubeconfig)}
    done = subprocess.run([operator_binary()], stdin=terminal, env=env, capture_output=True, timeout=30, check=True)
    os.close(ours)
    os.close(terminal)
    assert done.stdout.decode() == manager("--help").stdout


def test_the_binary_answers_to_its_other_names(tmp_path):
    for name, words in {"kubectl-train": "doctor", "kubectl": "exec"}.items():
        (tmp_path / name).symlink_to(operator_binary())
        done = run(tmp_path / name, "--help", check=False)
        assert words in done.stdout + done.stderr
        assert "--leader-elect" not in done.stdout


def test_probes_and_metrics(operator, ns):
    assert [http_get(operator.health_port, url)[0] for url in ("/healthz", "/readyz", "/other")] == [200, 200, 404]
    Admission(ns).await_webhook()
    assert operator.metric("leader_election_master_status", name=LEASE.rpartition("/")[2]) == 1
    assert operator.metric("rest_client_requests_total", code="200", method="GET", host=f"127.0.0.1:{ns.cluster.port}")
    assert operator.metric("controller_runtime_webhook_requests_total", webhook="/validate", code="200")
    assert operator.metric("controller_runtime_webhook_latency_seconds_count", webhook="/validate")
    until("it says so", lambda: operator.metric("training_operator_webhook_state", state="active") == 1)
    expiry = operator.metric("training_operator_webhook_certificate_expiry_timestamp_seconds", certificate="serving")
    assert 364 < (expiry - time.time()) / 86400 <= 365
    assert operator.metric("process_resident_memory_bytes")


def test_idle_connections_do_not_block_the_liveness_probe(operator):
    idle = [socket.create_connection(("127.0.0.1", operator.health_port)) for _ in range(100)]
    assert http_get(operator.health_port, "/healthz")[0] == 200
    for connection in idle:
        connection.close()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_frees_the_lease_and_exits_0(start_operator, control_plane, number):
    operator = start_operator()
    until("it leads", lambda: operator.metric("leader_election_master_status"))
    assert re.fullmatch(rf"{operator.name}_[0-9a-f-]{{36}}", control_plane.api.get(LEASE)["spec"]["holderIdentity"])
    operator.signal(number)
    assert operator.process.wait(10) == 0
    assert not control_plane.api.get(LEASE)["spec"].get("holderIdentity")


@pytest.mark.parametrize(("image", "complaint"), [("self", "cannot read the operator's own pod"), ("", "the election")])
def test_without_an_api_server_it_lives_is_not_ready_and_still_stops(start_operator, control_plane, image, complaint):
    nowhere = control_plane.write_kubeconfig("none", server=f"https://127.0.0.1:{free_port()}")
    operator = start_operator(f"--kubeconfig={nowhere}", f"--supervisor-image={image}", wait=False)
    until("it complains", lambda: complaint in operator.log())
    assert [http_get(operator.health_port, url)[0] for url in ("/healthz", "/readyz")] == [200, 503]
    assert operator.metric("rest_client_requests_total", code="<error>")
    assert operator.stop() == 0


def test_logs_are_zaps(start_operator):
    console = start_operator()
    console.stop()
    assert re.match(r'\d{4}-\d\d-\d\dT[\d:]{8}Z\tINFO\t\S+\tstarting\t\{"version": ', console.log())
    structured = start_operator("-zap-devel=false", "-zap-time-encoding", "epoch")
    structured.stop()
    lines = [json.loads(line) for line in structured.log().splitlines()]
    assert [lines[0]["msg"], lines[-1]["msg"]] == ["starting", "stopped"]
    assert all(line["level"] != "debug" and abs(line["ts"] - time.time()) < 600 for line in lines)


def test_kubeconfig_may_come_from_the_environment(start_operator, control_plane):
    operator = start_operator("--kubeconfig=", env={"KUBECONFIG": str(control_plane.kubeconfig)})
    until("it leads", lambda: operator.metric("leader_election_master_status"))


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--gang-scheduler-name=Volcano", "podgroups.scheduling.volcano.sh (v1beta1) is missing"),
        ("--gang-scheduler-name=coscheduler", "podgroups.scheduling.x-k8s.io (v1alpha1) is missing"),
        ("--agent-image=self", "--agent-image=self needs the pod"),
        ("--pytorch-init-container-template-file=/", "cannot read the init container template"),
        ("--webhook-server-port={taken}", "choose another with --webhook-server-port"),
    ],
)
def test_a_start_that_cannot_work_exits_1(bare_installation, flag, words):
    operator = Operator(bare_installation, flag.format(taken=bare_installation.port)).start(wait=False)
    assert operator.process.wait(30) == 1
    assert words in operator.log()


@pytest.fixture(scope="module")
def bare_installation(own_control_plane):
    """The shared control plane may have a gang scheduler's CRDs."""
    install(own_control_plane)
    return own_control_plane


def test_one_namespace_and_one_kind(start_operator, ns):
    elsewhere = Namespace(ns.cluster)
    start_operator("-enable-scheme", "TFJob", env={"KUBEFLOW_NAMESPACE": ns.name, "CUSTOM_CLUSTER_DOMAIN": "east"})
    ignored = [elsewhere.submit(job("TFJob", {"Worker": 1})), ns.submit(job("JAXJob", {"Worker": 1}, name="jay"))]
    owl = ns.submit(job("TFJob", {"Worker": 2}))
    owl.await_pods(2)
    assert f"owl-worker-1.{ns.name}.svc.east:2222" in owl.variables("owl-worker-0")["TF_CONFIG"]
    admission = Admission(ns)
    until("the webhook has rules", admission.has_rules)
    assert admission.entries()["create"]["rules"][0]["resources"] == ["tfjobs"]
    assert not any(each.pods() or each.status() for each in ignored)
    elsewhere.close()


def test_flags_reach_the_pods(start_operator, ns):
    own_pod = {"metadata": {"name": "me"}, "spec": {"containers": [{"name": "manager", "image": "ours:7"}]}}
    ns.api.create(path("pods", "kubeflow"), own_pod)
    flags = ["--agent-image=self", "--default-service-mode=Shared", "--cluster-domain=west"]
    start_operator(*flags, "--pytorch-init-container-max-tries=17", env={"MY_POD_NAME": "me"})
    ns.api.delete(path("pods", "kubeflow", "me"))
    worker = ns.submit(job("PyTorchJob", {"Master": 1, "Worker": 1})).await_pods(2)["owl-worker-0"]["spec"]
    (wait,) = worker["initContainers"]
    assert wait["image"] == "ours:7"
    assert "17" in " ".join(wait["command"] + wait.get("args", []))
    assert worker["dnsConfig"]["searches"][0].endswith(".svc.west")


def test_the_rate_flags_hold(start_operator, ns):
    start_operator("--kube-api-qps=20", "--kube-api-burst=5", f"--namespace={ns.name}")
    began = time.monotonic()
    ns.submit(job("JAXJob", {"Worker": 25})).await_pods(25)
    until("the Services exist", lambda: len(ns.items("services")) == 25)
    assert time.monotonic() - began >= (50 - 5) / 20


def test_a_backlog_of_pods_holds_up_no_small_job_and_no_verdict(start_operator, ns):
    start_operator("--kube-api-qps=60", "--kube-api-burst=1", f"--namespace={ns.name}")
    doomed = ns.start(job("JAXJob", {"Worker": 1}, name="doomed"), pods=1)
    large = [ns.submit(job("JAXJob", {"Worker": 1000}, name=f"large-{number}")) for number in range(5)]
    until("every large job has had a turn", lambda: all(each.pods() for each in large))
    small = ns.submit(job("JAXJob", {"Worker": 1}, name="small"))
    small.await_pods(1)
    ns.kubelet.exit("doomed-worker-0", 1)
    doomed.await_condition("Failed")
    small.await_condition("Created")
    until("its Events follow", lambda: len(small.events()) == 2)
    assert not ns.find("services", "large-0-worker-0"), "the backlog was over"


def test_the_series_of_a_deleted_namespace_go(start_operator, ns):
    operator, doomed = start_operator(), Namespace(ns.cluster)

    def created(space):
        return operator.metric("training_operator_jobs_created_total", job_namespace=space.name)

    for space in (ns, doomed):
        owl = space.submit(job("JAXJob", {"Worker": 1}, run={"suspend": True}))
        until("the job is counted", lambda space=space: created(space))
        owl.delete()
    ns.api.delete(path("namespaces", name=doomed.name))
    until("they are gone", lambda: not [name for name in operator.metrics() if doomed.name in name], 90)
    assert created(ns) == 1


def test_an_overloaded_api_server_is_asked_again(bare_installation):
    """The API server gives the operator's pod creates a single seat, and answers the rest with 429."""
    flow_control = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "scarce"}}
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": "kubeflow", "name": "training-operator"}}
    creates = {"verbs": ["create"], "apiGroups": [""], "resources": ["pods"], "namespaces": ["*"]}
    schema = {
        "priorityLevelConfiguration": {"name": "scarce"},
        "matchingPrecedence": 100,
        "rules": [{"subjects": [account], "resourceRules": [creates]}],
    }
    level = {**flow_control, "kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": limited}}
    bare_installation.apply([level, {**flow_control, "kind": "FlowSchema", "spec": schema}])
    with Operator(bare_installation) as operator:
        owl = Namespace(bare_installation).submit(job("JAXJob", {"Worker": 16}))
        until("a create is turned away", lambda: operator.metric("rest_client_requests_total", code="429"))
        bare_installation.kubectl("delete", "flowschema", "scarce")
        owl.await_pods(16, 60)
        stays("the user hears nothing of it", lambda: not [e for e in owl.events() if e["type"] == "Warning"], 1)


def test_at_level_2_each_pass_says_what_it_decided_or_waits_for(start_operator, ns):
    operator = start_operator("--zap-log-level=2")
    owl = ns.start(job("JAXJob", {"Worker": 2}, run={"failurePolicy": {"restartScope": "Job"}}), pods=2)
    ns.kubelet.exit("owl-worker-1", 1)
    owl.await_condition("Restarting")
    lines = [line for line in operator.log().splitlines() if ns.name in line and '"job": "owl"' in line]
    for words in ("the pass lets the job run", "the pass restarts for the cause Error"):
        assert any(words in line for line in lines), lines
