"""Trains until a signal comes, and then saves with all its peers for some seconds and exits 0."""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

name, seconds = sys.argv[1:]
signalled = torch.zeros(1)
signal.signal(signal.Signals[name], lambda *_: signalled.fill_(1))
dist.init_process_group("gloo")
print(f"rank {dist.get_rank()} trains")

# Nothing is saved unless every rank has had its own signal.
everyone = torch.zeros(1)
while not everyone:
    time.sleep(0.1)
    everyone.copy_(signalled)
    dist.all_reduce(everyone, dist.ReduceOp.MIN)
time.sleep(float(seconds))
dist.barrier()
with open(f"/checkpoints/attempt-{os.environ.get('TRAINING_ATTEMPT', 0)}-rank-{dist.get_rank()}", "w") as shard:
    shard.write("saved")
