"""Hugging Face's Trainer."""

import os

import paced
from transformers import PretrainedConfig, Trainer, TrainerCallback, TrainingArguments
from transformers.distributed import DistributedConfig


class Ledger(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        paced.note("step", step=state.global_step)

    def on_save(self, args, state, control, **_):
        paced.note("saved", step=state.global_step)


is_sharded = os.environ.get("WRAPPER") == "fsdp"
arguments = TrainingArguments(
    paced.FOLDER / "output",
    max_steps=paced.STEPS,
    save_steps=paced.SAVE_EVERY,
    per_device_train_batch_size=paced.BATCH,
    gradient_accumulation_steps=paced.ACCUMULATION,
    learning_rate=0.01,
    warmup_steps=5,
    save_strategy="no" if is_sharded else "steps",
    eval_strategy=os.environ.get("EVALUATE", "no"),
    eval_steps=20,
    use_cpu=True,
    disable_tqdm=True,
)
model = paced.Model()
if is_sharded:
    # As `from_pretrained` shards a model. Accelerate's own FSDP is only for GPUs.
    paced.shard(model).is_distributed_loading_by_transformers = True
    model.config = PretrainedConfig(distributed_config=DistributedConfig())
held_out = [paced.Samples()[index] for index in range(8)]
trainer = Trainer(model, arguments, train_dataset=paced.Samples(), eval_dataset=held_out, callbacks=[Ledger()])
saved = [file.parent for file in (paced.FOLDER / "output").glob("checkpoint-*/trainer_state.json")]
latest = max(saved, key=os.path.getmtime, default=None)
trainer.train(resume_from_checkpoint=latest and str(latest))
paced.finish(trainer.model)
