"""What a fork has to share with the process that it stands for."""

from __future__ import annotations

import os
import sys

from ..notes import HOME

# These change with every attempt. A change in any other variable has the modules imported again.
PER_ATTEMPT = (
    "TRAINING_ATTEMPT",
    "MASTER_ADDR",
    "MASTER_PORT",
    "PET_RDZV_ID",
    "TORCHELASTIC_ERROR_FILE",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_RUN_ID",
)


def command_line() -> list[str]:
    """The interpreter, its flags and the script or module, without the program's own arguments."""
    with open("/proc/self/cmdline", "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
    return words[: len(words) - len(sys.argv) + 1]


def open_files() -> dict[int, str]:
    links = {int(name): f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")}
    return {number: os.readlink(link) for number, link in links.items() if os.path.islink(link)}


def has_threads() -> bool:
    return len(os.listdir("/proc/self/task")) > 1


def conditions() -> dict[str, str]:
    """All that an import may depend on, by a name for messages."""
    folders = [folder for folder in sys.path if folder.endswith("-packages") and os.path.isdir(folder)]
    packages = sorted(name for folder in folders for name in os.listdir(folder) if name.endswith("-info"))
    return {
        "the command": repr([sys.executable, command_line(), os.getcwd()]),
        "sys.path": repr(sys.path),
        "the set of installed packages": repr(packages),
        **{name: value for name, value in os.environ.items() if name not in PER_ATTEMPT},
    }


def is_installed(file: str) -> bool:
    """Whether it is part of Python or of a package that is installed for it."""
    return file.startswith((os.path.dirname(os.__file__) + "/", "<frozen")) or "-packages/" in file


def is_own(file: object) -> bool:
    """Whether it is of the user's own code. Some libraries give their modules the name of a file that is none."""
    return isinstance(file, str) and not is_installed(file) and not file.startswith(HOME) and os.path.isfile(file)


def namespace_of(module: object) -> dict[str, object]:
    """A lazy module imports more when it is asked for an attribute."""
    try:
        return dict(object.__getattribute__(module, "__dict__"))
    except AttributeError:
        return {}


def own_files() -> list[str]:
    files = (namespace_of(module).get("__file__") for module in list(sys.modules.values()))
    return sorted({os.path.abspath(str(file)) for file in files if is_own(file)})
