"""What an earlier release stored opens whole: no pod is replaced, no count changes, and every job carries on."""

import re
from contextlib import contextmanager

import pytest

from harness import (
    KINDS,
    ROOT,
    ControlPlane,
    Namespace,
    Operator,
    install,
    job,
    operator_binary,
    run,
    stays,
    tool,
    until,
)
from harness.admission import Admission
from harness.jobs import SHAPES
from harness.manifests import parse, render
from harness.releases import FORMAT_1, FORMAT_2, is_in_history, release

TWO = {"Worker": 2}
WHOLE = {"failurePolicy": {"restartScope": "Job"}, "backoffLimit": 2}


@pytest.fixture(scope="module", params=[FORMAT_1, FORMAT_2], ids=["format 1", "format 2"])
def old(request):
    if not is_in_history(request.param):
        pytest.skip(f"this clone lacks commit {request.param}; run `git fetch --unshallow`")
    return release(request.param)


@contextmanager
def replacing(ns, owl, *pods):
    """After the block, lets these pods go, by default all, and starts their replacements."""
    before = {name: uid for name, uid in owl.uids().items() if name in pods or not pods}

    def replaced():
        ns.kubelet.reap(*before)
        now = owl.uids()
        return all(now.get(name, uid) != uid for name, uid in before.items())

    yield
    until(f"the pods of {owl.name} are replaced", replaced)
    ns.kubelet.run(*(pods or owl.await_pods(2)))
    owl.await_condition("Running")


def store_jobs_in_every_state(ns):
    def start(name, kind="JAXJob", **fields):
        return ns.start(job(kind, TWO, name=name, **fields), pods=2)

    jobs = [ns.start(job(kind, shape.replicas, name=kind.lower()), pods=3) for kind, shape in SHAPES.items()]
    jobs.append(start("shared", run={"serviceMode": "Shared"}))
    jobs.append(ns.submit(job("JAXJob", TWO, name="suspended", run={"suspend": True})))
    jobs[-1].await_condition("Suspended")

    jobs.append(ns.submit(job("PyTorchJob", {"Master": 1, "Worker": 1}, name="blocked")))
    jobs[-1].await_pods(2)
    ns.kubelet.wait("blocked-master-0", "ImagePullBackOff")
    until("it is blocked", lambda: jobs[-1].status().get("blocked"))

    jobs.append(start("half-done"))
    ns.kubelet.exit("half-done-worker-0", 0)
    until("its success is stored", lambda: jobs[-1].status()["replicaStatuses"]["Worker"].get("succeeded"))
    ns.delete("pods", "half-done-worker-0")

    jobs.append(start("pod-replaced", restart="ExitCode", run={"backoffLimit": 1}))
    with replacing(ns, jobs[-1], "pod-replaced-worker-1"):
        ns.kubelet.exit("pod-replaced-worker-1", 137)

    jobs.append(start("restarted", run=WHOLE))
    with replacing(ns, jobs[-1]):
        ns.kubelet.exit("restarted-worker-1", 1)

    jobs.append(start("resumed", "PyTorchJob", elasticPolicy={"rdzvBackend": "etcd", "rdzvHost": "etcd"}))
    with replacing(ns, jobs[-1]):
        jobs[-1].edit({"runPolicy": {"suspend": True}})
        jobs[-1].await_condition("Suspended")
        jobs[-1].edit({"runPolicy": {"suspend": False}})

    for name, code, verdict in [("succeeded", 0, "Succeeded"), ("failed", 1, "Failed")]:
        jobs.append(start(name, "TFJob"))
        ns.kubelet.exit(f"{name}-worker-0", code)
        jobs[-1].await_condition(verdict)

    # With the usual grace period, the old pod would become overdue in the middle of a slow run.
    jobs.append(start("restarting", run=WHOLE, pod={"terminationGracePeriodSeconds": 3600}))
    ns.kubelet.exit("restarting-worker-1", 1)
    until("one old pod is left", lambda: list(jobs[-1].pods()) == ns.kubelet.terminating() == ["restarting-worker-0"])
    return {each.name: each for each in jobs}


def snapshot(ns, jobs):
    """Every pod and Service, and all of each status but the operator's own notes and the time, which format 1 lacks."""
    objects = {
        (resource, name): (each["metadata"]["uid"], each["metadata"].get("deletionTimestamp"), each["spec"])
        for resource in ("pods", "services")
        for name, each in ns.items(resource).items()
    }
    return objects | {name: each.status() | {"tracking": None, "timeSpent": None} for name, each in jobs.items()}


def settled_snapshot(ns, jobs):
    seen = []
    until("nothing changes", lambda: seen.append(snapshot(ns, jobs)) or seen[-12:] == [seen[-1]] * 12, 60)
    return seen[-1]


