"""Jobs of every kind save when the real Kueue preempts the Workloads that the operator made. On real nodes."""

import pytest

from harness import KINDS, OPERATOR_IMAGE, Cluster, OperatorPod, pod_specs, until
from harness.frameworks import RUNTIME, runtime
from harness.installs import overlay
from harness.kueue import Kueue, add_queue, create, queued, workload

pytestmark = pytest.mark.full
# It finishes if it finds its checkpoint, and otherwise takes three seconds to save one when it is told to.
SAVER = """
[ -e /saves/$HOSTNAME ] && exit
trap 'sleep 3; touch /saves/$HOSTNAME; exit' TERM
echo trains; while sleep 0.2; do :; done
"""


@pytest.fixture(scope="module")
def cluster(from_environment, tmp_path_factory):
    """Kueue's webhooks would stay behind in the shared one."""
    binary, manifests = from_environment("KUEUE_BINARY"), from_environment("KUEUE_MANIFESTS")
    with Cluster(nodes=2) as cluster:
        Kueue(cluster, binary, manifests, as_shipped=True).leave_jobs_to_the_operator().start()
        folder = overlay(tmp_path_factory.mktemp("overlay"), "kueue")
        OperatorPod(cluster, overlay=folder).deploy(f"--agent-image={OPERATOR_IMAGE}")
        create(cluster.api, "ResourceFlavor", "pool")
        create(cluster.api, "WorkloadPriorityClass", "urgent", value=100)
        cluster.load(runtime(), RUNTIME)
        yield cluster


@pytest.mark.parametrize("kind", KINDS)
def test_a_preempted_job_saves_before_the_next_starts_and_then_resumes(node_ns, kind):
    def program(*command):
        mounts = [{"name": "saves", "mountPath": "/saves"}]
        resources = {"requests": {"cpu": "100m"}}
        container = {"image": RUNTIME, "command": command, "resources": resources, "volumeMounts": mounts}
        return {"container": container, "pod": {"volumes": [{"name": "saves", "hostPath": {"path": str(saves)}}]}}

    (saves := node_ns.cluster.folder / "volumes" / node_ns.name).mkdir(parents=True)
    add_queue(node_ns, cpus="300m")
    body = queued(kind, run={"supervisor": {"checkpoint": {}}}, **program("sh", "-c", SAVER))
    if kind == "MPIJob":
        # Its Workers only wait for what the launcher starts in them.
        pod_specs(body)["Worker"]["containers"][0]["command"] = ["sh", "-c", "trap exit TERM; sleep 999 & wait"]
    savers = 1 if kind == "MPIJob" else 3
    owl = node_ns.submit(body)
    until("all train", lambda: sum("trains" in node_ns.logs(pod) for pod in owl.pods()) == savers, 120)
    hawk = node_ns.submit(queued("JAXJob", "hawk", "urgent", **program("true")))
    until("the next job has the quota", lambda: "QuotaReserved" in workload(hawk)[1], 60)
    assert len(list(saves.iterdir())) == savers and "Succeeded" not in owl.conditions()
    hawk.await_condition("Succeeded", 60)
    owl.await_condition("Succeeded", 120)
    assert "failures" not in owl.status()
