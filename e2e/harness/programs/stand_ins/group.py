"""A group of processes that add numbers up, through a socket of the first."""

import os
import socket
import time

LOST_PEER = "[gloo/transport/tcp/pair.cc:547] Connection closed by peer [127.0.0.1]:1"


def join(rank, size):
    """Returns this rank's connections: to all others if it is the first, and else to the first."""
    address = f"\0{os.environ['DRILL']}"
    if rank == 0:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(address)
            listener.listen(size)
            peers = [listener.accept()[0] for _ in range(size - 1)]
        for peer in peers:
            peer.send(b"!")
    else:
        while (first := socket.socket(socket.AF_UNIX)).connect_ex(address):
            time.sleep(0.01)
        # As in a real group, no rank goes on until all have joined.
        if not first.recv(1):
            raise RuntimeError(LOST_PEER)
        peers = [first]
    os.register_at_fork(after_in_child=lambda: [peer.close() for peer in peers])
    return peers


# Its frames must be in the framework's own files, as those of a real collective are.
ADD_UP = """
def add_up(peers, rank, number):
    try:
        if rank:
            peers[0].send(bytes([number]))
            return peers[0].recv(1)[0]
        for peer in peers:
            number += peer.recv(1)[0]
        for peer in peers:
            peer.send(bytes([number]))
        return number
    except (IndexError, OSError):
        raise RuntimeError(LOST_PEER) from None
"""


def add_up_in(file):
    names = {"LOST_PEER": LOST_PEER}
    exec(compile(ADD_UP, file, "exec"), names)
    return names["add_up"]
