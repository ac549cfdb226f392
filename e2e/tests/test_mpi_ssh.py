"""MPIJobs of v2beta1 on a control plane: admission, keys, rights and the command line."""

import base64
import json

import pytest

from harness import (
    OPERATOR_NAME,
    OPERATOR_NAMESPACE,
    ROOT,
    ApiError,
    Namespace,
    Operator,
    install,
    path,
    run,
    stays,
    until,
)
from harness.installs import cli, doctor, overlay
from harness.jobs import LABEL, pod_specs, replica_specs
from harness.mpi_over_ssh import COMPONENT, openssh, small_job


@pytest.fixture(scope="module")
def operator(own_control_plane, tmp_path_factory):
    install(own_control_plane, overlay(tmp_path_factory.mktemp("overlay"), COMPONENT))
    with Operator(own_control_plane) as operator:
        until("the webhook is on", lambda: operator.metric("training_operator_webhook_state", state="active"), 60)
        yield operator


@pytest.fixture
def ns(own_control_plane, operator):
    namespace = Namespace(own_control_plane)
    yield namespace
    namespace.close()


def keys(ns):
    (secret,) = ns.items("secrets").values()
    return secret


def changed(body, change):
    change(body)
    return body


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (small_job(mpiImplementation="MVAPICH"), "spec.mpiImplementation"),
        (small_job(launcherCreationPolicy="Later"), "WaitForWorkersReady"),
        (small_job(slotsPerWorker=-1), "spec.slotsPerWorker"),
        (small_job(name="a" * 55), "metadata.name"),
        (small_job(run={"managedBy": "kubeflow.org/training-operator"}), "kubeflow.org/mpi-operator"),
        (changed(small_job(), lambda it: replica_specs(it).pop("Launcher")), "Launcher is required"),
        (changed(small_job(), lambda it: replica_specs(it)["Worker"].update(replicas=0)), "leave the Worker out"),
        (changed(small_job(), lambda it: replica_specs(it)["Worker"].update(restartPolicy="Always")), "OnFailure"),
        # Only the webhook knows this one.
        (changed(small_job(), lambda it: pod_specs(it)["Worker"].update(volumes=[{"name": "ssh-auth"}])), "volumes[0]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_by_name(ns, body, words):
    assert words in ns.refusal(body)


def test_each_job_gets_keys_that_openssh_reads_and_the_operator_cannot(ns, operator, tmp_path):
    owl = ns.submit(small_job())
    pods, secret = owl.await_pods(3), keys(ns)
    name, data = secret["metadata"]["name"], {key: base64.b64decode(it) for key, it in secret["data"].items()}
    assert secret["immutable"] and secret["metadata"]["ownerReferences"][0]["apiVersion"] == "kubeflow.org/v2beta1"
    assert {pod["spec"]["volumes"][0]["secret"]["secretName"] for pod in pods.values()} == {name}
    (private := tmp_path / "id").touch(0o600)
    private.write_bytes(data["ssh-privatekey"])
    assert run(openssh() / "bin/ssh-keygen", "-yf", private).stdout.encode() == data["ssh-publickey"]

    as_operator = ns.cluster.api_as(ns.cluster.token(OPERATOR_NAMESPACE, OPERATOR_NAME))
    for url in (ns.path("secrets", name), ns.path("secrets"), ns.path("secrets", watch="true")):
        with pytest.raises(ApiError, match="403"):
            as_operator.get(url)

    operator.kill()
    ns.delete("pods", "owl-worker-1")
    operator.start()
    owl.await_pods(3)
    assert keys(ns) == secret and "PRIVATE KEY" not in operator.log()

    owl.delete()
    until("the keys go with the job", lambda: not ns.items("secrets") and not owl.pods(), 60)
    ns.submit(small_job()).await_pods(3)
    assert keys(ns)["metadata"]["name"] != name and keys(ns)["data"] != secret["data"]


def test_a_quota_on_secrets_blocks_the_job_until_it_names_its_own(ns):
    ns.create("resourcequotas", {"metadata": {"name": "none"}, "spec": {"hard": {"secrets": 0}}})
    until("the quota is in force", lambda: ns.get("resourcequotas", "none")["status"].get("used"))
    owl = ns.submit(small_job())
    assert "Secret" in until("the job is blocked", lambda: owl.status().get("blocked"))["message"]
    assert not owl.pods()
    ns.api.patch(owl.path, {"metadata": {"annotations": {f"{LABEL}ssh-secret": "mine"}}})
    assert {pod["spec"]["volumes"][0]["secret"]["secretName"] for pod in owl.await_pods(3).values()} == {"mine"}


def test_discovery_follows_the_workers_as_the_job_scales(ns):
    def discovered():
        script = ns.get("configmaps", "owl-config")["data"]["discover_hosts.sh"]
        return [host.split(".")[0] for host in run("sh", "-c", script).stdout.split()]

    owl = ns.start(small_job(runLauncherAsWorker=True), pods=3)
    owl.scale(3)
    owl.await_pods(4)
    until("those that run are listed", lambda: discovered() == ["owl-launcher", "owl-worker-0", "owl-worker-1"])
    ns.kubelet.run()
    until("the new one is listed", lambda: len(discovered()) == 4)
    owl.scale(2)
    until("it is no longer listed", lambda: len(discovered()) == 3)
    until("it is told to stop", ns.kubelet.terminating)
    stays("the others stay", lambda: ns.kubelet.terminating() == ["owl-worker-2"], 1)


def test_the_command_line_and_the_metrics_know_the_job(ns, operator):
    def command(*words):
        done = cli(ns.cluster, *words, f"--namespace={ns.name}")
        assert done.returncode == 0, done.stderr
        return done.stdout

    owl = ns.start(small_job(), pods=3)
    assert "owl" in command("list")
    screen = command("status", "mpijob/owl")
    assert all(word in screen for word in ("MPIJob", "Running", "launcher", "worker-1")), screen
    command("suspend", "owl")
    owl.await_condition("Suspended")
    until("the pods have gone", lambda: not ns.kubelet.reap() and not owl.pods())
    command("resume", "owl")
    ns.kubelet.run(*owl.await_pods(3))
    ns.kubelet.exit("owl-launcher", 0)
    command("wait", "owl", "--timeout=30s")
    counted = {"framework": "mpi", "job_namespace": ns.name}
    until("it is counted", lambda: operator.metric("training_operator_jobs_successful_total", **counted) == 1)


def test_doctor_finds_the_crd_and_the_rights_in_order(ns):
    findings = doctor(ns.cluster, levels=["ok", "problem", "warning"])
    levels = {(it["check"], it["level"]) for it in findings if it["check"] in ("crds", "permissions", "mpi-operator")}
    assert levels == {("crds", "ok"), ("permissions", "ok"), ("mpi-operator", "ok")}, findings
    assert not ns.api.find(path("mpijobs"))


def test_validate_and_render_need_no_flag(own_control_plane):
    file = ROOT / "examples/mpi/ssh.yaml"
    assert cli(own_control_plane, "validate", file).returncode == 0
    rendered = cli(own_control_plane, "render", file).stdout
    assert "over-ssh-worker-1.over-ssh.default.svc slots=2" in rendered and "PRIVATE KEY" not in rendered
    refused = cli(own_control_plane, "validate", "-", stdin=json.dumps(small_job(launcherCreationPolicy="Later")))
    assert refused.returncode == 1 and "spec.launcherCreationPolicy" in refused.stdout + refused.stderr
