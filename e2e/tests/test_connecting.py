"""Proxies and OIDC logins, with kubectl as the measure."""

import base64
import json
import socket
import ssl
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest
import yaml

from harness import job, operator_binary, run, tool
from harness.network import Relay

# It reaches this machine, and unlike loopback it is not exempt from a proxy.
HOST = "0.0.0.0"
NO_VARIABLES = dict.fromkeys(["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"], "")


class Proxy:
    """An HTTP proxy that leads every tunnel to the API server, and counts them."""

    def __init__(self, api_port):
        listener = socket.create_server(("127.0.0.1", 0))
        self.address, self.tunnels, self._api_port = f"127.0.0.1:{listener.getsockname()[1]}", 0, api_port
        self.close = Relay(listener, self._dial).close

    def _dial(self, client):
        with client.makefile("rb") as request:
            while request.readline().strip():
                pass
        self.tunnels += 1
        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return socket.create_connection(("127.0.0.1", self._api_port))


@pytest.fixture
def proxy(control_plane):
    with closing(Proxy(control_plane.port)) as proxy:
        yield proxy


def remote_kubeconfig(plane, **cluster):
    file = plane.write_kubeconfig(plane.admin_token, server=f"https://{HOST}:{plane.port}")
    config = json.loads(file.read_text())
    config["clusters"][0]["cluster"] |= {"tls-server-name": "kubernetes.default.svc", **cluster}
    file.write_text(json.dumps(config))
    return file


@pytest.mark.parametrize(
    ("env", "cluster", "is_proxied"),
    [
        ({}, {}, False),
        ({"HTTPS_PROXY": "http://{}"}, {}, True),
        ({"https_proxy": "{}"}, {}, True),
        ({"HTTPS_PROXY": "http://{}", "NO_PROXY": "example.test"}, {}, True),
        ({"HTTPS_PROXY": "http://{}", "no_proxy": f"example.test, {HOST}/8"}, {}, False),
        ({"NO_PROXY": "*"}, {"proxy-url": "http://{}"}, True),
    ],
)
def test_subcommands_use_a_proxy_when_kubectl_does(ns, proxy, env, cluster, is_proxied):
    env, cluster = ({name: text.format(proxy.address) for name, text in each.items()} for each in (env, cluster))
    flags = [f"--kubeconfig={remote_kubeconfig(ns.cluster, **cluster)}", f"--namespace={ns.name}"]
    for command in ([tool("kubectl"), "get", "--raw=/readyz"], [operator_binary(), "list"]):
        proxy.tunnels = 0
        run(*command, *flags, env=NO_VARIABLES | env)
        assert bool(proxy.tunnels) == is_proxied, command


def test_the_operator_works_through_a_proxy(start_operator, ns, proxy):
    start_operator(f"--kubeconfig={remote_kubeconfig(ns.cluster)}", env={"HTTPS_PROXY": f"http://{proxy.address}"})
    owl = ns.start(job("JAXJob", {"Worker": 1}), pods=1)
    ns.kubelet.exit("owl-worker-0", 0)
    owl.await_condition("Succeeded")
    assert proxy.tunnels


def token_that_expires(seconds):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time() + seconds)}).encode()).decode()
    return f"head.{claims.rstrip('=')}.signature"


@pytest.fixture
def issuer(ns):
    """Like Dex, it honours each refresh token once. Its id tokens are a service account's that may read jobs."""
    ns.kubectl("create", "rolebinding", "user", "--clusterrole=view", f"--serviceaccount={ns.name}:default")

    class Handler(BaseHTTPRequestHandler):
        def answer(self, code, body):
            self.send_response(code)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(json.dumps(body))))
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def do_GET(self):
            self.answer(200, {"token_endpoint": f"{server.url}/token"})

        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            if (form.get("client_id"), form["refresh_token"]) != (["lab"], [f"refresh-token-number-{server.grants}"]):
                return self.answer(400, {"error": "invalid_grant"})
            server.grants += 1
            token, refresh = ns.cluster.token(ns.name, "default"), f"refresh-token-number-{server.grants}"
            return self.answer(200, {"access_token": "unused", "id_token": token, "refresh_token": refresh})

        def log_message(self, *_):
            pass

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ns.cluster.folder / "tls.crt", ns.cluster.folder / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url, server.grants = f"https://127.0.0.1:{server.server_port}/dex", 0
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def test_an_expired_oidc_token_is_refreshed_and_kubectl_stays_logged_in(ns, issuer):
    ns.submit(job("TFJob", {"Worker": 1}, run={"suspend": True}))
    file = ns.cluster.write_kubeconfig("", ns.name)
    login = {
        "idp-issuer-url": issuer.url,
        "idp-certificate-authority": str(ns.cluster.folder / "ca.crt"),
        "client-id": "lab",
        "id-token": token_that_expires(-60),
        "refresh-token": "refresh-token-number-0",
    }
    config = json.loads(file.read_text())
    config["users"][0]["user"] = {"auth-provider": {"name": "oidc", "config": login}}
    file.write_text(f"# my clusters\n{yaml.safe_dump(config)}")

    def listed():
        return run(operator_binary(), "list", env={"KUBECONFIG": str(file)}, check=False)

    def expire():
        stored = yaml.safe_load(file.read_text())["users"][0]["user"]["auth-provider"]["config"]["id-token"]
        file.write_text(file.read_text().replace(stored, token_that_expires(-60)))

    for done in (listed(), listed()):
        assert "owl" in done.stdout, done.stderr
    assert issuer.grants == 1 and file.read_text().startswith("# my clusters\n")
    expire()
    assert "owl" in run(tool("kubectl"), "get", "tfjobs", f"--kubeconfig={file}").stdout and issuer.grants == 2

    expire()
    issuer.grants += 1
    refused = listed()
    assert refused.returncode == 2 and "cannot refresh the OIDC token of e2e; log in again" in refused.stderr
