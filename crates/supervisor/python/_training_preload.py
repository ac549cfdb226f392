"""Keeps modules imported from one attempt to the next.

The first time that a program starts, it leaves a copy of itself behind, which imports the modules: its warm parent.
On this and every later start, that parent forks a child, which goes on with the interpreter's start and so runs the
program as usual. The process that was really started only stands in for that child: it passes on its signals and
exits as it does. Each rank has a warm parent of its own, so modules see that rank's variables.
"""

from __future__ import annotations

import array
import binascii
import contextlib
import fcntl
import gc
import marshal
import os
import resource
import select
import signal
import socket
import sys
import time
import warnings

from _training_hooks import HOME, PARENT, PRELOAD, TYPE_CHECKING, command_line, is_launcher, tell, waitpid

if TYPE_CHECKING:
    from typing import Any, NoReturn

# These change with every attempt. A change in any other variable has the modules imported again.
PER_ATTEMPT = (
    PARENT,
    "TRAINING_ATTEMPT",
    "MASTER_ADDR",
    "MASTER_PORT",
    "PET_RDZV_ID",
    "TORCHELASTIC_ERROR_FILE",
    "TORCHELASTIC_RESTART_COUNT",
    "TORCHELASTIC_RUN_ID",
)
FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
INSTALLERS = ("pip", "venv", "ensurepip")
GPU_DEVICES = ("/dev/nvidia-uvm", "/dev/kfd")
STANDARD_FILES = (0, 1, 2)


def say(text: str) -> None:
    os.write(2, f"training-supervisor: {text}\n".encode(errors="replace"))


