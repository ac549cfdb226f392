"""Running programs, and telling the user about the slow ones."""

import os
import shlex
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

type Argument = str | Path

_terminal = 2


class CommandError(Exception):
    """A program exited with a status other than 0."""

    def __init__(self, done: subprocess.CompletedProcess[str]) -> None:
        command = shlex.join(map(str, done.args))
        super().__init__(f"`{command}` exited {done.returncode}:\n{(done.stdout + done.stderr)[-4000:]}")
        self.code, self.stdout, self.stderr = done.returncode, done.stdout, done.stderr


def run(
    *command: Argument,
    stdin: str = "",
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end, with `env` added to this process's environment."""
    done = subprocess.run(
        command, input=stdin, env={**os.environ, **(env or {})}, cwd=cwd, text=True, capture_output=True, check=False
    )
    if check and done.returncode:
        raise CommandError(done)
    return done


def keep_terminal() -> None:
    """Makes `say` write to what is standard error now, even while pytest captures it."""
    global _terminal
    _terminal = os.dup(2)


def say(message: str) -> None:
    os.write(_terminal, f"{message}\n".encode())


@contextmanager
def step(doing: str) -> Iterator[None]:
    """Announces a slow step, and shows every 20 s that it goes on."""
    started, ended = time.monotonic(), threading.Event()

    def remind() -> None:
        while not ended.wait(20):
            say(f"    still {doing} ({time.monotonic() - started:.0f} s)")

    say(f"... {doing}")
    threading.Thread(target=remind, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
