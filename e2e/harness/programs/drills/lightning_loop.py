"""Lightning's Trainer, whose progress bar prints nothing without a terminal. It starts its own ranks."""

import time

import drill
import pytorch_lightning as pl
import torch


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))

    def configure_optimizers(self):
        return torch.optim.SGD([self.weight], lr=0.1)

    def training_step(self, batch, index):
        drill.step(self.global_rank)
        # The other ranks are then already in the exchange of gradients when a signal comes.
        time.sleep(0.2 * (self.global_rank == 1))
        return self.weight


class SaveOnSigterm(pl.Callback):
    def on_exception(self, trainer, model, exception):
        if trainer.received_sigterm:
            drill.save(model.global_rank)


quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
trainer = pl.Trainer(accelerator="cpu", devices=2, num_nodes=2, strategy="ddp", callbacks=[SaveOnSigterm()], **quiet)
trainer.fit(Model(), range(10**6))
