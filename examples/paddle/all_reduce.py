"""Adds up one number from each rank. Start it with paddle.distributed.launch."""

import socket

import paddle
import paddle.distributed as dist

dist.init_parallel_env()
total = paddle.to_tensor([dist.get_rank() + 1.0])
dist.all_reduce(total)
print(f"rank {dist.get_rank()} on {socket.gethostname()}: {total.item()}")
