"""Applying, upgrading and removing the manifests, on a control plane that these tests may break."""

import json
import shutil

import pytest

from harness import KINDS, STANDALONE, ApiError, Namespace, Operator, job, path, render, stays, tool, until
from harness.installs import CHART, HELMS, KUBEFLOW, WEBHOOK_CONFIGURATION, Release, cure, doctor, overlay

MPI_CRD = path("customresourcedefinitions", name="mpijobs.kubeflow.org")


@pytest.fixture
def plane(own_control_plane):
    """Without any operator's objects, though the namespaces stay."""
    yield own_control_plane
    ours = [each for each in (*render(KUBEFLOW), *render(STANDALONE)) if each["kind"] != "Namespace"]
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": ours})
    own_control_plane.kubectl("delete", "--ignore-not-found", "--filename=-", stdin=listing)
    own_control_plane.api.delete(path("leases", "kubeflow"))


def webhook_is_on(plane, name=WEBHOOK_CONFIGURATION):
    entries = plane.api.get(path("validatingwebhookconfigurations", name=name))["webhooks"]
    return entries[0].get("rules") and all(entry["clientConfig"].get("caBundle") for entry in entries)


def versions(plane):
    kinds = "crd,clusterrole,clusterrolebinding,role,rolebinding,secret,service,deployment,networkpolicy,pdb"
    listing = json.loads(plane.kubectl("get", kinds, "--namespace=kubeflow", "--output=json"))
    return {(each["kind"], each["metadata"]["name"]): each["metadata"]["resourceVersion"] for each in listing["items"]}


@pytest.mark.parametrize(
    "flags",
    [pytest.param([], marks=pytest.mark.full), ["--server-side", "--force-conflicts"]],
    ids=["client", "server"],
)
def test_the_platforms_apply_loop_changes_nothing(plane, flags, tmp_path):
    plane.apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kubeflow"}}])
    folder = overlay(tmp_path, "high-availability", base=KUBEFLOW)
    plane.kubectl("apply", "--kustomize", folder, *flags)
    with Operator(plane, "--webhook-lease-seconds=3600"):
        until("the webhook is on", lambda: webhook_is_on(plane))
        assert plane.api.get(path("clusterroles", name="kubeflow-training-admin"))["rules"]
        configuration = path("validatingwebhookconfigurations", name=WEBHOOK_CONFIGURATION)
        before = versions(plane), plane.api.get(configuration)["metadata"]["generation"]
        for _ in range(2):
            plane.kubectl("apply", "--kustomize", folder, *flags)
        assert (versions(plane), plane.api.get(configuration)["metadata"]["generation"]) == before


@pytest.mark.parametrize("helm", [pytest.param("helm3", marks=pytest.mark.full), "helm"])
def test_a_release_upgrades_its_crds_and_leaves_them_and_the_jobs(plane, helm, tmp_path):
    older = shutil.copytree(CHART, tmp_path / "chart")
    crd = older / "files/crds/tfjobs.yaml"
    crd.write_text(crd.read_text().replace("name: Age", "name: Older"))
    release, name = Release(plane, helm, "blue", f"ml-{helm}"), "blue-training-operator"
    release.install(chart=older)
    space = Namespace(plane)
    with Operator(plane, namespace=release.namespace, deployment=name):
        until("the webhook is on", lambda: webhook_is_on(plane, f"validator.{name}.kubeflow.org"))
        owl = space.submit(job("TFJob", {"Worker": 2}))
        owl.await_pods(2)
        secret = path("secrets", release.namespace, f"{name}-webhook-cert")
        keys = plane.api.get(secret)["data"]
        assert "OLDER" in space.kubectl("get", "tfjobs")
        release.install("--set=kinds.mpijob=false")
        until("the CRD is the new one", lambda: "AGE" in space.kubectl("get", "tfjobs"))
        assert webhook_is_on(plane, f"validator.{name}.kubeflow.org") and plane.api.get(secret)["data"] == keys
    release.helm("uninstall")
    assert owl.exists() and plane.api.find(MPI_CRD)
    assert name not in plane.kubectl("get", "validatingwebhookconfigurations,clusterroles,clusterrolebindings")
    space.submit(job("TFJob", {"Worker": 1}, name="later"))


@pytest.mark.full
@pytest.mark.parametrize("helm", HELMS)
def test_helm_takes_over_a_kustomize_installation(plane, helm):
    plane.apply(render(STANDALONE))
    deployment = path("deployments", "kubeflow", "training-operator")
    uid = plane.api.get(deployment)["metadata"]["uid"]
    release = Release(plane, helm, "training-operator", "kubeflow")
    release.install("--take-ownership", *(["--force-conflicts"] if helm == "helm" else []))
    assert plane.api.get(deployment)["metadata"]["uid"] == uid
    release.helm("uninstall")
    assert not plane.api.find(deployment) and plane.api.find(MPI_CRD)


