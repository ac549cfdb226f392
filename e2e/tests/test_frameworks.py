"""The examples, with the real frameworks on real nodes.

Each test checks a number that comes out right only if every rank took part, and the pod that each rank ran in.
"""

import pytest

from harness import BUSYBOX, OPERATOR_IMAGE, OPERATOR_NAMESPACE, Namespace, job, path, until
from harness.frameworks import JAX, PADDLE, PYTORCH, TENSORFLOW, XGBOOST, example, start_late
from harness.results import losses, results, weights

pytestmark = pytest.mark.usefixtures("operator_pod")
full = pytest.mark.full
NO_AGENT = (f"--pytorch-init-container-image={BUSYBOX}",)
without_agent = pytest.mark.operator_flags(*NO_AGENT)


def finish(ns: Namespace, body):
    submitted = ns.submit(body)
    submitted.await_condition("Succeeded", 400)
    return submitted


def finish_all(ns: Namespace, body):
    """Also waits for the pods that do not decide the job's success."""
    done = finish(ns, body)
    until("every pod succeeds", lambda: all(pod["status"]["phase"] == "Succeeded" for pod in done.pods().values()))
    assert not any(restarts(done).values())
    assert {pod["spec"]["nodeName"] for pod in done.pods().values()} == {"node1", "node2"}
    return done


def restarts(running):
    pods = running.pods()
    return {name: sum(c["restartCount"] for c in pods[name]["status"].get("containerStatuses", [])) for name in pods}


def ranks_in(pods, number):
    return {rank: (pod, pytest.approx(number, abs=0.02)) for rank, pod in enumerate(pods)}


def with_services(body, mode):
    body["spec"].setdefault("runPolicy", {})["serviceMode"] = mode
    return body


def assert_trained(done, pods, steps=200):
    assert results(done) == ranks_in(pods, steps * 600)
    assert len(weights(done)) == len(pods) and len(set(weights(done))) == 1
    first, *_, last = losses(done, pods[0])
    assert last < first / 10


def wait_of(done, pod):
    return done.pods()[pod]["spec"]["initContainers"][-1]


@pytest.mark.parametrize("mode", ["PerReplica", pytest.param("Shared", marks=full)])
def test_pytorch_with_a_master(node_ns, mode):
    done = finish_all(node_ns, with_services(example(node_ns, "pytorch/ddp", PYTORCH), mode))
    assert_trained(done, ["ddp-master-0", "ddp-worker-0"])
    assert wait_of(done, "ddp-worker-0")["image"] == OPERATOR_IMAGE
    assert len(node_ns.items("services")) == {"PerReplica": 2, "Shared": 1}[mode]


@pytest.mark.parametrize("mode", ["PerReplica", "Shared"])
def test_tfjob_pods_reach_one_another_by_the_names_in_tf_config(node_ns, mode):
    script = """
        hostname >/tmp/index.html && httpd -p 2222 -h /tmp
        for address in $(echo "$TF_CONFIG" | grep -o '[a-z0-9.-]*:2222'); do
            until timeout 2 wget -qO- "http://$address/" 2>/dev/null; do sleep 0.2; done
        done
        exec sleep 600
    """
    body = job("TFJob", {"PS": 1, "Worker": 2}, container={"command": ["sh", "-c", script]})
    pods = node_ns.submit(with_services(body, mode)).await_pods(3)
    everyone = ["owl-ps-0", "owl-worker-0", "owl-worker-1"]
    until("each pod has heard from all", lambda: all(node_ns.logs(pod).split() == everyone for pod in pods), 90)


@full
def test_pytorch_with_workers_only(node_ns):
    done = finish_all(node_ns, example(node_ns, "pytorch/workers-only", PYTORCH))
    assert_trained(done, ["workers-only-worker-0", "workers-only-worker-1"])


