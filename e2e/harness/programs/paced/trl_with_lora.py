"""TRL's SFTTrainer with LoRA, on a tiny language model."""

import datasets
import paced
import peft
import tokenizers
import torch
import transformers
import trl


class Ledger(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        paced.work(paced.ACCUMULATION)
        paced.note("step", step=state.global_step)


words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(it): it for it in range(64)}, unk_token="0"))
tokens = torch.randint(64, (paced.SAMPLES, 12), generator=torch.Generator().manual_seed(0)).tolist()
transformers.set_seed(0)
config = transformers.GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=2, n_head=2)
trainer = trl.SFTTrainer(
    transformers.GPT2LMHeadModel(config),
    trl.SFTConfig(
        str(paced.FOLDER / "output"),
        max_steps=paced.STEPS,
        per_device_train_batch_size=paced.BATCH,
        gradient_accumulation_steps=paced.ACCUMULATION,
        learning_rate=0.01,
        save_strategy="no",
        use_cpu=True,
        bf16=False,
        disable_tqdm=True,
    ),
    train_dataset=datasets.Dataset.from_dict({"input_ids": tokens}),
    processing_class=transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="1", pad_token="0"),
    peft_config=peft.LoraConfig(r=2, lora_dropout=0.1, task_type="CAUSAL_LM"),
    callbacks=[Ledger()],
)
trainer.train()
paced.finish(trainer.model)
