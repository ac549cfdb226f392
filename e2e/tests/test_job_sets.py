"""JobSets on a real API server, under a CRD that stands in for JobSet's own."""

import json
import re

import pytest
import yaml

from harness import ROOT, Namespace, Operator, install, render, stays, until
from harness.job_sets import JOB_SETS, MANAGER, JobSet, job_set, overlay, role, stand_in_crd
from harness.manifests import operator_binary
from harness.researcher import Researcher
from harness.shell import run


@pytest.fixture(scope="module")
def operator(own_control_plane, tmp_path_factory):
    own_control_plane.apply([stand_in_crd()])
    install(own_control_plane, overlay(tmp_path_factory.mktemp("overlay")))
    with Operator(own_control_plane) as started:
        yield started


@pytest.fixture
def ns(operator):
    namespace = Namespace(operator.cluster)
    yield namespace
    namespace.api.delete(namespace.path(JOB_SETS))
    namespace.close()


def running(ns, body, pods=2):
    owl = JobSet.create(ns, body)
    ns.kubelet.run(*owl.await_pods(pods))
    until("every group is ready", lambda: owl.groups() and all("ready" in it for it in owl.groups().values()))
    return owl


def test_a_job_set_runs_in_order_with_its_claim_and_expires(ns):
    claim = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    roles = [role("init", size=1), role(groups=2, after={"init": "Complete"})]
    owl = JobSet.create(ns, job_set(*roles, volumeClaimPolicies=[{"templates": [claim]}], ttlSecondsAfterFinished=2))
    ns.kubelet.exit(*owl.await_pods(1), 0)
    assert set(owl.await_pods(5)) == {
        "owl-init-0-0",
        *(f"owl-node-{group}-{index}" for group in "01" for index in "01"),
    }
    assert ns.get("persistentvolumeclaims", "data-owl")["metadata"]["ownerReferences"][0]["kind"] == "JobSet"
    assert ns.get("services", "owl")["spec"]["selector"] == {"jobset.sigs.k8s.io/jobset-name": "owl"}
    ns.kubelet.run("owl-node-1-0", "owl-node-1-1")
    until("groups are counted", lambda: owl.groups() == {"init": {"succeeded": 1}, "node": {"active": 2, "ready": 1}})
    for pod in owl.pods():
        ns.kubelet.exit(pod, 0)
    assert owl.await_condition("Completed")["reason"] == "AllJobsCompleted"
    assert ns.get("configmaps", owl.record_name())["metadata"]["ownerReferences"][0]["kind"] == "JobSet"
    until("it is deleted", lambda: not owl.exists())


def test_other_job_sets_and_a_service_of_the_users_own_are_not_touched(ns):
    service = ns.create("services", {"metadata": {"name": "owl"}, "spec": {"clusterIP": "None"}})
    others = [job_set(name="plain", managedBy=None), job_set(name="far", managedBy="kueue.x-k8s.io/multikueue")]
    others = [JobSet.create(ns, body) for body in others]
    owl = running(ns, job_set())
    assert not any(it.status() or it.pods() or it.events() for it in others)
    assert (ns.get("services", "owl"), owl.record().get("blocked")) == (service, None)


def test_the_count_of_restarts_outlasts_a_crash_and_the_loss_of_the_record(ns, operator):
    owl = running(ns, job_set(role(backoffLimit=0), failurePolicy={"maxRestarts": 1}))
    old = owl.uids()
    operator.kill()
    ns.kubelet.exit("owl-node-0-1", 1)
    operator.start()
    until("the pods are new", lambda: (ns.kubelet.reap(), len(set(owl.uids().values()) - set(old.values())) == 2)[1])
    assert owl.await_condition("RestartingJobSet")["reason"] == "DefaultFailurePolicy"
    assert owl.pods()["owl-node-0-0"]["metadata"]["labels"]["jobset.sigs.k8s.io/restart-attempt"] == "1"

    ns.delete("configmaps", owl.record_name())
    until("the record is back", lambda: owl.record().get("restarts") == 1)
    ns.kubelet.run()
    ns.kubelet.exit("owl-node-0-0", 1, terminated={"message": "ValueError: bad batch"})
    failed = owl.await_condition("Failed")
    assert (failed["reason"], failed["message"].splitlines()[-1]) == ("ReachedMaxRestarts", "ValueError: bad batch")

    operator.kill()
    ns.delete("configmaps", owl.record_name())
    ns.api.delete(ns.path("pods"), gracePeriodSeconds=0)
    operator.start()
    stays("a JobSet that has ended does not run again", lambda: not owl.pods() and owl.status()["restarts"] == 1)


