"""Faults of the operator's own pods on real nodes, while a user submits valid and invalid jobs."""

import os
import signal
import time
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest

from harness import (
    BUSYBOX,
    OPERATOR_NAME,
    OPERATOR_NAMESPACE,
    Cluster,
    Namespace,
    OperatorPod,
    job,
    operator_binary,
    path,
    stays,
    until,
)
from harness.admission import CONFIGURATION, LEASE, SECRET, Admission, Submitter
from harness.shell import say

pytestmark = [pytest.mark.nodes, pytest.mark.full]

DEPLOYMENT = path("deployments", OPERATOR_NAMESPACE, OPERATOR_NAME)


@pytest.fixture(scope="module")
def own_cluster():
    with Cluster(nodes=2) as cluster:
        yield cluster


@pytest.fixture
def ns(own_cluster):
    namespace = Namespace(own_cluster)
    yield namespace
    namespace.close()


@pytest.fixture
def admission(ns):
    return Admission(ns)


@pytest.fixture
def operator(own_cluster):
    """Not yet deployed, and removed afterwards, so that each test starts from nothing."""
    operator = OperatorPod(own_cluster)
    yield operator
    own_cluster.kubectl("delete", "namespace", OPERATOR_NAMESPACE, "--ignore-not-found")
    own_cluster.api.delete(CONFIGURATION)


def deploy_two(operator, admission, api, *flags):
    operator.deploy(*flags)
    api.patch(DEPLOYMENT, {"spec": {"replicas": 2}})
    operator.await_ready()
    admission.await_webhook()


def firewall(hook, match):
    return f"table inet wall {{ chain wall {{ type filter hook {hook} priority -10; {match} drop; }}; }}"


@contextmanager
def webhook_port_dropped(cluster, match=""):
    for node in cluster.nodes.values():
        node.run("nft", "-f", "-", stdin=firewall("forward", f"{match} tcp dport 9443"))
    try:
        yield
    finally:
        for node in cluster.nodes.values():
            node.run("nft", "delete", "table", "inet", "wall")


def report(what, seconds):
    say(f"    {what}: {seconds:.1f} s")


def doctor(cluster):
    return cluster.run(operator_binary(), "doctor", check=False)


def test_traffic_dropped_from_the_start_and_later(own_cluster, operator, ns, admission):
    with webhook_port_dropped(own_cluster):
        operator.deploy()
        with Submitter(ns) as submitter:
            ns.submit(job("JAXJob", {"Worker": 1})).await_pods(1)
            until("the operator names the cause", lambda: "NetworkPolicy" in operator.log(), 60)
        assert not submitter.refusals()
    admission.await_webhook()
    # Long enough for the probes to have slowed to their usual pace.
    stays("the webhook stays on", admission.webhook_answers, 15)

    with Submitter(ns) as submitter:
        with webhook_port_dropped(own_cluster):
            dropped = time.monotonic()
            passing = submitter.await_admission(45)
            report("valid jobs pass after a drop", passing - dropped)
            diagnosis = doctor(own_cluster)
            assert (diagnosis.returncode, "allow TCP 9443" in diagnosis.stdout) == (1, True), diagnosis.stdout
            assert "WebhookUnreachable" in own_cluster.kubectl("describe", "pods", "--namespace", OPERATOR_NAMESPACE)
        healed = time.monotonic()
        admission.await_webhook()
        report("the webhook returns", time.monotonic() - healed)
    assert not submitter.refusals(since=passing)


def test_a_policy_that_spares_open_connections_is_noticed(own_cluster, operator, admission):
    operator.deploy()
    admission.await_webhook()
    with webhook_port_dropped(own_cluster, "ct state new"):
        until("the rules are cleared", lambda: not admission.has_rules(), 45)


def test_a_downgrade_to_a_release_without_a_webhook(operator, ns, admission):
    operator.deploy()
    admission.await_webhook()
    older = {"name": OPERATOR_NAME, "image": BUSYBOX, "command": ["sh", "-c", "trap exit TERM; sleep 999 & wait"]}
    with Submitter(ns) as submitter:
        began = time.monotonic()
        ns.api.patch(path("services", OPERATOR_NAMESPACE, OPERATOR_NAME), {"spec": {"ports": [{"port": 8080}]}})
        ns.api.patch(DEPLOYMENT, {"spec": {"template": {"spec": {"containers": [older]}}}})
        operator.await_ready()
        passing = submitter.await_admission(130)
        report("valid jobs pass after a downgrade", passing - began)
        stays("they go on passing", lambda: not submitter.refusals(since=passing), 10)


