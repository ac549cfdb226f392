"""The harness's commands for the Makefile."""

import argparse
from pathlib import Path

from . import images
from .tools import tool

parser = argparse.ArgumentParser(prog="python -m harness")
commands = parser.add_subparsers(dest="command", required=True)
commands.add_parser("tool", help="install programs and print their paths").add_argument("names", nargs="+")
image = commands.add_parser("image", help="write the operator's image as an archive")
image.add_argument("binary", type=Path)
image.add_argument("name")
image.add_argument("archive", type=Path)

arguments = parser.parse_args()
if arguments.command == "tool":
    for name in arguments.names:
        print(tool(name))
else:
    images.operator(arguments.binary).write(arguments.archive, arguments.name)