def test_a_field_that_is_not_supported_fails_the_job_set_by_name(ns):
    owl = JobSet.create(ns, job_set(role(backoffLimitPerIndex=1)))
    assert (
        "spec.replicatedJobs[0].template.spec.backoffLimitPerIndex: Forbidden"
        in owl.await_condition("Failed")["message"]
    )
    assert not owl.pods()


def test_the_command_line_works_with_the_role_edit(ns, tmp_path):
    ada, owl = Researcher(ns, tmp_path), running(ns, job_set(role(groups=2)), pods=4)
    JobSet.create(ns, job_set(name="plain", managedBy=None))
    table = r"NAME.*\nowl +JobSet +Running +4/4 .*\n"
    until("it alone is listed", lambda: re.fullmatch(table, ada.types("kubectl train list").stdout))
    assert re.findall(r"node-\d-\d", ada.types("kubectl train status jobset/owl").stdout) == [
        "node-0-0",
        "node-0-1",
        "node-1-0",
        "node-1-1",
    ]
    assert "another controller's" in ada.types("kubectl train status plain").stderr
    assert "cannot be rerun" in ada.types("kubectl train rerun owl").stderr
    assert ada.types("kubectl train restart owl").stdout == "jobset/owl restarts as attempt 1\n"
    assert ada.types("kubectl train suspend owl").stdout == "jobset/owl suspended\n"
    until("no group is active", lambda: (ns.kubelet.reap(), owl.groups() == {"node": {"suspended": 2}})[1])

    ada.types("kubectl train resume owl")
    waiting = ada.starts("kubectl train wait owl")
    for pod in owl.await_pods(4):
        ns.kubelet.exit(pod, 0)
    assert waiting.process.wait(30) == 0, waiting.shown()
    listed = json.loads(ada.types("kubectl train list -o json").stdout)["items"][0]
    assert (listed["status"]["terminalState"], listed["record"]["attempt"]) == ("Completed", 1)
    assert ada.types("kubectl train delete owl").returncode == 0
    assert not owl.exists()


def test_the_manuals_job_set_is_valid_and_renders():
    example = ROOT / "examples/jobset/train.yaml"
    assert "1 job checked: 0 errors, 0 warnings" in run(operator_binary(), "validate", example).stdout
    rendered = run(operator_binary(), "render", "--agent-image=agent", example).stdout
    assert [it["kind"] for it in yaml.safe_load_all(rendered)] == [
        "PersistentVolumeClaim",
        "Service",
        "Pod",
        "Pod",
        "Pod",
    ]


def test_the_two_forms_of_the_patch_for_runtimes_agree_and_a_typo_in_it_is_found(tmp_path):
    patch = yaml.safe_load((ROOT / "config/trainer-runtimes/patch.yaml").read_text())["spec"]["template"]
    spec = {"template": {"spec": {"replicatedJobs": [role()]}}}
    runtime = {
        "apiVersion": "trainer.kubeflow.org/v1alpha1",
        "kind": "ClusterTrainingRuntime",
        "metadata": {"name": "torch"},
        "spec": spec,
    }
    (tmp_path / "runtime.yaml").write_text(yaml.safe_dump(runtime))
    component = (ROOT / "config/trainer-runtimes").relative_to(tmp_path, walk_up=True)
    (tmp_path / "kustomization.yaml").write_text(f"resources: [runtime.yaml]\ncomponents: [{component}]")
    (patched,) = render(tmp_path)
    assert (patched["spec"]["template"]["metadata"], patched["spec"]["template"]["spec"]["managedBy"]) == (
        patch["metadata"],
        MANAGER,
    )

    assert (
        "1 runtime checked: 0 errors, 0 warnings"
        in run(operator_binary(), "validate", "-", stdin=json.dumps(patched)).stdout
    )
    mistyped = run(
        operator_binary(), "validate", "-", stdin=json.dumps(patched).replace("InPlace", "Inplace"), check=False
    )
    assert mistyped.returncode == 1
    assert "spec.template.metadata.annotations[training.kubeflow.org/run-policy]" in mistyped.stdout