def test_a_deleted_namespace(own_cluster, operator, ns, admission):
    operator.deploy("--webhook-lease-seconds=30")
    admission.await_webhook()
    with Submitter(ns) as submitter:
        began = time.monotonic()
        own_cluster.kubectl("delete", "namespace", OPERATOR_NAMESPACE)
        passing = submitter.await_admission(45)
        report("valid jobs pass after the namespace's deletion, with a lease of 30 s", passing - began)
        stays("they go on passing", lambda: not submitter.refusals(since=passing), 5)


def test_rotations_and_rolling_updates_refuse_nothing(own_cluster, operator, ns, admission):
    deploy_two(operator, admission, ns.api, "--cert-lifetime-seconds=20", "--ca-lifetime-seconds=45")
    leaves, signers = set(), set()

    def rotated_twice():
        secret = admission.secret()
        leaves.add(secret["tls.crt"])
        signers.add(secret["signer.key"])
        return len(signers) >= 3 and len(leaves) >= 5 and secret["ca.crt"].count("BEGIN") == 1

    with Submitter(ns) as submitter:
        until("the CA has changed twice", rotated_twice, 150)
        for _ in range(2):
            own_cluster.kubectl("rollout", "restart", "deployment", "--namespace", OPERATOR_NAMESPACE)
            operator.await_ready()
    say(f"    {len(submitter.attempts)} valid jobs, {len(leaves)} leaves, {len(signers)} CAs, 2 rolling updates")
    assert not submitter.refusals()
    assert all(attempt.reviewed for attempt in submitter.attempts)


def test_a_deleted_secret_and_a_deleted_bundle_are_repaired(operator, ns, admission):
    deploy_two(operator, admission, ns.api)
    with Submitter(ns) as submitter:
        began = time.monotonic()
        ns.api.delete(SECRET)
        until("the Secret is back and published", lambda: admission.bundles() == {admission.secret().get("ca.crt")})
        report("a deleted Secret is back", time.monotonic() - began)
        submitter.await_admission(10)
        assert not submitter.refusals()

        began = time.monotonic()
        removals = [{"op": "remove", "path": f"/webhooks/{index}/clientConfig/caBundle"} for index in range(3)]
        ns.api.patch(CONFIGURATION, removals)
        until("the bundle is back", lambda: admission.bundles() == {admission.secret()["ca.crt"]})
        report("a deleted caBundle is back", time.monotonic() - began)
        admission.await_webhook()


def claims_to_lead(cluster, pod):
    """By the pod's own metrics, which a pod without an API server still serves."""
    with cluster.network.entered():
        connection = HTTPConnection(pod["status"]["podIP"], 8080, timeout=5)
        try:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        except OSError:
            return False
    return any(line.startswith("leader_election_master_status") and line.endswith(" 1") for line in text.splitlines())


@pytest.mark.parametrize(("fault", "limit"), [("sigterm", 10), ("kill", 30), ("cut", 30)])
def test_a_lost_leader_is_replaced_and_never_has_company(own_cluster, operator, ns, admission, fault, limit):
    deploy_two(operator, admission, ns.api)
    holder = ns.api.get(LEASE)["spec"]["holderIdentity"]
    name = holder.partition("_")[0]
    leader = operator.pods()[name]
    assert claims_to_lead(own_cluster, leader)

    def taken_over():
        # A deleted leader's replacement may be quicker than the standby.
        others = [pod for other, pod in operator.pods().items() if other != name and pod["status"].get("podIP")]
        # In this order, two true answers mean that both led at the time of the first.
        claims = [claims_to_lead(own_cluster, pod) for pod in (*others, leader)]
        assert sum(claims) <= 1, "two replicas lead"
        return any(claims) and ns.api.get(LEASE)["spec"]["holderIdentity"] not in (holder, "")

    with Submitter(ns) as submitter:
        pid, began = own_cluster.container_pid(OPERATOR_NAMESPACE, name), time.monotonic()
        if fault == "sigterm":
            ns.api.delete(path("pods", OPERATOR_NAMESPACE, name))
        elif fault == "kill":
            os.kill(pid, signal.SIGKILL)
        else:
            wall = firewall("output", "tcp dport 443")
            own_cluster.run_in_pod_network(OPERATOR_NAMESPACE, name, "nft", "-f", "-", stdin=wall)
        until("another process leads", taken_over, limit)
        report(f"takeover after {fault}", time.monotonic() - began)
        ns.submit(job("JAXJob", {"Worker": 1})).await_pods(1)
        submitter.await_admission(30)
    say(f"    {len(submitter.refusals())} of {len(submitter.attempts)} valid jobs refused")
    if fault == "sigterm":
        assert not submitter.refusals()
    if fault == "cut":
        assert "could not be renewed in time" in own_cluster.kubectl("logs", "--previous", "-n", "kubeflow", name)
