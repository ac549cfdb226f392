"""The same JobSets under JobSet's own controller and under the operator. Their pods and their status must agree."""

import copy
import json

import pytest

from harness import Namespace, Operator, install, until
from harness.job_sets import JOB_SETS, MANAGER, JobSet, job_set, overlay, role
from harness.manifests import operator_binary, parse
from harness.mpi_over_ssh import PlaneWithBatchJobs
from harness.trainer import JobSetController

pytestmark = [pytest.mark.full, pytest.mark.nodes]

# What docs/trainjobs.md lists as refused.
REFUSED = {
    "simple/exclusive-placement.yaml": "exclusive-topology",
    "failure-policy/restartjob-action.yaml": ".action: Invalid value",
    "failure-policy/restartjobandignoremaxrestarts-action.yaml": ".action: Invalid value",
    "in-place-restart/jobset-main-container-mode.yaml": "spec.failurePolicy.restartStrategy",
    "in-place-restart/jobset-sidecar-container-mode.yaml": "spec.failurePolicy.restartStrategy",
}
OWN_MARKS = ("training.kubeflow.org/", "karpenter.sh/", "controller-uid", "batch.kubernetes.io/controller-uid")


@pytest.fixture(scope="module")
def plane(from_environment, tmp_path_factory):
    binary, source = from_environment("JOBSET_BINARY"), from_environment("JOBSET_SOURCE")
    with PlaneWithBatchJobs() as plane:
        JobSetController(plane, binary, source)
        install(plane, overlay(tmp_path_factory.mktemp("overlay")))
        with Operator(plane):
            yield plane


def described(job):
    """Without UIDs, times, wording, and the differences that the manual lists."""
    pods = {}
    for pod in job.pods().values():
        if "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] in ("Failed", "Succeeded"):
            continue
        spec, marks = pod["spec"], {}
        for part in ("labels", "annotations"):
            kept = (it for it in pod["metadata"][part].items() if not it[0].startswith(OWN_MARKS))
            marks[part] = {key: value for key, value in kept if not key.endswith(("/jobset-uid", "/job-key"))}
        spec["volumes"] = [it for it in spec["volumes"] if not it["name"].startswith("kube-api-access")]
        for container in spec["containers"] + spec.get("initContainers", []):
            del container["terminationMessagePolicy"], container["volumeMounts"][-1]
            container["env"].sort(key=lambda it: it["name"])
        pods[spec["hostname"]] = (marks, spec)
    status = job.status()
    claims = job.namespace.items("persistentvolumeclaims")
    return {
        "pods": pods,
        "groups": job.groups(),
        "conditions": {kind: it["reason"] for kind, it in job.conditions().items()},
        "counts": [status.get(key) or 0 for key in ("restarts", "restartsCountTowardsMax", "terminalState")],
        "claims": {
            name: (it["spec"], it["metadata"]["labels"], "ownerReferences" in it["metadata"])
            for name, it in claims.items()
        },
    }


class Twins:
    def __init__(self, plane, body):
        self.jobs = []
        for manager in (None, MANAGER):
            twin = copy.deepcopy(body)
            twin["metadata"].pop("namespace", None)
            twin["spec"]["managedBy"] = manager
            self.jobs.append(JobSet.create(Namespace(plane), twin))

    def agree(self, what, holds=lambda _: True):
        """Returns what both have come to."""
        seen = []

        def check():
            for job in self.jobs:
                job.namespace.kubelet.reap()
            seen[:] = map(described, self.jobs)
            return seen[0] == seen[1] and holds(seen[0])

        try:
            until(what, check, 60)
        except AssertionError:
            assert seen[1] == seen[0], what
            raise
        return seen[0]

    def each(self, host, act):
        for job in self.jobs:
            (name,) = (
                name
                for name, pod in job.pods().items()
                if pod["spec"]["hostname"] == host and pod["status"]["phase"] in ("Pending", "Running")
            )
            act(job.namespace.kubelet, name)

    def run_all(self):
        """Returns the pods that run once no more come."""
        started = set()
        while new := set(self.agree("the next pods exist", lambda it: it["pods"])["pods"]) - started:
            started |= new
            for host in new:
                self.each(host, lambda kubelet, name: kubelet.run(name))
            self.agree(
                "all are ready",
                lambda it, started=started: all(
                    each.get("ready") == each.get("active") or set(it["pods"]) > started
                    for each in it["groups"].values()
                ),
            )
        return started

    def exit(self, host, code):
        self.each(host, lambda kubelet, name: kubelet.exit(name, code))

    def close(self):
        for job in self.jobs:
            job.namespace.api.delete(job.namespace.path(JOB_SETS))
            job.namespace.close()


