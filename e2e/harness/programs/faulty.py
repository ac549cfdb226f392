"""Runs an unchanged program, in which a signal brings about a fault."""

import os
import runpy
import signal
import socket
import sys
import time


def raise_error(*_):
    raise ValueError("the loss is not a number")


def raise_and_linger(*_):
    """As a program does that cleans up in `finally`: its peers fail long before it says why."""
    try:
        raise_error()
    finally:
        close_connections()
        time.sleep(5)


def sleep(*_):
    time.sleep(1e6)


def spin(*_):
    tries = 0
    while True:
        tries += 1
        tries %= 7


def close_connections():
    for name in os.listdir("/proc/self/fd"):
        try:
            connection = socket.socket(fileno=os.dup(int(name)))
            connection.getpeername()
            connection.shutdown(socket.SHUT_WR)
        except OSError:
            continue


signal.signal(signal.SIGUSR1, raise_error)
signal.signal(signal.SIGUSR2, lambda *_: sys.exit(42))
signal.signal(signal.SIGHUP, raise_and_linger)
signal.signal(signal.SIGWINCH, lambda *_: b"memory" * 10**9)
signal.signal(signal.SIGRTMIN, sleep)
signal.signal(signal.SIGRTMIN + 1, spin)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
