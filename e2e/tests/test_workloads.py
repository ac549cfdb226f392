"""Jobs whose Workloads the operator makes, under the real Kueue with its integrations for them off."""

import json
import re

import pytest

from harness import KINDS, ROOT, Namespace, Operator, install, path, replica_specs, stays, tool, until
from harness.gangs import add_node
from harness.installs import cli, doctor, overlay
from harness.kueue import API, LABEL, Kueue, add_queue, create, finish, queued, stored_workload, waits, workload
from harness.manifests import parse

pytestmark = pytest.mark.full
HOST = "kubernetes.io/hostname"


@pytest.fixture(scope="module")
def kueue(from_environment, request, tmp_path_factory):
    binary, manifests = from_environment("KUEUE_BINARY"), from_environment("KUEUE_MANIFESTS")
    plane = request.getfixturevalue("own_control_plane")
    install(plane, overlay(tmp_path_factory.mktemp("overlay"), "kueue"))
    kueue = Kueue(plane, binary, manifests, as_shipped=True).leave_jobs_to_the_operator()
    kueue.start()
    create(plane.api, "ResourceFlavor", "pool", spec={"nodeLabels": {"pool": "training"}})
    create(plane.api, "WorkloadPriorityClass", "urgent", value=100)
    return kueue


@pytest.fixture(scope="module")
def operator(kueue, own_control_plane):
    with Operator(own_control_plane, "--leader-elect=false", "--supervisor-image=operator:1") as operator:
        yield operator


@pytest.fixture
def ns(kueue, operator, own_control_plane):
    if kueue.process.poll() is not None:
        kueue.start()
    if not operator.alive():
        operator.start()
    ns = Namespace(own_control_plane)
    yield ns
    ns.close()


def why(handle):
    return handle.status().get("blocked", {}).get("message", "")


def unlabelled(name):
    return queued(name=name) | {"metadata": {"name": name}}


def await_workload(handle, *conditions):
    until(f"the Workload of {handle.name} is {conditions}", lambda: set(conditions) <= workload(handle)[1])


