"""A mutating webhook that changes a namespace's new pods, as Katib's and Istio's do."""

import base64
import json
import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .api import path
from .cluster import Cluster
from .jobs import BUSYBOX, Object
from .namespace import Namespace
from .waiting import until

_MARK = "e2e.test/injected"


@contextmanager
def injecting(namespace: Namespace, change: Callable[[Object], None]) -> Iterator[None]:
    """Meanwhile `change` gets each pod as its creator sent it, and may edit the spec in place."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            pod = request["object"]
            if request["dryRun"]:
                patch = [{"op": "add", "path": "/metadata/labels", "value": {_MARK: "true"}}]
            else:
                change(pod)
                patch = [{"op": "replace", "path": "/spec", "value": pod["spec"]}]
            encoded = base64.b64encode(json.dumps(patch).encode()).decode()
            review["response"] = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch", "patch": encoded}
            answer = json.dumps(review).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_: object) -> None:
            pass

    folder, tls = namespace.cluster.folder, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    with namespace.cluster.network.entered() if isinstance(namespace.cluster, Cluster) else nullcontext():
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    with server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        entry = {
            "name": "injector.e2e.test",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}",
                "caBundle": base64.b64encode((folder / "ca.crt").read_bytes()).decode(),
            },
        }
        configurations = path("mutatingwebhookconfigurations")
        namespace.api.create(configurations, {"metadata": {"name": namespace.name}, "webhooks": [entry]})
        try:
            probe = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "probe", "image": BUSYBOX}]}}
            until("pods are injected", lambda: namespace.create("pods", probe, dryRun="All")["metadata"].get("labels"))
            yield
        finally:
            namespace.api.delete(f"{configurations}/{namespace.name}")
            server.shutdown()
