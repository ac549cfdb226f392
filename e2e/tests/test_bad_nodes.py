"""Jobs leave a node that fails them or is cut off. On real nodes."""

import pytest

from harness import job, path, pod_specs, stays, until
from harness.faults import await_steps, faulty_job
from harness.frameworks import PYTORCH
from harness.mixed_faults import seconds_lost, step_times

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("operator_pod")]
CRASH = "exit 139"


def submit(ns, script, **policy):
    """Two pods, each of which the scheduler puts on the emptier node."""
    node = {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    container = {"command": ["sh", "-c", script], "env": [node], "resources": {"requests": {"cpu": "400m"}}}
    run = {"failurePolicy": {"restartScope": "Job", **policy}}
    body = job("JAXJob", {"Worker": 2}, run=run, container=container, pod={"terminationGracePeriodSeconds": 1})
    for pod in pod_specs(PYTORCH.provide(ns.cluster, body)).values():
        del pod["topologySpreadConstraints"]
    return ns.submit(body)


@pytest.mark.parametrize(
    "policy", [{}, {"avoidNodes": "Require"}, {"restartStrategy": "InPlace"}], ids=["prefer", "require", "in-place"]
)
def test_a_job_whose_ranks_always_fail_on_one_node_finishes_on_the_others(node_ns, policy):
    owl = submit(node_ns, f'sleep 3; test "$NODE" != node2 || {CRASH}; sleep 8', **policy)
    until("the node is avoided", lambda: [it["name"] for it in owl.status().get("avoidedNodes", [])] == ["node2"], 90)
    owl.await_condition("Succeeded", 120)
    assert [failure["node"] for failure in owl.status()["failures"]] == ["node2", "node2"]
    assert {pod["spec"]["nodeName"] for pod in owl.pods().values()} == {"node1"}


def test_a_crash_that_follows_its_rank_blames_no_node_for_long(node_ns):
    owl = submit(node_ns, f'sleep 3; test "$PROCESS_ID" != 1 || {CRASH}; sleep 600', restartStrategy="InPlace")
    until("a node is avoided", lambda: owl.status().get("avoidedNodes"), 90)
    until("the error has followed its rank", lambda: len(owl.status()["failures"]) == 3, 90)
    assert len({failure["node"] for failure in owl.status()["failures"]}) == 2
    until("the job fails", lambda: "avoidedNodes" in owl.status() or "Failed" in owl.conditions(), 200)
    assert "avoidedNodes" not in owl.status()


def test_an_error_of_the_program_blames_no_node_and_keeps_the_pods(node_ns):
    script = "case $PROCESS_ID$TRAINING_ATTEMPT in 10) sleep 3; exit 137;; 11) sleep 3; exit 1;; esac; sleep 600"
    owl = submit(node_ns, f"echo started; {script}", restartStrategy="InPlace")
    before = owl.await_pods(2) and owl.uids()
    until("the third attempt runs", lambda: owl.status().get("attempt") == 2 and "Running" in owl.conditions(), 90)
    assert owl.uids() == before and "avoidedNodes" not in owl.status()


def test_an_outage_that_silences_every_kubelet_kills_no_training(cluster, node_ns):
    owl = submit(node_ns, "sleep 600", nodeLostAfterSeconds=1, forceDeleteAfterSeconds=1)
    until("its pods run", lambda: [it["status"]["phase"] for it in owl.pods().values()] == ["Running"] * 2, 60)
    before = owl.uids()

    def is_untouched():
        return owl.uids() == before and not node_ns.kubelet.terminating() and "failures" not in owl.status()

    with cluster.kubelets_frozen():
        until("the silence is seen", lambda: owl.status().get("blocked", {}).get("reason") == "NodeSilent", 90)
        until("no node is ready", lambda: not any(map(cluster.is_ready, cluster.nodes)), 60)
        # Kubernetes leaves this taint on a node that it taints just as the last one falls silent.
        taints = [{"key": "node.kubernetes.io/unreachable", "effect": it} for it in ("NoSchedule", "NoExecute")]
        cluster.api.patch(path("nodes", name="node1"), {"spec": {"taints": taints}})
        stays("the job is left alone", is_untouched, 25)
    stays("the job is left alone afterwards", is_untouched, 12)


@pytest.mark.parametrize("strategy", ["InPlace", "Recreate"])
def test_a_node_that_is_cut_off_stalls_training_for_under_90_seconds(cluster, node_ns, strategy):
    body = faulty_job(node_ns, steps=1_000_000)
    policy = body["spec"]["runPolicy"]
    policy["failurePolicy"].update(nodeLostAfterSeconds=20, restartStrategy=strategy, restartScope="Job")
    policy["supervisor"] = {"stall": {"progressPattern": r"step +\d+"}} if strategy == "InPlace" else None
    for pod in pod_specs(body).values():
        del pod["tolerations"]
    owl = node_ns.submit(body)
    await_steps(owl, 60)
    with step_times(owl) as times, cluster.cut("node2"):
        until("training goes on", lambda: seconds_lost(times), 150)
        until("that is seen", lambda: owl.status()["timeSpent"]["activity"] == "Training")
        status, lost = owl.status(), seconds_lost(times)
    print(lost, status["timeSpent"])
    (failure,) = status["failures"]
    assert (failure["reason"], failure["node"], status["restarts"]) == ("NodeLost", "node2", 0)
    assert [node["name"] for node in status["avoidedNodes"]] == ["node2"] and lost < 90
    reported = status["timeSpent"]["recoveringSeconds"]
    assert reported <= lost if status["timeSpent"].get("lowerBound") else reported == pytest.approx(lost, rel=0.15)


def test_a_pod_that_is_placed_on_a_node_that_has_just_died_starts_on_another(cluster, node_ns):
    """The scheduler takes such a node for ready for most of a minute, and nothing ever marks the pod."""
    on_node2 = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node2"]}]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on_node2}]}

    def start(name, run):
        pod = {"affinity": {"nodeAffinity": preferred}}
        body = job("JAXJob", {"Worker": 1}, name=name, run=run, container={"command": ["true"]}, pod=pod)
        started = node_ns.submit(body)
        until("it is placed", lambda: [it["spec"].get("nodeName") for it in started.pods().values()] == ["node2"])
        return started

    with cluster.cut("node2"):
        owl = start("owl", {"failurePolicy": {"nodeLostAfterSeconds": 10, "forceDeleteAfterSeconds": 1}})
        patient = start("patient", {})
        owl.await_condition("Succeeded", 100)
        assert patient.status()["blocked"]["reason"] == "NodeSilent"
    assert owl.pods()["owl-worker-0"]["spec"]["nodeName"] == "node1"
    assert "failures" not in owl.status() and "NodeLost" in [event["reason"] for event in owl.events()]
    patient.await_condition("Succeeded", 90)
