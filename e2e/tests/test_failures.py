"""Failures, and the operator's own absence, on a real API server."""

import pytest

from harness import ControlPlane, Namespace, Operator, install, job, path, stays, until

TORCH = {"Master": 1, "Worker": 2}
WHOLE = {"restartScope": "Job"}


def await_replaced(ns, handle, old):
    def replaced():
        ns.kubelet.reap()
        now = handle.uids()
        return all(now.get(name, uid) != uid for name, uid in old.items())

    until(f"{sorted(old)} are replaced", replaced)


def causes(handle):
    return [(each["pod"], each.get("exitCode"), each["reason"]) for each in handle.status().get("failures", [])]


def test_a_whole_job_restart_keeps_services_and_records_the_first_cause(ns, operator):
    owl = ns.start(job("PyTorchJob", TORCH, run={"failurePolicy": WHOLE, "backoffLimit": 1}), pods=3)
    until("its Services exist", lambda: len(ns.items("services")) == 3)
    old, services = owl.uids(), ns.items("services")
    ns.kubelet.exit("owl-worker-1", 137, terminated={"reason": "OOMKilled", "message": "x" * 4000 + "\x1b[2Jthe end"})
    until("the others are stopped", lambda: len(ns.kubelet.terminating()) == 2)
    ns.kubelet.exit("owl-master-0", 1)
    await_replaced(ns, owl, old)
    assert causes(owl) == [("owl-worker-1", 137, "OOMKilled")]
    message = owl.status()["failures"][0]["message"]
    assert message.endswith("x [2Jthe end") and len(message) <= 1025
    assert owl.variables("owl-worker-0")["TRAINING_ATTEMPT"] == "1" and ns.items("services") == services

    ns.kubelet.run()
    ns.kubelet.exit("owl-worker-0", 1)
    assert "backoff limit of 1" in owl.await_condition("Failed")["message"]
    until("each is counted", lambda: operator.metric("training_operator_jobs_failed_total", job_namespace=ns.name) == 1)
    assert operator.metric("training_operator_jobs_restarted_total", job_namespace=ns.name) == 1


def test_an_eviction_spares_the_budget(ns, operator):
    rules = [{"action": "RestartJob", "ignoreBackoffLimit": True, "onPodConditions": [{"type": "DisruptionTarget"}]}]
    owl = ns.start(job("JAXJob", {"Worker": 2}, run={"failurePolicy": {"rules": rules}, "backoffLimit": 0}), pods=2)
    old = owl.uids()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "owl-worker-1"}}
    ns.api.create(ns.path("pods", "owl-worker-1/eviction"), eviction)
    await_replaced(ns, owl, old)
    assert causes(owl) == [("owl-worker-1", None, "EvictionByEvictionAPI")]
    assert (owl.status()["attempt"], owl.status()["restarts"]) == (1, 0)


