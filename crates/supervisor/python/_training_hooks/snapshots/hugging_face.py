"""Snapshots for Hugging Face's `Trainer` and its subclasses.

The Trainer is told to resume from a folder that holds only its own state, so it finds its place in the data by
itself. The methods that would load the rest from there are replaced on the one instance, for the one call.
"""

from __future__ import annotations

import functools
import inspect
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from ..guard import guarded, hide_own_frame
from . import opening, places
from .session import TRAINERS_PATIENCE, Found, Session, refuse

REPLACED = [
    "get_train_dataloader",
    "_load_from_checkpoint",
    "_load_optimizer_and_scheduler",
    "_load_scaler",
    "_load_rng_state",
    "_maybe_log_save_evaluate",
]


class _Unfit(BaseException):
    """Takes `train` back to its start, past the Trainer's own handlers, to try the next snapshot."""


def attach(module: Any) -> None:
    original = module.Trainer.train

    @functools.wraps(original)
    def train(trainer: Any, *arguments: Any, **named: Any) -> Any:
        training = _open(module, original, trainer, arguments, named)
        try:
            return training.run() if training else original(trainer, *arguments, **named)
        except BaseException:
            hide_own_frame()
            raise

    module.Trainer.train = train


def _obstacle(trainer: Any, given: dict[str, Any]) -> str | None:
    missing = [name for name in REPLACED if not hasattr(trainer, name)]
    if missing or "resume_from_checkpoint" not in given:
        return "they do not know this version of transformers"
    if trainer.is_deepspeed_enabled:
        return "they do not support DeepSpeed"
    if given.get("trial") is not None or trainer.args.auto_find_batch_size:
        return "they do not support a search for hyperparameters or for the batch size"
    if trainer.args.device.type not in ("cpu", "cuda", "xpu"):
        return f"they do not support the device {trainer.args.device.type}"
    return None


@guarded("snapshots")
def _open(module: Any, train: Any, trainer: Any, arguments: Any, named: Any) -> _Training | None:
    call = inspect.signature(train).bind(trainer, *arguments, **named)
    call.apply_defaults()
    if obstacle := _obstacle(trainer, call.arguments):
        return refuse(obstacle)  # type: ignore[func-returns-value]
    return _Training(module, train, trainer, call)


