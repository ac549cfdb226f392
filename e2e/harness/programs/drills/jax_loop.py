"""It sets its handler before JAX takes SIGTERM for itself."""

import os

import drill
import jax
from jax.experimental import multihost_utils

drill.listen_for_sigterm()
rank, size = int(os.environ["PROCESS_ID"]), int(os.environ["NUM_PROCESSES"])
jax.distributed.initialize(f"{os.environ['COORDINATOR_ADDRESS']}:{os.environ['COORDINATOR_PORT']}", size, rank)
drill.train(rank, size, lambda number: sum(multihost_utils.process_allgather(number).tolist()), prints=True)
