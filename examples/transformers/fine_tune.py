"""Fine-tunes DistilGPT2 on Python's own manual with Hugging Face's Trainer. It has no code for resuming."""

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
parser.add_argument("--save-as", help="a folder for the trained model")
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
        # Without this, ranks on CPUs split the data and never join their gradients.
        use_cpu=not torch.cuda.is_available(),
    ),
)
trainer.train()
if options.save_as:
    trainer.save_model(options.save_as)
total = sum(weights.double().sum().item() for weights in trainer.model.parameters())
print(
    f"rank {trainer.args.process_index} stopped after step {trainer.state.global_step}; its weights add up to {total}"
)