class _Training:
    def __init__(self, module: Any, train: Any, trainer: Any, call: inspect.BoundArguments) -> None:
        self._module, self._train, self._trainer, self._call = module, train, trainer, call
        args, dataset = trainer.args, trainer.train_dataset
        samples = len(dataset) if hasattr(dataset, "__len__") else None
        self._own_step = _step_of(module, call.arguments["resume_from_checkpoint"], args.output_dir)
        self._found: Found | None = None
        self._loader: Any = None
        self._last_step: int | None = None
        self._epoch: tuple[int, Any] = (-1, None)
        self._session = Session(
            (type(trainer).__name__, args.learning_rate, args.per_device_train_batch_size, samples),
            (args.output_dir, args.max_steps, args.num_train_epochs, args.seed),
            TRAINERS_PATIENCE,
        )

    def run(self) -> Any:
        trainer, has_returned = self._trainer, False
        own, before = self._call.arguments["resume_from_checkpoint"], dict(vars(trainer))
        self._originals = {name: getattr(trainer, name) for name in REPLACED}
        try:
            while not has_returned:
                self._found = self._session.next_snapshot(self._own_step)
                vars(trainer).update({name: getattr(self, name) for name in REPLACED if self._session.is_on})
                with tempfile.TemporaryDirectory(dir=opening.NOTES) as folder:
                    self._call.arguments["resume_from_checkpoint"] = self._state_in(folder) if self._found else own
                    try:
                        result, has_returned = self._train(*self._call.args, **self._call.kwargs), True
                    except _Unfit:
                        self._found = None
            return result
        finally:
            for name in REPLACED:
                vars(trainer).pop(name, None)
            vars(trainer).update({name: before[name] for name in REPLACED if name in before})
            self._session.close(has_returned, has_returned)

    def _state_in(self, folder: str) -> str:
        assert self._found is not None
        state = self._module.TrainerState()
        vars(state).update(self._found.common["trainer"]["state"])
        state.save_to_json(os.path.join(folder, self._module.TRAINER_STATE_NAME))
        return folder

    def get_train_dataloader(self) -> Any:
        self._loader = self._originals["get_train_dataloader"]()
        return self._loader

    def _load_from_checkpoint(self, *arguments: Any, **named: Any) -> None:
        if self._found is None:
            self._originals["_load_from_checkpoint"](*arguments, **named)

    def _load_scaler(self, checkpoint: str | None) -> None:
        if self._found is None:
            self._originals["_load_scaler"](checkpoint)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if self._found is None:
            return self._originals["_load_optimizer_and_scheduler"](checkpoint)  # type: ignore[no-any-return]
        self._follow()
        if not self._session.load(self._found, self._load_the_rest):
            raise _Unfit
        self._last_step = self._found.snapshot.step

    def _load_rng_state(self, checkpoint: str | None) -> None:
        if self._found is None:
            return self._originals["_load_rng_state"](checkpoint)  # type: ignore[no-any-return]
        self._session.restore_randomness(self._found)

    def _follow(self) -> None:
        trainer = self._trainer
        # Accelerate wraps the optimizer.
        self._session.follow([trainer.model_wrapped], [getattr(trainer.optimizer, "optimizer", trainer.optimizer)])

    def _stateful(self) -> dict[str, Any]:
        trainer = self._trainer
        return {"scheduler": trainer.lr_scheduler, "scaler": getattr(trainer.accelerator, "scaler", None)}

    def _callbacks(self) -> dict[str, Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return {type(it).__name__: it for it in callbacks if isinstance(it, self._module.ExportableState)}

    def _describe(self) -> tuple[Any, Any]:
        state = self._trainer.state
        common = {
            "state": vars(state),
            "parts": {name: part.state_dict() for name, part in self._stateful().items() if part is not None},
            "callbacks": {name: callback.state().get("attributes", {}) for name, callback in self._callbacks().items()},
        }
        return common, {"pass": None if float(state.epoch).is_integer() else self._epoch[1]}

    def _load_the_rest(self, common: Any, own: Any) -> None:
        for name, part in self._stateful().items():
            if part is not None and name in common["parts"]:
                part.load_state_dict(common["parts"][name])
        for name, callback in self._callbacks().items():
            vars(callback).update(common["callbacks"].get(name, {}))
        # The Trainer skips the batches. A sampler that groups by length must also draw its order again.
        if own["pass"] is not None:
            self._reading().replay = places.Replay(own["pass"], 0)

    def _maybe_log_save_evaluate(self, *arguments: Any, **named: Any) -> Any:
        """The last call of a step. At the end of an epoch there is a second one, for that epoch's evaluation."""
        trainer = self._trainer
        step, epoch = trainer.state.global_step, float(trainer.state.epoch)
        is_new_step, is_first = step != self._last_step, self._last_step is None
        self._last_step = step
        with self._session.shielded():
            if is_first:
                self._follow()
            if self._epoch[0] != int(epoch) and not epoch.is_integer():
                self._epoch = (int(epoch), self._reading().latest_start)
        try:
            result = self._originals["_maybe_log_save_evaluate"](*arguments, **named)
        except BaseException:
            hide_own_frame()
            raise
        if is_new_step != epoch.is_integer() and not trainer.control.should_training_stop:
            self._session.step_ended(step, self._describe, self._save_as_on_a_signal)
        return result

    def _reading(self) -> places.Reading:
        return places.reading_of(getattr(self._loader, "dataset", self._loader))

    def _save_as_on_a_signal(self) -> None:
        trainer = self._trainer
        if getattr(trainer.args, "enable_jit_checkpoint", False) and not self._has_saved_this_step():
            trainer._save_checkpoint(trainer.model_wrapped, None)

    def _has_saved_this_step(self) -> bool:
        args, state = self._trainer.args, self._trainer.state
        return bool(args.save_strategy == "steps" and state.global_step % state.save_steps == 0)


def _step_of(module: Any, checkpoint: Any, output: str) -> int:
    """Of the checkpoint that the program resumes from by itself. If that cannot be read, a snapshot is better."""
    try:
        folder = module.get_last_checkpoint(output) if checkpoint is True else checkpoint
        return int(json.loads(Path(folder, module.TRAINER_STATE_NAME).read_text())["global_step"])
    except (OSError, TypeError, ValueError, KeyError):
        return 0
