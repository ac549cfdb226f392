"""Issuing, inheriting, repairing and merely reading the webhook's certificates."""

import base64
import ssl
from contextlib import ExitStack

import pytest

from harness import STANDALONE, Namespace, Operator, UpstreamOperator, install, job, path, render, run, stays, until
from harness.admission import CONFIGURATION, SECRET, Admission, Submitter

HOST = "training-operator.kubeflow.svc"
SHORT_LIVES = ("--cert-lifetime-seconds=10", "--ca-lifetime-seconds=10")


@pytest.fixture(scope="module")
def webhook_objects(own_control_plane):
    install(own_control_plane)
    kinds = ("Secret", "ValidatingWebhookConfiguration", "Role", "ClusterRole")
    return [each for each in render(STANDALONE) if each["kind"] in kinds]


@pytest.fixture
def ns(own_control_plane, webhook_objects):
    """A namespace beside a fresh Secret and webhook configuration."""
    for url in (SECRET, CONFIGURATION):
        if own_control_plane.api.find(url):
            own_control_plane.api.delete(url)
    own_control_plane.apply(webhook_objects)
    return Namespace(own_control_plane)


@pytest.fixture
def start(ns):
    with ExitStack() as operators:

        def start(*flags, wait=True):
            operator = Operator(ns.cluster, *flags).start(wait=wait)
            operators.callback(lambda: print(operator.log()))
            operators.callback(operator.stop)
            return operator

        yield start


@pytest.fixture
def admission(ns):
    return Admission(ns)


def served(operator):
    return ssl.get_server_certificate(("127.0.0.1", operator.webhook_port))


def store(ns, files):
    ns.api.patch(SECRET, {"data": {key: base64.b64encode(text.encode()).decode() for key, text in files.items()}})


def set_bundles(ns, pem):
    value = base64.b64encode(pem.encode()).decode()
    urls = [f"/webhooks/{index}/clientConfig/caBundle" for index in range(3)]
    ns.api.patch(CONFIGURATION, [{"op": "add", "path": url, "value": value} for url in urls])


def rsa_files(folder):
    """As upstream makes them: RSA keys in PKCS#1, and a CA with serial 0. A second call keeps the CA."""
    leaf = f"-CA ca.crt -CAkey ca.key -addext subjectAltName=DNS:{HOST} -addext basicConstraints=CA:FALSE"
    requests = {"ca": "-subj /CN=training-operator-ca -set_serial 0", "tls": f"-subj /CN={HOST} {leaf}"}
    for name, options in requests.items():
        if name == "tls" or not (folder / "ca.crt").exists():
            run("openssl", "genrsa", "-traditional", "-out", f"{name}.key", "2048", cwd=folder)
            run(*f"openssl req -x509 -days 365 -key {name}.key -out {name}.crt {options}".split(), cwd=folder)
    return {name: (folder / name).read_text() for name in ("ca.crt", "ca.key", "tls.crt", "tls.key")}


def test_replicas_that_race_for_an_empty_secret_serve_one_certificate(start, admission):
    replicas = [start("--leader-elect=false", wait=False) for _ in range(2)]
    until("both are ready", lambda: all(replica.ready() for replica in replicas))
    admission.await_webhook()
    secret = admission.secret()
    assert secret.keys() == {"ca.crt", "signer.key", "tls.crt", "tls.key"}
    assert {served(replica) for replica in replicas} == {secret["tls.crt"]}
    assert "prime256v1" in run("openssl", "x509", "-noout", "-text", stdin=secret["tls.crt"]).stdout


def test_an_inherited_secret_is_used_as_it_is_and_replaced_without_a_refusal(start, ns, admission, tmp_path):
    inherited = rsa_files(tmp_path)
    store(ns, inherited)
    operator = start(*SHORT_LIVES)
    admission.await_webhook()
    assert (admission.secret(), served(operator)) == (inherited, inherited["tls.crt"])
    assert admission.bundles() == {inherited["ca.crt"]}

    ns.api.patch(SECRET, {"metadata": {"labels": {"owner": "helm"}}})
    with Submitter(ns) as submitter:
        ns.api.delete(SECRET)
        until("the old CA is dropped", lambda: not any(inherited["ca.crt"] in each for each in admission.bundles()))
    assert all(attempt.reviewed for attempt in submitter.attempts), submitter.refusals()
    assert served(operator) != inherited["tls.crt"]
    assert ns.api.get(SECRET)["metadata"]["labels"] == {"owner": "helm"}