def send(connection: socket.socket, message: Any) -> None:
    payload = marshal.dumps(message)
    connection.sendall(len(payload).to_bytes(4, "big") + payload, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> Any:
    def read(count: int) -> bytes:
        data = b""
        while len(data) < count:
            part = connection.recv(count - len(data))
            if not part:
                raise ConnectionError("the other side has gone")
            data += part
        return data

    return marshal.loads(read(int.from_bytes(read(4), "big")))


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


def modules_for(is_rank: bool, is_topmost: bool) -> list[str]:
    program = command_line()[-1]
    is_module = sys.argv[0] == "-m"
    if is_launcher():
        return ["torch.distributed.run"]
    is_program = program not in INSTALLERS if is_module else sys.argv[0].endswith(".py")
    if (is_rank and sys.argv[0] != "-c") or (is_topmost and is_program):
        return os.environ[PRELOAD].split(",")
    return []


def go_warm(local_rank: str | None, is_topmost: bool) -> None:
    """Returns in the process that is to run the program: a warm one if there can be one, or else this."""
    modules = modules_for(local_rank is not None, is_topmost)
    # A warm child would lack a file that this process was given, and a thread that it has started.
    if not modules or open_files().keys() != set(STANDARD_FILES) or has_threads():
        return
    identity = repr([command_line(), os.getcwd(), os.getuid(), local_rank])
    slot = f"{HOME}/warm-{binascii.crc32(identity.encode(errors='replace')):08x}"
    if os.path.exists(f"{slot}.cold"):
        return
    # This fails if the program runs twice at once, or if the warm parent ends before it has a child.
    with contextlib.suppress(OSError), open(f"{slot}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for _ in range(2):
            with socket.socket(socket.AF_UNIX) as connection:
                if connection.connect_ex(slot):
                    if leave_warm_parent(slot, modules, [lock, connection]):
                        return await_master()
                    connection.connect(slot)
                stand_in(connection)


def await_master() -> None:
    """Warm torchruns start together, and one that dials the Master too early sleeps half a second or more."""
    host, port = os.environ.get("PET_MASTER_ADDR"), os.environ.get("PET_MASTER_PORT")
    if not (is_launcher() and host and port) or os.environ.get("PET_NODE_RANK", "0") == "0":
        return
    with contextlib.suppress(OSError, ValueError):
        family, kind, _, _, address = socket.getaddrinfo(host, int(port), type=socket.SOCK_STREAM)[0]
        deadline = time.monotonic() + 0.5
        while time.monotonic() < deadline:
            with socket.socket(family, kind) as probe:
                probe.settimeout(0.5)
                if not probe.connect_ex(address):
                    return
            time.sleep(0.02)


def stand_in(connection: socket.socket) -> None:
    """Has the warm parent run the program. Returns only if that parent is out of date."""
    receive(connection)
    connection.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", STANDARD_FILES))])
    send(connection, (conditions(), {name: os.environ.get(name) for name in PER_ATTEMPT}, sys.argv))
    child = receive(connection)
    if child is None:
        return

    def forward(number: int, _frame: object) -> None:
        with contextlib.suppress(OSError):
            os.kill(child, number)

    for number in FORWARDED:
        signal.signal(number, forward)
    try:
        send(connection, "go")
        status = receive(connection)
    except OSError:
        forward(signal.SIGKILL, None)
        status = signal.SIGKILL
    if os.WIFSIGNALED(status):
        # The child's core file is the one to keep.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


def leave_warm_parent(slot: str, modules: list[str], not_its_own: list[Any]) -> bool:
    """Returns False in this process, and True in each child that the warm parent forks."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(slot)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(slot)
        listener.listen()
        # Forked twice, it is no child of the launcher's.
        between = os.fork()
        if between:
            os.waitpid(between, 0)
            return False
        try:
            if os.fork():
                os._exit(0)
            os.setsid()
            for file in not_its_own:
                file.close()
            tell("warm", os.getpid())
            imported_under = conditions()
            import_all(slot, modules)
            serve(listener, imported_under)
        except BaseException:
            os._exit(1)
    return True


def import_all(slot: str, modules: list[str]) -> None:
    def give_up(why: str) -> NoReturn:
        say(f"starting without preload, because {why}")
        open(f"{slot}.cold", "w").close()
        os._exit(0)

    # Python puts this folder first only after its start, and a module there hides an installed one.
    first = os.getcwd() if sys.argv[0] == "-m" else os.path.dirname(os.path.realpath(sys.argv[0]))
    added = [] if getattr(sys.flags, "safe_path", False) else [first]
    sys.path[:0] = added
    for module in modules:
        try:
            __import__(module)
        except BaseException as error:
            give_up(f"importing {module} failed: {error!r}")
        # A library whose threads can survive a fork, such as OpenBLAS, ends them at one.
        trial = fork()
        if not trial:
            os._exit(0)
        os.waitpid(trial, 0)
        if has_threads():
            give_up(f"importing {module} starts threads, which a fork would lose")
        if set(open_files().values()) & set(GPU_DEVICES):
            give_up(f"importing {module} initialises the GPU, which a forked process cannot use")
    for folder in added:
        sys.path.remove(folder)
    sys.stdout.flush()
    sys.stderr.flush()
    # Whoever reads this attempt's output waits for the last writer to close it.
    with open(os.devnull, "r+") as nowhere:
        for number in STANDARD_FILES:
            os.dup2(nowhere.fileno(), number)
    # The collector would touch every object, and so copy its page into each child.
    gc.freeze()


def fork() -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return os.fork()


def serve(listener: socket.socket, imported_under: dict[str, str]) -> None:
    """Returns only in a child."""
    while True:
        with listener.accept()[0] as connection:
            files = array.array("i")
            try:
                tell("warm", os.getpid())
                send(connection, "ready")
                for _, _, data in connection.recvmsg(1, socket.CMSG_LEN(3 * files.itemsize))[1]:
                    files.frombytes(data)
                present, variables, arguments = receive(connection)
                changed = sorted(name for name, _ in present.items() ^ imported_under.items())
                if changed:
                    os.dup2(files[2], 2)
                    say(f"importing the preloaded modules again, because {changed[0]} has changed")
                    listener.close()
                    send(connection, None)
                    os._exit(0)
                child = fork()
                if not child:
                    return become_program(connection, files, variables, arguments)
            except OSError:
                continue
            finally:
                for number in files:
                    os.close(number)
            watch(child, connection)


def become_program(
    connection: socket.socket, files: array.array[int], variables: dict[str, str | None], arguments: list[str]
) -> None:
    try:
        os.setsid()
        send(connection, os.getpid())
        # Had the supervisor ended the attempt before this process existed, no answer would come.
        receive(connection)
    except OSError:
        os._exit(1)
    for number in STANDARD_FILES:
        os.dup2(files[number], number)
    for name, value in variables.items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    if hasattr(sys, "orig_argv"):
        sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :] = arguments[1:]
    sys.argv[:] = arguments
    # `random` does this by itself.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def watch(child: int, connection: socket.socket) -> None:
    """Tells the stand-in how the child ends, and ends the child if the stand-in goes first."""
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    wakeup = signal.set_wakeup_fd(wake)
    events = select.poll()
    events.register(woken, select.POLLIN)
    # Only its closing is of interest: what it sends is for the child.
    events.register(connection, 0)
    found, status = waitpid(child, os.WNOHANG)
    while not found:
        is_abandoned = connection.fileno() in dict(events.poll())
        if is_abandoned:
            os.kill(child, signal.SIGKILL)
        else:
            os.read(woken, 64)
        found, status = waitpid(child, 0 if is_abandoned else os.WNOHANG)
    signal.set_wakeup_fd(wakeup)
    signal.signal(signal.SIGCHLD, handler or signal.SIG_DFL)
    os.close(woken)
    os.close(wake)
    with contextlib.suppress(OSError):
        send(connection, status)
