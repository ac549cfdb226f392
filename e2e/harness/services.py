"""Lets the API server reach processes on loopback through a Service.

A Service's endpoint may not be a loopback address, and anything else needs root. So the API server is told to
reach the cluster's network through an HTTP CONNECT proxy, and this is that proxy. Webhook configurations,
Services and certificates stay exactly as their manifests have them.
"""

import random
import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .api import Api, ApiError, path
from .jobs import Object
from .network import Relay


class ServiceProxy:
    def __init__(self, api: Api, socket_path: Path) -> None:
        self._api, self._socket_path = api, socket_path
        self._ports: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
        self._dropping = False
        self._relay = Relay(socket.create_server(str(socket_path), family=socket.AF_UNIX), self._dial)

    def egress_configuration(self) -> Object:
        connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(self._socket_path)}}}
        return {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": connection}],
        }

    def add(self, namespace: str, service: str, port: int) -> None:
        """Makes a loopback port an endpoint of the Service, for as long as something listens there."""
        self._ports[namespace, service].add(port)

    def remove(self, namespace: str, service: str, port: int) -> None:
        self._ports[namespace, service].discard(port)

    @contextmanager
    def dropped(self) -> Iterator[None]:
        """Meanwhile the API server's calls to Services get no answer, as behind a NetworkPolicy."""
        self._dropping = True
        self._relay.disconnect()
        try:
            yield
        finally:
            self._dropping = False
            self._relay.disconnect()

    def close(self) -> None:
        self._relay.close()

    def _dial(self, client: socket.socket) -> socket.socket:
        with client.makefile("rb") as request:
            address = request.readline().decode().removeprefix("CONNECT ").partition(":")[0]
            while request.readline().strip():
                pass
        if self._dropping:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while client.recv(1 << 16):
                pass
            raise TimeoutError
        for port in self._endpoints(address):
            with suppress(ConnectionRefusedError):
                server = socket.create_connection(("127.0.0.1", port))
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                return server
        client.sendall(b"HTTP/1.1 503 connection refused\r\n\r\n")
        raise ConnectionRefusedError

    def _endpoints(self, address: str) -> list[int]:
        for (namespace, name), ports in list(self._ports.items()):
            with suppress(ApiError):
                if self._api.get(path("services", namespace, name))["spec"].get("clusterIP") == address:
                    return random.sample(list(ports), len(ports))
        return []
