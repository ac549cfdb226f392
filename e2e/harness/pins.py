"""Environments in which every package has the version that `e2e/pins` names, so that no new release breaks a test.

To move one on, delete its file there and its folder in the cache, and run its tests with UPDATE=1.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from .shell import ROOT
from .tools import cached, install_packages

PINS = ROOT / "e2e/pins"


def pinned_environment(name: str, *, conda: Sequence[str] = (), pip: Sequence[str] = ()) -> Path:
    file = PINS / f"{name}.json"
    if not file.exists() and not os.environ.get("UPDATE"):
        raise FileNotFoundError(f"{file} is missing; UPDATE=1 writes it")
    pins = json.loads(file.read_text()) if file.exists() else {"conda": [], "pip": []}

    def install(prefix: Path) -> None:
        install_packages(prefix, [*conda, *pins["conda"]], [*pip, *pins["pip"]])

    def has_pins(prefix: Path) -> bool:
        return all(set(pins[source]) <= set(found) for source, found in _versions(prefix).items())

    prefix = cached(name, [*conda, *pip], install, has_pins)
    if not file.exists():
        file.write_text(json.dumps(_versions(prefix), indent=0) + "\n")
    return prefix


def _versions(prefix: Path) -> dict[str, list[str]]:
    conda = sorted("==".join(it.stem.rsplit("-", 2)[:2]) for it in prefix.glob("conda-meta/*.json"))
    installers = prefix.glob("lib/python3.??/site-packages/*.dist-info/INSTALLER")
    of_pip = (it.parent.stem for it in installers if it.read_text().strip() == "pip" and not _is_condas(it))
    return {"conda": conda, "pip": sorted({it.replace("-", "==") for it in of_pip})}


def _is_condas(installer: Path) -> bool:
    """conda-forge builds some packages with pip, from a folder."""
    return installer.with_name("direct_url.json").exists()
