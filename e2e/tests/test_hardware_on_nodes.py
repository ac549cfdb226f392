"""A node dies or reports a fault under real training, in a cluster of three that the job and its spare fill."""

import json
import time

import pytest

from harness import OPERATOR_IMAGE, Cluster, Namespace, OperatorPod, hardware, job, job_sets, paced, stays, until
from harness.frameworks import PYTORCH, manuals_example, with_code
from harness.installs import cli
from harness.jobs import pod_specs
from harness.ledger import Ledger

pytestmark = [pytest.mark.full, pytest.mark.nodes]


@pytest.fixture(scope="module")
def three_nodes(tmp_path_factory):
    with Cluster(nodes=3) as cluster:
        cluster.apply([job_sets.stand_in_crd()])
        deployment = OperatorPod(cluster, overlay=job_sets.overlay(tmp_path_factory.mktemp("overlay")))
        deployment.pod_spec["nodeSelector"] = {"kubernetes.io/hostname": "node1"}
        deployment.deploy(f"--agent-image={OPERATOR_IMAGE}")
        yield cluster


@pytest.fixture
def ns(three_nodes):
    hardware.forget_nodes(three_nodes)
    namespace = Namespace(three_nodes)
    yield namespace
    namespace.close()
    until("the nodes are free", lambda: not namespace.items("pods"), 120)


def train(ns, folder, spares, **env):
    """Under the run policy of the manual's page on nodes."""
    run = manuals_example("nodes.md")["defaultRunPolicy"]
    run["failurePolicy"]["spares"] = spares
    run["supervisor"] = {"fenceFolders": [str(folder)], "snapshots": {"path": str(folder), "everySeconds": 5}}
    body = paced.paced_job(["torchrun", "plain.py"], run, {"DRILL": folder, "STEPS": 100_000, **env})
    body = PYTORCH.provide(ns.cluster, paced.share(with_code(ns, body, **paced.files()), folder))
    owl, ledger = ns.submit(hardware.fill_nodes(body)), Ledger(folder)
    ledger.await_step(30)
    until("the spares are ready", lambda: owl.status().get("readySpares", 0) == spares, 60)
    return owl, ledger


def nodes_of(pods):
    return {name: pod["spec"].get("nodeName") for name, pod in pods.items()}


def victim(owl):
    """A pod and its node, which is not the operator's."""
    return next((pod, node) for pod, node in nodes_of(owl.pods()).items() if node != "node1")


def add_other_pod(ns, avoiding, is_placed=False):
    """Somebody else's, which needs a node to itself too."""
    (pod,) = pod_specs(hardware.fill_nodes(job("JAXJob", {"Worker": 1}))).values()
    pod["containers"][0]["command"], pod["terminationGracePeriodSeconds"] = ["sleep", "9999"], 1
    term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [avoiding]}]}
    pod["affinity"] = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    ns.create("pods", {"metadata": {"name": "other"}, "spec": pod})
    until("the scheduler has seen it", lambda: ns.get("pods", "other")["status"].get("conditions"))
    assert bool(ns.get("pods", "other")["spec"].get("nodeName")) == is_placed


def test_with_a_spare_a_job_trains_on_when_a_node_falls_silent(ns, tmp_path):
    owl, ledger = train(ns, tmp_path, spares=1)
    (pod, node), (spare_node,) = victim(owl), nodes_of(hardware.spares(ns)).values()
    # It has waited longer than the replacement, so the scheduler would give it the spare's node.
    add_other_pod(ns, avoiding=node)
    with ns.cluster.cut(node):
        before = ledger.entries("step")[-1]["process"]

        def has_started():
            replacement = owl.pods().get(pod, {"spec": {}})
            return replacement["spec"].get("nodeName") == spare_node and replacement["status"]["phase"] == "Running"

        until("the replacement runs", has_started, 90)
        until("it trains again", lambda: ledger.entries("step")[-1]["process"] != before, 120)
        (failure,) = owl.status()["failures"]
        assert (failure["reason"], failure["node"], owl.status()["restarts"]) == ("NodeLost", node, 0)
        assert "supervisor has been heard for 15 s" in failure["message"]
        assert not ns.get("pods", "other")["spec"].get("nodeName")
        until("the cost is known", lambda: any(it["lostSeconds"] > 15 for it in suspects(ns)), 60)
    # The old program has given way to the fence.
    times = [it["time"] for it in ledger.entries("step") if it["process"] == before]
    assert max(times) < min(it["time"] for it in ledger.entries("step") if it["process"] != before)


