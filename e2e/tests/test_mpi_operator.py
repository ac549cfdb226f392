"""The same jobs under the real MPI Operator and under this one. They may differ only as docs/mpi.md says."""

import json
import re

import pytest

from harness import ControlPlane, Namespace, Operator, install, stays, until
from harness.installs import cli, overlay
from harness.jobs import LABEL, pod_specs, replica_specs, variables
from harness.manifests import parse
from harness.mpi_over_ssh import COMPONENT, MpiOperator, PlaneWithBatchJobs, small_job

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def source(from_environment):
    return from_environment("MPI_OPERATOR_SOURCE")


@pytest.fixture(scope="module")
def planes(from_environment, source, tmp_path_factory):
    binary = from_environment("MPI_OPERATOR_BINARY")
    with PlaneWithBatchJobs() as theirs, ControlPlane() as ours:
        MpiOperator(theirs, binary, source).start()
        install(ours, overlay(tmp_path_factory.mktemp("overlay"), COMPONENT))
        with Operator(ours):
            yield theirs, ours


@pytest.fixture
def namespaces(planes):
    theirs = Namespace(planes[0])
    return theirs, Namespace(planes[1], theirs.name)


def varied(body, launcher=None, worker=None, *, pod=None, main=None, metadata=None):
    """Adds to the two replica types, and to every pod, main container and template."""
    for name, spec in replica_specs(body).items():
        spec.update((launcher if name == "Launcher" else worker) or {})
        spec["template"]["spec"]["containers"][0].update(main or {})
        spec["template"]["spec"].update(pod or {})
        spec["template"]["metadata"] = metadata or {}
    return body


def with_helper(body):
    for pod in pod_specs(body).values():
        pod["containers"].append({"name": "helper", "image": "helper:1"})
        pod["initContainers"] = [{"name": "fetch", "image": "helper:1"}]
    return body


GPUS = {"resources": {"limits": {"nvidia.com/gpu": 2, "cpu": "1500m"}}}
VOLUME = {"volumes": [{"name": "data", "emptyDir": {}}], "dnsConfig": {"searches": ["example.com"]}}
JOBS = {
    "plain": small_job(),
    "no workers": small_job(0),
    "twelve workers": small_job(12, slotsPerWorker=8),
    "Intel": small_job(mpiImplementation="Intel", slotsPerWorker=4),
    "MPICH": small_job(mpiImplementation="MPICH", slotsPerWorker=2),
    "launcher as worker": varied(small_job(runLauncherAsWorker=True), main=GPUS),
    "launcher alone": small_job(0, mpiImplementation="MPICH", runLauncherAsWorker=True),
    "ready workers first": small_job(launcherCreationPolicy="WaitForWorkersReady"),
    "not root": varied(small_job(sshAuthMountPath="/home/a/.ssh"), main={"securityContext": {"runAsUser": 7}}),
    "host network": varied(small_job(), pod={"hostNetwork": True}),
    "restart policies": varied(small_job(), {"restartPolicy": "Never"}, {"restartPolicy": "OnFailure"}),
    "arguments and variables": varied(small_job(), main={"args": ["-De"], "env": [{"name": "A", "value": "b"}]}),
    "volumes": varied(small_job(), pod=VOLUME, main={"volumeMounts": [{"name": "data", "mountPath": "/data"}]}),
    "marks": varied(
        small_job(run={"cleanPodPolicy": "All"}), metadata={"labels": {"a": "b"}, "annotations": {"c": "d"}}
    ),
    "helpers": with_helper(small_job(run={"cleanPodPolicy": "Running"})),
}


def essence(pod):
    """A pod without the differences that the manual lists."""
    pod = json.loads(re.sub(r'(-ssh)-[0-9a-f]{8}"|(kube-api-access)-\w+"', r'\1\2"', json.dumps(pod)))
    metadata, spec = pod["metadata"], pod["spec"]
    labels = {key: value for key, value in metadata["labels"].items() if not key.endswith("controller-uid")}
    ours = (LABEL, "karpenter.sh/")
    annotations = {key: value for key, value in metadata.get("annotations", {}).items() if not key.startswith(ours)}
    main = spec["containers"][0]
    added = ("PRTE_", "OMPI_MCA_if_base_do_not_resolve")
    main["env"] = {name: value for name, value in variables(main).items() if not name.startswith(added)}
    del main["terminationMessagePolicy"]
    if labels[f"{LABEL}job-role"] == "launcher":
        spec["initContainers"] = [it for it in spec.get("initContainers", []) if it["name"] != "wait-for-workers"]
        own = f"{spec['subdomain']}.{metadata['namespace']}.svc.cluster.local"
        spec["dnsConfig"] = [it for it in spec.get("dnsConfig", {}).get("searches", []) if it != own]
    return spec["hostname"], {"labels": labels, "annotations": annotations, "spec": spec}


def pod_named(job, hostname):
    def find():
        live = [pod for pod in job.pods().values() if pod["status"]["phase"] in ("Pending", "Running")]
        return next((pod["metadata"]["name"] for pod in live if pod["spec"]["hostname"] == hostname), None)

    return until(f"{hostname} exists", find, 60)


