"""Learns which modules can be imported before the program starts, without its seeing a difference.

Those are the installed modules that it imports until its first step, in its own order, and only up to the first that
could depend on what the program has done by then.
"""

from __future__ import annotations

import marshal
import os
import re
import sys

from ..guard import Observed, guarded
from ..steps import sheet
from .channel import say
from .process import is_installed, is_own, namespace_of, own_files

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

# The lines of a program that import something, or may change what an import finds.
TELLING_LINE = (
    rb"(?m)^.*(?:\bimport\b|environ|putenv|dotenv|setattr|sys\.(?:path|modules)|chdir).*"
    rb"|^\s*(?!self\b)\w+(?:\.\w+)+ *=[^=]"
)


def outline_of(files: list[str]) -> list[list[bytes]]:
    """What was learned holds for new code as long as this stays the same."""
    return [re.findall(TELLING_LINE, _read(file)) for file in files]


def _read(file: str) -> bytes:
    try:
        with open(file, "rb") as opened:
            return opened.read()
    except OSError:
        return b""


def _callers() -> list[FrameType]:
    """Up to the nearest installed module that is being imported, if there is one."""
    frames: list[FrameType] = []
    frame = sys._getframe(1).f_back
    while frame and not (frames and _is_import(frames[-1])):
        frames.append(frame)
        frame = frame.f_back
    return frames


def _is_import(frame: FrameType) -> bool:
    code = frame.f_code
    return (
        code.co_name == "<module>" and is_installed(code.co_filename) and frame.f_globals.get("__name__") != "__main__"
    )


def _file_of(name: str) -> str:
    file = namespace_of(sys.modules.get(name)).get("__file__")
    return file if isinstance(file, str) else ""


class Import:
    """One import that no other installed module has made, with all that it brought along."""

    def __init__(self, name: str, changed: list[str], obstacle: str | None) -> None:
        self.name, self.brought = name, [name]
        # The variables that libraries had set by then, at the program's request.
        self._changed, self._obstacle = changed, obstacle
        logging = sys.modules.get("logging")
        self.follows_logging_setup = bool(logging and getattr(getattr(logging, "root", None), "handlers", None))

    def obstacle(self) -> str | None:
        """Why it cannot be made in advance. It follows "because"."""
        files = [_file_of(name) for name in self.brought]
        if self._obstacle:
            return f"the program {self._obstacle} before it"
        if own := next((name for name, file in zip(self.brought, files) if is_own(file)), None):
            return f"it looks for the program's own module {own}"
        for file in filter(None, files if self._changed else []):
            # Native code may read any variable.
            text = _read(file) if file.endswith(".py") else None
            if read := next((name for name in self._changed if text is None or name.encode() in text), None):
                return f"{read} is set before it"
        return None

    def is_patched(self, own_modules: set[str]) -> bool:
        """Whether the program has put a function or a class of its own into one of these modules."""
        members = [it for name in self.brought for it in namespace_of(sys.modules.get(name)).values()]
        classes = {id(it): it for it in members if issubclass(type(it), type)}.values()
        members += [member for it in classes for member in list(vars(it).values())]
        homes = [it.__module__ for it in members if type(it) is type(_read)]
        return any(
            home in own_modules for home in homes + [vars(it).get("__module__") for it in classes] if type(home) is str
        )


class Learner:
    """It stands among Python's finders, and finds nothing."""

    def __init__(self, lesson: str) -> None:
        self._lesson, self._folder, self._pid = lesson, os.getcwd(), os.getpid()
        self._imports: list[Import] = []
        self._changed: list[str] = []
        self._obstacle: str | None = None

    @guarded("learning what to preload")
    def find_spec(self, name: str, *_: object) -> None:
        frames = _callers()
        if not (frames and _is_import(frames[-1]) and self._imports):
            moved = None if os.getcwd() == self._folder else "changes its folder"
            self._imports.append(Import(name, list(self._changed), self._obstacle or moved))
        else:
            self._imports[-1].brought.append(name)

    @guarded("learning what to preload")
    def note_variable(self, name: str | bytes = "", value: str | bytes | None = None, *_: object) -> None:
        name, frames = os.fsdecode(name), _callers() if self in sys.meta_path else []
        if (
            not frames
            or _is_import(frames[-1])
            or os.environ.get(name) == (value if value is None else os.fsdecode(value))
        ):
            return
        files = (frame.f_code.co_filename for frame in frames)
        if is_own(next((file for file in files if is_own(file) or "-packages/" in file), None)):
            self._obstacle = self._obstacle or f"sets {name}"
        self._changed.append(name)

    @guarded("learning what to preload")
    def conclude(self) -> None:
        sys.meta_path.remove(self)
        if os.getpid() != self._pid:
            return
        own_modules = {name for name in list(sys.modules) if is_own(_file_of(name))}
        wanted = [it for it in self._imports if is_installed(_file_of(it.name))]
        learned, patched = [], None
        for candidate in wanted:
            if why := (patched and f"the program changes {patched}") or candidate.obstacle():
                if os.environ.get("LOCAL_RANK", "0") == "0":
                    say(f"preloading stops short of {candidate.name}, because {why}")
                break
            learned.append((candidate.name, candidate.follows_logging_setup))
            patched = candidate.name if candidate.is_patched(own_modules) else None
        files = own_files()
        with open(f"{self._lesson}.new", "wb") as file:
            marshal.dump((learned, files, outline_of(files)), file)
        os.rename(f"{self._lesson}.new", self._lesson)


def begin(lesson: str) -> None:
    """After its first step, this process writes what it has learned to the file `lesson`."""
    learner = Learner(lesson)
    sys.meta_path.insert(0, learner)
    for name in ("putenv", "unsetenv"):
        Observed(os, name, before=learner.note_variable)
    sheet.after_first_step.append(learner.conclude)