def suspects(ns):
    return json.loads(cli(ns.cluster, "nodes", "--output=json").stdout)


def test_without_a_spare_it_waits(ns, tmp_path):
    owl, _ = train(ns, tmp_path, spares=0)
    pod, node = victim(owl)
    add_other_pod(ns, avoiding=node, is_placed=True)
    with ns.cluster.cut(node):
        until("it waits for room", lambda: owl.status().get("blocked", {}).get("reason") == "Unschedulable", 60)
        stays("the dead node is not taken for room", lambda: not nodes_of(owl.pods()).get(pod), 10)


def test_a_job_saves_and_moves_to_its_spare_when_its_node_reports_a_fault(ns, tmp_path):
    owl, ledger = train(ns, tmp_path, spares=1)
    (pod, node), (spare_node,) = victim(owl), nodes_of(hardware.spares(ns)).values()
    with hardware.reporting(ns.cluster, node):
        until("it has moved", lambda: nodes_of(owl.pods()).get(pod) == spare_node, 90)
        ledger.await_step(ledger.step() + 10)
        assert (ledger.repeats()[0], owl.status()["restarts"], owl.status()["readySpares"]) == (0, 0, 0)
        assert [it["reason"] for it in owl.status()["failures"]] == ["NodeUnhealthy"]
    until("a new spare holds the repaired node", lambda: list(nodes_of(hardware.spares(ns)).values()) == [node], 60)
    owl.edit({"runPolicy": {"suspend": True}})
    until("nothing is left", lambda: not ns.items("pods"), 60)


def test_no_outage_of_the_operator_or_the_control_plane_gives_a_pod_up(ns, tmp_path):
    owl, ledger = train(ns, tmp_path, spares=0)
    before, cluster = owl.uids(), ns.cluster
    with cluster.kubelets_frozen():
        stays("the Leases alone prove nothing", lambda: "failures" not in owl.status(), 20)
    with cluster.cut("node2", "node3"):
        stays("the control plane hears too few", lambda: "failures" not in owl.status(), 30)
    cluster.stop_api_server()
    time.sleep(25)
    cluster.start_api_server()
    cluster.await_program("kube-apiserver", lambda: owl.uids() and owl.status())

    def is_untouched():
        assert (owl.status().get("failures"), owl.uids()) == (None, before)
        return True

    stays("all come back", is_untouched, 40)
    ledger.await_step(ledger.step() + 5)


def test_a_job_set_moves_to_its_spare(ns):
    policy = {"failurePolicy": {"leaveUnhealthyNodes": True, "spares": 1}}
    body = job_sets.job_set(run=policy)
    for pod in job_sets.role_pods(body).values():
        pod["terminationGracePeriodSeconds"] = 1
        pod["containers"][0]["ports"] = [{"containerPort": 7777, "hostPort": 7777}]
    owl = job_sets.JobSet.create(ns, body)
    until("the spare is ready", lambda: owl.record().get("readySpares") == 1, 90)
    (_, node), (spare_node,) = victim(owl), nodes_of(hardware.spares(ns)).values()
    others = set(nodes_of(owl.pods()).values()) - {node}
    with hardware.reporting(ns.cluster, node):
        until("it has moved", lambda: set(nodes_of(owl.pods()).values()) == others | {spare_node}, 90)
    assert [it["reason"] for it in owl.record()["failures"]] == ["NodeUnhealthy"]
    ns.api.delete(ns.path(job_sets.JOB_SETS))
