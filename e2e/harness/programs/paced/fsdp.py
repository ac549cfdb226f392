"""A plain loop under FSDP, with distributed checkpoints that are written in the background."""

import itertools

import paced
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

dist.init_process_group("gloo")
model = paced.shard(paced.Model())
optimizer, done = torch.optim.AdamW(model.parameters(), lr=0.01), 0
saved = [int(file.parent.name.removeprefix("step-")) for file in paced.FOLDER.glob("step-*/.metadata")]
if saved:
    done, state = max(saved), dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    dcp.load(state, checkpoint_id=paced.FOLDER / f"step-{done}")
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
loader, savers = torch.utils.data.DataLoader(paced.Samples(), paced.BATCH), dist.new_group(backend="gloo")
batches, saving = (batch for _ in itertools.count() for batch in loader), None

for step in range(done + 1, paced.STEPS + 1):
    optimizer.zero_grad()
    model(**next(batches))["loss"].backward()
    optimizer.step()
    paced.note("step", step=step)
    if step % paced.SAVE_EVERY == 0:
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
        saving = dcp.async_save(state, checkpoint_id=paced.FOLDER / f"step-{step}", process_group=savers)
        saving.add_done_callback(lambda _, step=step: paced.note("saved", step=step))
if saving:
    saving.result()
paced.finish(model)
dist.destroy_process_group()
