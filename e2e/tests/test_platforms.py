"""What the operator adds to a pod is admitted, and runs, wherever the user's own containers do."""

import pytest

from harness import BUSYBOX, STANDALONE, ApiError, Namespace, job, pod_specs, render, until
from harness.frameworks import PYTORCH, example
from harness.installs import chart_objects, overlay
from harness.jobs import SHAPES
from harness.manifests import only
from harness.results import results

ASSIGNED = 1000680000
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
CONFINED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
NOT_ROOT = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
ASSIGNS_USERS = "e2e.test/assigns-users"


@pytest.fixture(scope="module")
def _platform(control_plane):
    """OpenShift's rule, as a policy: a pod may name no user outside its namespace's range."""
    contexts = "([dyn(object.spec)] + object.spec.containers + object.spec.?initContainers.orValue([]))"
    rule = {
        "expression": f"{contexts}.all(it, it.?securityContext.?runAsUser.orValue({ASSIGNED}) >= {ASSIGNED})",
        "message": f"securityContext.runAsUser: Invalid value: must be in the ranges: [{ASSIGNED}, {ASSIGNED + 9999}]",
    }
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}
    match = {"resourceRules": [pods], "namespaceSelector": {"matchLabels": {ASSIGNS_USERS: "true"}}}
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "assigned-user"}}
    binding = {"policyName": "assigned-user", "validationActions": ["Deny"]}
    control_plane.apply(
        [
            {**common, "kind": "ValidatingAdmissionPolicy", "spec": {"matchConstraints": match, "validations": [rule]}},
            {**common, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding},
        ]
    )


def is_admitted(ns, pod_spec):
    try:
        ns.create("pods", {"metadata": {"name": "probe"}, "spec": {**pod_spec, "serviceAccountName": ""}}, dryRun="All")
    except ApiError as error:
        assert "must be in the ranges" in error.message
        return False
    return True


def operators_pod(objects):
    return only(objects, "Deployment")["spec"]["template"]["spec"]


@pytest.fixture
def ns(control_plane, _platform):
    namespace = Namespace(control_plane, labels={ASSIGNS_USERS: "true", **RESTRICTED})
    pod = operators_pod(render(STANDALONE))
    until("the rule is in force", lambda: not is_admitted(namespace, pod))
    yield namespace
    namespace.close()


@pytest.mark.parametrize("flags", [[], ["--agent-image=ours:1"]], ids=["images", "agent"])
def test_every_pod_is_admitted_where_the_platform_assigns_the_user(start_operator, ns, flags):
    start_operator(*flags)
    styles = {
        "pod": {"pod": {"securityContext": NOT_ROOT}, "container": {"securityContext": CONFINED}},
        "container": {"container": {"securityContext": CONFINED | NOT_ROOT}},
        "named": {"container": {"securityContext": CONFINED | NOT_ROOT | {"runAsUser": ASSIGNED + 1}}},
    }
    for kind in ("PyTorchJob", "XGBoostJob", "MPIJob"):
        for style, fields in styles.items():
            owl = ns.submit(job(kind, SHAPES[kind].replicas, name=f"{kind.lower()}-{style}", **fields))
            owl.await_pods(3)
    assert not ns.items("events", fieldSelector="type=Warning")


def test_so_is_the_operators_own(ns, tmp_path):
    assert is_admitted(ns, operators_pod(render(overlay(tmp_path, "platform-assigns-user"))))
    assert is_admitted(ns, operators_pod(chart_objects("platformAssignsUser=true")))


@pytest.mark.full
@pytest.mark.parametrize(
    "flags",
    ["agent", pytest.param("image", marks=pytest.mark.operator_flags(f"--pytorch-init-container-image={BUSYBOX}"))],
)
def test_a_restricted_guaranteed_pod_runs_and_stays_guaranteed(cluster, operator_pod, flags):
    ns = Namespace(cluster, labels=RESTRICTED)
    container = {
        "command": ["sh", "-c", "id -u; exec sleep 600"],
        "securityContext": CONFINED | NOT_ROOT | {"runAsUser": ASSIGNED},
        "resources": {"limits": {"cpu": "200m", "memory": "64Mi"}},
    }
    own = {**container, "name": "own", "image": BUSYBOX, "command": ["sh", "-c", "echo $RANK of $WORLD_SIZE"]}
    kinds = {"PyTorchJob": {"Master": 1, "Worker": 1}} | (
        {"MPIJob": {"Launcher": 1, "Worker": 1}} if flags == "agent" else {}
    )
    try:
        for kind, replicas in kinds.items():
            owl = ns.submit(job(kind, replicas, name=kind.lower(), container=container, pod={"initContainers": [own]}))
            for name, pod in owl.await_pods(2).items():
                main = pod["spec"]["containers"][0]["name"]
                until(
                    f"{name} runs", lambda name=name, main=main: ns.logs(name, container=main) == f"{ASSIGNED}\n", 120
                )
                assert pod["status"]["qosClass"] == "Guaranteed"
        assert ns.logs("pytorchjob-worker-0", container="own") == "1 of 2\n"
    finally:
        ns.close()


@pytest.mark.full
def test_pytorch_on_the_hosts_network(node_ns, operator_pod):
    body = example(node_ns, "pytorch/ddp", PYTORCH)
    for pod in pod_specs(body).values():
        pod["hostNetwork"] = True
        # These nodes' own names resolve nowhere, and Gloo would look its address up by that name.
        pod["containers"][0]["env"].append({"name": "GLOO_SOCKET_IFNAME", "value": "eth0"})
    done = node_ns.submit(body)
    done.await_condition("Succeeded", 300)
    until("both ranks report", lambda: len(results(done)) == 2)
    assert sorted(results(done).values()) == [("node1", 200 * 600), ("node2", 200 * 600)]
