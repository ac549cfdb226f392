"""The cause of a restart survives it, with real torchrun on real nodes."""

import re

import pytest

from harness import free_port, job, pod_specs, until
from harness.control_plane import API_ADDRESS
from harness.frameworks import PYTORCH, with_code
from harness.installs import cli
from harness.manifests import parse
from harness.shell import ROOT
from harness.tools import environment

pytestmark = pytest.mark.usefixtures("operator_pod")

# In the first attempt rank 1 raises, while rank 0 is in a long step.
PROGRAM = """
import os, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
attempt, total = int(os.environ["TRAINING_ATTEMPT"]), torch.ones(1)
dist.all_reduce(total)
print("\\n".join(f"line {number} of attempt {attempt}" for number in range(5000)), flush=True)
time.sleep(1)
dist.barrier()
if attempt == 0 and dist.get_rank() == 1:
    print("more output, which may reach the log after the traceback\\n" * 300)
    raise ValueError("the loss is not a number")
if attempt == 0:
    time.sleep(8)
dist.barrier()
print("ranks", int(total))
"""


def raising_job(cluster, **spec):
    container = {"command": ["torchrun", "--no-python", "python", "-c", PROGRAM]}
    run = {"failurePolicy": {"restartScope": "Job"}, "backoffLimit": 1}
    body = job("PyTorchJob", {"Worker": 2}, container=container, run=run, nprocPerNode="1", **spec)
    return PYTORCH.provide(cluster, body)


def test_the_job_restarts_as_a_whole_and_keeps_the_exception_and_the_log(cluster, node_ns):
    owl = node_ns.submit(raising_job(cluster))
    owl.await_condition("Succeeded", 300)
    (failure,) = owl.status()["failures"]
    assert (failure["pod"], failure["exitCode"], owl.status()["attempt"]) == ("owl-worker-1", 1, 1)
    assert failure["message"].endswith("ValueError: the loss is not a number")
    assert all("ranks 2\n" in node_ns.logs(pod) for pod in owl.pods())

    kept = cli(cluster, "logs", "owl", "--attempt=0", "--namespace", node_ns.name).stdout
    assert "worker-1 | line 4999 of attempt 0\n" in kept and "ValueError: the loss is not a number" in kept
    (logs,) = node_ns.items("configmaps", labelSelector="training.kubeflow.org/job-name=owl").values()
    assert [len(log.encode()) for log in logs["data"].values()] == [64 * 1024]


@pytest.mark.full
def test_a_container_can_keep_its_log_out(cluster, node_ns):
    container = {"command": ["sh", "-c", "echo the password; exit 3"], "terminationMessagePolicy": "File"}
    owl = node_ns.submit(
        job("JAXJob", {"Worker": 1}, container=container, run={"failurePolicy": {}, "backoffLimit": 1})
    )
    owl.await_condition("Failed", 90)
    assert "password" not in str([owl.status(), owl.events(), node_ns.items("configmaps")])
    assert [failure["exitCode"] for failure in owl.status()["failures"]] == [3, 3]


# The first failure is worth a retry, and the second is not.
GIVES_UP = """
import os, pathlib, torch.distributed as dist
dist.init_process_group("gloo")
if os.environ["TRAINING_ATTEMPT"] == "1":
    pathlib.Path("/tmp/hopeless").touch()
dist.barrier()
raise ValueError("the data set is empty")
"""


@pytest.mark.full
def test_the_manuals_example_stops_when_its_program_gives_up(cluster, node_ns):
    (body,) = parse(re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/failures.md").read_text(), re.DOTALL)[0])
    body["spec"]["pytorchReplicaSpecs"]["Worker"]["replicas"] = 2
    owl = node_ns.submit(PYTORCH.provide(cluster, with_code(node_ns, body, train=GIVES_UP)))
    assert not node_ns.api.warnings
    owl.await_condition("Failed", 300)
    assert ([failure["exitCode"] for failure in owl.status()["failures"]], owl.status()["restarts"]) == ([1, 42], 1)


@pytest.fixture
def etcd_port(cluster):
    """torchrun speaks etcd's second API, which later servers have dropped."""
    server, port = environment("etcd-3.4", conda=["etcd=3.4"]) / "bin/etcd", free_port()
    url = f"http://{API_ADDRESS}:{port}"
    flags = [
        f"--listen-client-urls={url}",
        f"--advertise-client-urls={url}",
        f"--data-dir={cluster.folder}/etcd-{port}",
    ]
    process = cluster.spawn(
        "rendezvous", [server, "--enable-v2", f"--listen-peer-urls=http://127.0.0.1:{free_port()}", *flags]
    )
    yield port
    process.kill()


@pytest.mark.full
@pytest.mark.parametrize(
    ("backend", "strategy"), [("etcd", "Recreate"), ("etcd-v2", "Recreate"), ("etcd-v2", "InPlace")]
)
def test_torchrun_meets_again_on_etcd_after_a_restart(cluster, node_ns, etcd_port, backend, strategy):
    body = raising_job(cluster, elasticPolicy={"rdzvBackend": backend, "rdzvHost": API_ADDRESS, "rdzvPort": etcd_port})
    body["spec"]["runPolicy"]["failurePolicy"]["restartStrategy"] = strategy
    (client,) = environment("python-etcd", pip=["python-etcd"]).glob("lib/python3.12/site-packages")
    pod = pod_specs(body)["Worker"]
    pod["volumes"].append({"name": "client", "hostPath": {"path": str(client)}})
    pod["containers"][0]["volumeMounts"].append({"name": "client", "mountPath": "/client"})
    pod["containers"][0]["env"] += [
        {"name": "PYTHONPATH", "value": "/client"},
        {"name": "PET_LOCAL_ADDR", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
    ]
    owl = node_ns.submit(body)
    owl.await_condition("Succeeded", 400)
    assert owl.status()["attempt"] == 1 and "not a number" in owl.status()["failures"][0]["message"]
    until("both ranks end", lambda: all("ranks 2\n" in node_ns.logs(pod) for pod in owl.pods()))
