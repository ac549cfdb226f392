"""Each way to install, and each fault that `doctor` knows, with the operator as a pod."""

import base64
import itertools
import json
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime

import pytest

from harness import (
    STANDALONE,
    ApiError,
    Cluster,
    CommandError,
    Namespace,
    images,
    job,
    operator_binary,
    path,
    render,
    run,
    tool,
    until,
)
from harness.installs import HELMS, KUBEFLOW, VERSION, WEBHOOK_CONFIGURATION, Release, cli, cure, doctor, overlay
from harness.shell import say

pytestmark = [pytest.mark.nodes, pytest.mark.full]

CONFIGURATION = path("validatingwebhookconfigurations", name=WEBHOOK_CONFIGURATION)
SECRET = path("secrets", "kubeflow", "training-operator-webhook-cert")
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
SERVER_SIDE = ["--server-side", "--force-conflicts"]


@pytest.fixture(scope="module")
def own_cluster():
    with Cluster(nodes=1) as cluster:
        cluster.load(images.operator(operator_binary()), f"docker.io/library/training-operator:{VERSION}")
        Namespace(cluster, "kubeflow", RESTRICTED)
        yield cluster


def operator_pods(cluster, namespace="kubeflow"):
    return cluster.api.items(path("pods", namespace, labelSelector="control-plane"))


def remove_everything(cluster):
    ours = [each for each in (*render(KUBEFLOW), *render(STANDALONE)) if each["kind"] != "Namespace"]
    listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": ours})
    cluster.kubectl("delete", "--ignore-not-found", "--filename=-", stdin=listing)
    until("the operator's pods are gone", lambda: not operator_pods(cluster), 60)
    cluster.api.delete(path("leases", "kubeflow"))


def await_health(cluster):
    def faults():
        return doctor(cluster, "--wait=60s", levels=("problem", "warning", "skipped"))

    with suppress(AssertionError):
        return until("doctor finds nothing", lambda: not faults(), 60)
    assert not faults()


@contextmanager
def busy_client(space):
    """Creates valid and invalid jobs throughout. Only the first valid one gets pods."""
    stop, admitted, wrong = threading.Event(), [], []

    def create():
        for number in itertools.takewhile(lambda _: not stop.wait(0.5), itertools.count()):
            valid = job("TFJob", {"Worker": 2}, name=f"valid-{number}", run={"suspend": bool(admitted)})
            for body in (valid, job("TFJob", {"Worker": 1}, name=f"invalid-{number}", container={"name": "main"})):
                try:
                    space.submit(body)
                    (admitted if body is valid else wrong).append(body["metadata"]["name"])
                except ApiError as error:
                    if body is valid and (admitted or error.code != 404):
                        wrong.append(str(error))

    thread = threading.Thread(target=create)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert admitted and not wrong


def expect_pods_soon_after_start(space, namespace):
    until("a job has its pods", lambda: len(space.items("pods")) == 2, 120)
    # Creation times are rounded down to the second.
    made = max(datetime.fromisoformat(pod["metadata"]["creationTimestamp"]) for pod in space.items("pods").values())
    made = min(time.time(), made.timestamp() + 1)
    (pod,) = operator_pods(space.cluster, namespace)
    until("the pod runs", lambda: operator_pods(space.cluster, namespace)[pod]["status"]["phase"] == "Running")
    log = space.api.text("GET", path("pods", namespace, f"{pod}/log", timestamps="true"))
    print(log)
    times = {line: datetime.fromisoformat(line.split()[0]).timestamp() for line in log.splitlines()}
    # The API server's admission learns of a new kind only every 30 s, and refuses that kind's pods until then.
    refused = [at for line, at in times.items() if "cannot find RESTMapping" in line]
    seconds = min([made, *refused]) - min(times.values())
    say(f"    the operator asked for a job's pods within {seconds:.1f} s of its first log line")
    assert seconds < 30


@pytest.mark.parametrize(
    ("folder", "flags"), [(STANDALONE, []), (KUBEFLOW, SERVER_SIDE)], ids=["standalone-client", "kubeflow-server"]
)
def test_an_overlay_works_at_once_and_never_drifts(own_cluster, folder, flags):
    space = Namespace(own_cluster)
    try:
        with busy_client(space):
            own_cluster.kubectl("apply", "--kustomize", folder, *flags)
            expect_pods_soon_after_start(space, "kubeflow")
            await_health(own_cluster)
            pods = operator_pods(own_cluster).keys()
            assert own_cluster.kubectl("diff", "--kustomize", folder, *flags) == ""
            own_cluster.kubectl("apply", "--kustomize", folder, *flags)
            assert not doctor(own_cluster) and operator_pods(own_cluster).keys() == pods
    finally:
        remove_everything(own_cluster)


