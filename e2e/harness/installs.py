"""The ways to install the operator, as their users run them."""

import json
import os
import subprocess
import tomllib
from collections.abc import Sequence
from pathlib import Path

from .control_plane import ControlPlane
from .jobs import Object
from .manifests import STANDALONE, operator_binary, parse
from .shell import ROOT, Argument, run
from .tools import tool

CHART = ROOT / "charts/training-operator"
COMPONENTS = ROOT / "config/components"
KUBEFLOW = ROOT / "config/overlays/kubeflow"
VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
HELMS = ("helm3", "helm")
WEBHOOK_CONFIGURATION = "validator.training-operator.kubeflow.org"


def overlay(folder: Path, *components: str, base: Path = STANDALONE, **fields: object) -> Path:
    """Writes a user's own kustomization into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [os.path.relpath(path, folder) for path in (base, *(COMPONENTS / name for name in components))]
    (folder / "kustomization.yaml").write_text(json.dumps({"resources": paths[:1], "components": paths[1:], **fields}))
    return folder


def chart_objects(
    *settings: str,
    values: Object | None = None,
    helm: str = "helm",
    release: str = "training-operator",
    namespace: str = "kubeflow",
) -> list[Object]:
    flags = [f"--set={setting}" for setting in settings]
    flags += [f"--set-json={name}={json.dumps(value)}" for name, value in (values or {}).items()]
    return parse(run(tool(helm), "template", release, CHART, f"--namespace={namespace}", *flags).stdout)


class Release:
    """A Helm release of the chart."""

    def __init__(self, cluster: ControlPlane, helm: str, name: str, namespace: str) -> None:
        self.cluster, self.program, self.name, self.namespace = cluster, helm, name, namespace

    def helm(self, command: str, *arguments: Argument) -> str:
        words = [*command.split(), self.name, *arguments, f"--namespace={self.namespace}"]
        return self.cluster.run(tool(self.program), *words).stdout

    def install(self, *flags: str, chart: Path = CHART) -> None:
        """Installs, or upgrades."""
        self.helm("upgrade --install", chart, "--create-namespace", *flags)


def cli(cluster: ControlPlane, *arguments: Argument, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Runs one of the binary's subcommands as the administrator, whatever its exit code."""
    return cluster.run(operator_binary(), *arguments, stdin=stdin, check=False)


def doctor(cluster: ControlPlane, *flags: str, levels: Sequence[str] = ("problem", "warning")) -> list[Object]:
    """The findings at these levels. Also checks the exit code against them."""
    done = cli(cluster, "doctor", "--output=json", *flags)
    assert done.stdout, done.stderr
    findings: list[Object] = json.loads(done.stdout)
    assert done.returncode == any(finding["level"] == "problem" for finding in findings)
    return [finding for finding in findings if finding["level"] in levels]


def cure(cluster: ControlPlane, finding: Object, folder: Path = STANDALONE, helm: str = "helm") -> None:
    """Pastes a finding's cure into a shell."""
    programs = f"{tool('kubectl').parent}:{tool(helm).parent}:{os.environ['PATH']}"
    cluster.run("env", f"--chdir={ROOT}", f"PATH={programs}", f"OVERLAY={folder}", "sh", "-ec", finding["cure"])
