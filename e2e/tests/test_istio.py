"""Pods with a proxy in them, placed as Istio places it. Istio itself does not run."""

import json

import pytest

from harness import BUSYBOX, KINDS, Namespace, job, pod_specs, stays, until, variables
from harness.injector import injecting
from harness.jobs import SHAPES

PROXY = {"name": "istio-proxy", "image": BUSYBOX, "ports": [{"name": "http-envoy-prom", "containerPort": 15090}]}
RUNNING = {"running": {}}


def native(spec):
    spec.setdefault("initContainers", []).insert(0, {**PROXY, "restartPolicy": "Always"})


def listed_first(spec):
    spec["containers"].insert(0, dict(PROXY))


def ended(code):
    return {"terminated": {"exitCode": code, "reason": "Error" if code else "Completed"}}


@pytest.fixture(params=[native, listed_first])
def mesh_ns(request, ns, operator):
    with injecting(ns, lambda pod: request.param(pod["spec"])):
        yield ns


def report(ns, name, phase, *, main, proxy, proxy_restarts=0):
    """A kubelet's report in which the proxy has a state of its own."""
    spec = ns.get("pods", name)["spec"]

    def status(container, state):
        is_proxy = container["name"] == PROXY["name"]
        common = {"name": container["name"], "image": container["image"], "imageID": "", "ready": phase == "Running"}
        return {**common, "state": proxy if is_proxy else state, "restartCount": proxy_restarts * is_proxy}

    ns.kubelet.set_state(
        name,
        phase,
        main,
        initContainerStatuses=[status(container, ended(0)) for container in spec.get("initContainers", [])],
        containerStatuses=[status(container, main) for container in spec["containers"]],
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_proxy_in_the_template_changes_no_rank(ns, operator, kind):
    def wiring(namespace, *placements):
        extra = {"mainContainer": "mpi"} if kind == "MPIJob" else {}
        body = job(kind, SHAPES[kind].replicas, **extra)
        for spec in pod_specs(body).values():
            for place in placements:
                place(spec)
        pods = namespace.submit(body).await_pods(3)
        until("the Services exist", lambda: len(namespace.items("services")) == (0 if kind == "MPIJob" else 3))
        found = {name: service["spec"]["ports"] for name, service in namespace.items("services").items()}
        for name, pod in pods.items():
            (main,) = (each for each in pod["spec"]["containers"] if each["name"] == KINDS[kind].container)
            mounts = sorted(mount["mountPath"] for mount in main["volumeMounts"])
            found[f"pod {name}"] = [variables(main), main.get("ports"), main.get("command"), mounts]
        namespace.close()
        return json.loads(json.dumps(found).replace(namespace.name, "NAMESPACE"))

    plain = wiring(Namespace(ns.cluster))
    assert wiring(Namespace(ns.cluster), native) == plain
    assert wiring(ns, listed_first) == plain


def test_a_proxy_that_restarts_spends_no_retry(mesh_ns):
    owl = mesh_ns.start(job("PyTorchJob", {"Master": 1, "Worker": 1}, run={"backoffLimit": 2}), pods=2)
    before = owl.uids()
    for pod in before:
        report(mesh_ns, pod, "Running", main=RUNNING, proxy=RUNNING, proxy_restarts=5)
    stays("the job runs on", lambda: "Running" in owl.conditions() and owl.uids() == before, 1)

    # The kubelet kills a native sidecar that outlives the training.
    is_native = mesh_ns.get("pods", "owl-master-0")["spec"]["containers"][0]["name"] == "pytorch"
    report(mesh_ns, "owl-master-0", "Succeeded", main=ended(0), proxy=ended(137 if is_native else 0), proxy_restarts=5)
    owl.await_condition("Succeeded")
    assert not owl.status().get("restarts") and not owl.status().get("failures")


def test_the_exit_code_that_counts_is_the_training_container_s(mesh_ns):
    owl = mesh_ns.start(job("PyTorchJob", {"Master": 1, "Worker": 1}, restart="ExitCode"), pods=2)
    first = owl.uids()["owl-worker-0"]
    report(mesh_ns, "owl-worker-0", "Failed", main=ended(137), proxy=ended(1))
    until("a killed worker is replaced", lambda: owl.uids().get("owl-worker-0", first) != first)
    report(mesh_ns, "owl-worker-0", "Failed", main=ended(3), proxy=ended(137))
    owl.await_condition("Failed")

    status = owl.status()
    assert sorted((each["container"], each["exitCode"]) for each in status["failures"]) == [
        ("pytorch", 3),
        ("pytorch", 137),
    ]
    assert status["restarts"] == 1
