"""The hooks by themselves. How they behave under a real supervisor is tested in e2e/."""

import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1]))

from _training_hooks import endings, guard, imports, notes, preload


@pytest.fixture
def received(tmp_path, monkeypatch):
    """The notes that have reached a socket in the supervisor's place."""
    monkeypatch.setattr(notes, "HOME", str(tmp_path))
    monkeypatch.setattr(os, "getpid", lambda: 7)
    listener, lines = socket.socket(socket.AF_UNIX), []
    listener.bind(str(tmp_path / "notes"))
    listener.listen()

    def serve():
        while True:
            with listener.accept()[0] as connection, connection.makefile(encoding="utf-8") as file:
                lines.append(file.read())
                socket.send_fds(connection, [b"rank torch numpy"], [2])

    threading.Thread(target=serve, daemon=True).start()
    return lines


def test_every_note_is_written_as_the_supervisor_reads_it(received):
    assert notes.started() == ("rank", ["torch", "numpy"])
    notes.set_variable("LOCAL_RANK", "0")
    assert os.path.sameopenfile(notes.own_pipe(9), 2)
    notes.is_warm_parent()
    notes.was_preloaded(6)
    notes.joining(None, 4)
    notes.joined(3, 4)
    notes.counts_steps()
    notes.made_optimizer()
    assert os.path.sameopenfile(notes.stepped(), 2)
    notes.not_finite("Loss", 9)
    notes.finite_again("GradientNorm")
    notes.snapshots(True, None)
    notes.raised([{"frames": '  File "a.py"\n', "summary": "KeyError: é\\"}])
    notes.exiting(42, [])
    notes.shutting_down()
    notes.waits_to_exit()
    assert not notes.forwarding(8, 15)
    notes.child_ended(8, 137, True)
    notes.stood_aside("preload", "OSError")
    assert received == Path(__file__).with_name("notes.jsonl").read_text(encoding="utf-8").splitlines()


def test_any_text_stays_text():
    text = "".join(map(chr, range(300)))
    assert json.loads(notes.to_json({text: [text]})) == {text: [text]}


def test_a_hook_that_fails_stands_aside_and_says_so(received):
    guard.guarded("steps")(lambda: {}["new"])()
    assert json.loads(received[0]) == {"pid": 7, "note": "stoodAside", "hook": "steps", "why": "KeyError: 'new'"}


def test_without_a_supervisor_a_hook_stands_aside_in_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(notes, "HOME", str(tmp_path))
    assert guard.guarded("exits")(notes.shutting_down)() is None


def test_what_the_programs_signal_handler_raises_passes_through_a_hook(request):
    def handler(*_):
        raise TimeoutError

    previous = signal.signal(signal.SIGUSR1, handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGUSR1, previous))
    with pytest.raises(TimeoutError):
        guard.guarded("children")(lambda: signal.raise_signal(signal.SIGUSR1))()


def test_a_hook_runs_once_its_module_has_been_imported_and_leaves_no_trace(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    (tmp_path / "owl.py").write_text("raise ImportError('not yet')")
    seen = []
    imports.after_import("owl", lambda module: seen.append(module.VERSION))
    with pytest.raises(ImportError):
        importlib.import_module("owl")
    (tmp_path / "owl.py").write_text("VERSION = 2")
    assert importlib.util.find_spec("owl") and not seen
    owl = importlib.import_module("owl")
    importlib.reload(owl)
    imports.after_import("owl", lambda module: seen.append("at once"))
    assert seen == [2, "at once"] and vars(owl.__loader__).keys() == {"name", "path"}


@pytest.mark.parametrize(
    ("source", "has_failed"),
    [
        ("sys.exit(42)", True),
        ("def main():\n try: sys.exit('no')\n finally: pass\nmain()", True),
        ("sys.exit(0)", False),
        ("try: sys.exit(2)\nexcept SystemExit: pass", False),
        ("try: sys.exit(2)\nexcept SystemExit as it: kept = it", False),
        ("try: sys.exit(2)\nexcept SystemExit: sys.exit()", False),
        ("try: sys.exit(2)\nexcept SystemExit: raise SystemExit", False),
        ("import threading; threading.Thread(target=sys.exit, args=[2]).start()", False),
    ],
)
def test_only_an_exit_that_has_ended_the_program_counts_before_the_process_has_gone(source, has_failed):
    start = "import atexit, sys\nfrom _training_hooks import endings\nendings.install()\nendings.watch_exits()\n"
    start += "atexit.register(lambda: print(endings.has_exited_with_error))\n"
    ran = subprocess.run([sys.executable, "-c", start + source], cwd=Path(__file__).parents[1], capture_output=True)
    assert ran.stdout.decode() == f"{has_failed}\n", ran.stderr


def test_an_exception_comes_with_those_that_led_to_it_and_is_bounded():
    try:
        try:
            raise OSError("start" + "x" * 100_000 + "end")
        except OSError as cause:
            raise ValueError("no") from cause
    except ValueError as error:
        last, first = endings.describe(error)
    assert last["summary"] == "ValueError: no\n" and "test_hooks.py" in last["frames"]
    assert first["summary"].startswith("OSError: start") and first["summary"].endswith("end\n")
    assert len(first["summary"]) < endings.MAX_CHARACTERS + 10


@pytest.mark.parametrize(
    ("source", "is_standard"),
    [
        ("pass", True),
        ("import json, os.path as p\nfrom pathlib import Path", True),
        ("import os; import torch", False),
        ("def main():\n    from owl.train import run", False),
        ("from . import train", False),
    ],
)
def test_only_a_script_with_other_imports_than_standard_ones_is_preloaded(tmp_path, monkeypatch, source, is_standard):
    (tmp_path / "a.py").write_text(source)
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "a.py")])
    assert preload.imports_only_standard_modules() == is_standard