@full
def test_elastic_pytorch_grows_and_shrinks_with_no_pod_crashing(node_ns):
    elastic = node_ns.submit(example(node_ns, "pytorch/elastic", PYTORCH))
    founders = ["elastic-worker-0", "elastic-worker-1"]

    def await_training_on(ranks):
        def reported():
            return sum(node_ns.logs(pod).count(f"ranks {ranks}  loss") for pod in elastic.pods())

        before = reported()
        until(f"{ranks} ranks train", lambda: reported() > before, 240)

    await_training_on(2)
    uids = elastic.uids()
    node_ns.kubectl("scale", "pytorchjob", "elastic", "--replicas=3")
    await_training_on(3)
    assert " of 3 starts after step" in node_ns.logs("elastic-worker-2")
    assert restarts(elastic) == dict.fromkeys([*founders, "elastic-worker-2"], 0)
    node_ns.kubectl("scale", "pytorchjob", "elastic", "--replicas=2")
    await_training_on(2)

    elastic.await_condition("Succeeded", 300)
    until("both ranks report", lambda: len(results(elastic)) == 2)
    assert_trained(elastic, founders, steps=600)
    assert elastic.uids() == uids
    assert restarts(elastic) == dict.fromkeys(founders, 0)


@full
@pytest.mark.parametrize("mode", ["PerReplica", "Shared"])
def test_tensorflow_multi_worker_mirrored(node_ns, mode):
    done = finish_all(node_ns, with_services(example(node_ns, "tensorflow/mirrored", TENSORFLOW), mode))
    assert results(done) == ranks_in(["mirrored-worker-0", "mirrored-worker-1"], 1.5)


@full
def test_tensorflow_parameter_server(node_ns):
    done = finish(node_ns, example(node_ns, "tensorflow/parameter-server", TENSORFLOW))
    servers = [f"parameter-server-{task}" for task in ("ps-0", "worker-0", "worker-1")]
    assert results(done, "parameter-server-chief-0") == ranks_in(servers, 1 + 2 + 3)
    until("the servers are cleaned up", lambda: list(done.pods()) == ["parameter-server-chief-0"], 90)


@full
def test_xgboost_with_a_late_master(node_ns):
    done = finish_all(node_ns, start_late(example(node_ns, "xgboost/boost", XGBOOST), "Master", 20))
    assert results(done) == ranks_in(["boost-master-0", "boost-worker-0", "boost-worker-1"], 10 + 20 + 30)


@full
def test_jax(node_ns):
    done = finish_all(node_ns, example(node_ns, "jax/sum", JAX))
    assert results(done) == ranks_in(["sum-worker-0", "sum-worker-1"], 1 + 2)


@full
def test_paddle(node_ns):
    done = finish_all(node_ns, example(node_ns, "paddle/collective", PADDLE))
    assert results(done) == ranks_in(["collective-worker-0", "collective-worker-1"], 1 + 2)


def run_with_a_late_master(ns, mode="PerReplica"):
    done = finish_all(ns, with_services(start_late(example(ns, "pytorch/ddp", PYTORCH), "Master", 8), mode))
    assert_trained(done, ["ddp-master-0", "ddp-worker-0"])
    master, worker = (pod["status"]["containerStatuses"][0]["state"]["terminated"] for pod in done.pods().values())
    assert worker["startedAt"] >= master["startedAt"]
    return done


@full
@without_agent
@pytest.mark.parametrize("mode", ["PerReplica", "Shared"])
def test_pytorch_waits_for_its_master_with_a_busybox_image(node_ns, mode):
    assert wait_of(run_with_a_late_master(node_ns, mode), "ddp-worker-0")["image"] == BUSYBOX


@full
@without_agent
def test_pytorch_waits_for_its_master_with_a_template_file(node_ns, operator_pod):
    template = """
- name: own-wait
  image: {{.InitContainerImage}}
  command:
    - sh
    - -c
    - for _ in $(seq {{.MaxTries}}); do nslookup {{.MasterAddr}} | grep -q ^Name && exit; sleep 1; done; exit 1
"""
    config = {"metadata": {"name": "init-template"}, "data": {"wait.yaml": template}}
    node_ns.api.create(path("configmaps", OPERATOR_NAMESPACE), config)
    pod = operator_pod.pod_spec
    pod.setdefault("volumes", []).append({"name": "template", "configMap": {"name": "init-template"}})
    pod["containers"][0].setdefault("volumeMounts", []).append({"name": "template", "mountPath": "/template"})
    operator_pod.deploy(*NO_AGENT, "--pytorch-init-container-template-file=/template/wait.yaml")

    wait = wait_of(run_with_a_late_master(node_ns), "ddp-worker-0")
    assert (wait["name"], wait["image"]) == ("own-wait", BUSYBOX)
