"""From the real upstream operator to this one and back, with jobs in every state."""

import re

import pytest

from harness import (
    OPERATOR_IMAGE,
    OPERATOR_NAME,
    OPERATOR_NAMESPACE,
    STANDALONE,
    Cluster,
    Namespace,
    images,
    job,
    operator_binary,
    path,
    render,
    until,
)
from harness.admission import Admission, Submitter
from harness.manifests import only
from harness.shell import say

pytestmark = [pytest.mark.nodes, pytest.mark.full]

UPSTREAM_IMAGE = "e2e.test/upstream:1"
DEPLOYMENT = path("deployments", OPERATOR_NAMESPACE, OPERATOR_NAME)
UPSTREAMS_ENTRIES = {f"validator.{kind}job" for kind in ("jax", "paddle", "pytorch", "tf", "xgboost")}
SHAPES = {
    "TFJob": {"Chief": 1, "Worker": 1},
    "PyTorchJob": {"Worker": 1},
    "XGBoostJob": {"Master": 1},
    "PaddleJob": {"Worker": 1},
    "JAXJob": {"Worker": 2},
}


def manifests(overlay, image):
    objects = render(overlay)
    container = only(objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]
    container.update(image=image, imagePullPolicy="IfNotPresent")
    return objects


class Installation:
    def __init__(self, cluster, upstream_overlay):
        self.cluster = cluster
        self.objects = {
            UPSTREAM_IMAGE: manifests(upstream_overlay, UPSTREAM_IMAGE),
            OPERATOR_IMAGE: manifests(STANDALONE, OPERATOR_IMAGE),
        }

    def switch(self, image, method):
        if method == "image":
            container = f"{OPERATOR_NAME}={image}"
            self.cluster.kubectl("set", "image", "-n", OPERATOR_NAMESPACE, f"deployment/{OPERATOR_NAME}", container)
        else:
            self.cluster.apply(self.objects[image], f"--field-manager={method}")

    def await_only(self, image):
        def is_alone():
            pods = self.cluster.api.items(path("pods", OPERATOR_NAMESPACE)).values()
            statuses = [status for pod in pods for status in pod["status"].get("containerStatuses", [{}])]
            found = [(status.get("image"), status.get("ready"), status.get("restartCount")) for status in statuses]
            return found == [(image, True, 0)]

        until(f"one ready pod runs {image}", is_alone, 300)


@pytest.fixture
def installation(from_environment):
    """Upstream, installed as its documentation says."""
    binary, overlay = (
        from_environment("UPSTREAM_BINARY"),
        from_environment("UPSTREAM_MANIFESTS") / "overlays/standalone",
    )
    with Cluster(nodes=1) as cluster:
        cluster.load(images.operator(binary), UPSTREAM_IMAGE)
        cluster.load(images.operator(operator_binary()), OPERATOR_IMAGE)
        installation = Installation(cluster, overlay)
        installation.switch(UPSTREAM_IMAGE, "kubectl")
        until("upstream has filled its Secret", Admission(Namespace(cluster)).secret, 120)
        # A change to the pod makes the kubelet refresh its volume now, and not in a minute.
        cluster.kubectl("annotate", "pods", "--all", "--namespace", OPERATOR_NAMESPACE, "refresh=now")
        installation.await_only(UPSTREAM_IMAGE)
        yield installation


def submit(ns, kind, name, **run):
    script = "trap exit TERM; until [ -e /tmp/done ]; do sleep 1; done"
    container = {"command": ["sh", "-c", script]}
    return ns.submit(job(kind, SHAPES[kind], name=name, restart="OnFailure", container=container, run=run))


def await_running(*jobs):
    for each in jobs:
        each.await_pods(sum(SHAPES[each.kind].values()), 60)
        until("its pods run", lambda j=each: all(pod["status"]["phase"] == "Running" for pod in j.pods().values()), 90)
        each.await_condition("Running", 60)


def finish(*jobs):
    for each in jobs:
        for pod in each.pods():
            each.namespace.kubectl("exec", pod, "--", "touch", "/tmp/done")
    for each in jobs:
        each.await_condition("Succeeded", 90)


def identities(ns):
    """Every pod and Service by UID, and every container by its restarts."""
    pods = {
        (pod["metadata"]["uid"], status["containerID"], status["restartCount"], "deletionTimestamp" in pod["metadata"])
        for pod in ns.items("pods").values()
        for status in pod["status"]["containerStatuses"]
    }
    return pods | {service["metadata"]["uid"] for service in ns.items("services").values()}


@pytest.mark.parametrize("method", ["kubectl", "another-manager", "image"])
def test_upgrade_and_rollback(installation, method):
    """`method` is the field manager that applies the manifests, or `image` for a swap of the image alone."""
    ns, busy = Namespace(installation.cluster), Namespace(installation.cluster)
    admission = Admission(ns)
    admission.await_webhook()
    short = [submit(ns, kind, f"short-{kind.lower()}") for kind in SHAPES]
    long, finished = submit(ns, "TFJob", "long"), submit(ns, "JAXJob", "finished")
    resumed_by_us, resumed_later = (submit(ns, "TFJob", name, suspend=True) for name in ("early", "late"))
    await_running(*short, long, finished)
    finish(finished)
    before, secret, verdict = identities(ns), admission.secret(), finished.status()
    (upstream,) = ns.api.items(path("pods", OPERATOR_NAMESPACE)).values()

    with Submitter(busy) as upgrade:
        installation.switch(OPERATOR_IMAGE, method)
        installation.await_only(OPERATOR_IMAGE)
        admission.await_webhook()
        assert admission.entries().keys() == (UPSTREAMS_ENTRIES if method == "image" else {"create", "update", "probe"})
        finish(*short)
        assert identities(ns) == before
        resumed_by_us.edit({"runPolicy": {"suspend": False}})
        ours = submit(ns, "JAXJob", "ours")
        await_running(resumed_by_us, ours, long)
    before = identities(ns)

    with Submitter(busy) as rollback:
        installation.switch(UPSTREAM_IMAGE, method)
        installation.await_only(UPSTREAM_IMAGE)
        admission.await_webhook()
        assert admission.entries().keys() == UPSTREAMS_ENTRIES
        finish(long, resumed_by_us, ours)
        assert identities(ns) == before
        assert not resumed_later.pods()
        resumed_later.edit({"runPolicy": {"suspend": False}})
        await_running(resumed_later)
        finish(resumed_later)

    assert admission.secret() == secret
    assert finished.status()["conditions"] == verdict["conditions"]
    for phase, submitter in {"upgrade": upgrade, "rollback": rollback}.items():
        say(f"    {phase}: {len(submitter.refusals())} of {len(submitter.attempts)} valid jobs refused")
    # Upstream closes its webhook at SIGTERM, which can be before the API server stops choosing that pod.
    closed = re.compile(re.escape(f"{upstream['status']['podIP']}:9443") + "|EOF$")
    assert not [refusal for refusal in upgrade.refusals() if method != "image" or not closed.search(refusal)]
    assert len(upgrade.refusals()) < 10
    # Upstream's manifests bring entries that fail closed with no caBundle, for the moment that it takes us to add it.
    assert not [refusal for refusal in rollback.refusals() if method == "image" or "x509" not in refusal]
    assert len(rollback.refusals()) < 20
