"""The admission server and its lease, behind a real API server."""

import http.client
import json
import signal
import socket
import ssl
import time

import pytest

from harness import KINDS, job, path, stays, until
from harness.admission import CONFIGURATION, Admission, Submitter, invalid_job, valid_job

HOST = "training-operator.kubeflow.svc"


@pytest.fixture
def admission(ns):
    return Admission(ns)


@pytest.fixture
def connect(operator, admission):
    """Opens a connection to the webhook, verified as the API server would."""
    admission.await_webhook()
    tls = ssl.create_default_context(cadata=admission.secret()["ca.crt"])

    def connect():
        connection = http.client.HTTPConnection(HOST)
        plain = socket.create_connection(("127.0.0.1", operator.webhook_port), timeout=30)
        connection.sock = tls.wrap_socket(plain, server_hostname=HOST)
        return connection

    return connect


def exchange(connection, url, body, method="POST", headers=None):
    connection.request(method, url, body, headers or {})
    answer = connection.getresponse()
    return answer.status, answer.read().decode()


def review(body):
    kind = {"group": "kubeflow.org", "version": "v1", "kind": body["kind"]}
    return json.dumps({"request": {"uid": "u1", "kind": kind, "operation": "CREATE", "object": body}})


def test_upstreams_paths_give_upstreams_denial(connect):
    connection = connect()
    for kind in KINDS:
        body = review(job(kind, {"Worker": 1}, container={"image": ""}))
        code, text = exchange(connection, f"/validate-kubeflow-org-v1-{kind.lower()}", body)
        response = json.loads(text)["response"]
        assert "containers[0].image: Required value" in response["status"].pop("message")
        assert (code, response["uid"], response["allowed"]) == (200, "u1", False)
        assert response["status"] == {"code": 403, "reason": "Forbidden"}
    _, text = exchange(connection, "/validate-kubeflow-org-v1-mxjob", review({"kind": "MXJob"}))
    assert json.loads(text)["response"]["allowed"]


def test_bad_requests_get_quick_and_clear_refusals(connect, operator, admission):
    for url, method, body, headers, code, words in [
        ("/validate", "POST", "{", {}, 400, "not an AdmissionReview"),
        ("/validate", "POST", "{}", {}, 400, "missing field `request`"),
        ("/validate", "GET", None, {}, 405, "POST"),
        ("/other", "POST", None, {}, 404, "no webhook has this path"),
        ("/validate", "POST", None, {"Content-Length": str(1 << 30)}, 413, "at most 7340032 bytes"),
        ("/validate", "POST", [b" " * (7 << 20), b" "], {}, 413, "at most 7340032 bytes"),
    ]:
        status, text = exchange(connect(), url, body, method, headers)
        assert (status, words in text) == (code, True), text
    assert not [sample for sample in operator.metrics() if "/other" in sample]
    assert admission.webhook_answers()


def test_a_large_job_is_reviewed(connect):
    large = job("TFJob", {"Worker": 1}, container={"args": ["x" * 200_000]})
    assert json.loads(exchange(connect(), "/validate", review(large))[1])["response"]["allowed"]


def test_a_review_that_would_take_gigabytes_is_not_decoded(connect):
    bomb = job("TFJob", {"Worker": 1}, container={"env": [{"a": 0}] * 600_000})
    response = json.loads(exchange(connect(), "/validate", review(bomb))[1])["response"]
    assert response["allowed"] and "over 100000 values" in response["warnings"][0]


@pytest.mark.full
def test_a_stalled_request_times_out_and_holds_up_nobody(connect, operator, admission):
    stalled = connect()
    stalled.request("POST", "/validate", None, {"Content-Length": "10"})
    assert admission.webhook_answers()
    assert stalled.getresponse().status == 408
    until("nothing is in flight", lambda: not operator.metric("controller_runtime_webhook_requests_in_flight"))


def test_only_updates_that_matter_reach_the_webhook(operator, ns, admission):
    admission.await_webhook()
    owl = ns.submit(valid_job())

    def is_reviewed(patch):
        before = operator.metric("controller_runtime_webhook_requests_total", webhook="/validate")
        ns.api.patch(owl.path, patch)
        return operator.metric("controller_runtime_webhook_requests_total", webhook="/validate") > before

    assert not is_reviewed({"metadata": {"labels": {"a": "b"}, "annotations": {"a": "b"}}})
    assert is_reviewed({"metadata": {"annotations": {"training.kubeflow.org/run-policy": "{}"}}})
    assert is_reviewed({"spec": {"runPolicy": {"backoffLimit": 2}}})
    assert is_reviewed({"spec": {"runPolicy": {"suspend": None}}})
    assert not is_reviewed({"spec": {"runPolicy": {"suspend": True, "backoffLimit": 3}}})


