"""Snapshots for Lightning's `Trainer`.

A snapshot is taken when a batch is about to be fetched. Lightning cannot resume in the middle of an epoch with a plain
loader, so it is made to start that epoch as usual, and its counters and its loader are then moved on.
"""

from __future__ import annotations

import functools
import sys
import traceback
import weakref
from typing import Any, Callable

import torch

from ..guard import guarded, hide_own_frame
from . import places, randomness
from .session import TRAINERS_PATIENCE, Found, Session, refuse

_trainings: weakref.WeakKeyDictionary[Any, _Training] = weakref.WeakKeyDictionary()
LOOP_METHODS = {"_FitLoop": ["run", "on_iteration_done"], "_TrainingEpochLoop": ["on_run_start", "advance"]}


def attach(module: Any) -> None:
    package = module.__name__.rpartition(".trainer.trainer")[0]
    loops, call = sys.modules[f"{package}.loops"], sys.modules[f"{package}.trainer.call"]
    if not all(hasattr(getattr(loops, loop, None), name) for loop, names in LOOP_METHODS.items() for name in names):
        return refuse("they do not know this version of Lightning")

    def fit(loop: Any, run: Callable[[], None]) -> None:
        training, has_returned = _open(loop.trainer, call), False
        if training is None:
            return run()
        _trainings[loop.trainer] = training
        try:
            training.resume()
            run()
            has_returned = True
        finally:
            del _trainings[loop.trainer]
            training.session.close(has_returned, has_returned)

    def begin_epoch(loop: Any, run: Callable[[], None]) -> None:
        run()
        if training := _trainings.get(loop.trainer):
            training.move_into_epoch()

    def advance(loop: Any, run: Callable[[], None]) -> None:
        if training := _trainings.get(loop.trainer):
            training.before_batch()
        run()

    _surround(loops._FitLoop, "run", fit)
    _surround(loops._TrainingEpochLoop, "on_run_start", begin_epoch)
    _surround(loops._TrainingEpochLoop, "advance", advance)