@pytest.mark.parametrize("helm", HELMS)
def test_a_release_works_at_once_passes_its_test_and_never_drifts(own_cluster, helm):
    space, home = Namespace(own_cluster), Namespace(own_cluster, labels=RESTRICTED)
    release, name = Release(own_cluster, helm, "blue", home.name), "blue-training-operator"
    try:
        with busy_client(space):
            release.install()
            expect_pods_soon_after_start(space, home.name)
            assert "the API server reaches it, and it checks jobs" in release.helm("test", "--logs")
            for flags in ([], SERVER_SIDE):
                manifest = release.helm("get manifest")
                difference = own_cluster.run(
                    tool("kubectl"), "diff", "--filename=-", *flags, stdin=manifest, check=False
                )
                assert (difference.returncode, difference.stdout) == (0, "")
            release.install("--set=replicas=2,agent.enabled=true,networkPolicy.enabled=true", "--wait")
            await_health(own_cluster)
            assert "port 9444 answers" in release.helm("test", "--logs")
        home.delete("services", name)
        with pytest.raises(CommandError, match="failed"):
            release.helm("test")
        (finding,) = doctor(own_cluster, levels=["problem"])
        cure(own_cluster, finding, helm=helm)
        await_health(own_cluster)
        release.install("--reuse-values")
    finally:
        release.helm("uninstall")
        remove_everything(own_cluster)


@pytest.fixture(scope="class")
def installed(own_cluster):
    own_cluster.kubectl("apply", "--kustomize", STANDALONE, *SERVER_SIDE)
    yield own_cluster
    remove_everything(own_cluster)


