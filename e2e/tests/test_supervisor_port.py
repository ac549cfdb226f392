"""The operator's port for supervisors: who may speak, and what becomes of those who speak wrongly."""

import socket

import pytest

from harness import OPERATOR_NAMESPACE, ApiError, free_port, job, path, stays, until
from harness.supervisors import CERTIFICATE, IN_PLACE, StandIn, operator_flags, pod_token, trusting

FAILURE = {"cause": "Error", "rank": 5, "exitCode": 42}
KEY = path("secrets", OPERATOR_NAMESPACE, "training-operator-supervisor-key")


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def listening(start_operator, port):
    def start(*flags):
        operator = start_operator(*operator_flags(port), *flags)
        until("the operator listens", lambda: "listening for supervisors" in operator.log())
        return operator

    return start


def start(ns, name="owl"):
    return ns.start(job("JAXJob", {"Worker": 2}, name=name, run=IN_PLACE, container={"command": ["train"]}), pods=2)


def connect(owl, port, pod, **hello):
    hello = {"token": pod_token(owl.namespace, pod), "kind": owl.kind, "job": owl.name, **hello}
    return StandIn(port, trusting(owl.pods()[pod]), hello)


def restart(owl, port):
    """Takes the job from attempt 0 to attempt 1."""
    uids = owl.uids()
    culprit, other = (connect(owl, port, pod) for pod in uids)
    other.report(0, 0, "Running")
    culprit.report(0, 0, "Running", FAILURE)
    culprit.await_order(1, "Prepare")
    culprit.report(0, 1, "Stopped", FAILURE)
    stays("no attempt starts while a pod runs the last one", lambda: owl.status()["attempt"] == 0, 1)
    other.await_order(1, "Prepare")
    other.report(0, 1, "Stopped")
    for each in (culprit, other):
        each.await_order(1, "Run")
    (failure,) = owl.status()["failures"]
    assert (failure["pod"], failure["rank"], failure["exitCode"]) == (f"{owl.name}-worker-0", 5, 42)
    assert (owl.status()["restarts"], owl.uids()) == (1, uids)


def test_a_pod_speaks_only_for_itself(listening, port, ns):
    operator = listening()
    owl, hen = start(ns), start(ns, "hen")
    own, others = (pod_token(ns, pod).split(".") for pod in ("hen-worker-0", "owl-worker-0"))
    for token, words in [
        (".".join(own), "not known as one of that job's"),
        (".".join([own[0], others[1], own[2]]), "not valid"),
        (pod_token(ns, "owl-worker-0", audience="another"), "not valid"),
        (ns.cluster.token(ns.name, "default"), "bound to no pod"),
        ("", "bound to no pod"),
    ]:
        speaker = connect(owl, port, "owl-worker-0", token=token)
        speaker.report(0, 0, "Running", FAILURE)
        assert words in speaker.reply()["refusal"]
    stays(
        "neither job restarts",
        lambda: all(it.status()["tracking"]["inPlace"]["step"] == "Training" for it in (owl, hen)),
    )
    assert operator.metric("training_operator_supervisors_refused_total") == 5


def test_bad_reports_end_their_own_connection_and_no_other(listening, port, ns):
    operator = listening()
    owl, hen = start(ns), start(ns, "hen")
    for payload, words in [
        (b"x" * 20_000, "at most 16384 bytes"),
        (b"{not json\n", "malformed"),
        (b'{"attempt": "one"}\n', "malformed"),
        (b'{"attempt": 0, "heard": 1000000, "phase": "Stopped"}\n', "no supervisor runs attempt 0"),
    ]:
        speaker = connect(hen, port, "hen-worker-0")
        speaker.await_order(0, "Run")
        speaker.socket.sendall(payload)
        assert words in speaker.reply()["refusal"] and speaker.reply() == {}

    # One connection for each pod, a flood that is read slowly, and strangers who never say a word.
    first = connect(hen, port, "hen-worker-1")
    first.await_order(0, "Run")
    flood = connect(hen, port, "hen-worker-1")
    assert first.reply() == {}
    for _ in range(500):
        flood.report(0, 0, "Running")
    silent = [socket.create_connection(("127.0.0.1", port), source_address=("127.0.0.2", 0)) for _ in range(100)]
    restart(owl, port)
    assert operator.alive() and not hen.status()["attempt"]
    for each in silent:
        each.close()


def test_silent_connections_from_many_addresses_shut_no_supervisor_out(listening, port, ns):
    operator, owl = listening(), start(ns)
    sources = [(f"127.0.1.{1 + number % 50}", 0) for number in range(700)]
    silent = [socket.create_connection(("127.0.0.1", port), source_address=source) for source in sources]
    connect(owl, port, "owl-worker-0").await_order(0, "Run")
    # Without room made for it, it would have waited for their timeouts, which count as no refusal.
    assert operator.metric("training_operator_supervisors_refused_total") > 0
    for each in silent:
        each.close()


def test_a_later_supervisor_with_new_values_and_odd_ages_is_understood(listening, port, ns):
    listening()
    owl = start(ns)
    speaker = connect(owl, port, "owl-worker-0", version=9, abilities=["Teleport"])
    pulse = {"evidence": "Dreams", "trainer": {"status": {"progressPercentage": 5}, "ageMillis": 10**15}}
    speaker.send({"attempt": 0, "heard": 0, "phase": "Asleep", "pulse": pulse})
    until("its progress is stored", lambda: owl.status().get("progress") == "5%")


def test_a_reported_exception_stays_text_of_a_bounded_size(listening, port, ns):
    listening()
    owl = start(ns)
    failure = {**FAILURE, "exception": "x" * 9000 + "\x1b[2J\x00ValueError"}
    for pod in owl.pods():
        connect(owl, port, pod).report(0, 1, "Stopped", failure)
    (stored,) = until("the failure is stored", lambda: owl.status().get("failures"))
    assert len(stored["message"]) < 1100 and stored["message"].endswith(" [2J ValueError")


def test_pods_learn_of_a_new_key_and_no_webhook_is_needed(listening, port, ns):
    first = listening("--webhook=off")
    owl = start(ns)

    def trusted():
        return {pod["metadata"]["annotations"][CERTIFICATE] for pod in owl.pods().values()}

    (old,) = trusted()
    ns.api.delete(KEY)
    first.stop()
    listening("--webhook=off")
    until("every pod has the new certificate", lambda: len(trusted()) == 1 and old not in trusted())
    restart(owl, port)


def test_without_an_image_for_the_supervisor_admission_names_the_cure(operator, ns):
    body = job("JAXJob", {"Worker": 1}, run=IN_PLACE, container={"command": ["train"]})
    refusal = until("the job is refused", lambda: dry_run_refusal(ns, body))
    assert "restartStrategy" in refusal and "--supervisor-image=self" in refusal


def dry_run_refusal(ns, body):
    try:
        ns.create("jaxjobs", body, dryRun="All")
    except ApiError as error:
        return error.message
