"""A small JSON client for the Kubernetes API."""

import http.client
import json
import select
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from .jobs import KINDS, Object

_RESOURCES = {
    "kubeflow.org/v1": " ".join(f"{kind.lower()}s" for kind in KINDS),
    "admissionregistration.k8s.io/v1": "validatingwebhookconfigurations mutatingwebhookconfigurations",
    "apiextensions.k8s.io/v1": "customresourcedefinitions",
    "apps/v1": "deployments replicasets",
    "autoscaling/v2": "horizontalpodautoscalers",
    "coordination.k8s.io/v1": "leases",
    "discovery.k8s.io/v1": "endpointslices",
    "networking.k8s.io/v1": "networkpolicies",
    "policy/v1": "poddisruptionbudgets",
    "rbac.authorization.k8s.io/v1": "roles rolebindings clusterroles clusterrolebindings",
    "scheduling.k8s.io/v1": "priorityclasses",
}
_GROUP_OF = {resource: group for group, resources in _RESOURCES.items() for resource in resources.split()}


def path(resource: str, namespace: str = "", name: str = "", **query: str) -> str:
    """The URL path of a plural such as `pods`, or of `group/version/plural`. `name` may end in a subresource."""
    group, _, plural = resource.rpartition("/")
    group = group or _GROUP_OF.get(plural, "")
    parts = [f"/apis/{group}" if group else "/api/v1", namespace and f"namespaces/{namespace}", plural, name]
    return "/".join(filter(None, parts)) + (f"?{urlencode(query)}" if query else "")


class ApiError(Exception):
    """The API server answered with an error."""

    def __init__(self, code: int, body: str) -> None:
        self.code = code
        self.message: str = json.loads(body).get("message", body) if body.startswith("{") else body
        super().__init__(f"{code} {self.message}")


class Api:
    """One identity's access to one API server. Threads may share it: each gets its own connection."""

    def __init__(self, port: int, ca: Path, token: str) -> None:
        self._port, self._token = port, token
        self._tls = ssl.create_default_context(cafile=ca)
        self._thread = threading.local()

    @property
    def warnings(self) -> list[str]:
        """The warnings that came with this thread's last answer."""
        return list(getattr(self._thread, "warnings", []))

    def _connect(self, timeout: float | None) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=timeout)

    def _connection(self) -> http.client.HTTPSConnection:
        if not hasattr(self._thread, "connection"):
            self._thread.connection = self._connect(timeout=120)
        connection: http.client.HTTPSConnection = self._thread.connection
        if connection.sock:
            idle = select.poll()
            idle.register(connection.sock, select.POLLIN)
            # An idle connection is readable only when the server has closed it.
            if idle.poll(0):
                connection.close()
        return connection

    def text(self, method: str, url: str, body: Any = None, content_type: str = "application/json") -> str:
        connection = self._connection()
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        try:
            connection.request(method, url, None if body is None else json.dumps(body), headers)
            answer = connection.getresponse()
            text = answer.read().decode(errors="replace")
        except BaseException:
            connection.close()
            raise
        self._thread.warnings = [_warning_text(header) for header in answer.headers.get_all("Warning", [])]
        if answer.status >= 300:
            raise ApiError(answer.status, text)
        return text

    def call(self, method: str, url: str, body: Any = None, content_type: str = "application/json") -> Object:
        answer: Object = json.loads(self.text(method, url, body, content_type))
        return answer

    def get(self, url: str) -> Object:
        return self.call("GET", url)

    def find(self, url: str) -> Object | None:
        """Like `get`, with None for an object that does not exist."""
        try:
            return self.get(url)
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    def items(self, url: str) -> dict[str, Object]:
        """A collection's objects by name."""
        return {item["metadata"]["name"]: item for item in self.get(url)["items"]}

    def create(self, url: str, body: Object) -> Object:
        return self.call("POST", url, body)

    def replace(self, url: str, body: Object) -> Object:
        return self.call("PUT", url, body)

    def patch(self, url: str, body: Object | list[Object]) -> Object:
        """A merge patch, or a JSON patch when `body` is a list."""
        return self.call("PATCH", url, body, f"application/{'json' if isinstance(body, list) else 'merge'}-patch+json")

    def delete(self, url: str, **options: Any) -> Object:
        return self.call("DELETE", url, options or None)

    def lines(self, url: str) -> Iterator[str]:
        """A streamed answer, such as a followed log. The request is made before this returns."""
        connection = self._connect(timeout=None)
        connection.request("GET", url, headers={"Authorization": f"Bearer {self._token}"})
        answer = connection.getresponse()
        if answer.status >= 300:
            raise ApiError(answer.status, answer.read().decode())

        def read() -> Iterator[str]:
            try:
                for line in answer:
                    yield line.decode(errors="replace").rstrip("\n")
            except (OSError, http.client.HTTPException):
                return  # The server's end is the stream's end.
            finally:
                connection.close()

        return read()

    def watch(self, url: str) -> Iterator[Object]:
        """A collection's events (`type` and `object`), starting with an ADDED for each object there now."""
        return map(json.loads, self.lines(f"{url}{'&' if '?' in url else '?'}watch=true"))


def _warning_text(header: str) -> str:
    return header.split(" ", 2)[2][1:-1].replace('\\"', '"')
