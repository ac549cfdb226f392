"""The state of admission, as a user sees it."""

import base64
import itertools
import re
import threading
import time
from datetime import datetime
from typing import NamedTuple, Self

from .api import ApiError, path
from .jobs import Object, job
from .manifests import OPERATOR_NAME, OPERATOR_NAMESPACE
from .namespace import Namespace
from .waiting import until

CONFIGURATION = path("validatingwebhookconfigurations", name="validator.training-operator.kubeflow.org")
SECRET = path("secrets", OPERATOR_NAMESPACE, f"{OPERATOR_NAME}-webhook-cert")
LEASE = path("leases", OPERATOR_NAMESPACE, "1ca428e5.training-operator.kubeflow.org")


def valid_job(name: str = "owl") -> Object:
    """It makes no pods, and draws a warning that only a webhook can give."""
    return job("PyTorchJob", {"Worker": 1}, name=name, run={"suspend": True}, elasticPolicy={"nProcPerNode": 1})


def invalid_job(name: str = "bad") -> Object:
    return job("TFJob", {"Worker": 1}, name=name, container={"name": "main"})


class Admission:
    """Asks by dry runs in one namespace."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._api = namespace, namespace.api

    def admits(self) -> bool:
        try:
            self._namespace.create("pytorchjobs", valid_job("dry-run"), dryRun="All")
        except ApiError:
            return False
        return True

    def webhook_answers(self) -> bool:
        return self.admits() and any("nprocPerNode" in warning for warning in self._api.warnings)

    def await_webhook(self, seconds: float = 60) -> None:
        until("the webhook reviews jobs", self.webhook_answers, seconds)

    def entries(self) -> dict[str, Object]:
        """By name, less the common suffix: `create`, `validator.tfjob`."""
        entries = self._api.get(CONFIGURATION)["webhooks"]
        return {entry["name"].removesuffix(".training-operator.kubeflow.org"): entry for entry in entries}

    def has_rules(self) -> bool:
        return bool(self.entries()["create"].get("rules"))

    def expiry(self) -> float:
        """When the webhook's lease lapses, in seconds since the epoch."""
        (condition,) = self.entries()["create"]["matchConditions"]
        (text,) = re.findall(r"'(.*)'", condition["expression"])
        return datetime.fromisoformat(text).timestamp()

    def bundles(self) -> set[str]:
        return {_decode(entry["clientConfig"].get("caBundle", "")) for entry in self.entries().values()}

    def secret(self) -> dict[str, str]:
        return {key: _decode(value) for key, value in (self._api.find(SECRET) or {}).get("data", {}).items()}


def _decode(text: str) -> str:
    return base64.b64decode(text).decode()


class Attempt(NamedTuple):
    began: float
    refusal: str
    reviewed: bool


class Submitter:
    """Creates valid and invalid jobs for the length of a `with` block, and fails it if an invalid one is stored."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._error: BaseException | None = None
        self.attempts: list[Attempt] = []

    def __enter__(self) -> Self:
        self._thread.start()
        until("the first job is submitted", lambda: self.attempts or self._error)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        if self._error and not failure:
            raise self._error

    def refusals(self, since: float = 0) -> list[str]:
        """Why valid jobs were refused, of those submitted after a reading of `time.monotonic`."""
        return [attempt.refusal for attempt in self.attempts if attempt.refusal and attempt.began >= since]

    def await_admission(self, seconds: float) -> float:
        """Waits until valid jobs have passed for a second, and returns when the first of them was submitted."""
        start = len(self.attempts) + 1

        def streak() -> float | None:
            passed = list(itertools.takewhile(lambda attempt: not attempt.refusal, self.attempts[start:][::-1]))
            return passed[-1].began if passed and passed[0].began - passed[-1].began >= 1 else None

        return until("valid jobs pass", streak, seconds)

    def _run(self) -> None:
        try:
            while not self._stop.wait(0.1):
                self._submit_valid(f"valid-{len(self.attempts)}")
                self._submit_invalid()
        except BaseException as error:
            self._error = error

    def _submit_valid(self, name: str) -> None:
        began = time.monotonic()
        try:
            stored = self._namespace.submit(valid_job(name))
        except ApiError as error:
            self.attempts.append(Attempt(began, error.message, reviewed=False))
            return
        self.attempts.append(Attempt(began, "", reviewed=bool(self._namespace.api.warnings)))
        stored.delete()

    def _submit_invalid(self) -> None:
        try:
            self._namespace.submit(invalid_job())
        except ApiError:
            return
        raise AssertionError("an invalid job was stored")
