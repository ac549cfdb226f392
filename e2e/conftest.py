"""Fixtures and marks. Clusters are slow to start, so tests share them and keep to their own namespaces."""

import os
import signal
import tomllib
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Page

from harness import (
    OPERATOR_IMAGE,
    Cluster,
    ControlPlane,
    Namespace,
    Operator,
    OperatorPod,
    free_port,
    hardware,
    install,
    path,
    shell,
    web_page,
)
from harness.supervisors import Alone, operator_flags
from harness.tools import chromium

SHARDS = tomllib.loads(Path(__file__).with_name("shards.toml").read_text())


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--shard", choices=SHARDS, help="run only this part of the tests that are marked full")


def _shard_of(item: pytest.Item) -> str | None:
    """None for a quick test."""
    if not item.get_closest_marker("full"):
        return None
    shards = [name for name, files in SHARDS.items() if item.path.stem.removeprefix("test_") in files]
    if len(shards) != 1:
        raise pytest.UsageError(f"{item.path.name} has a test that is marked full; list it once in e2e/shards.toml")
    return shards[0]


def pytest_configure() -> None:
    shell.keep_terminal()
    # A shell starts a background job with SIGINT ignored, which programs that tests interrupt would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    wanted = config.getoption("--shard")
    items[:] = [item for item in items if wanted in (None, _shard_of(item))]
    for item in items:
        if "cluster" in getattr(item, "fixturenames", ()):
            item.add_marker("nodes")
        if item.get_closest_marker("nodes") and os.geteuid() != 0:
            item.add_marker(pytest.mark.skip(reason="real nodes need root"))
    # The shared nodes use CPU even when idle, so they start as late as they can.
    items.sort(key=lambda item: "cluster" in getattr(item, "fixturenames", ()))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when == "call":
        for name, value in getattr(item, "funcargs", {}).items():
            try:
                if isinstance(value, Namespace):
                    report.sections.append((f"namespace {value.name}", value.describe()))
                elif isinstance(value, Operator | OperatorPod | Operators) and not name.startswith("_"):
                    report.sections.append((f"log of {name}", value.log()[-4000:]))
            except Exception as error:
                report.sections.append((name, f"cannot be described: {error!r}"))
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    if reasons:
        terminalreporter.section(f"{reasons.total()} TESTS DID NOT RUN", sep="!", red=True, bold=True)
        for reason, count in reasons.items():
            terminalreporter.line(f"{count:4} {reason.removeprefix('Skipped: ')}", red=True)


@pytest.fixture(scope="session")
def from_environment() -> Callable[[str], Path]:
    """The path in an environment variable. Without it the test does not run, and the summary says so."""

    def lookup(variable: str) -> Path:
        if not os.environ.get(variable):
            pytest.skip(f"{variable} is not set")
        return Path(os.environ[variable]).resolve(strict=True)

    return lookup


@pytest.fixture(scope="session")
def control_plane() -> Iterator[ControlPlane]:
    """The shared control plane, with the standalone overlay applied."""
    with ControlPlane() as plane:
        install(plane)
        yield plane


@pytest.fixture(scope="module")
def own_control_plane() -> Iterator[ControlPlane]:
    """An empty control plane for one module, whose tests may break it."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def ns(control_plane: ControlPlane) -> Iterator[Namespace]:
    namespace = Namespace(control_plane)
    yield namespace
    namespace.close()


class Operators:
    """Starts operator processes on the shared control plane, and remembers them."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self.started: list[Operator] = []

    def __call__(self, *flags: str, wait: bool = True, **options: Any) -> Operator:
        self.started.append(Operator(self._plane, *flags, **options))
        return self.started[-1].start(wait=wait)

    def log(self) -> str:
        return "".join(operator.log() for operator in self.started)

    def stop(self) -> None:
        """Also ends the webhook's lease, so that the next test finds admission as a fresh install has it."""
        if not self.started:
            return
        while self.started:
            self.started.pop().stop()
        url = path("validatingwebhookconfigurations", name="validator.training-operator.kubeflow.org")
        if stored := self._plane.api.find(url):
            entries = [
                {**entry, "rules": [], "matchConditions": []}
                if entry["name"].startswith(("create.", "update."))
                else entry
                for entry in stored["webhooks"]
            ]
            self._plane.api.patch(url, {"webhooks": entries})


@pytest.fixture(scope="session")
def _shared_operator(control_plane: ControlPlane) -> Operators:
    return Operators(control_plane)


@pytest.fixture
def operator(_shared_operator: Operators) -> Operator:
    """The shared operator process, with no extra flags. A test may kill it and start it again."""
    if _shared_operator.started and _shared_operator.started[0].alive():
        return _shared_operator.started[0]
    _shared_operator.stop()
    return _shared_operator()


@pytest.fixture
def start_operator(control_plane: ControlPlane, _shared_operator: Operators) -> Iterator[Operators]:
    """Stops the shared operator; `start_operator(*flags)` then starts processes that last for this test."""
    _shared_operator.stop()
    operators = Operators(control_plane)
    yield operators
    operators.stop()


@pytest.fixture(scope="module")
def supervising_operator(own_control_plane: ControlPlane) -> Iterator[Operator]:
    """An operator process that supervisors on this machine can reach."""
    install(own_control_plane)
    with Operator(own_control_plane, *operator_flags(free_port())) as operator:
        yield operator


@pytest.fixture
def supervised_plane(supervising_operator: Operator) -> ControlPlane:
    """That operator's control plane."""
    return supervising_operator.cluster


@pytest.fixture
def alone(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Alone]:
    supervisor = Alone(tmp_path_factory.mktemp("alone"))
    yield supervisor
    supervisor.stop()


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    """The shared cluster of two real nodes."""
    with Cluster(nodes=2) as shared:
        yield shared


@pytest.fixture(scope="session")
def _operator_deployment(cluster: Cluster) -> OperatorPod:
    deployment = OperatorPod(cluster)
    # Tests cut node2 off.
    deployment.pod_spec["nodeSelector"] = {"kubernetes.io/hostname": "node1"}
    return deployment


@pytest.fixture
def operator_pod(request: pytest.FixtureRequest, _operator_deployment: OperatorPod) -> OperatorPod:
    """The operator as a pod, with the agent unless the mark `operator_flags` gives other flags."""
    mark = request.node.get_closest_marker("operator_flags")
    _operator_deployment.deploy(*(mark.args if mark else [f"--agent-image={OPERATOR_IMAGE}"]))
    hardware.forget_nodes(request.getfixturevalue("cluster"))
    return _operator_deployment


@pytest.fixture
def node_ns(cluster: Cluster) -> Iterator[Namespace]:
    namespace = Namespace(cluster)
    yield namespace
    namespace.close()


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    with web_page.launched(chromium() or pytest.skip("Chromium is not installed")) as launched:
        yield launched


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    with web_page.window(browser) as opened:
        yield opened
