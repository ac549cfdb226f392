"""Runs a Trainer script so that it keeps a ledger, saves every SAVE_EVERY steps, and resumes from there."""

import json
import os
import runpy
import sys
import time
from pathlib import Path

import transformers

OUTPUT = Path("/output")


class Ledger(transformers.TrainerCallback):
    def note(self, event, step):
        is_writing = any(not (it / "snapshot.json").exists() for it in OUTPUT.glob("training-snapshots/*/*/run-*"))
        entry = {"event": event, "step": step, "time": time.time(), "process": self.start, "isWriting": is_writing}
        with open(OUTPUT / f"ledger-{os.environ['RANK']}", "a") as ledger:
            ledger.write(json.dumps(entry) + "\n")

    def on_train_begin(self, *_, **__):
        self.start = time.time()

    def on_step_end(self, args, state, control, **_):
        self.note("step", state.global_step)
        control.should_save = state.global_step % int(os.environ["SAVE_EVERY"]) == 0

    def on_save(self, args, state, control, **_):
        self.note("saved", state.global_step)


class Resuming(transformers.Trainer):
    def train(self):
        self.add_callback(Ledger)
        self.args.save_total_limit = 2
        saved = [file.parent for file in OUTPUT.glob("checkpoint-*/trainer_state.json")]
        latest = max(saved, key=lambda folder: int(folder.name.removeprefix("checkpoint-")), default=None)
        return super().train(resume_from_checkpoint=latest and str(latest))


sys.modules["transformers"].Trainer = Resuming
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
