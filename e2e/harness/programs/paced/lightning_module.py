"""Lightning's Trainer."""

import os

import paced
import pytorch_lightning as pl
import torch

is_sharded = os.environ.get("WRAPPER") == "fsdp"


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = paced.Model()

    def configure_model(self):
        if is_sharded:
            paced.shard(self.model)

    def validation_step(self, batch, index):
        self.log("loss", self.model(**batch)["loss"], sync_dist=True)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), lr=0.01)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step / 20))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def training_step(self, batch, index):
        return self.model(**batch)["loss"]

    def optimizer_step(self, *arguments):
        super().optimizer_step(*arguments)
        paced.note("step", step=self.global_step + 1)


class Checkpoints(pl.callbacks.ModelCheckpoint):
    def _save_checkpoint(self, trainer, path):
        super()._save_checkpoint(trainer, path)
        paced.note("saved", step=trainer.global_step)


ranks_here, output = int(os.environ["LOCAL_WORLD_SIZE"]), paced.FOLDER / "output"
trainer = pl.Trainer(
    accelerator="cpu",
    strategy=pl.strategies.ModelParallelStrategy(int(os.environ["WORLD_SIZE"]), 1) if is_sharded else "ddp",
    limit_val_batches=2 if "EVALUATE" in os.environ else 0,
    devices=ranks_here,
    num_nodes=int(os.environ["WORLD_SIZE"]) // ranks_here,
    max_steps=paced.STEPS,
    accumulate_grad_batches=paced.ACCUMULATION,
    callbacks=[Checkpoints(output, every_n_train_steps=paced.SAVE_EVERY)],
    logger=False,
    enable_progress_bar=False,
)
module, latest = Module(), max(output.glob("*.ckpt"), key=os.path.getmtime, default=None)
loaders = [torch.utils.data.DataLoader(paced.Samples(), paced.BATCH, shuffle=it) for it in (True, False)]
trainer.fit(module, *loaders, ckpt_path=latest)
paced.finish(module)
