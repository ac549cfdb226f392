"""Fits a small network with DistributedDataParallel. Start it with torchrun.

A step's batch depends only on the step's number, and the ranks split it among them. So a run that resumes from
a checkpoint, even with another number of ranks, follows the same path as one that was never disturbed.
"""

import argparse
import hashlib
import socket
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

BATCH = 600

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--pause", type=float, default=0, help="seconds to idle in each step, as if the model were large")
parser.add_argument("--checkpoint", type=Path, help="a file on storage that every rank can read")
parser.add_argument("--patience", type=int, default=1800, help="seconds for which a rank waits for the others")
options = parser.parse_args()

dist.init_process_group("gloo", timeout=timedelta(seconds=options.patience))
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(4, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)
done = samples = 0
if options.checkpoint and options.checkpoint.exists():
    saved = torch.load(options.checkpoint)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done, samples = saved["done"], saved["samples"]
parallel = torch.nn.parallel.DistributedDataParallel(model)
# It adds gradients in another order in its first pass, which would round a resumed run differently.
parallel(torch.zeros(1, 4)).sum().backward()
print(f"rank {rank} of {ranks} starts after step {done}")

for step in range(done + 1, options.steps + 1):
    inputs = torch.randn(BATCH, 4, generator=torch.Generator().manual_seed(step))[rank::ranks]
    loss = torch.nn.functional.mse_loss(parallel(inputs), inputs.sin().sum(dim=1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

    totals = torch.tensor([loss.item() / ranks, len(inputs)])
    dist.all_reduce(totals)
    samples += int(totals[1])
    if rank == 0 and (step == 1 or step % 20 == 0):
        print(f"step {step:4}  ranks {ranks}  loss {totals[0]:.4f}")
    if rank == 0 and options.checkpoint:
        # Written aside and renamed, so that a crash never leaves half a checkpoint.
        partial = options.checkpoint.with_suffix(".partial")
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "done": step, "samples": samples}
        torch.save(state, partial)
        partial.replace(options.checkpoint)
    time.sleep(options.pause)

weights = hashlib.sha256(str([parameter.tolist() for parameter in model.parameters()]).encode()).hexdigest()[:16]
print(f"rank {rank} on {socket.gethostname()}: {samples} samples in all, weights {weights}")
dist.barrier()
dist.destroy_process_group()
