"""PodGroups for Volcano and scheduler-plugins, and whole gangs under the real schedulers."""

import os
import re
from pathlib import Path

import pytest

from harness import BUSYBOX, Namespace, Operator, install, job, path, pod_specs, stays, until
from harness.gangs import GPU, SCHEDULER_PLUGINS, VOLCANO, add_node
from harness.jobs import SHAPES
from harness.manifests import parse

ONE_GPU = {"resources": {"requests": {"cpu": "500m"}, "limits": {GPU: "1"}}}


@pytest.fixture(scope="module")
def plane(own_control_plane):
    install(own_control_plane)
    return own_control_plane


@pytest.fixture(scope="module", params=[VOLCANO, SCHEDULER_PLUGINS], ids=lambda gang: gang.prefix.lower())
def gang(request, plane):
    """A scheduler's CRDs: the real ones if the environment gives them."""
    folder = os.environ.get(f"{request.param.prefix}_CRDS")
    real = [crd for file in Path(folder).glob("*.yaml") for crd in parse(file.read_text())] if folder else []
    plane.apply(real or [request.param.schemaless_crd()])
    return request.param


@pytest.fixture(scope="module")
def operator(plane, gang):
    operator = Operator(plane, f"--gang-scheduler-name={gang.name}", "--leader-elect=false", "--webhook=off").start()
    yield operator
    operator.kill()


@pytest.fixture
def ns(plane, operator):
    ns = Namespace(plane)
    yield ns
    ns.close()


@pytest.fixture
def scheduler(plane, gang, from_environment):
    from_environment(f"{gang.prefix}_CRDS")
    process = gang.start(plane, from_environment(f"{gang.prefix}_BINARY"))
    yield
    process.kill()
    process.wait()
    plane.api.delete(path("nodes"))


def pod_group(ns, gang):
    return until("the job has its PodGroup", lambda: ns.find(gang.pod_groups, "owl"))


def admit(ns, gang):
    """What Volcano does when there is room. scheduler-plugins holds no pod back."""
    pod_group(ns, gang)
    if gang is VOLCANO:
        ns.patch(gang.pod_groups, "owl", {"status": {"phase": "Inqueue"}})


def pod_group_writes(plane):
    """Requests that wrote nothing leave no mark on the object, so the API server's count is the witness."""
    samples = re.findall(r"^apiserver_request_total\{(.*)\} (\S+)$", plane.api.text("GET", "/metrics"), re.MULTILINE)
    pattern = r'resource="podgroups".*verb="(POST|PUT|PATCH|APPLY|DELETE)"'
    return sum(float(count) for labels, count in samples if re.search(pattern, labels))


def nodes_of(handle):
    return [node for pod in handle.pods().values() if (node := pod["spec"].get("nodeName"))]


@pytest.mark.full
@pytest.mark.parametrize("kind", ["PyTorchJob", "MPIJob"])
def test_a_gang_that_does_not_fit_starts_no_pod_then_starts_whole(plane, ns, gang, scheduler, kind):
    add_node(plane, "first", gpus=2)
    owl = ns.submit(job(kind, SHAPES[kind].replicas, container=ONE_GPU))
    blocked = until("the job says why it waits", lambda: owl.status().get("blocked"), 60)
    stays("no pod takes a GPU", lambda: not nodes_of(owl), 3)
    if gang is VOLCANO:
        assert pod_group(ns, gang)["status"]["phase"] == "Pending"
        assert (blocked["reason"], owl.pods()) == ("WaitingForPodGroup", {})
    else:
        assert (blocked["reason"], len(owl.pods())) == ("Unschedulable", 3)

    add_node(plane, "second", gpus=1)
    until("every pod has a node", lambda: len(nodes_of(owl)) == 3, 90)
    assert sorted(nodes_of(owl)) == ["first", "first", "second"]
    ns.kubelet.run()
    owl.await_condition("Running")
    until("the job is no longer blocked", lambda: "blocked" not in owl.status())

    ns.kubelet.exit(SHAPES[kind].leader, 0)
    owl.await_condition("Succeeded")
    until("the PodGroup is gone", lambda: not ns.find(gang.pod_groups, "owl"))


@pytest.mark.full
def test_a_gang_that_fills_the_cluster_gets_its_unstarted_pod_replaced(plane, ns, gang, scheduler):
    """Volcano queues a group again when it loses a member, and counts the other members against it."""
    add_node(plane, "only", gpus=3)
    owl = ns.submit(job("JAXJob", {"Worker": 3}, container=ONE_GPU))
    until("every pod has a node", lambda: len(nodes_of(owl)) == 3, 90)
    before = owl.uids()
    ns.delete("pods", "owl-worker-2")
    if gang is VOLCANO:
        until("Volcano queues it again", lambda: pod_group(ns, gang)["status"]["phase"] != "Running")
    stays("its kubelet takes a moment", ns.kubelet.terminating, 2)
    ns.kubelet.reap()
    until("every pod has a node again", lambda: len(nodes_of(owl)) == 3, 30)
    assert [name for name, uid in owl.uids().items() if uid != before[name]] == ["owl-worker-2"]
    until("the group asks for all", lambda: pod_group(ns, gang)["spec"]["minResources"][GPU] == "3")


