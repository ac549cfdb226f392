"""Jobs from creation to deletion, on a real API server."""

import json

import pytest

from harness import KINDS, LABEL, Namespace, job, pod_specs, stays, until
from harness.tools import KUBERNETES, tool

TORCH = {"Master": 1, "Worker": 2}
SHAPES = {
    "PyTorchJob": (TORCH, ["owl-master-0"]),
    "TFJob": ({"PS": 1, "Worker": 2}, ["owl-worker-0"]),
    "XGBoostJob": (TORCH, ["owl-master-0"]),
    "PaddleJob": ({"Worker": 3}, ["owl-worker-0", "owl-worker-1", "owl-worker-2"]),
    "JAXJob": ({"Worker": 3}, ["owl-worker-0", "owl-worker-1", "owl-worker-2"]),
    "MPIJob": ({"Launcher": 1, "Worker": 2}, ["owl-launcher"]),
}
METRICS = [{"type": "Pods", "pods": {"metric": {"name": "m"}, "target": {"type": "AverageValue", "averageValue": 0.5}}}]

pytestmark = pytest.mark.usefixtures("operator")


def reasons(handle):
    return sorted(event["reason"] for event in handle.events())


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_runs_and_succeeds_under_restricted_pod_security(ns, operator, kind):
    ns.api.patch(
        f"/api/v1/namespaces/{ns.name}", {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    )
    restricted = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    replicas, deciders = SHAPES[kind]
    owl = ns.start(job(kind, replicas, container={"securityContext": restricted}), pods=3)
    until("all are ready", lambda: owl.status()["ready"] == "3/3")
    assert sorted(ns.items("services")) == ([] if kind == "MPIJob" else sorted(owl.pods()))
    row = ns.kubectl("get", kind, "owl", "--no-headers").split()
    assert "Running" in row[1:3] and row[3:] == ["3/3", "0"]

    for pod in deciders:
        ns.kubelet.exit(pod, 0)
    assert owl.await_condition("Succeeded")["reason"] == f"{kind}Succeeded"
    status = owl.status()
    assert [(each["type"], each["status"]) for each in status["conditions"]] == [
        ("Created", "True"),
        ("Running", "False"),
        ("Succeeded", "True"),
    ]
    assert status["observedGeneration"] == owl.get()["metadata"]["generation"] == 1
    until("the verdict has its Event", lambda: f"{kind}Succeeded" in reasons(owl))
    for counter in ("created", "successful"):
        assert operator.metric(f"training_operator_jobs_{counter}_total", job_namespace=ns.name) == 1


def test_a_large_job_has_one_event_for_its_pods(ns):
    owl = ns.submit(job("JAXJob", {"Worker": 40}))
    until("the batch is reported", lambda: len(owl.events()) == 2)
    assert reasons(owl) == ["SuccessfulCreatePod", "SuccessfulCreateService"]
    assert all(event["message"].endswith("and 32 more") for event in owl.events())
    assert len(owl.pods()) == len(ns.items("services")) == 40


def test_clean_up_and_the_time_to_live(ns, operator):
    owl = ns.start(job("TFJob", {"PS": 1, "Worker": 1}, run={"cleanPodPolicy": "Running"}), pods=2)
    ns.kubelet.exit("owl-worker-0", 0)
    until(
        "the PS goes",
        lambda: ns.kubelet.terminating() == ["owl-ps-0"] and list(ns.items("services")) == ["owl-worker-0"],
    )
    owl.edit({"runPolicy": {"ttlSecondsAfterFinished": 2, "suspend": True}})
    until("the job goes", lambda: not owl.exists())
    until(
        "that is counted", lambda: operator.metric("training_operator_jobs_deleted_total", job_namespace=ns.name) == 1
    )


def test_a_deadline_fires_on_a_quiet_job_and_stops_its_pods(ns):
    owl = ns.submit(job("JAXJob", {"Worker": 2}))
    owl.await_pods(2)
    ns.kubelet.run("owl-worker-0")
    owl.edit({"runPolicy": {"activeDeadlineSeconds": 3}})
    assert "deadline" in owl.await_condition("Failed")["message"]

    def deadlines():
        return {name: pod["spec"].get("activeDeadlineSeconds") for name, pod in owl.pods().items()}

    until("the running pod is stopped, the unbound one deleted", lambda: deadlines() == {"owl-worker-0": 1})


def test_a_pod_that_a_quota_will_not_let_stop_is_deleted(ns):
    ns.create("resourcequotas", {"metadata": {"name": "q"}, "spec": {"hard": {"pods": "0"}, "scopes": ["Terminating"]}})
    until("the quota is live", lambda: ns.get("resourcequotas", "q")["status"].get("used"))
    owl = ns.start(job("JAXJob", {"Worker": 1}), pods=1)
    stop = ["patch", "pod", "owl-worker-0", "--dry-run=server", '--patch={"spec": {"activeDeadlineSeconds": 1}}']
    is_refused = "exceeded quota" in ns.cluster.run(tool("kubectl"), "-n", ns.name, *stop, check=False).stderr
    # Older releases of Kubernetes charge no quota for an update.
    assert is_refused or KUBERNETES == "1.30"
    owl.edit({"runPolicy": {"activeDeadlineSeconds": 1}})
    if is_refused:
        until("the pod is deleted", ns.kubelet.terminating)
    else:
        until("the pod is stopped", lambda: owl.pods()["owl-worker-0"]["spec"].get("activeDeadlineSeconds"))


def test_a_resume_waits_for_the_old_pods_and_uses_the_new_template(ns):
    owl = ns.start(job("JAXJob", {"Worker": 2}), pods=2)
    owl.edit({"runPolicy": {"suspend": True}})
    until("everything goes", lambda: len(ns.kubelet.terminating()) == 2 and not ns.items("services"))
    template = {"template": {"spec": {"nodeSelector": {"pool": "spot"}}}}
    owl.edit({"runPolicy": {"suspend": False}, "jaxReplicaSpecs": {"Worker": template}})
    ns.kubelet.reap("owl-worker-0")
    stays("no two epochs overlap", lambda: list(owl.pods()) == ["owl-worker-1"], 0.5)
    ns.kubelet.reap()
    assert [pod["spec"]["nodeSelector"] for pod in owl.await_pods(2).values()] == [{"pool": "spot"}] * 2
    assert "Failed" not in owl.conditions()


def test_a_corrected_image_replaces_the_pods_that_never_started(ns):
    body = job("JAXJob", {"Worker": 2})
    owl = ns.submit(body)
    owl.await_pods(2)
    old = owl.uids()
    ns.kubelet.run("owl-worker-0")
    ns.kubelet.wait("owl-worker-1", "ImagePullBackOff", "no such tag")
    until("status says why", lambda: "no such tag" in owl.status().get("blocked", {}).get("message", ""))
    pod_specs(body)["Worker"]["containers"][0]["image"] = "right:1"
    owl.edit(body["spec"])
    until(
        "it is replaced",
        lambda: not ns.kubelet.reap() and owl.uids().get("owl-worker-1", old["owl-worker-1"]) != old["owl-worker-1"],
    )
    until("nothing blocks the job", lambda: "blocked" not in owl.status())
    assert owl.uids()["owl-worker-0"] == old["owl-worker-0"] and owl.status()["restarts"] == 0


def test_scale_past_the_limit_is_refused_in_status_and_loses_nothing(ns):
    owl = ns.start(job("JAXJob", {"Worker": 2}), pods=2)
    old = owl.uids()
    ns.api.patch(f"{owl.path}/scale", {"spec": {"replicas": 2**31 - 1}})
    blocked = until("status says why", lambda: owl.status().get("blocked"))
    assert blocked["reason"] == "InvalidSpec" and "at most 10000 replicas" in blocked["message"]
    until("an Event says so too", lambda: "JAXJobFailedValidation" in reasons(owl))
    assert owl.uids() == old
    ns.api.patch(f"{owl.path}/scale", {"spec": {"replicas": 3}})
    owl.await_pods(3)


def test_another_jobs_names_are_reported_and_never_touched(ns):
    first = ns.start(job("JAXJob", {"Worker": 1}), pods=1)
    theirs = first.uids()
    second = ns.submit(job("TFJob", {"Worker": 2}, run={"cleanPodPolicy": "All"}))
    blocked = until("status says why", lambda: second.status().get("blocked"))
    assert blocked["reason"] == "NameConflict" and "JAXJob owl" in blocked["message"]
    second.edit({"runPolicy": {"suspend": True}})
    until("only its own objects go", lambda: first.uids() == theirs and list(ns.items("services")) == ["owl-worker-0"])
    second.edit({"runPolicy": {"suspend": False}})
    first.edit({"runPolicy": {"suspend": True}})
    until("the name is free", lambda: ns.kubelet.reap())
    second.await_pods(2)
    until("nothing blocks the job", lambda: "blocked" not in second.status())


def test_strangely_labelled_objects_are_ignored(ns, operator):
    owl = ns.start(job("JAXJob", {"Worker": 1}), pods=1)
    own = ns.get("pods", "owl-worker-0")["metadata"]
    for name, index in [("owl-worker--1", "x"), ("owl-copy", "0"), ("owl-worker-99999999999", "99999999999")]:
        metadata = {
            "name": name,
            "labels": {**own["labels"], f"{LABEL}replica-index": index},
            "ownerReferences": own["ownerReferences"],
        }
        ns.create("services", {"metadata": metadata, "spec": {"clusterIP": "None"}})
    ns.delete("services", "owl-worker-0")
    until("its own Service is made again", lambda: ns.find("services", "owl-worker-0"))
    assert len(ns.items("services")) == 4 and "Running" in owl.conditions() and operator.alive()


def test_a_pod_in_another_namespace_cannot_pose_as_a_replica(ns):
    owl = ns.start(job("JAXJob", {"Worker": 1}), pods=1)
    own = ns.get("pods", "owl-worker-0")["metadata"]
    other = Namespace(ns.cluster)
    metadata = {key: own[key] for key in ("name", "labels", "ownerReferences")}
    other.create("pods", {"metadata": metadata, "spec": {"containers": [{"name": "jax", "image": "x"}]}})
    other.kubelet.exit("owl-worker-0", 0)
    # One watch brings all pods in order, so the operator has seen that exit once it has seen this start.
    ns.start(job("JAXJob", {"Worker": 1}, name="wren"), pods=1)
    assert "Succeeded" not in owl.conditions()
    ns.kubelet.exit("owl-worker-0", 1)
    owl.await_condition("Failed")
    other.close()


def test_the_autoscaler_follows_the_job(ns):
    policy = {"minReplicas": 1, "maxReplicas": 4, "metrics": METRICS}
    owl = ns.start(job("PyTorchJob", {"Worker": 2}, elasticPolicy=policy), pods=2)
    spec = until("it exists", lambda: ns.find("horizontalpodautoscalers", "owl"))["spec"]
    assert spec["scaleTargetRef"] == {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "owl"}
    owl.edit({"elasticPolicy": {"maxReplicas": 6}})
    until("it follows", lambda: ns.get("horizontalpodautoscalers", "owl")["spec"]["maxReplicas"] == 6)
    ns.kubelet.exit("owl-worker-1", 0)
    until("it goes with the job's end", lambda: not ns.find("horizontalpodautoscalers", "owl"))


def test_an_mpi_launcher_may_exec_into_its_own_workers_alone(ns):
    ns.create("pods", {"metadata": {"name": "owl-worker-1"}, "spec": {"containers": [{"name": "x", "image": "x"}]}})
    owl = ns.submit(job("MPIJob", {"Launcher": 1, "Worker": 2}, slotsPerWorker=4))
    owl.await_pods(2)

    def may_exec(pod):
        review = {"user": f"system:serviceaccount:{ns.name}:owl-launcher"}
        review["resourceAttributes"] = {
            "namespace": ns.name,
            "verb": "create",
            "resource": "pods",
            "subresource": "exec",
            "name": pod,
        }
        return ns.api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": review})["status"][
            "allowed"
        ]

    until("it may reach its worker", lambda: may_exec("owl-worker-0"))
    assert not may_exec("owl-worker-1")
    ns.kubelet.run("owl-worker-0")
    until(
        "discovery follows", lambda: "owl-worker-0:4" in ns.get("configmaps", "owl-config")["data"]["discover_hosts.sh"]
    )
    ns.delete("pods", "owl-worker-1")
    until("it may reach the worker that now is its own", lambda: may_exec("owl-worker-1"))


