"""Adds up one number from each JAX process."""

import os
import socket

import jax
import jax.numpy as jnp

# JAX does not read the operator's variables by itself.
jax.distributed.initialize(
    coordinator_address=f"{os.environ['COORDINATOR_ADDRESS']}:{os.environ['COORDINATOR_PORT']}",
    num_processes=int(os.environ["NUM_PROCESSES"]),
    process_id=int(os.environ["PROCESS_ID"]),
)
mine = jnp.full(jax.local_device_count(), jax.process_index() + 1.0)
total = jax.pmap(lambda value: jax.lax.psum(value, "processes"), axis_name="processes")(mine)
print(f"rank {jax.process_index()} on {socket.gethostname()}: {total[0]}")
