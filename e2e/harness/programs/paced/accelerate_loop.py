"""A plain loop whose parts Accelerate has prepared."""

import itertools

import paced
import torch
from accelerate import Accelerator

import training_supervisor

accelerator, model = Accelerator(cpu=True), paced.Model()
model, optimizer, loader = accelerator.prepare(
    model,
    torch.optim.AdamW(model.parameters(), lr=0.01),
    torch.utils.data.DataLoader(paced.Samples(), paced.BATCH, shuffle=True),
)
batches = (batch for _ in itertools.count() for batch in loader)
for step in training_supervisor.steps(paced.STEPS, model=model, optimizer=optimizer, loader=loader):
    optimizer.zero_grad()
    for _ in range(paced.ACCUMULATION):
        accelerator.backward(model(**next(batches))["loss"])
    optimizer.step()
    paced.note("step", step=step + 1)
paced.finish(model)
