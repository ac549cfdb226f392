"""Programs that the tests need, installed on first use into a cache outside the checkout."""

import fcntl
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from .shell import run, step

CACHE = Path(os.environ.get("E2E_CACHE") or Path.home() / ".cache/training-operator")
KUBERNETES = os.environ.get("E2E_KUBERNETES", "1.34")
# The packaged etcd is 3.4, which cannot serve streaming lists.
ETCD_MODULE, ETCD_VERSION = "go.etcd.io/etcd/server/v3", "v3.6.17"

CONDA_PACKAGES = {
    "kube-apiserver": f"kubernetes-server={KUBERNETES}",
    "kube-controller-manager": f"kubernetes-server={KUBERNETES}",
    "kube-scheduler": f"kubernetes-server={KUBERNETES}",
    "kubelet": f"kubernetes-node={KUBERNETES}",
    "kube-proxy": f"kubernetes-node={KUBERNETES}",
    "kubectl": f"kubernetes-client={KUBERNETES}",
    "coredns": "coredns=1",
    "kustomize": "kustomize=5",
    "helm": "kubernetes-helm=4",
    "helm3": "kubernetes-helm=3",
    "shellcheck": "shellcheck=0.11",
    "actionlint": "actionlint=1.7",
    "cargo-deny": "cargo-deny=0.19",
    "node": "nodejs=22",
}
DEBIAN_PACKAGES = {
    "containerd": "containerd",
    "runc": "runc",
    "/usr/lib/cni/ptp": "containernetworking-plugins",
    "ip": "iproute2",
    "iptables": "iptables",
    "nft": "nftables",
    "conntrack": "conntrack",
    "busybox": "busybox-static",
    "pgrep": "procps",
}


@contextmanager
def _locked(name: str) -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with step(f"waiting for another process to install {name}"):
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(
    name: str, recipe: Sequence[str], install: Callable[[Path], None], fits: Callable[[Path], bool] = Path.exists
) -> Path:
    """The folder that `install` made for this recipe. One that is unfinished or no longer fits is made again."""
    folder = CACHE / f"{name}-{hashlib.sha256(' '.join(recipe).encode()).hexdigest()[:8]}"
    installed = folder / ".installed"
    if not (installed.exists() and fits(folder)):
        with _locked(folder.name):
            if not (installed.exists() and fits(folder)):
                with step(f"installing {name}"):
                    shutil.rmtree(folder, ignore_errors=True)
                    install(folder)
                installed.touch()
    return folder


def environment(name: str, *, conda: Sequence[str] = (), pip: Sequence[str] = ()) -> Path:
    """The prefix of an environment with these conda-forge and PyPI packages."""
    return cached(name, [*conda, *pip], lambda prefix: install_packages(prefix, conda, pip))


def install_packages(prefix: Path, conda: Sequence[str], pip: Sequence[str]) -> None:
    """`pip` brings its own Python."""
    python = [] if any(package.startswith("python=") for package in conda) else ["python=3.12"]
    packages = [*conda, *([*python, "pip"] if pip else [])]
    channel = ["--override-channels", "--channel", "conda-forge"]
    run("micromamba", "create", "--yes", "--prefix", prefix, *channel, *packages)
    if pip:
        run(prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", *pip)


def _build_etcd(folder: Path) -> None:
    go = shutil.which("go") or environment("go", conda=["go-nocgo"]) / "bin/go"
    with tempfile.TemporaryDirectory() as module:
        for arguments in (
            ["mod", "init", "etcd"],
            ["get", f"{ETCD_MODULE}@{ETCD_VERSION}"],
            ["build", "-o", f"{folder}/bin/etcd", ETCD_MODULE],
        ):
            run(go, *arguments, cwd=Path(module), env={"CGO_ENABLED": "0"})


def _unpack_prometheus(folder: Path) -> None:
    """conda-forge has no promtool, and installing Debian's package would start a server."""
    if not shutil.which("apt-get"):
        raise RuntimeError("install Prometheus first, so that prometheus and promtool are on PATH")
    with tempfile.TemporaryDirectory() as scratch:
        lists = Path(scratch, "lists")
        (lists / "partial").mkdir(parents=True)
        apt = ["apt-get", f"-oDir::State::Lists={lists}", f"-oDir::Cache={scratch}"]
        run(*apt, "update")
        run(*apt, "download", "prometheus", cwd=Path(scratch))
        # Only newer releases give it a package of its own.
        run(*apt, "download", "promtool", cwd=Path(scratch), check=False)
        for package in Path(scratch).glob("*.deb"):
            run("dpkg-deb", "--extract", package, folder)


@cache
def tool(name: str) -> Path:
    """The path of `etcd`, `prometheus`, `promtool` or a program in `CONDA_PACKAGES`."""
    if name in {"prometheus", "promtool"}:
        return Path(shutil.which(name) or cached("prometheus", ["deb"], _unpack_prometheus) / "usr/bin" / name)
    if name == "etcd":
        return cached("etcd", [ETCD_VERSION], _build_etcd) / "bin/etcd"
    package = CONDA_PACKAGES[name]
    return environment(package.replace("=", "-"), conda=[package]) / "bin" / name.removesuffix("3")


def install_node_packages() -> None:
    """Installs what a node needs of the system, leaving alone what is there (Docker's containerd, say)."""
    _install_missing(DEBIAN_PACKAGES)


def chromium() -> str | None:
    """The path of the system's Chromium or Chrome. As root it installs Debian's if there is none."""

    def find() -> str | None:
        return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)

    if not find() and os.geteuid() == 0:
        _install_missing({"chromium": "chromium"})
    return find()


def _install_missing(packages: dict[str, str]) -> None:
    """`packages` are by a program that each holds."""
    with _locked("system-packages"):
        missing = [package for program, package in packages.items() if not shutil.which(program)]
        if not missing:
            return
        if not shutil.which("apt-get"):
            raise RuntimeError(
                f"the tests need what these Debian packages hold; install it first: {', '.join(missing)}"
            )
        with step(f"installing {', '.join(missing)}"):
            apt = ["apt-get", "--quiet", "--yes", "--option", "DPkg::Lock::Timeout=300"]
            run(*apt, "update")
            run(*apt, "install", "--no-install-recommends", *missing, env={"DEBIAN_FRONTEND": "noninteractive"})