@pytest.mark.full
def test_one_namespace_releases_keep_to_their_own(plane):
    first, second, other = (Namespace(plane) for _ in range(3))
    releases = [Release(plane, "helm", "training-operator", space.name) for space in (first, second)]
    for number, release in enumerate(releases):
        release.install(f"--set=watchNamespace={release.namespace},crds.install={str(number == 0).lower()}")
    with Operator(plane, namespace=first.name), Operator(plane, namespace=second.name) as doomed:
        names = [f"validator.training-operator-{space.name}.kubeflow.org" for space in (first, second)]
        until("both webhooks are on", lambda: all(webhook_is_on(plane, name) for name in names))
        doomed.kill()
        unwatched = other.submit(job("TFJob", {"Worker": 1}))
        first.submit(job("TFJob", {"Worker": 1})).await_pods(1)
        stays("nobody runs the other namespace's job", lambda: not unwatched.pods() and not unwatched.status(), 1)
    with pytest.raises(ApiError, match="403"):
        plane.api_as(plane.token(first.name, "training-operator")).get(other.path("pods"))
    for release in releases:
        release.helm("uninstall")


@pytest.mark.parametrize("way", ["helm", "overlay"])
def test_the_usual_roles_cover_jobs(plane, way):
    release = Release(plane, "helm", "green", "ml-roles")
    release.install() if way == "helm" else plane.apply(render(STANDALONE))
    space = Namespace(plane)

    def may(role, verb, resource):
        question = ["auth", "can-i", verb, resource, f"--as={role}", f"--namespace={space.name}"]
        return plane.run(tool("kubectl"), *question, check=False).returncode == 0

    for role, writes in {"admin": True, "edit": True, "view": False}.items():
        space.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
        until(f"{role} may read jobs", lambda role=role: may(role, "watch", "mpijobs"))
        # Reading and writing are aggregated from two roles, one after the other.
        until(f"{role} has its rights", lambda role=role, writes=writes: may(role, "delete", "pytorchjobs") == writes)
        assert [may(role, verb, "pytorchjobs") for verb in ("create", "patch")] == [writes] * 2
    space.kubectl("create", "--as=admin", "--filename=-", stdin=json.dumps(job("TFJob", {"Worker": 1})))
    if way == "helm":
        release.helm("uninstall")


def foreign_crd():
    version = {"name": "v2beta1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    names = {"kind": "MPIJob", "plural": "mpijobs"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "mpijobs.kubeflow.org"},
        "spec": {"group": "kubeflow.org", "scope": "Namespaced", "names": names, "versions": [version]},
    }


def test_missing_forbidden_and_foreign_kinds_are_skipped_and_picked_up(plane, tmp_path):
    plane.apply([*render(overlay(tmp_path, "without-mpijob", "without-jaxjob")), foreign_crd()])
    role = path("clusterroles", name="training-operator")
    allowed = [f"{kind.lower()}s" for kind in KINDS if kind != "PaddleJob"]
    plane.api.patch(role, [{"op": "replace", "path": "/rules/0/resources", "value": allowed}])
    space = Namespace(plane)
    with Operator(plane) as operator:
        space.submit(job("TFJob", {"Worker": 1})).await_pods(1)
        waiting = space.submit(job("PaddleJob", {"Worker": 1}, name="paddle"))

        def skipped():
            lines = [line for line in operator.log().splitlines() if "skip" in line.lower()]
            return {kind for kind in KINDS if any(kind in line for line in lines)}

        until("the log names the skipped kinds", lambda: skipped() == {"JAXJob", "MPIJob", "PaddleJob"})
        assert not waiting.pods()

        findings = {finding["message"].split(":")[0]: finding for finding in doctor(plane)}
        assert "no CRD" in findings["JAXJob"]["message"] and "another project's" in findings["MPIJob"]["message"]
        permissions = findings["service account training-operator may not get/list/watch/delete paddlejobs"]
        plane.kubectl("delete", "crd", "mpijobs.kubeflow.org")
        cure(plane, permissions)
        assert not {"crds", "permissions"} & {finding["check"] for finding in doctor(plane)}

        waiting.await_pods(1, 90)
        space.submit(job("JAXJob", {"Worker": 1}, name="jax")).await_pods(1, 90)
        space.submit(job("MPIJob", {"Launcher": 1, "Worker": 1}, name="mpi")).await_pods(2, 90)
        assert operator.alive()


def test_doctor_says_when_nothing_is_installed(plane):
    (finding,) = doctor(plane)
    assert (finding["level"], finding["check"]) == ("problem", "operators")
    assert plane.run(tool("kubectl"), *finding["look"].split()[1:]).stdout == ""
