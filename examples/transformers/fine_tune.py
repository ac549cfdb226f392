"""Fine-tunes DistilGPT2 on Python's own manual with Hugging Face's Trainer. Nothing here knows of the operator."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

MODEL = "distilbert/distilgpt2"
LENGTH = 32

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--output", type=Path, required=True, help="a folder that every rank can read and write")
options = parser.parse_args()

tokens = AutoTokenizer.from_pretrained(MODEL)(" ".join(" ".join(topics.values()).split()), verbose=False)["input_ids"]
pieces = (tokens[start : start + LENGTH] for start in range(0, len(tokens) - LENGTH, LENGTH))
trainer = Trainer(
    model=AutoModelForCausalLM.from_pretrained(MODEL),
    train_dataset=[{"input_ids": piece, "labels": piece} for piece in pieces],
    args=TrainingArguments(
        output_dir=str(options.output),
        max_steps=options.steps,
        per_device_train_batch_size=2,
        logging_steps=1,
        save_steps=200,
        # Saves on SIGTERM. A crash still falls back on the checkpoints of save_steps.
        enable_jit_checkpoint=True,
        # Without this, ranks on CPUs split the data and never join their gradients.
        use_cpu=not torch.cuda.is_available(),
    ),
)

# The Trainer writes its state last. On a signal it may write a checkpoint again, and marks it until that is done.
saved = [file.parent for file in options.output.glob("checkpoint-*/trainer_state.json")]
complete = [folder for folder in saved if not (folder / "checkpoint-is-incomplete.txt").exists()]
latest = max(complete, key=lambda folder: int(folder.name.removeprefix("checkpoint-")), default=None)
trainer.train(resume_from_checkpoint=latest and str(latest))
total = sum(weights.double().sum().item() for weights in trainer.model.parameters())
print(
    f"rank {trainer.args.process_index} stopped after step {trainer.state.global_step}; its weights add up to {total}"
)