def test_damage_is_repaired(start, ns, admission, webhook_objects):
    start()
    admission.await_webhook()

    def await_repair():
        until("the Secret is whole", lambda: "PRIVATE KEY" in admission.secret().get("tls.key", ""))
        until("its CAs are published", lambda: admission.bundles() == {admission.secret()["ca.crt"]})
        admission.await_webhook()

    store(ns, {"tls.key": "junk"})
    await_repair()
    ns.api.patch(SECRET, {"data": None})
    await_repair()
    set_bundles(ns, "")
    await_repair()
    ns.api.delete(CONFIGURATION)
    ns.cluster.apply(webhook_objects)
    await_repair()


def test_external_certificates_are_reloaded_and_never_written(start, ns, admission, tmp_path):
    operator = start("--cert-source=external", wait=False)
    ns.submit(job("JAXJob", {"Worker": 1})).await_pods(1)
    until("the probe fails", lambda: operator.metric("training_operator_webhook_probe_failures_total"))
    assert (admission.secret(), admission.bundles(), admission.has_rules()) == ({}, {""}, False)

    for _ in range(2):
        files = rsa_files(tmp_path)
        pair = {key: files[key] for key in ("tls.crt", "tls.key")}
        store(ns, pair)
        set_bundles(ns, files["ca.crt"])
        admission.await_webhook()
        until("the new certificate is served", lambda pair=pair: served(operator) == pair["tls.crt"])
        assert (admission.secret(), admission.bundles()) == (pair, {files["ca.crt"]})


@pytest.mark.full
def test_a_role_from_before_the_webhook_is_enough(start, ns, admission):
    """After a swap of the image over v1.7: no right to Secrets, leases or the webhook configuration."""
    ns.api.delete(CONFIGURATION)
    for url in (path("roles", "kubeflow"), path("clusterroles")):
        for name, role in ns.api.items(url).items():
            if name.startswith("training-operator"):
                newer = {"secrets", "leases", "validatingwebhookconfigurations"}
                rules = [rule for rule in role["rules"] if not newer & set(rule["resources"])]
                ns.api.patch(f"{url}/{name}", {"rules": rules})
    operator = start("--leader-elect=false")
    ns.submit(job("TFJob", {"Worker": 1})).await_pods(1)
    stays("it stays ready", operator.ready)
    assert admission.secret() == {}
    assert operator.log().count("cannot watch; will keep trying") == 2


@pytest.mark.full
def test_upstream_starts_afresh_on_our_secret(start, ns, admission, from_environment):
    ours = start("--leader-elect=false")
    admission.await_webhook()
    ns.cluster.apply(render(from_environment("UPSTREAM_MANIFESTS") / "overlays/standalone"))
    with UpstreamOperator(ns.cluster, binary=from_environment("UPSTREAM_BINARY")):
        secret = until("upstream has its own CA", lambda: "ca.key" in admission.secret() and admission.secret())
        until("we serve it too", lambda: served(ours) == secret["tls.crt"])
        admission.await_webhook()
        stays("nobody fights", lambda: (admission.secret(), admission.bundles()) == (secret, {secret["ca.crt"]}), 5)


@pytest.mark.full
def test_upkeep_goes_on_after_the_api_server_restarts(start, ns, admission):
    operator = start("--leader-elect=false", "--webhook-lease-seconds=5")
    admission.await_webhook()
    before = admission.secret()["signer.key"]
    ns.cluster.restart_api_server()
    ns.api.delete(SECRET)
    until("the Secret is restored", lambda: admission.secret().get("signer.key", before) != before, 60)
    until("its CAs are published", lambda: admission.bundles() == {admission.secret()["ca.crt"]}, 60)
    admission.await_webhook()
    assert operator.alive()