def await_stopping(ns):
    until("the pods are told to stop", lambda: len(ns.kubelet.terminating()) == 3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_queues_starts_is_preempted_and_is_readmitted(ns, kind):
    add_queue(ns, cpus=3)
    low = ns.start(queued(kind, restart="Never", run={"backoffLimit": 0}), pods=3)
    await_workload(low, "Admitted", "PodsReady")
    before, queued_as = low.uids(), workload(low)[0]
    assert all(pod["spec"]["nodeSelector"] == {"pool": "training"} for pod in low.pods().values())

    high = ns.submit(queued(kind, "hawk", "urgent"))
    await_stopping(ns)
    assert "in queue team: Preempted to accommodate" in why(low)
    stays("the quota stays while the pods do", lambda: waits(high), 1)
    for pod in before:
        ns.kubelet.exit(pod, 143)
    ns.kubelet.reap()
    ns.kubelet.run(*high.await_pods(3))
    until("Kueue's reason is shown", lambda: "insufficient unused quota for cpu" in why(low))
    assert waits(low)
    finish(high)

    ns.kubelet.run(*low.await_pods(3))
    low.await_condition("Running")
    assert not set(low.uids().values()) & set(before.values()) and workload(low)[0] == queued_as
    assert not low.status().keys() & {"failures", "blocked"}
    finish(low)
    await_workload(low, "Finished")
    assert low.get()["metadata"]["generation"] == 1


def test_the_command_line_says_where_the_manuals_job_waits_and_why(ns):
    (body,) = parse(
        re.findall(r"```yaml\n(apiVersion: kubeflow.*?)```", (ROOT / "docs/integrations.md").read_text(), re.S)[0]
    )
    owl = ns.submit(body)
    until("the queue is missed", lambda: "LocalQueue team doesn't exist" in why(owl))
    add_queue(ns, cpus=3)
    until("the GPUs are missed", lambda: "nvidia.com/gpu" in why(owl))
    for command in (["status", "owl"], ["wait", "owl", "--timeout=1s"]):
        done = cli(ns.cluster, *command, "--namespace", ns.name)
        assert "in queue team" in done.stdout + done.stderr
    assert "Queued" in cli(ns.cluster, "list", "--namespace", ns.name).stdout
    assert [it["level"] for it in doctor(ns.cluster, levels=["ok"]) if it["check"] == "kueue"] == ["ok"]


def test_a_spare_counts_in_the_quota(ns):
    add_queue(ns, cpus=3)
    owl = ns.submit(queued(run={"failurePolicy": {"spares": 1}}))
    until("three replicas and a spare do not fit", lambda: "quota for cpu" in why(owl))
    assert not ns.items("pods")
    owl.delete()
    body = queued(name="wren", run={"failurePolicy": {"spares": 1}})
    replica_specs(body)["Worker"]["replicas"] -= 1
    wren = ns.start(body, pods=2)
    until("two and a spare do", lambda: ns.find("pods", "wren-spare-0"))
    await_workload(wren, "Admitted", "PodsReady")


def test_a_whole_job_restart_keeps_its_quota(ns):
    add_queue(ns, cpus=3)
    owl = ns.start(queued(run={"failurePolicy": {"restartScope": "Job"}}), pods=3)
    before, queued_as = set(owl.uids().values()), workload(owl)[0]
    rival = ns.submit(queued(name="wren"))
    ns.kubelet.exit("owl-worker-1", 1)
    until("the others are told to stop", lambda: len(ns.kubelet.terminating()) == 2)
    ns.kubelet.reap()
    until("every pod is new", lambda: len(set(owl.uids().values()) - before) == 3)
    stays("the rival waits while nothing runs", lambda: waits(rival) and "PodsReady" not in workload(owl)[1], 1)
    ns.kubelet.run()
    await_workload(owl, "Admitted", "PodsReady")
    assert (workload(owl)[0], owl.status()["attempt"]) == (queued_as, 1)

    assert "attempt 2" in cli(ns.cluster, "restart", "owl", "--namespace", ns.name).stdout
    await_stopping(ns)
    ns.kubelet.reap()
    ns.kubelet.run(*owl.await_pods(3))
    await_workload(owl, "Admitted", "PodsReady")
    assert workload(owl)[0] == queued_as and waits(rival)


def test_the_second_job_gets_the_second_flavor_and_the_third_waits_by_priority(ns):
    toleration = {"key": "spot", "operator": "Exists", "effect": "NoSchedule"}
    create(ns.api, "ResourceFlavor", "spot", spec={"nodeLabels": {"pool": "spot"}, "tolerations": [toleration]})
    ns.api.create(path("scheduling.k8s.io/v1/priorityclasses"), {"metadata": {"name": "pods-first"}, "value": 7})
    add_queue(ns, cpus=3, flavors=["pool", "spot"], preemption={})
    owl, wren = (ns.start(queued("JAXJob", name), pods=3) for name in ("owl", "wren"))
    for pod in wren.pods().values():
        assert pod["spec"]["nodeSelector"] == {"pool": "spot"} and toleration in pod["spec"]["tolerations"]
    last = ns.submit(queued("JAXJob", "last"))
    first = ns.submit(queued("JAXJob", "first", pod={"priorityClassName": "pods-first"}))
    until("both are queued", lambda: all("insufficient" in why(it) for it in (last, first)))
    assert stored_workload(first)["spec"]["priority"] == 7
    finish(owl)
    first.await_pods(3)
    assert waits(last)


def test_a_topology_request_puts_the_pods_into_one_rack(ns):
    create(ns.api, "Topology", "racks", spec={"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOST}]})
    create(ns.api, "ResourceFlavor", "racked", spec={"nodeLabels": {"racked": "yes"}, "topologyName": "racks"})
    for node, rack in (("a1", "a"), ("b1", "b"), ("b2", "b"), ("b3", "b")):
        add_node(ns.cluster, node, gpus=0, labels={"racked": "yes", "rack": rack, HOST: node})
    add_queue(ns, cpus=200, flavors=["racked"])
    body = queued("JAXJob", container={"resources": {"requests": {"cpu": "60"}}})
    replica_specs(body)["Worker"]["template"]["metadata"] = {
        "annotations": {f"{LABEL}podset-required-topology": "rack"}
    }
    owl = ns.submit(body)
    owl.await_pods(3)
    until("Kueue has placed them", lambda: not any(pod["spec"].get("schedulingGates") for pod in owl.pods().values()))
    assert [pod["spec"]["nodeSelector"][HOST] for pod in owl.pods().values()] == ["b1", "b2", "b3"]


def test_an_admission_check_holds_the_pods_back_and_adds_to_them(ns):
    create(ns.api, "AdmissionCheck", "capacity", spec={"controllerName": "example.com/capacity"})
    active = {"type": "Active", "status": "True", "reason": "Active", "message": ""}
    status = {"conditions": [active | {"lastTransitionTime": "2026-01-01T00:00:00Z"}]}
    ns.api.patch(path(f"{API}/admissionchecks", name="capacity/status"), {"status": status})
    add_queue(ns, cpus=3, admissionChecksStrategy={"admissionChecks": [{"name": "capacity"}]})
    owl = ns.submit(queued("JAXJob"))
    until("the check is named", lambda: "admission check capacity is Pending" in why(owl))
    assert not owl.pods()
    stored = stored_workload(owl)
    updates = [{"name": "worker", "nodeSelector": {"booking": "7"}}]
    checks = [stored["status"]["admissionChecks"][0] | {"state": "Ready", "podSetUpdates": updates}]
    ns.patch(f"{API}/workloads", f"{stored['metadata']['name']}/status", {"status": {"admissionChecks": checks}})
    for pod in owl.await_pods(3).values():
        assert pod["spec"]["nodeSelector"] == {"pool": "training", "booking": "7"}


def test_suspending_scaling_deactivating_and_a_deleted_workload_each_give_the_quota_back(ns):
    add_queue(ns, cpus=4)
    owl = ns.start(queued("JAXJob"), pods=3)
    workloads, name = f"{API}/workloads", stored_workload(owl)["metadata"]["name"]

    def run_again(pods):
        ns.kubelet.run(*owl.await_pods(pods))
        await_workload(owl, "Admitted", "PodsReady")

    owl.edit({"runPolicy": {"suspend": True}})
    await_stopping(ns)
    assert "Admitted" in workload(owl)[1]
    ns.kubelet.reap()
    until("the Workload has gone", lambda: not workload(owl)[0])
    owl.edit({"runPolicy": {"suspend": False}})
    run_again(3)

    ns.patch(workloads, name, {"spec": {"active": False}})
    await_stopping(ns)
    ns.kubelet.reap()
    until("the quota is back", lambda: waits(owl) and "set spec.active" in why(owl))
    ns.patch(workloads, name, {"spec": {"active": True}})
    run_again(3)

    ns.delete(workloads, name)
    await_stopping(ns)
    ns.kubelet.reap()
    run_again(3)

    owl.scale(4)
    await_stopping(ns)
    ns.kubelet.reap()
    run_again(4)
    assert stored_workload(owl)["spec"]["podSets"][0]["count"] == 4 and "failures" not in owl.status()


def test_the_operator_is_killed_at_each_step_of_an_admission_and_an_eviction(ns, operator):
    """It is killed as soon as anything that it writes has changed, until both jobs are through."""
    add_queue(ns, cpus=3)
    jobs, kills = [ns.submit(queued("JAXJob"))], 0

    def written():
        return [(it.status().get("conditions"), workload(it), sorted(it.uids().values())) for it in jobs]

    def holds_up(goal):
        nonlocal kills
        for _ in range(100):
            before = written()
            if not operator.alive():
                operator.start(wait=False)
            until("something happens", lambda: written() != before or ns.kubelet.terminating() or goal())  # noqa: B023
            operator.kill()
            kills += 1
            for it in jobs:
                live = [pod for pod in it.pods().values() if pod["status"]["phase"] != "Succeeded"]
                assert not live or ("QuotaReserved" in workload(it)[1] and "Finished" not in workload(it)[1])
            ns.kubelet.reap()
            ns.kubelet.run()
            if goal():
                return
        raise AssertionError(written())

    def runs(it):
        return lambda: "PodsReady" in workload(it)[1] and len(it.pods()) == 3

    holds_up(runs(jobs[0]))
    operator.start()
    jobs.append(ns.submit(queued("JAXJob", "hawk", "urgent")))
    holds_up(runs(jobs[1]))
    for it in reversed(jobs):
        holds_up(runs(it))
        for pod in it.pods():
            ns.kubelet.exit(pod, 0)
        holds_up(lambda: "Finished" in workload(it)[1])  # noqa: B023
    print(kills, "kills")
    assert all("Succeeded" in it.conditions() and "failures" not in it.status() for it in jobs)
    queue = path(f"{API}/clusterqueues", name=ns.name)
    until("no quota is held", lambda: ns.api.get(queue)["status"]["reservingWorkloads"] == 0)


def test_while_kueue_is_down_jobs_end_and_wait_and_then_all_catches_up(ns, kueue):
    add_queue(ns, cpus=3)
    owl = ns.start(queued(), pods=3)
    await_workload(owl, "PodsReady")
    wren = ns.submit(queued(name="wren"))
    until("the second job is queued", lambda: "insufficient" in why(wren))
    kueue.kill()
    finish(owl)
    stays("nothing starts", lambda: not wren.pods(), 3)
    kueue.start()
    wren.await_pods(3, 90)
    assert "Finished" in workload(owl)[1]


def test_pods_that_are_not_ready_in_time_go_back_into_the_queue(ns, kueue):
    add_queue(ns, cpus=3)
    kueue.kill()
    kueue.settings = {"waitForPodsReady": {"timeout": "6s", "requeuingStrategy": {"backoffBaseSeconds": 2}}}
    kueue.start()
    kueue.settings = {}
    owl = ns.submit(queued())
    first = set(owl.await_pods(3) and owl.uids().values())
    ns.kubelet.run("owl-master-0")
    until("the job is evicted", lambda: "PodsReady timeout" in why(owl))
    until("it has new pods", lambda: not ns.kubelet.reap() and len(set(owl.uids().values()) - first) == 3)
    ns.kubelet.run()
    await_workload(owl, "Admitted", "PodsReady")
    stays("it now stays", lambda: "Evicted" not in workload(owl)[1], 8)
    assert "failures" not in owl.status()
    kueue.kill()


def test_a_default_queue_takes_a_job_as_a_whole(ns):
    add_queue(ns, cpus=4)
    create(ns.api, "LocalQueue", "default", ns.name, spec={"clusterQueue": ns.name})
    owl = ns.start(unlabelled("owl"), pods=3)
    wren = ns.submit(unlabelled("wren"))
    until("the second job is queued", lambda: "insufficient" in why(wren))
    assert waits(wren) and not any(pod["spec"].get("schedulingGates") for pod in owl.pods().values())
    assert len(ns.items(f"{API}/workloads")) == 2
    finish(owl)
    wren.await_pods(3)


def test_a_running_job_gets_its_label_back(ns):
    add_queue(ns, cpus=3)
    owl = ns.start(queued(), pods=3)
    before = owl.uids()
    ns.api.patch(owl.path, {"metadata": {"labels": {f"{LABEL}queue-name": None}}})
    until("the label is back", lambda: owl.get()["metadata"].get("labels") == {f"{LABEL}queue-name": "team"})
    assert owl.uids() == before and "Admitted" in workload(owl)[1]


def test_a_job_starts_when_its_gate_is_lifted(ns):
    add_queue(ns, cpus=3)
    body, gate = queued(), f"{LABEL}admission-gated-by"
    body["metadata"]["annotations"] = {gate: "example.com/budget"}
    owl = ns.submit(body)
    until("it has a Workload", lambda: workload(owl)[0])
    stays("it waits", lambda: waits(owl))
    ns.api.patch(owl.path, {"metadata": {"annotations": {gate: None}}})
    owl.await_pods(3)


def test_a_limit_ranges_defaults_are_not_charged_for_our_init_containers(ns):
    limits = [{"type": "Container", "default": {"cpu": "64"}, "defaultRequest": {"cpu": "64"}}]
    ns.create("limitranges", {"metadata": {"name": "large"}, "spec": {"limits": limits}})
    add_queue(ns, cpus=3)
    ns.submit(queued()).await_pods(3)


def test_where_kueue_manages_all_jobs_none_runs_without_a_queue_and_doctor_finds_a_mismatch(ns, kueue, operator):
    def findings():
        return [it["message"] for it in doctor(ns.cluster) if it["check"] == "kueue"]

    add_queue(ns, cpus=3)
    flag = "--kueue-manage-jobs-without-queue-name"
    deployment = path("deployments", "kubeflow", "training-operator")
    kueue.kill()
    kueue.settings = {"manageJobsWithoutQueueName": True}
    kueue.start()
    kueue.settings = {}
    (finding,) = findings()
    assert "runs outside all quota" in finding and flag in finding

    operator.stop()
    ns.api.patch(deployment, [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag}])
    with Operator(ns.cluster, "--leader-elect=false"):
        assert not findings()
        owl = ns.submit(unlabelled("owl"))
        until("it is told what it lacks", lambda: f"{LABEL}queue-name" in why(owl))
        assert not owl.pods()
        ns.api.patch(owl.path, {"metadata": {"labels": {f"{LABEL}queue-name": "team"}}})
        assert not any(pod["spec"].get("schedulingGates") for pod in owl.await_pods(3).values())
    kueue.kill()


def test_without_the_flag_a_labelled_job_waits_and_doctor_names_the_cure(ns, operator):
    operator.stop()
    deployment = path("deployments", "kubeflow", "training-operator")
    arguments = "/spec/template/spec/containers/0/args"
    ns.api.patch(deployment, [{"op": "replace", "path": arguments, "value": []}])
    with Operator(ns.cluster) as plain:
        until("its webhook answers", lambda: "--kueue" in warnings_for(ns, queued()), 60)
        owl = ns.submit(queued())
        until("it is held", lambda: owl.status().get("blocked", {}).get("reason") == "NotQueued")
        assert not owl.pods() and "--kueue" in why(owl)
        (finding,) = (it for it in doctor(ns.cluster) if it["check"] == "kueue")
        assert "PyTorchJob" in finding["message"] and "--kueue" in finding["message"] and plain.alive()
        ns.api.patch(owl.path, {"metadata": {"labels": {f"{LABEL}queue-name": None}}})
        owl.await_pods(3)


def warnings_for(ns, body):
    command = ["create", "--dry-run=server", "--filename=-", "--namespace", ns.name]
    return ns.cluster.run(tool("kubectl"), *command, stdin=json.dumps(body), check=False).stderr