def start(ns, body):
    job = ns.submit(body)
    workers = replica_specs(body).get("Worker", {}).get("replicas", 0)
    for host in [*(f"worker-{index}" for index in range(workers)), "launcher"]:
        ns.kubelet.run(pod_named(job, f"{job.name}-{host}"))
    job.await_condition("Running")
    return job


def made(job):
    ns = job.namespace
    service = ns.get("services", job.name)["spec"]
    (secret,) = ns.items("secrets").values()
    return {
        "spec": {key: value for key, value in job.get()["spec"].items() if key != "runPolicy"},
        "pods": dict(map(essence, job.pods().values())),
        "files": {name: sorted(it.splitlines()) if name != "hostfile" else it for name, it in config(job).items()},
        "service": (service["clusterIP"], service["selector"]),
        "secret": (secret["type"], sorted(secret["data"])),
    }


def config(job):
    return job.namespace.get("configmaps", f"{job.name}-config")["data"]


def state(job):
    status = job.status()
    return {
        "conditions": {name: it["reason"].split("/")[0] for name, it in job.conditions().items()},
        "times": sorted(status.keys() & {"startTime", "completionTime"}),
        "launcher": {key: status["replicaStatuses"]["Launcher"].get(key, 0) > 0 for key in ("succeeded", "failed")},
    }


def agree(jobs, view):
    """Each operator takes its own time."""
    try:
        until("both agree", lambda: view(jobs[0]) == view(jobs[1]), 10)
    except AssertionError:
        assert view(jobs[1]) == view(jobs[0])


def succeed(jobs):
    for job in jobs:
        job.namespace.kubelet.exit(pod_named(job, f"{job.name}-launcher"), 0)
        job.await_condition("Succeeded")
    agree(jobs, state)


@pytest.mark.parametrize("name", JOBS)
def test_both_make_the_same_objects_and_conditions(namespaces, name):
    jobs = [start(ns, JOBS[name]) for ns in namespaces]
    agree(jobs, made)
    agree(jobs, state)
    succeed(jobs)
    agree(jobs, lambda job: sorted(job.namespace.kubelet.terminating()))


def test_both_fail_at_the_backoff_limit(namespaces):
    jobs = [start(ns, varied(small_job(run={"backoffLimit": 1}), {"restartPolicy": "Never"})) for ns in namespaces]
    for job in jobs:
        kubelet, first = job.namespace.kubelet, job.uids()
        kubelet.exit(pod_named(job, "owl-launcher"), 1)
        until("the launcher is tried again", lambda: kubelet.reap() or set(job.uids().values()) - set(first.values()))  # noqa: B023
        kubelet.run(second := pod_named(job, "owl-launcher"))
        kubelet.exit(second, 1)
        job.await_condition("Failed")
    agree(jobs, state)


def test_both_fail_at_the_deadline(namespaces):
    jobs = [start(ns, small_job(run={"activeDeadlineSeconds": 8})) for ns in namespaces]
    for job in jobs:
        until("the job fails", lambda: not job.namespace.kubelet.reap() and "Failed" in job.conditions())  # noqa: B023
    agree(jobs, lambda job: state(job)["conditions"])


def test_both_fail_for_an_evicted_worker_and_go_on_without_one_that_exits(namespaces):
    jobs = [start(ns, small_job()) for ns in namespaces]
    for job in jobs:
        job.namespace.kubelet.exit("owl-worker-0", 1)
    agree(jobs, lambda job: job.status()["replicaStatuses"]["Worker"].get("failed"))
    stays("both go on", lambda: not any("Failed" in job.conditions() for job in jobs), 2)
    for job in jobs:
        job.namespace.kubelet.exit("owl-worker-1", 137, reason="Evicted")
        assert job.await_condition("Failed")["reason"] == "MPIJobEvicted"


def test_both_suspend_and_resume(namespaces):
    jobs = [start(ns, small_job()) for ns in namespaces]
    for job in jobs:
        kubelet = job.namespace.kubelet
        job.edit({"runPolicy": {"suspend": True}})
        until("the pods are told to stop", lambda: len(kubelet.terminating()) == 3)  # noqa: B023
        for pod in kubelet.terminating():
            kubelet.exit(pod, 143)
        until("the pods have gone", lambda: not kubelet.reap() and not job.pods())  # noqa: B023
    agree(jobs, lambda job: state(job)["conditions"])
    for job in jobs:
        job.edit({"runPolicy": {"suspend": False}})
        for host in ("worker-0", "worker-1", "launcher"):
            job.namespace.kubelet.run(pod_named(job, f"owl-{host}"))
        job.await_condition("Running")
    agree(jobs, made)
    agree(jobs, lambda job: {it["type"]: (it["status"], it["reason"]) for it in job.status()["conditions"]})
    succeed(jobs)


def test_its_examples_are_valid_and_give_the_same_pods(planes, source):
    files = sorted((source / "examples").rglob("*.yaml"))
    assert len(files) >= 5
    for file in files:
        done = cli(planes[1], "validate", file)
        assert done.returncode == 0 and "skipped" not in done.stdout + done.stderr, done
        (body,) = (it for it in parse(file.read_text()) if it["kind"] == "MPIJob")
        theirs = Namespace(planes[0])
        agree([start(ns, body) for ns in (theirs, Namespace(planes[1], theirs.name))], made)