def finish(twins):
    """Lets one pod after the other succeed."""
    while not (state := twins.agree("it goes on", lambda it: it["pods"] or it["counts"][2]))["counts"][2]:
        host = min(twins.run_all())
        twins.exit(host, 0)
        twins.agree(f"{host} has succeeded", lambda it: host not in it["pods"])  # noqa: B023
    return state


def test_job_sets_published_examples(plane, from_environment, subtests):
    folder, compared = from_environment("JOBSET_SOURCE") / "site/static/examples", 0
    for file in sorted(folder.rglob("*.yaml")):
        name = str(file.relative_to(folder))
        for body in (it for it in parse(file.read_text()) if it.get("kind") == "JobSet"):
            with subtests.test(name):
                body["spec"].pop("ttlSecondsAfterFinished", None)
                if name in REFUSED:
                    ours = body | {"spec": body["spec"] | {"managedBy": MANAGER}}
                    answer = plane.run(operator_binary(), "validate", "-", stdin=json.dumps(ours), check=False)
                    assert answer.returncode == 1
                    assert REFUSED[name] in answer.stdout
                    continue
                twins = Twins(plane, body)
                assert finish(twins)["conditions"]["Completed"] == "AllJobsCompleted"
                twins.close()
                compared += 1
    assert compared >= 15


EXIT_42 = {"rules": [{"action": "FailJob", "onExitCodes": {"operator": "In", "values": [42]}}]}
FREE = {"name": "free", "action": "RestartJobSetAndIgnoreMaxRestarts", "onJobFailureReasons": ["PodFailurePolicy"]}
FATAL = {
    "action": "FailJobSet",
    "onJobFailureMessagePatterns": ["^Container node for pod .* exit code 42 matching FailJob rule at index 0$"],
}


@pytest.mark.parametrize(
    ("group", "policy", "codes", "reason"),
    [
        ({"backoffLimit": 0}, None, [1], "FailedJobs"),
        ({"backoffLimit": 1}, None, [1, 1], "FailedJobs"),
        ({"backoffLimit": 0}, {"maxRestarts": 1}, [1, 1], "ReachedMaxRestarts"),
        ({"backoffLimit": 0, "podFailurePolicy": EXIT_42}, {"rules": [FREE]}, [42, 42, 1], "ReachedMaxRestarts"),
        (
            {"backoffLimit": 0, "podFailurePolicy": EXIT_42},
            {"maxRestarts": 3, "rules": [FATAL]},
            [1, 42],
            "FailJobSetFailurePolicyAction",
        ),
    ],
)
def test_failures(plane, group, policy, codes, reason):
    twins = Twins(plane, job_set(role("a", size=1), role(groups=2, size=1, **group), failurePolicy=policy))
    for code in codes[:-1]:
        twins.run_all()
        twins.exit("owl-node-1-0", code)
        twins.agree("the pod is replaced", lambda it: len(it["pods"]) == 3)
    twins.run_all()
    twins.exit("owl-node-1-0", codes[-1])
    for job in twins.jobs:
        assert job.await_condition("Failed", 60)["reason"] == reason
    # The operator stops the other pods, which a kubelet then reports.
    for name, pod in twins.jobs[1].pods().items():
        if pod["status"]["phase"] == "Running":
            twins.jobs[1].namespace.kubelet.exit(name, 143)
    twins.agree("it has ended")
    twins.close()


def test_a_suspension_with_a_new_placement(plane):
    twins = Twins(plane, job_set(role("init", size=1), role(groups=2, after={"init": "Complete"}), suspend=True))
    twins.agree("it is suspended", lambda it: it["groups"].get("init") == {"suspended": 1})
    for job in twins.jobs:
        job.edit({"suspend": False})
    twins.run_all()
    twins.exit("owl-init-0-0", 0)
    twins.agree("the next role has pods", lambda it: len(it["pods"]) == 4)
    twins.run_all()
    for job in twins.jobs:
        job.edit({"suspend": True})
    twins.agree("it is suspended again", lambda it: it["groups"]["node"] == {"suspended": 2} and not it["pods"])
    selector = {
        "op": "add",
        "path": "/spec/replicatedJobs/1/template/spec/template/spec/nodeSelector",
        "value": {"pool": "b"},
    }
    for job in twins.jobs:
        job.namespace.api.patch(job.path, [selector, {"op": "add", "path": "/spec/suspend", "value": False}])
    pods = twins.agree("only that role has pods again", lambda it: len(it["pods"]) == 4)["pods"]
    assert all(spec["nodeSelector"] == {"pool": "b"} for _, spec in pods.values())
    twins.close()