def test_a_restarted_operator_rewrites_nothing(ns, operator):
    bodies = [
        job(
            "PyTorchJob",
            {"Worker": 1},
            name="elastic",
            elasticPolicy={"maxReplicas": 4, "minReplicas": 1, "metrics": METRICS},
        ),
        job("MPIJob", {"Launcher": 1}, name="mpi"),
        job("JAXJob", {"Worker": 1}, name="done"),
    ]
    handles = [ns.start(body, pods=1) for body in bodies]
    ns.kubelet.exit("done-worker-0", 0)
    handles[-1].await_condition("Succeeded")
    resources = ["pytorchjobs", "mpijobs", "jaxjobs", "pods", "horizontalpodautoscalers", "configmaps", "roles"]
    before = json.dumps([ns.items(resource) for resource in resources])
    operator.stop()
    operator.start()
    until("every job has had a pass", lambda: operator.metric("workqueue_adds_total") >= 3)
    stays("nothing changes", lambda: json.dumps([ns.items(resource) for resource in resources]) == before, 1)
    assert operator.metric("training_operator_jobs_created_total", job_namespace=ns.name) == 0


def test_a_refusal_is_not_taken_for_a_quotas_because_of_the_jobs_name(control_plane):
    ns = Namespace(control_plane, labels={"pod-security.kubernetes.io/enforce": "restricted"})
    owl = ns.submit(job("JAXJob", {"Worker": 1}, name="quota-test"))
    assert until("it is blocked", lambda: owl.status().get("blocked"))["reason"] == "PodRejected"
    ns.close()