def _surround(owner: Any, name: str, around: Callable[[Any, Callable[[], None]], None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def method(loop: Any, *arguments: Any, **named: Any) -> None:
        try:
            around(loop, functools.partial(original, loop, *arguments, **named))
        except BaseException:
            hide_own_frame()
            raise

    setattr(owner, name, method)


@guarded("snapshots")
def _open(trainer: Any, call: Any) -> _Training | None:
    if "DeepSpeed" in type(trainer.strategy).__name__:
        return refuse("they do not support DeepSpeed")  # type: ignore[func-returns-value]
    if torch.distributed.is_initialized() and trainer.world_size != torch.distributed.get_world_size():
        return refuse("its Trainer runs on only some of the ranks")  # type: ignore[func-returns-value]
    if trainer.fast_dev_run or not trainer.optimizers:
        return None
    # The tuner runs the loop by itself, to try learning rates or batch sizes.
    if any("/tuner/" in frame.f_code.co_filename for frame, _ in traceback.walk_stack(None)):
        return None
    return _Training(trainer, call)


class _Training:
    def __init__(self, trainer: Any, call: Any) -> None:
        self._trainer, self._call = trainer, call
        self._found: Found | None = None
        self._last_step = trainer.global_step
        rates = [group.get("initial_lr", group.get("lr")) for it in trainer.optimizers for group in it.param_groups]
        defaults = [it.defaults.get("lr") for it in trainer.optimizers]
        self.session = Session(
            (type(trainer.lightning_module).__name__, defaults),
            (rates, trainer.max_steps, trainer.max_epochs, trainer.default_root_dir),
            TRAINERS_PATIENCE,
        )

    def _counters(self) -> dict[str, Any]:
        loop = self._trainer.fit_loop.epoch_loop
        return {
            "batches": loop.batch_progress,
            "schedulers": loop.scheduler_progress,
            "automatic": loop.automatic_optimization.optim_progress,
            "manual": loop.manual_optimization.optim_step_progress,
            "validation": loop.val_loop.batch_progress,
        }

    def _stateful(self) -> dict[str, Any]:
        trainer = self._trainer
        schedulers = {f"scheduler {at}": it.scheduler for at, it in enumerate(trainer.lr_scheduler_configs)}
        return {"precision": trainer.precision_plugin, "data module": trainer.datamodule, **schedulers}

    def _loaders(self) -> list[Any]:
        return list(self._trainer.fit_loop._combined_loader.flattened)

    def resume(self) -> None:
        session = self.session
        self._follow()
        while self._found is None and (found := session.next_snapshot(self._last_step)):
            self._found = found if session.load(found, self._load_the_rest) else None

    def _weights_for_hooks(self) -> dict[str, Any]:
        """FullyShardedDataParallel would gather the whole model for it."""
        trainer = self._trainer
        return {} if "FSDP" in type(trainer.strategy).__name__ else dict(trainer.lightning_module.state_dict())

    def _follow(self) -> None:
        self._optimizers = list(self._trainer.optimizers)
        self.session.follow([self._trainer.strategy.model], self._optimizers)

    def _describe(self) -> tuple[Any, Any]:
        trainer, fit = self._trainer, self._trainer.fit_loop
        # The hooks of the module and of its callbacks may add to a checkpoint, and may expect the weights in it.
        added = {
            "state_dict": self._weights_for_hooks(),
            "optimizer_states": [],
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "pytorch-lightning_version": self._call.pl.__version__,
            "callbacks": self._call._call_callbacks_state_dict(trainer),
        }
        self._call._call_callbacks_on_save_checkpoint(trainer, added)
        self._call._call_lightning_module_hook(trainer, "on_save_checkpoint", added)
        added.pop("state_dict", None)
        common = {
            "added": added,
            "epochs": fit.epoch_progress.state_dict(),
            "batchesThatStepped": fit.epoch_loop._batches_that_stepped,
            "counters": {name: counter.state_dict() for name, counter in self._counters().items()},
            "parts": {name: part.state_dict() for name, part in self._stateful().items() if part is not None},
        }
        iterators = fit._combined_loader._iterator.iterators
        own = {
            "passes": [places.start_of_pass(iterator) for iterator in iterators],
            "generators": [places.generator_states(loader) for loader in self._loaders()],
            "loaders": [loader.state_dict() for loader in self._loaders() if places.is_stateful(loader)],
        }
        return common, own

    def _load_the_rest(self, common: Any, _: Any) -> None:
        trainer, fit = self._trainer, self._trainer.fit_loop
        added = {**common["added"], "state_dict": self._weights_for_hooks()}
        self._call._call_lightning_module_hook(trainer, "on_load_checkpoint", added)
        self._call._call_callbacks_on_load_checkpoint(trainer, added)
        self._call._call_callbacks_load_state_dict(trainer, added)
        for name, part in self._stateful().items():
            if common["parts"].get(name):
                part.load_state_dict(common["parts"][name])
        # This takes back what the program's own, older checkpoint has set up.
        for loop in (fit, fit.epoch_loop, fit.epoch_loop.val_loop):
            loop.on_iteration_done()
        fit._combined_loader_states_to_load = []
        fit.epoch_progress.load_state_dict(common["epochs"])
        for count in (fit.epoch_progress.total, fit.epoch_progress.current):
            count.ready = count.started = count.processed
        self._load_counters(common)
        self._last_step = trainer.global_step

    def _load_counters(self, common: Any) -> None:
        for name, counter in self._counters().items():
            counter.load_state_dict(common["counters"][name])
        self._trainer.fit_loop.epoch_loop._batches_that_stepped = common["batchesThatStepped"]

    def move_into_epoch(self) -> None:
        found, self._found = self._found, None
        if found is None:
            return
        fit, own, loaders = self._trainer.fit_loop, found.own["trainer"], self._loaders()
        self._load_counters(found.common["trainer"])
        fetcher, done = fit._data_fetcher, fit.epoch_loop.batch_progress.current.ready
        stateful = [loader for loader in loaders if places.is_stateful(loader)]
        for loader, state in zip(stateful, own["loaders"]):
            loader.load_state_dict(state)
        skips = len(loaders) == 1 and places.can_skip(loaders[0])
        for loader, start in zip(loaders, own["passes"]):
            if start is not None and not stateful:
                places.reading_of(loader.dataset).replay = places.Replay(start, done if skips else 0)
        with randomness.set_aside():
            iter(fetcher)
            if skips or stateful:
                fetcher.fetched += done
            else:
                for _ in range(done):
                    next(fetcher, None)
        for loader, states in zip(loaders, own["generators"]):
            places.set_generator_states(loader, states)
        self.session.restore_randomness(found)

    def before_batch(self) -> None:
        trainer = self._trainer
        batches = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        if trainer.global_step != self._last_step and batches % trainer.accumulate_grad_batches == 0:
            self._last_step = trainer.global_step
            # A callback may have replaced an optimizer.
            if trainer.optimizers != self._optimizers:
                self._follow()
            self.session.step_ended(trainer.global_step, self._describe, self._save_as_on_a_signal)

    def _save_as_on_a_signal(self) -> None:
        for callback in self._trainer.callbacks:
            if type(callback).__name__ == "OnExceptionCheckpoint":
                callback.on_exception(self._trainer)
