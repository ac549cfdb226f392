"""What Katib reads from a Trial's job, and what it does to the job's pods, for every kind and without Katib."""

import pytest

from harness import BUSYBOX, KINDS, LABEL, job, stays, until
from harness.injector import injecting
from harness.jobs import SHAPES

PRIMARY_POD_LABELS = {f"{LABEL}job-role": "master"}
COLLECTOR = "metrics-logger-and-collector"


def matches(stored, condition):
    """Katib's `status.conditions.#(type=="…")#|#(status=="True")#`."""
    conditions = stored.get("status", {}).get("conditions", [])
    return [entry for entry in conditions if entry["type"] == condition and entry["status"] == "True"]


def add_collector(pod):
    """Katib goes by the labels and the owner in the create request."""
    metadata = pod["metadata"]
    if metadata["labels"].items() >= PRIMARY_POD_LABELS.items() and metadata["ownerReferences"][0]["name"] == "owl":
        pod["spec"]["containers"].append({"name": COLLECTOR, "image": BUSYBOX})
        pod["spec"]["shareProcessNamespace"] = True


@pytest.fixture
def trial_ns(ns, operator):
    with injecting(ns, add_collector):
        yield ns


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("code", "verdict", "other"), [(0, "Succeeded", "Failed"), (1, "Failed", "Succeeded")])
def test_one_pod_is_primary_and_one_expression_holds(trial_ns, kind, code, verdict, other):
    ns, (replicas, leader) = trial_ns, SHAPES[kind]
    versions = ns.api.watch(ns.path(f"{kind.lower()}s", timeoutSeconds="60"))
    pods = ns.start(job(kind, replicas, restart="Never"), pods=3).pods()
    assert [name for name, pod in pods.items() if pod["spec"]["containers"][-1]["name"] == COLLECTOR] == [leader]

    for name in sorted(pods, key=lambda name: name == leader):
        ns.kubelet.exit(name, code if name == leader else 0)
    for event in versions:
        assert not matches(event["object"], other)
        if found := matches(event["object"], verdict):
            break
    assert [entry["reason"] for entry in found] == [f"{kind}{verdict}"]
    assert found[0]["message"]


def test_the_collector_finishes_before_clean_up(trial_ns):
    ns = trial_ns
    owl = ns.start(job("PyTorchJob", {"Master": 1, "Worker": 1}, run={"cleanPodPolicy": "All"}), pods=2)
    before = owl.uids()
    ns.kubelet.exit("owl-worker-0", 0)
    statuses = ns.get("pods", "owl-master-0")["status"]["containerStatuses"]
    statuses[0].update(state={"terminated": {"exitCode": 0, "reason": "Completed"}}, ready=False, started=False)
    ns.patch("pods", "owl-master-0/status", {"status": {"containerStatuses": statuses}})

    def undisturbed():
        return "Succeeded" not in owl.conditions() and owl.uids() == before and not ns.kubelet.terminating()

    stays("the pod is left to its collector", undisturbed, 1.5)
    ns.kubelet.exit("owl-master-0", 0)
    owl.await_condition("Succeeded")
    until("the pods are cleaned up", lambda: not owl.pods())


def test_a_job_that_katib_deletes_gets_no_new_pods(trial_ns):
    ns = trial_ns
    owl = ns.start(job("PyTorchJob", {"Master": 1, "Worker": 2}), pods=3)
    owl.delete(propagationPolicy="Foreground")
    until("the pods are told to stop", lambda: len(ns.kubelet.terminating()) == 3, 60)
    ns.kubelet.reap("owl-worker-0", "owl-worker-1")
    stays("the workers stay away", lambda: list(owl.pods()) == ["owl-master-0"], 1)
    ns.kubelet.reap()
    until("the job is gone", lambda: not owl.exists())
