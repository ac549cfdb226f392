"""A plain loop under DDP. Rank 0 saves with `torch.save`, and evaluates."""

import itertools
import os

import paced
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(paced.Model())
# SGD counts no steps, so nothing in its state says where the loop has resumed.
optimizer = getattr(torch.optim, os.environ.get("OPTIMIZER", "AdamW"))(model.parameters(), lr=0.01)
checkpoint, done = paced.FOLDER / "checkpoint", 0
if checkpoint.exists():
    state = torch.load(checkpoint)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    done = state["done"]
loader = torch.utils.data.DataLoader(paced.Samples(), paced.BATCH)
batches = (batch for _ in itertools.count() for batch in loader)

for step in range(done + 1, paced.STEPS + 1):
    optimizer.zero_grad()
    model(**next(batches))["loss"].backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    paced.note("step", step=step)
    if step % int(os.environ.get("EVALUATE_EVERY", 10**9)) == 0:
        with torch.no_grad():
            for batch in itertools.islice(loader, 10 if paced.RANK == 0 else 0):
                model.module(**batch)
        dist.barrier()
    if step % paced.SAVE_EVERY == 0:
        if paced.RANK == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "done": step}
            torch.save(state | paced.slow_to_save(), f"{checkpoint}.new")
            os.rename(f"{checkpoint}.new", checkpoint)
            paced.note("saved", step=step)
        dist.barrier()
paced.finish(model)
dist.destroy_process_group()
