"""A plain loop that has no code for checkpoints but `training_supervisor.steps`."""

import itertools
import os

import paced
import torch
import torch.distributed as dist
from torch.distributed.fsdp import FullyShardedDataParallel

import training_supervisor

dist.init_process_group("gloo")
model = {
    "ddp": torch.nn.parallel.DistributedDataParallel,
    "fsdp": paced.shard,
    "flat-fsdp": lambda it: FullyShardedDataParallel(it, device_id=torch.device("cpu"), use_orig_params=True),
    "none": lambda it: it,
}[os.environ.get("WRAPPER", "ddp")](paced.Model())
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, paced.STEPS)
samples, workers = paced.Samples(), int(os.environ.get("WORKERS", 0))
sampler = torch.utils.data.DistributedSampler(samples) if os.environ.get("SAMPLER") != "random" else None
loader = torch.utils.data.DataLoader(samples, paced.BATCH, sampler is None, sampler, num_workers=workers)


def endless():
    for epoch in itertools.count():
        if sampler:
            sampler.set_epoch(epoch)
        yield from loader


batches = endless()
for step in training_supervisor.steps(
    paced.STEPS, model=model, optimizer=optimizer, scheduler=scheduler, loader=loader
):
    optimizer.zero_grad()
    for _ in range(paced.ACCUMULATION):
        model(**next(batches))["loss"].backward()
    optimizer.step()
    scheduler.step()
    paced.note("step", step=step + 1)
paced.finish(model)
dist.destroy_process_group()
