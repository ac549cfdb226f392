"""Jobs under the real Kueue's own integrations."""

import pytest

from harness import ApiError, Job, Namespace, Operator, install, job, pod_specs, stays, until
from harness.installs import cli
from harness.jobs import SHAPES
from harness.kueue import LABEL, QUEUED_KINDS, Kueue, add_queue, create, finish, queued, waits, workload

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def kueue(from_environment, request):
    binary, manifests = from_environment("KUEUE_BINARY"), from_environment("KUEUE_MANIFESTS")
    plane = request.getfixturevalue("own_control_plane")
    install(plane)
    kueue = Kueue(plane, binary, manifests)
    kueue.start()
    create(plane.api, "ResourceFlavor", "pool", spec={"nodeLabels": {"pool": "training"}})
    create(plane.api, "WorkloadPriorityClass", "urgent", value=100)
    return kueue


@pytest.fixture(scope="module", params=[[], ["--kueue"]], ids=["plain", "beside --kueue"])
def operator(kueue, own_control_plane, request):
    """Even one that can make Workloads leaves these jobs to Kueue: `workload` fails if a job has two."""
    with Operator(own_control_plane, *request.param) as operator:
        yield operator


@pytest.fixture
def ns(kueue, operator, own_control_plane):
    """A namespace whose queue has room for one job of three pods."""
    if kueue.process.poll() is not None:
        kueue.start()
    ns = Namespace(own_control_plane)
    add_queue(ns, cpus=3)
    return ns


@pytest.mark.parametrize("kind", QUEUED_KINDS)
def test_a_job_waits_its_turn_then_runs_where_kueue_says(ns, kind):
    first = ns.start(queued(kind), pods=3)
    until("Kueue sees the pods ready", lambda: {"Admitted", "PodsReady"} <= workload(first)[1])
    second = ns.submit(queued(kind, "wren"))
    second.await_condition("Suspended")
    until("the second job is queued", lambda: workload(second)[0])
    stays("it has no pod", lambda: waits(second), 1)

    finish(first)
    for pod in second.await_pods(3).values():
        assert pod["spec"]["nodeSelector"] == {"pool": "training"}
        assert pod["metadata"]["labels"][f"{LABEL}podset"] in map(str.lower, SHAPES[kind].replicas)
    assert "Finished" in workload(first)[1]


def test_a_preempted_job_gives_way_and_is_readmitted(ns):
    low = ns.start(queued(restart="Never", run={"backoffLimit": 0}), pods=3)
    before, queued_as = low.uids(), workload(low)[0]
    high = ns.submit(queued(name="hawk", priority="urgent"))
    low.await_condition("Suspended")
    until("its pods are told to stop", lambda: len(ns.kubelet.terminating()) == 3)
    # Pods that are slow to stop, as on a dead node, do not hold the quota.
    high.await_pods(3)
    assert sum(counts.get("terminating", 0) for counts in low.status()["replicaStatuses"].values()) == 3
    for pod in before:
        ns.kubelet.exit(pod, 143)
    ns.kubelet.reap()

    ns.kubelet.run(*high.pods())
    high.await_condition("Running")
    assert waits(low)
    finish(high)

    ns.kubelet.run(*low.await_pods(3))
    low.await_condition("Running")
    assert not set(low.uids().values()) & set(before.values())
    assert workload(low)[0] == queued_as
    assert not low.status().get("restarts") and not low.status().get("failures")
    finish(low)


def test_a_whole_job_restart_keeps_its_quota(ns):
    owl = ns.start(queued(run={"failurePolicy": {"restartScope": "Job"}}), pods=3)
    assert owl.get()["spec"]["runPolicy"]["failurePolicy"]["restartScope"] == "Job"
    before, queued_as = set(owl.uids().values()), workload(owl)[0]
    rival = ns.submit(queued(name="wren"))
    until("the rival is queued", lambda: workload(rival)[0])

    ns.kubelet.exit("owl-worker-1", 1)
    until("the others are told to stop", lambda: len(ns.kubelet.terminating()) == 2)
    stays("the rival waits", lambda: waits(rival), 1)
    ns.kubelet.reap()
    until("every pod is new", lambda: len(set(owl.uids().values()) - before) == 3)
    stays("the rival waits while nothing runs", lambda: waits(rival), 1)
    ns.kubelet.run()
    owl.await_condition("Running")

    until("Kueue sees the pods ready again", lambda: "PodsReady" in workload(owl)[1])
    uid, conditions = workload(owl)
    assert uid == queued_as and "Admitted" in conditions and "Evicted" not in conditions
    assert owl.status()["attempt"] == 1


def test_a_rerun_has_nothing_of_the_old_jobs_admission(ns):
    owl = ns.start(queued(), pods=3)
    assert pod_specs(owl.get())["Worker"]["nodeSelector"] == {"pool": "training"}
    assert not cli(ns.cluster, "rerun", "owl", "--name=wren", "--detach", "--namespace", ns.name).returncode
    wren = Job(ns, "PyTorchJob", "wren")
    until("it is queued", lambda: workload(wren)[0])
    assert not pod_specs(wren.get())["Worker"].get("nodeSelector")
    finish(owl)
    wren.await_pods(3)


def test_status_and_clean_up_go_on_while_kueue_is_down(ns, kueue):
    owl = ns.start(queued(run={"cleanPodPolicy": "All", "ttlSecondsAfterFinished": 5}), pods=3)
    kueue.kill()
    with pytest.raises(ApiError, match=r"failed calling webhook .vpytorchjob\.kb\.io"):
        owl.edit({"runPolicy": {"backoffLimit": 1}})

    ns.kubelet.exit("owl-master-0", 0)
    owl.await_condition("Succeeded")
    until("the workers are told to stop", lambda: len(ns.kubelet.terminating()) == 2)
    until("the Services are gone", lambda: not ns.items("services"))
    assert owl.exists()
    ns.kubelet.reap()
    until("the job expires", lambda: not owl.exists())


def test_a_job_for_multikueue_is_left_alone(ns):
    owl = ns.submit(job("PyTorchJob", {"Master": 1}, run={"managedBy": f"{LABEL}multikueue"}))
    ns.submit(job("PyTorchJob", {"Master": 1}, name="wren")).await_pods(1)
    stays("it gets no pod, status or Event", lambda: not (owl.pods() or owl.status() or owl.events()), 1)
