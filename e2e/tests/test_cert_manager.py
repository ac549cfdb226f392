"""The cert-manager option, with the real cert-manager."""

import time

import pytest

from harness import ControlPlane, Namespace, Operator, install, path, stays, until
from harness.admission import Admission, Submitter
from harness.cert_manager import start_cert_manager
from harness.installs import Release, overlay

pytestmark = pytest.mark.full
CERTIFICATE = path("cert-manager.io/v1/certificates", "kubeflow", "training-operator-webhook")


@pytest.fixture
def plane(from_environment):
    paths = [from_environment(f"CERT_MANAGER_{name}") for name in ("CONTROLLER", "CAINJECTOR", "CRDS")]
    with ControlPlane() as plane:
        start_cert_manager(plane, *paths)
        yield plane


@pytest.mark.parametrize("way", ["component", "chart"])
def test_renewals_refuse_no_job(plane, way, tmp_path):
    if way == "chart":
        Release(plane, "helm", "training-operator", "kubeflow").install("--set=certManager.enabled=true")
    else:
        install(plane, overlay(tmp_path, "cert-manager"))
    ns = Namespace(plane)
    admission = Admission(ns)

    with Operator(plane) as operator:

        def served_expiry():
            return operator.metric(
                "training_operator_webhook_certificate_expiry_timestamp_seconds", certificate="serving"
            )

        admission.await_webhook()
        first, bundles = admission.secret(), admission.bundles()
        assert bundles == {first["ca.crt"]} and "signer.key" not in first

        with Submitter(ns) as submitter:
            # An hour is the shortest life that cert-manager grants. Each certificate is then due after 6 s.
            plane.api.patch(CERTIFICATE, {"spec": {"duration": "1h", "renewBefore": "59m54s"}})
            # A duration that was unset does not count as changed, so ask as `cmctl renew` does.
            issuing = {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}
            plane.api.patch(f"{CERTIFICATE}/status", {"status": {"conditions": [issuing]}})
            until("the short certificate is served", lambda: served_expiry() < time.time() + 7200, 60)
            for _ in range(2):
                last = served_expiry()
                until("a renewed one is served", lambda last=last: served_expiry() > last, 60)
            # The lease's probe comes over a new connection, so it proves that the API server trusts the certificate.
            stays("the webhook stays on", admission.has_rules, 12)
        assert not submitter.refusals() and all(attempt.reviewed for attempt in submitter.attempts)
        assert admission.bundles() == bundles and admission.secret()["tls.key"] != first["tls.key"]