@pytest.mark.parametrize("method", ["manifests", pytest.param("image", marks=pytest.mark.full)])
def test_what_a_release_stored_opens_whole(old, method):
    with ControlPlane() as plane:
        install(plane, old / "config/overlays/standalone")
        ns = Namespace(plane)
        with Operator(plane, binary=old / "training-operator") as earlier:
            Admission(ns).await_webhook()
            jobs = store_jobs_in_every_state(ns)
            before, secret = settled_snapshot(ns, jobs), Admission(ns).secret()
            metrics = series(earlier)

        if method == "manifests":
            install(plane)
        with Operator(plane) as operator:
            Admission(ns).await_webhook()
            until("each kind is planned", lambda: operator.log().count("the controller is running") == len(KINDS))
            assert settled_snapshot(ns, jobs) == before
            assert method == "image" or jobs["jaxjob"].status()["timeSpent"]["activity"] == "Training"
            assert Admission(ns).secret() == secret
            assert not operator.metric("training_operator_jobs_created_total")
            carry_on(ns, jobs)
            # A counter has no series before its first count.
            ns.submit(job("PyTorchJob", {"Worker": 1}, name="new")).await_condition("Created")
            until("the old release's series are all there", lambda: metrics <= series(operator))


def series(operator):
    """Each metric's name with the names of its labels."""
    return {re.sub(r'="[^"]*"', "", sample) for sample in operator.metrics()}


def carry_on(ns, jobs):
    with replacing(ns, jobs["restarting"]):
        ns.kubelet.exit("restarting-worker-0", 143)
    assert (jobs["restarting"].status()["restarts"], len(jobs["restarting"].status()["failures"])) == (1, 1)

    with replacing(ns, jobs["restarted"]):
        ns.kubelet.exit("restarted-worker-0", 1)
    assert jobs["restarted"].variables("restarted-worker-0")["TRAINING_ATTEMPT"] == "2"

    ns.kubelet.exit("pod-replaced-worker-0", 137)
    assert "backoff limit of 1" in jobs["pod-replaced"].await_condition("Failed")["message"]

    with replacing(ns, jobs["resumed"], "resumed-worker-1"):
        ns.delete("pods", "resumed-worker-1")
    assert len({jobs["resumed"].variables(pod)["PET_RDZV_ID"] for pod in jobs["resumed"].pods()}) == 1

    ns.kubelet.exit("half-done-worker-1", 0)
    jobs["half-done"].await_condition("Succeeded")
    assert "unappliedEdit" not in jobs["half-done"].status()

    jobs["suspended"].edit({"runPolicy": {"suspend": False}})
    jobs["suspended"].await_pods(2)
    stays("the blocked job keeps its pods", lambda: len(jobs["blocked"].pods()) == 2, 0.5)


REMOVED_FLAGS = {"--all-ranks"}


def test_every_flag_of_a_release_is_still_taken_unless_the_changelog_says_otherwise(old):
    def flags(binary, *command):
        listed = r"(?:^ +|\[alias(?:es)?: )((?:-\w, )?--[a-z-]+)"
        lines = re.findall(listed, run(binary, *command, "--help").stdout, re.MULTILINE)
        return {flag for line in lines for flag in line.split(", ")}

    earlier = old / "training-operator"
    commands = set(re.findall(r"^  ([a-z]+)  ", run(earlier, "help").stdout, re.MULTILINE)) - {"help"}
    assert {"status", "doctor"} <= commands
    for command in [[], *([name] for name in commands)]:
        assert set() < flags(earlier, *command) - REMOVED_FLAGS <= flags(operator_binary(), *command), command
    assert all(flag in (ROOT / "CHANGELOG.md").read_text() for flag in REMOVED_FLAGS)


def leaves(value, *path):
    if not isinstance(value, dict) or not value:
        return {(*path, str(value))}
    return {leaf for key, inner in value.items() for leaf in leaves(inner, *path, key)}


def test_every_field_of_a_releases_crds_keeps_its_type(old):
    def types(folder):
        crds = {
            it["metadata"]["name"]: it["spec"]["versions"][0]["schema"] for it in render(folder / "config/base/crds")
        }
        return {leaf for leaf in leaves(crds) if leaf[-2] == "type"}

    assert len(types(old)) > 1000 and not types(old) - types(ROOT)


def test_a_releases_chart_values_and_components_still_install(old):
    values = old / "charts/training-operator/values.yaml"
    assert (
        "kind: Deployment"
        in run(tool("helm"), "template", ROOT / "charts/training-operator", "--values", values).stdout
    )
    before, now = (
        {leaf[:-1] for leaf in leaves(parse(it.read_text())[0])} for it in (values, ROOT / values.relative_to(old))
    )
    assert before and not before - now
    assert all((ROOT / it.relative_to(old)).is_dir() for it in (old / "config/components").iterdir())