def test_the_lease_is_renewed_and_lapses_when_the_operator_dies(start_operator, ns, admission):
    operator = start_operator("--webhook-lease-seconds=6", "--leader-elect=false")
    admission.await_webhook()
    owl, first = ns.submit(valid_job()), admission.expiry()
    until("the lease is renewed", lambda: admission.expiry() > first)
    operator.kill()
    assert not admission.admits()
    owl.edit({"runPolicy": {"backoffLimit": 1}})
    until("jobs are admitted", admission.admits, 15)
    assert time.time() >= admission.expiry()
    assert "tensorflow" in ns.refusal(invalid_job())


def test_a_stopping_leader_shortens_the_lease_and_the_next_renews_it(start_operator, admission):
    operator = start_operator()
    admission.await_webhook()
    assert admission.expiry() > time.time() + 60
    operator.stop()
    assert admission.expiry() <= time.time() + 8
    generous = start_operator("--leader-elect=false", "--webhook-lease-seconds=3600")
    until("the lease is long", lambda: admission.expiry() > time.time() + 3000)
    generous.kill()
    start_operator("--leader-elect=false")
    until("the lease is pulled back", lambda: admission.expiry() <= time.time() + 120)
    admission.await_webhook()


def test_a_stopping_leader_waits_for_a_slow_api_server_to_shorten_the_lease(start_operator, ns, admission):
    operator = start_operator()
    admission.await_webhook()
    assert admission.expiry() > time.time() + 60
    ns.cluster.api_server.send_signal(signal.SIGSTOP)
    try:
        operator.signal(signal.SIGTERM)
        time.sleep(1.5)
    finally:
        ns.cluster.api_server.send_signal(signal.SIGCONT)
    assert operator.process.wait(10) == 0
    assert admission.expiry() <= time.time() + 8


def test_dropped_traffic_clears_the_rules_loudly_until_it_is_over(start_operator, ns, admission):
    operator = start_operator()
    admission.await_webhook()

    def events(reason):
        url = path("events", "kubeflow", fieldSelector=f"involvedObject.name={operator.name},reason={reason}")
        return " ".join(event["message"] for event in ns.api.items(url).values())

    with ns.cluster.services.dropped():
        until("the rules are cleared", lambda: not admission.has_rules())
        until("jobs are admitted", admission.admits)
        assert "tensorflow" in ns.refusal(invalid_job())
        until("an Event names the cause", lambda: "NetworkPolicy" in events("WebhookUnreachable"))
        assert "NetworkPolicy" in operator.log()
        assert operator.metric("training_operator_webhook_state", state="unreachable") == 1
        assert operator.metric("training_operator_webhook_probe_failures_total", cause="timeout")
    admission.await_webhook()
    until("an Event says so", lambda: events("WebhookRestored"))


def test_a_strict_webhook_stays_on_until_it_is_switched_off(start_operator, ns, admission):
    strict = start_operator("--webhook-lease-seconds=0")
    admission.await_webhook()
    strict.stop()
    assert "matchConditions" not in admission.entries()["create"]
    assert not admission.admits()

    off = start_operator("--webhook=off")
    until("jobs are admitted", admission.admits)
    with Submitter(ns) as submitter:
        ns.submit(job("JAXJob", {"Worker": 1})).await_pods(1)
    assert not submitter.refusals()
    assert off.metric("training_operator_webhook_state", state="off") == 1
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", off.webhook_port))


def test_upstreams_entries_are_removed_once(start_operator, ns, admission):
    name = "validator.mxjob.training-operator.kubeflow.org"
    leftover = {**admission.entries()["create"], "name": name, "rules": [], "matchConditions": []}
    leftover["clientConfig"].pop("caBundle", None)
    add = [{"op": "add", "path": "/webhooks/-", "value": leftover}]
    ns.api.patch(CONFIGURATION, add)
    start_operator()
    admission.await_webhook()
    assert "validator.mxjob" not in admission.entries()

    ns.api.patch(CONFIGURATION, add)
    until("a rollback's entry is trusted", lambda: admission.bundles() == {admission.secret()["ca.crt"]})
    stays("it is kept", lambda: "validator.mxjob" in admission.entries(), 1)
    ns.api.patch(CONFIGURATION, [{"op": "remove", "path": "/webhooks/3"}])
