"""The harness's commands for the Makefile."""

import argparse
import os
from pathlib import Path

from . import images, releases
from .cluster import Cluster
from .frameworks import PYTORCH
from .tools import chromium, install_node_packages, tool


def prepare() -> None:
    for program in (*Cluster.programs, "kustomize", "helm", "helm3", "cargo-deny", "node"):
        tool(program)
    if os.geteuid() == 0:
        install_node_packages()
        chromium()
        PYTORCH.install()


parser = argparse.ArgumentParser(prog="python -m harness")
commands = parser.add_subparsers(dest="command", required=True)
commands.add_parser("tool", help="install programs and print their paths").add_argument("names", nargs="+")
commands.add_parser("prepare", help="install now what `make test` would install on first use")
commands.add_parser("releases", help="build now the earlier releases that `make test` upgrades from")
image = commands.add_parser("image", help="write the operator's image as an archive")
image.add_argument("binary", type=Path)
image.add_argument("name")
image.add_argument("archive", type=Path)

arguments = parser.parse_args()
if arguments.command == "tool":
    for name in arguments.names:
        print(tool(name))
elif arguments.command == "prepare":
    prepare()
elif arguments.command == "releases":
    for commit in filter(releases.is_in_history, (releases.FORMAT_2, releases.FORMAT_1)):
        releases.release(commit)
else:
    images.operator(arguments.binary).write(arguments.archive, arguments.name)