def test_only_a_pod_on_a_lost_node_is_removed_by_force(ns, operator):
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    ns.api.create(path("nodes"), {"metadata": {"name": ns.name}, "status": ready})
    owl = ns.submit(job("JAXJob", {"Worker": 1}, run={"failurePolicy": {"forceDeleteAfterSeconds": 0}}))
    ns.kubelet.run(*owl.await_pods(1), node=ns.name)
    old = owl.uids()
    ns.delete("pods", "owl-worker-0")
    stays("a ready node's kubelet is waited for", lambda: owl.uids() == old, 1)
    ns.api.patch(
        path("nodes", name=f"{ns.name}/status"), {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    )
    until("the pod is replaced", lambda: owl.uids() not in (old, {}))
    ns.api.delete(path("nodes", name=ns.name))


def test_what_happened_while_no_operator_ran_is_counted_once(ns, operator):
    owl = ns.start(job("JAXJob", {"Worker": 3}, restart="ExitCode"), pods=3)
    until("status knows its pods", lambda: owl.status()["ready"] == "3/3")
    old = owl.uids()
    operator.stop()
    ns.delete("pods", "owl-worker-0", gracePeriodSeconds=0)
    ns.kubelet.exit("owl-worker-1", 137)
    operator.start()
    await_replaced(ns, owl, {name: old[name] for name in ("owl-worker-0", "owl-worker-1")})
    assert causes(owl) == [("owl-worker-0", None, "PodDeleted"), ("owl-worker-1", 137, "Error")]
    assert owl.status()["restarts"] == 2 and owl.uids()["owl-worker-2"] == old["owl-worker-2"]


@pytest.mark.parametrize("lost", ["labels", "ownerReferences", "annotations"])
def test_a_running_pod_that_loses_its_marks_runs_on(ns, operator, lost):
    owl = ns.start(job("JAXJob", {"Worker": 1}, run={"failurePolicy": WHOLE}), pods=1)
    first = owl.uids()
    ns.kubelet.exit("owl-worker-0", 1)
    await_replaced(ns, owl, first)
    ns.kubelet.run()
    owl.await_condition("Running")
    second = owl.uids()

    ns.patch("pods", "owl-worker-0", {"metadata": {lost: None}})
    until(
        "it is the job's again", lambda: owl.pods().get("owl-worker-0", {}).get("metadata", {}).get("ownerReferences")
    )
    stays("it is not replaced", lambda: owl.uids() == second and not ns.kubelet.terminating(), 1)
    ns.kubelet.exit("owl-worker-0", 0)
    owl.await_condition("Succeeded")
    assert owl.status()["restarts"] == len(causes(owl)) == 1


def test_pods_that_a_deletion_spares_get_no_owner_back(ns, operator):
    owl = ns.start(job("JAXJob", {"Worker": 3}), pods=3)
    pods = owl.uids()
    owl.delete(propagationPolicy="Orphan")
    until("the job is gone", lambda: not owl.exists(), 90)
    stays("its pods run on", lambda: owl.uids() == pods and not ns.kubelet.terminating(), 1)
    assert not any(pod["metadata"].get("ownerReferences") for pod in owl.pods().values())


@pytest.fixture(scope="module")
def older_plane():
    """An API server that streams no lists, with a CRD that has no room for our status fields, as upstream's."""
    with ControlPlane(api_server_flags=["--feature-gates=WatchList=false"]) as plane:
        install(plane)
        status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties"
        ours = ["tracking", "attempt", "restarts", "failures", "blocked", "ready", "observedGeneration"]
        ours += [
            f"replicaStatuses/additionalProperties/properties/{name}"
            for name in ("ready", "pending", "terminating", "succeededIndexes")
        ]
        crd = path("customresourcedefinitions", name="jaxjobs.kubeflow.org")
        plane.api.patch(crd, [{"op": "remove", "path": f"{status}/{name}"} for name in ours])
        with Operator(plane, "--webhook=off", "--leader-elect=false") as operator:
            yield plane, operator


def test_counts_live_in_memory_when_the_crd_prunes_them(older_plane):
    plane, operator = older_plane
    ns = Namespace(plane)
    owl = ns.start(job("JAXJob", {"Worker": 2}, restart="ExitCode", run={"backoffLimit": 1}), pods=2)
    old = owl.uids()
    ns.kubelet.exit("owl-worker-1", 137)
    await_replaced(ns, owl, {"owl-worker-1": old["owl-worker-1"]})
    ns.kubelet.run()
    until("it runs again", lambda: owl.status()["replicaStatuses"]["Worker"].get("active") == 2)
    passes = operator.metric("workqueue_adds_total")
    stays("the operator does not loop", lambda: operator.metric("workqueue_adds_total") < passes + 5, 1)
    ns.kubelet.exit("owl-worker-1", 137)
    assert "backoff limit" in owl.await_condition("Failed")["message"] and "restarts" not in owl.status()


def test_lists_are_read_in_pages_and_watches_outlive_the_api_server(older_plane):
    plane, operator = older_plane
    ns = Namespace(plane)
    owl = ns.submit(job("TFJob", {"Worker": 260}, enableDynamicWorker=True, run={"serviceMode": "Shared"}))
    until(
        "status knows its pods",
        lambda: owl.status().get("replicaStatuses", {}).get("Worker", {}).get("pending") == 260,
        90,
    )
    operator.stop()
    operator.start()
    plane.restart_api_server()
    ns.kubelet.exit("owl-worker-0", 0)
    owl.await_condition("Succeeded", 60)
    assert "failures" not in owl.status()