def test_a_pod_group_is_written_only_when_it_differs(plane, ns, gang, operator):
    # The API server stores these quantities as they are; a scheduler writes them back in Go's spelling.
    container = {"resources": {"requests": {"cpu": "0.5", "memory": "1024Mi"}}}
    owl = ns.submit(job("PyTorchJob", {"Master": 1, "Worker": 2}, container=container))
    admit(ns, gang)
    owl.await_pods(3)
    theirs = {"minTaskMember": {"worker": 1}, "queue": "research"} if gang is VOLCANO else {}
    respelt = {"minResources": {"cpu": "1500m", "memory": "3Gi"}}
    writes = pod_group_writes(plane)
    ns.patch(gang.pod_groups, "owl", {"metadata": {"labels": {"team": "a"}}, "spec": theirs | respelt})

    ns.kubelet.run()
    owl.await_condition("Running")
    operator.kill()
    operator.start()
    owl.edit({"runPolicy": {"backoffLimit": 3}})
    until("the operator has seen the edit", lambda: owl.status()["observedGeneration"] == 2)
    stays("the test's patch is the only write", lambda: pod_group_writes(plane) == writes + 1, 1)

    owl.scale(3)
    until("the gang grows with the job", lambda: pod_group(ns, gang)["spec"]["minMember"] == 4)
    grown = pod_group(ns, gang)
    assert grown["spec"]["minResources"] == {"cpu": "2", "memory": "4Gi"}
    assert grown["spec"].items() >= theirs.items() and grown["metadata"]["labels"] == {"team": "a"}
    owl.await_pods(4)
    assert pod_group_writes(plane) == writes + 2


def test_a_gang_asks_for_what_its_pods_take(ns, gang):
    def extra(name, cpu, **fields):
        return {"name": name, "image": BUSYBOX, "resources": {"requests": {"cpu": cpu}}, **fields}

    # The sidecar runs beside the download, which asks for more than the training does.
    pod = {"initContainers": [extra("proxy", "100m", restartPolicy="Always"), extra("download", "2")]}
    owl = ns.submit(job("JAXJob", {"Worker": 3}, container=ONE_GPU, pod=pod))
    spec = pod_group(ns, gang)["spec"]
    assert (spec["minMember"], spec["minResources"]) == (3, {"cpu": "6300m", GPU: "3"})

    admit(ns, gang)
    for pod in owl.await_pods(3).values():
        assert pod["spec"]["schedulerName"] == gang.name
        if gang is VOLCANO:
            assert pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] == "owl"
        else:
            assert pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] == "owl"


def test_a_suspended_job_holds_no_pod_group(ns, gang):
    owl = ns.submit(job("TFJob", {"Worker": 2}, run={"schedulingPolicy": {"minAvailable": 1}}))
    assert pod_group(ns, gang)["spec"]["minMember"] == 1
    owl.edit({"runPolicy": {"suspend": True}})
    until("the PodGroup is gone", lambda: not ns.find(gang.pod_groups, "owl"))
    owl.edit({"runPolicy": {"suspend": False}})
    admit(ns, gang)
    owl.await_pods(2)


def test_volcano_alone_gets_the_topology_and_the_leaders_place_in_a_partial_gang(ns, gang):
    policy = {"minAvailable": 2, "networkTopology": {"highestTierAllowed": 1}}
    ns.submit(job("PyTorchJob", {"Master": 1, "Worker": 2}, run={"schedulingPolicy": policy}))
    spec = pod_group(ns, gang)["spec"]
    wanted = ({"master": 1}, {"mode": "hard", "highestTierAllowed": 1}) if gang is VOLCANO else (None, None)
    assert (spec.get("minTaskMember"), spec.get("networkTopology")) == wanted


@pytest.mark.full
def test_a_partial_gang_does_not_start_without_its_leader(plane, ns, gang, scheduler):
    add_node(plane, "workers", gpus=2)
    body = job(
        "PyTorchJob", {"Master": 1, "Worker": 2}, container=ONE_GPU, run={"schedulingPolicy": {"minAvailable": 2}}
    )
    pod_specs(body)["Master"]["nodeSelector"] = {"for": "leaders"}
    owl = ns.submit(body)
    owl.await_pods(3, 60)
    if gang is VOLCANO:
        stays("no Worker takes a GPU", lambda: not nodes_of(owl), 3)
    add_node(plane, "leaders", gpus=1, labels={"for": "leaders"})
    until("every pod has a node", lambda: len(nodes_of(owl)) == 3, 90)