class TestDoctor:
    @pytest.fixture
    def healthy(self, installed):
        """Well before the test, and well again after it."""
        installed.apply(each for each in render(STANDALONE) if each["kind"] != "CustomResourceDefinition")
        # A leader that is only starting would repair some of the damage before doctor sees it.
        installed.kubectl("--namespace=kubeflow", "rollout", "status", "deployment/training-operator")
        until("one pod is left", lambda: len(operator_pods(installed)) == 1, 60)
        await_health(installed)
        yield installed
        await_health(installed)

    def diagnosis(self, cluster, check, words):
        """The finding, once it is the only problem."""

        def alone():
            findings = doctor(cluster)
            found = next((it for it in findings if it["check"] == check and words in it["message"]), None)
            return found if all(it is found or it["level"] != "problem" for it in findings) else None

        try:
            return until(f"doctor says {words!r}", alone, 60)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{cli(cluster, 'doctor').stdout}") from None

    @pytest.mark.parametrize(
        ("damage", "check", "words"),
        [
            ("scale deployment/training-operator --replicas=0", "pods", "scaled to 0"),
            ("set image deployment/training-operator training-operator=e2e.test/missing:1", "pods", "Image"),
            ("delete crd xgboostjobs.kubeflow.org", "crds", "XGBoostJob: no CRD"),
            (
                "delete clusterrolebinding training-operator",
                "permissions",
                "may not get/list/watch/delete",
            ),
            ("delete service training-operator", "service", "is missing"),
            (
                'patch service training-operator -p {"spec":{"ports":[{"port":443,"$patch":"delete"}]}}',
                "service",
                "no port 443",
            ),
            (
                'patch service training-operator -p {"spec":{"ports":[{"port":443,"targetPort":1}]}}',
                "service",
                "to 1, not to 9443",
            ),
            ('patch service training-operator -p {"spec":{"selector":{"a":"b"}}}', "service", "does not select"),
            (f"delete validatingwebhookconfiguration {WEBHOOK_CONFIGURATION}", "webhook", "is missing"),
        ],
        ids=["scaled", "image", "crd", "binding", "service", "port", "target", "selector", "configuration"],
    )
    def test_the_printed_command_cures(self, healthy, damage, check, words):
        healthy.kubectl("--namespace=kubeflow", *damage.split())
        cure(healthy, self.diagnosis(healthy, check, words))

    def test_dropped_traffic_is_laid_to_a_policy_or_else_a_firewall(self, healthy):
        (pod,) = operator_pods(healthy)
        wall = "table inet wall { chain in { type filter hook input priority 0; tcp dport 9443 drop; }; }"
        healthy.run_in_pod_network("kubeflow", pod, "nft", "--file", "-", stdin=wall)
        try:
            assert "TCP 9443" in self.diagnosis(healthy, "webhook", "a firewall")["message"]
            # No plugin here enforces policies: the wall stands in for this one.
            policy = {"metadata": {"name": "same-namespace"}, "spec": {"ingress": [{"from": [{"podSelector": {}}]}]}}
            healthy.api.create(path("networkpolicies", "kubeflow"), policy)
            cure(healthy, self.diagnosis(healthy, "network policy", "same-namespace closes port 9443"))
            assert "network policy" not in [finding["check"] for finding in doctor(healthy)]
        finally:
            healthy.run_in_pod_network("kubeflow", pod, "nft", "delete", "table", "inet", "wall")
            healthy.api.delete(path("networkpolicies", "kubeflow"))

    def test_an_external_certificate_that_is_wrong_or_untrusted(self, healthy, tmp_path):
        def issue(name):
            new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
            run(*f"{new} -subj /CN=ca -keyout ca.key -out ca.crt".split(), cwd=tmp_path)
            leaf = f"-subj /CN=leaf -addext subjectAltName=DNS:{name} -addext basicConstraints=CA:FALSE"
            run(*f"{new} {leaf} -CA ca.crt -CAkey ca.key -keyout tls.key -out tls.crt".split(), cwd=tmp_path)
            data = {
                key: base64.b64encode((tmp_path / key).read_bytes()).decode()
                for key in ("ca.crt", "tls.crt", "tls.key")
            }
            healthy.api.patch(SECRET, [{"op": "replace", "path": "/data", "value": data}])

        flag = [{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--cert-source=external"}]
        old = operator_pods(healthy).keys()
        healthy.api.patch(path("deployments", "kubeflow", "training-operator"), flag)
        until("the old pod is gone", lambda: not old & operator_pods(healthy).keys(), 60)
        issue("training-operator.elsewhere.svc")
        self.diagnosis(healthy, "certificate", "not for training-operator.kubeflow.svc")
        issue("training-operator.kubeflow.svc")
        # The API server keeps connections that it has verified.
        healthy.api.delete(path("pods", "kubeflow", labelSelector="control-plane"))
        cure(healthy, self.diagnosis(healthy, "webhook", "does not trust the certificate"))

    def entry(self, name, service, group="kubeflow.org", resource="tfjobs"):
        return {
            "name": name,
            "clientConfig": {"service": {"namespace": "kubeflow", "name": service, "path": "/validate"}},
            "rules": [{"apiGroups": [group], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE"]}],
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }

    def test_upstreams_leftovers(self, healthy):
        name = "validator.tfjob.training-operator.kubeflow.org"
        healthy.api.patch(
            CONFIGURATION, [{"op": "add", "path": "/webhooks/-", "value": self.entry(name, "training-operator")}]
        )
        cure(healthy, self.diagnosis(healthy, "leftovers", "keeps upstream's entries"))
        stale = {"metadata": {"name": "stale"}, "webhooks": [self.entry(name, "gone")]}
        healthy.api.create(path("validatingwebhookconfigurations"), stale)
        cure(healthy, self.diagnosis(healthy, "leftovers", "stale is left over and refuses jobs"))

    def test_a_configuration_that_outlives_the_webhook(self, healthy, tmp_path):
        healthy.kubectl("apply", "--kustomize", overlay(tmp_path, "without-webhook"), *SERVER_SIDE)
        cure(healthy, self.diagnosis(healthy, "leftovers", "its operator serves no webhook"))

    @pytest.mark.parametrize(
        ("configurations", "target", "service", "words"),
        [
            (
                "mutatingwebhookconfigurations",
                ("kubeflow.org", "tfjobs"),
                "idle",
                "every TFJob in default: Service kubeflow/idle has no ready pod",
            ),
            (
                "validatingwebhookconfigurations",
                ("", "pods"),
                "gone",
                "every Pod in default: Service kubeflow/gone is gone",
            ),
        ],
        ids=["down", "removed"],
    )
    def test_a_neighbours_webhook(self, healthy, configurations, target, service, words):
        idle = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "idle", "namespace": "kubeflow"}}
        healthy.apply([{**idle, "spec": {"ports": [{"port": 443}]}}])
        entry = self.entry("hook.neighbour.test", service, *target)
        healthy.api.create(path(configurations), {"metadata": {"name": "neighbour"}, "webhooks": [entry]})
        cure(healthy, self.diagnosis(healthy, "neighbours", words))
        until("nothing is refused", lambda: not doctor(healthy))
        healthy.kubectl("delete", configurations, "neighbour", "--ignore-not-found")
