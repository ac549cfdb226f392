"""Adds up one number from each MPI rank."""

import socket

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank + 1)
# Rank 0 prints for all, so that lines do not mix.
for line in world.gather(f"rank {world.rank} on {socket.gethostname()}: {total}") or []:
    print(line)
