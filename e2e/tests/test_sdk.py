"""The Python SDK from PyPI, unchanged."""

import json
import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import KINDS, job, pod_specs, replica_specs, until
from harness.frameworks import PYTORCH
from harness.jobs import SHAPES
from harness.pins import pinned_environment

WAIT = "client.wait_for_job_conditions('owl', polling_interval=0.2, wait_timeout=240, expected_conditions={%r})"


class SdkError(Exception):
    pass


@contextmanager
def session(cluster):
    prefix = pinned_environment("sdk", pip=["kubeflow-training==1.9.4", "kubernetes==35.*"])
    command = [prefix / "bin/python", Path(__file__).with_name("sdk_session.py")]
    env = {"PATH": os.environ["PATH"], "KUBECONFIG": str(cluster.kubeconfig)}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def client(namespace, kind):
            def evaluate(expression, **names):
                request = {"namespace": namespace.name, "kind": kind, "expression": expression, "names": names}
                print(json.dumps(request), file=process.stdin, flush=True)
                answer = json.loads(process.stdout.readline())
                if "error" in answer:
                    raise SdkError(answer["error"])
                return answer["value"]

            return evaluate

        yield client


@pytest.fixture(scope="module")
def client(control_plane):
    with session(control_plane) as client:
        yield client


@pytest.fixture(scope="module")
def node_client(cluster):
    with session(cluster) as client:
        yield client


@pytest.mark.parametrize("kind", KINDS)
def test_a_job_s_whole_life(ns, operator, client, kind):
    sdk, (replicas, leader) = client(ns, kind), SHAPES[kind]
    sdk("client.create_job(model(client, body))", body=job(kind, replicas, run={}))
    until("the job has its pods", lambda: len(sdk("client.get_job_pod_names('owl')")) == 3)
    assert sdk("client.get_job_pod_names('owl', is_master=True)") == [leader]
    assert sdk("client.get_job_pod_names('owl', replica_type='worker', replica_index=1)") == ["owl-worker-1"]
    ns.kubelet.run()
    sdk(WAIT % "Running")
    assert sdk("[client.is_job_created('owl'), client.is_job_running('owl')]") == [True, True]

    def scaled():
        attribute = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", KINDS[kind].replica_map)
        try:
            return sdk(f"scale(client, 'owl', {attribute!r}, {replicas['Worker'] + 1})") is None
        except SdkError as error:
            # It sends the version that it read, and a status write may come between.
            assert "Conflict" in str(error)
            return False

    until("the update is stored", scaled)
    pods = until("the new worker exists", lambda: len(names := list(ns.items("pods"))) == 4 and names)
    for pod in sorted(pods, key=lambda pod: pod == leader):
        ns.kubelet.exit(pod, 0)
    conditions = sdk(WAIT % "Succeeded")["status"]["conditions"]
    assert (conditions[0]["type"], conditions[-1]["type"]) == ("Created", "Succeeded")
    assert sdk("[each.metadata.name for each in client.list_jobs()]") == ["owl"]

    sdk("client.delete_job('owl')")
    assert sdk("client.list_jobs()") == []


@pytest.mark.parametrize("kind", KINDS)
def test_it_reads_a_job_written_without_a_run_policy(ns, operator, client, kind):
    ns.submit(job(kind, SHAPES[kind].replicas)).await_condition("Created")
    assert client(ns, kind)("[each.metadata.name for each in client.list_jobs()]") == ["owl"]


def test_an_update_keeps_the_fields_that_it_does_not_know(ns, operator, client):
    policy = {"restartScope": "Job"}
    owl = ns.submit(job("PyTorchJob", {"Master": 1, "Worker": 1}, run={"failurePolicy": policy, "suspend": True}))
    owl.await_condition("Suspended")
    client(ns, "PyTorchJob")("scale(client, 'owl', 'pytorch_replica_specs', 2)")
    stored = owl.get()
    assert replica_specs(stored)["Worker"]["replicas"] == 2
    assert stored["spec"]["runPolicy"]["failurePolicy"] == policy


def test_waiting_for_a_job_that_fails_names_the_pod(ns, operator, client):
    ns.start(job("PyTorchJob", {"Master": 1, "Worker": 1}, restart="Never"), pods=2)
    ns.kubelet.exit("owl-worker-0", 3)
    with pytest.raises(SdkError, match=r"is Failed.*owl-worker-0"):
        client(ns, "PyTorchJob")(WAIT % "Succeeded")


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
def test_logs_and_events(node_ns, operator_pod, node_client, kind):
    sdk, (replicas, leader) = node_client(node_ns, kind), SHAPES[kind]
    command = ["sh", "-c", "trap exit TERM; echo hello from $(hostname); sleep 600 & wait"]
    sdk("client.create_job(model(client, body))", body=job(kind, replicas, run={}, container={"command": command}))
    sdk(WAIT % "Running")
    everyone = {pod: f"hello from {pod}\n" for pod in node_ns.items("pods")}
    assert len(everyone) == 3
    until("every pod has spoken", lambda: sdk("client.get_job_logs('owl', is_master=False)")[0] == everyone, 90)
    logs, events = sdk("client.get_job_logs('owl', verbose=True)")
    assert logs == {leader: everyone[leader]}
    assert events[f"{kind.lower()}/owl"]


def create_from_function(sdk, cluster, arguments):
    """Gives the SDK the image, variables and volumes with which a pod on these nodes finds Python and PyTorch."""
    pod = pod_specs(PYTORCH.provide(cluster, job("PyTorchJob", {"Worker": 1})))["Worker"]
    container = pod["containers"][0]
    sdk(
        f"client.create_job(name='owl', {arguments}, **options)",
        options={
            "base_image": container["image"],
            "env_vars": container["env"],
            "volumes": pod["volumes"],
            "volume_mounts": container["volumeMounts"],
        },
    )


@pytest.mark.full
def test_a_pytorch_job_from_a_function(cluster, node_ns, operator_pod, node_client):
    sdk = node_client(node_ns, "PyTorchJob")
    arguments = "train_func=sum_ranks, parameters={'factor': 7}, num_workers=2, num_procs_per_worker=1"
    create_from_function(sdk, cluster, arguments)
    sdk(WAIT % "Succeeded")
    assert "rank 0 on owl-master-0: 21" in sdk("client.get_job_logs('owl')")[0]["owl-master-0"]
    until("the worker has the sum", lambda: "rank 1 on owl-worker-0: 21" in node_ns.logs("owl-worker-0"))


@pytest.mark.full
def test_a_tf_job_from_a_function(cluster, node_ns, operator_pod, node_client):
    sdk = node_client(node_ns, "TFJob")
    create_from_function(sdk, cluster, "train_func=show_task, num_workers=2")
    sdk(WAIT % "Succeeded")
    assert sdk("client.get_job_logs('owl', follow=True)")[0] == {"owl-worker-0": "worker 0 of 2"}
