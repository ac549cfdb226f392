"""Unhealthy nodes, spares and the memory of nodes, on an API server whose Nodes are only objects."""

import json
import time

import pytest

from harness import Namespace, hardware, job, path, stays, until
from harness.installs import cli

NODES = [f"n{number}" for number in range(8)]
LEAVING = {"backoffLimit": 0, "failurePolicy": {"leaveUnhealthyNodes": True}}
REQUIRED, PREFERRED = (f"{it}DuringSchedulingIgnoredDuringExecution" for it in ("required", "preferred"))


@pytest.fixture(scope="module")
def plane(supervising_operator):
    for name in NODES:
        supervising_operator.cluster.api.create(path("nodes"), {"metadata": {"name": name}})
    return supervising_operator.cluster


@pytest.fixture
def new_namespace(plane):
    made = []
    yield lambda: made.append(Namespace(plane)) or made[-1]
    for namespace in made:
        namespace.close()


def named(term):
    return [(it["operator"], *it["values"]) for it in term["matchFields"]]


def affinity(pod):
    """What it requires of a node's name, and what it prefers."""
    terms = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = [it for term in terms.get(REQUIRED, {}).get("nodeSelectorTerms", []) for it in named(term)]
    return required, [it for term in terms.get(PREFERRED, []) for it in named(term["preference"])]


def start_on(ns, nodes, run, name="owl"):
    owl = ns.submit(job("JAXJob", {"Worker": len(nodes)}, name=name, run=run))
    for pod, node in zip(sorted(owl.await_pods(len(nodes))), nodes, strict=True):
        ns.kubelet.run(pod, node=node)
    owl.await_condition("Running")
    return owl


def next_pod(owl, name="owl-worker-0"):
    def find():
        owl.namespace.kubelet.reap()
        pod = owl.pods().get(name)
        return pod and not pod["spec"].get("nodeName") and pod

    return until(f"{name} is replaced", find)


def node_events(plane, node):
    events = plane.api.items(path("events", "default", fieldSelector=f"involvedObject.name={node}"))
    return [it["reason"] for it in events.values()]


def test_a_job_leaves_a_node_that_reports_a_fault_for_free_and_may_return_when_that_ends(plane, new_namespace):
    ns = new_namespace()
    owl, stayer = start_on(ns, ["n0", "n1"], LEAVING), start_on(ns, ["n0"], {"failurePolicy": {}}, "stayer")
    with hardware.reporting(plane, "n0"):
        barred = next_pod(owl)
        assert affinity(barred) == ([("NotIn", "n0")], [])
        (failure,) = owl.status()["failures"]
        assert (failure["reason"], failure["message"]) == ("NodeUnhealthy", "node n0 has the condition KernelDeadlock")
        assert owl.status()["restarts"] == 0 and "failures" not in stayer.status()
        assert "UnhealthyForTraining" in node_events(plane, "n0")
    until("the bar is lifted", lambda: next_pod(owl)["metadata"]["uid"] != barred["metadata"]["uid"])
    assert affinity(next_pod(owl))[0] == []


def test_no_job_leaves_when_many_nodes_report_at_once(plane, supervising_operator, new_namespace):
    owl = start_on(new_namespace(), ["n2"], LEAVING)
    passes = supervising_operator.metric("controller_runtime_reconcile_total", result="success")
    for beat in range(20):
        hardware.report(plane, "n2", "False", "MemoryPressure")
        plane.api.patch(path("nodes", name="n2"), {"metadata": {"annotations": {"beat": str(beat)}}})
    with hardware.reporting(plane, "n2", "n3", "n4"):
        until(
            "it brakes", lambda: supervising_operator.metric("training_operator_nodes_unhealthy", action="brake") == 3
        )
        stays("the job stays", lambda: "failures" not in owl.status(), 7)
        assert supervising_operator.metric("controller_runtime_reconcile_total", result="success") <= passes + 3


def test_a_spare_is_no_replica_gives_way_under_a_guard_and_ends_with_the_job(plane, new_namespace):
    ns = new_namespace()
    owl = start_on(ns, ["n5"], {"failurePolicy": {"leaveUnhealthyNodes": True, "spares": 1}})

    def place_spare(node):
        until("a spare waits", lambda: [it["spec"].get("nodeName") for it in hardware.spares(ns).values()] == [None])
        ns.kubelet.run("owl-spare-0", node=node)
        until("it is counted", lambda: owl.status().get("readySpares") == 1)

    place_spare("n6")
    assert (list(owl.pods()), owl.status()["ready"]) == (["owl-worker-0"], "1/1")
    ns.delete("pods", "owl-spare-0", gracePeriodSeconds=0)
    place_spare("n6")
    assert "failures" not in owl.status()

    with hardware.reporting(plane, "n5"):
        assert ("In", "n6") in affinity(next_pod(owl))[1]
        assert {name: it["spec"]["nodeName"] for name, it in hardware.spares(ns).items()} == {"owl-spare-0-guard": "n6"}
        ns.kubelet.run("owl-worker-0", node="n6")
        place_spare("n7")
    ns.kubelet.exit("owl-worker-0", 0)
    until("no spare is left", lambda: ns.kubelet.reap() is not None and not hardware.spares(ns))
    assert "readySpares" not in owl.status()


def test_nodes_are_remembered_across_jobs_and_restarts_until_they_are_cleared(
    plane, supervising_operator, new_namespace
):
    first, second, bystander = new_namespace(), new_namespace(), new_namespace()

    def nodes(*arguments):
        return cli(plane, "nodes", *arguments)

    def fail_twice(ns):
        owl = start_on(ns, ["n3"], {"failurePolicy": {}})
        for _ in range(2):
            ns.kubelet.exit("owl-worker-0", 139, node="n3")
            next_pod(owl)
            # Failures are told apart by their time, which has whole seconds.
            time.sleep(1)
        owl.delete()

    def is_avoided_in(ns, run=None):
        probe = ns.submit(job("JAXJob", {"Worker": 1}, name="probe", run={"failurePolicy": {}} if run is None else run))
        pod = probe.await_pods(1)["probe-worker-0"]
        probe.delete()
        until("the probe has gone", lambda: not probe.pods())
        return ("NotIn", "n3") in affinity(pod)[1]

    fail_twice(first)
    assert (is_avoided_in(first), is_avoided_in(first, {}), is_avoided_in(bystander)) == (True, False, False)
    fail_twice(second)
    assert is_avoided_in(bystander)
    until("it is stored", lambda: "4 failures: exit 139" in nodes().stdout)
    (node,) = json.loads(nodes("n3", "--output=json").stdout)
    assert {it["namespace"] for it in node["evidence"]} == {first.name, second.name}
    assert f"{first.name}   owl" in nodes("n3").stdout
    until("the Node has an Event", lambda: "SuspectedByTrainingJobs" in node_events(plane, "n3"))

    supervising_operator.stop()
    supervising_operator.start()
    assert is_avoided_in(bystander)
    assert supervising_operator.metric("training_operator_node_suspect", node="n3", scope="cluster") == 1
    assert nodes("n3", "--clear").returncode == 0
    until("it is forgotten", lambda: not is_avoided_in(first))
    assert "no failure of the last day points at node n3" in nodes("n3").stderr
