"""Hugging Face's Trainer."""

import os

import paced
from transformers import Trainer, TrainerCallback, TrainingArguments


class Ledger(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        paced.note("step", step=state.global_step)

    def on_save(self, args, state, control, **_):
        paced.note("saved", step=state.global_step)


arguments = TrainingArguments(
    paced.FOLDER / "output",
    max_steps=paced.STEPS,
    save_steps=paced.SAVE_EVERY,
    per_device_train_batch_size=paced.BATCH,
    gradient_accumulation_steps=paced.ACCUMULATION,
    learning_rate=0.01,
    warmup_steps=5,
    use_cpu=True,
    disable_tqdm=True,
)
trainer = Trainer(paced.Model(), arguments, train_dataset=paced.Samples(), callbacks=[Ledger()])
saved = [file.parent for file in (paced.FOLDER / "output").glob("checkpoint-*/trainer_state.json")]
latest = max(saved, key=os.path.getmtime, default=None)
trainer.train(resume_from_checkpoint=latest and str(latest))
paced.finish(trainer.model)
