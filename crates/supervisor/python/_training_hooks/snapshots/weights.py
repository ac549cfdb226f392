"""The tensors of a model and of its optimizers: which of them a snapshot holds, and how they are put back."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint.state_dict as distributed
from torch.distributed.fsdp import FullyShardedDataParallel
from torch.nn.parallel import DistributedDataParallel

from . import staging
from .obstacle import Obstacle

# Buffers such as BatchNorm's differ by rank, so each rank keeps its own, unless they are larger than this together.
OWN_BUFFER_BYTES = 64 << 20
VALUES_SAMPLED = 16
WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")


def _local(tensor: Any) -> Any:
    return getattr(tensor, "_local_tensor", tensor)


def _is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "placements")


def _unwrapped(model: Any) -> Any:
    while isinstance(model, DistributedDataParallel) or hasattr(model, "_orig_mod"):
        model = model.module if isinstance(model, DistributedDataParallel) else model._orig_mod
    return model


class Weights:
    """`models` are as the program runs them, with their wrappers."""

    def __init__(self, models: list[Any], optimizers: list[Any], ranks: int) -> None:
        self._models = {f"model{position or ''}": _unwrapped(model) for position, model in enumerate(models)}
        self._optimizers = {f"optimizer{position or ''}": it for position, it in enumerate(optimizers)}
        modules = [module for model in models for module in model.modules()]
        self._sharders = [it for it in modules if type(it).__name__.startswith("FSDP") and hasattr(it, "reshard")]
        self._reshard()
        self._flat_model = next((it for it in modules if isinstance(it, FullyShardedDataParallel)), None)
        if self._flat_model is not None and len(models) > 1:
            raise Obstacle("they do not support several models under FullyShardedDataParallel")
        if ranks > 1 and self._flat_model is None:
            _check_that_ranks_agree(models, modules, ranks)
        owned = {id(weight) for model in models for weight in model.parameters()}
        if any(id(weight) not in owned for it in optimizers for weight in _weights_of(it)):
            raise Obstacle("the optimizer trains tensors that are no parameters of the model")
        self._frozen_at_first = self._sample_frozen()
        self.keeps_frozen = False

    def _reshard(self) -> None:
        """After an evaluation, FSDP leaves whole parameters in place of the shards that the optimizer has."""
        for module in self._sharders:
            module.reshard()

    def _named(self, of_model: Any) -> dict[str, Any]:
        """By their dotted paths in the checkpoint."""
        models = self._models.items()
        return {f"{key}.{WRAPPERS.sub('', name)}": it for key, model in models for name, it in of_model(model)}

    def _frozen(self) -> dict[str, Any]:
        return {name: it for name, it in self._named(torch.nn.Module.named_parameters).items() if not it.requires_grad}

    def _sample_frozen(self) -> list[int]:
        """A few of each frozen tensor's values, by which a change shows. An average of the weights is frozen too."""
        flat = [_local(it).data.reshape(-1) for it in self._frozen().values() if not it.is_meta]
        samples = [it[:: it.numel() // VALUES_SAMPLED + 1].clone().view(torch.uint8) for it in flat if it.numel()]
        return torch.cat([it.to(samples[0].device) for it in samples]).tolist() if samples else []

    def _may_leave_out_frozen(self) -> bool:
        sizes = {True: 0, False: 0}
        for weight in self._named(torch.nn.Module.named_parameters).values():
            sizes[weight.requires_grad] += weight.numel()
        is_worth_it = sizes[False] > sizes[True] and self._flat_model is None
        return is_worth_it and not self.keeps_frozen and self._sample_frozen() == self._frozen_at_first

    def _model_states(self, leaves_out_frozen: bool) -> dict[str, dict[str, Any]]:
        states = {key: distributed.get_model_state_dict(model) for key, model in self._models.items()}
        every_name = self._named(lambda model: model.named_parameters(remove_duplicate=False))
        left_out = every_name.keys() - self._named(torch.nn.Module.named_parameters).keys()
        left_out |= self._frozen().keys() if leaves_out_frozen else set()
        # A quantised weight has further entries below its own name.
        return {
            key: {
                name: value
                for name, value in state.items()
                if not left_out & {f"{key}.{name}", *_enclosing(f"{key}.{name}")}
            }
            for key, state in states.items()
        }

    def _kinds(self) -> list[str]:
        return [type(optimizer).__name__ for optimizer in self._optimizers.values()]

    def buffer_names(self) -> set[str]:
        """A buffer may hold infinities on purpose, as a mask does."""
        return set(self._named(torch.nn.Module.named_buffers))

    def capture(self) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        """Returns the state for the checkpoint, what all ranks need to load it, and what only this rank needs."""
        self._reshard()
        leaves_out_frozen = self._may_leave_out_frozen()
        state: dict[str, Any] = self._model_states(leaves_out_frozen)
        buffers = {
            name: it
            for name, it in self._named(torch.nn.Module.named_buffers).items()
            if name.partition(".")[2] in state[name.partition(".")[0]] and not _is_sharded(it)
        }
        is_small = sum(it.numel() * it.element_size() for it in buffers.values()) <= OWN_BUFFER_BYTES
        outlines = {}
        for key, optimizer in self._optimizers.items():
            if self._flat_model is not None:
                state[key] = distributed.get_optimizer_state_dict(self._models["model"], optimizer)
            else:
                outlines[key], state[key] = _split(optimizer.state_dict(), _weights_of(optimizer))
        own = {"buffers": buffers if is_small else {}, "frozen": self._frozen_at_first}
        return state, {"outlines": outlines, "optimizers": self._kinds(), "leavesOutFrozen": leaves_out_frozen}, own

    def check_fit(self, folder: Path, common: dict[str, Any], own: dict[str, Any] | None) -> None:
        """Changes nothing. `own` is absent if another number of ranks took the snapshot."""
        stored, states = staging.stored_shapes(folder), self._model_states(common["leavesOutFrozen"])
        tensors = {f"{key}.{name}": it for key, state in states.items() for name, it in state.items()}
        for name, tensor in tensors.items():
            if isinstance(tensor, torch.Tensor) and stored.get(name) != tuple(tensor.size()):
                found = f"the shape {list(stored[name] or ())}" if name in stored else "no entry"
                raise Obstacle(f"it has {found} for {name}, and the program has {list(tensor.size())}")
        for name in stored:
            if name.partition(".")[0] in states and not tensors.keys() & {name, *_enclosing(name)}:
                raise Obstacle(f"it has {name}, and the program does not")
        if common["optimizers"] != self._kinds():
            raise Obstacle(f"it has the optimizers {common['optimizers']}, and the program has {self._kinds()}")
        if self._flat_model is None:
            theirs = [
                [len(it["params"]) for it in outline["rest"]["param_groups"]] for outline in common["outlines"].values()
            ]
            if theirs != [[len(it["params"]) for it in each.param_groups] for each in self._optimizers.values()]:
                raise Obstacle("its optimizer has other groups of parameters than the program's")
        if common["leavesOutFrozen"] and own is not None and own["frozen"] != self._frozen_at_first:
            self.keeps_frozen = True
            raise Obstacle("it leaves out the frozen parameters, and those now have other values")

    def load(self, folder: Path, common: dict[str, Any], own: dict[str, Any] | None) -> None:
        state: dict[str, Any] = self._model_states(common["leavesOutFrozen"])
        joined = {}
        for key, optimizer in self._optimizers.items():
            if self._flat_model is not None:
                state[key] = distributed.get_optimizer_state_dict(self._models["model"], optimizer)
            else:
                # Any state that it has is let go of first, so that there are never two.
                optimizer.state.clear()
                joined[key], state[key] = _room_for(common["outlines"][key], _weights_of(optimizer))
        staging.read_into(folder, state)
        for key, model in self._models.items():
            distributed.set_model_state_dict(model, state[key], options=distributed.StateDictOptions(strict=False))
        for key, optimizer in self._optimizers.items():
            if self._flat_model is not None:
                distributed.set_optimizer_state_dict(self._models["model"], optimizer, state[key])
            else:
                optimizer.load_state_dict(joined[key])
        buffers = self._named(torch.nn.Module.named_buffers)
        for name, value in own["buffers"].items() if own else ():
            buffers[name].detach().copy_(value)
        # Frozen parameters that a snapshot has had to hold may differ from those that the program starts with.
        self.keeps_frozen |= not common["leavesOutFrozen"]


def _enclosing(name: str) -> list[str]:
    return [name[: dot.start()] for dot in re.finditer(r"\.", name)]


def _weights_of(optimizer: Any) -> list[Any]:
    return [weight for group in optimizer.param_groups for weight in group["params"]]


def _check_that_ranks_agree(models: list[Any], modules: list[Any], ranks: int) -> None:
    """A snapshot holds a plain tensor once, which is right only if every rank has the same."""
    wrappers = [it for it in modules if isinstance(it, DistributedDataParallel) and it.process_group.size() == ranks]
    replicated = {id(weight) for wrapper in wrappers for weight in wrapper.parameters()}
    for weight in (weight for model in models for weight in model.parameters() if weight.requires_grad):
        if id(weight) not in replicated and not (_is_sharded(weight) and weight.device_mesh.size() == ranks):
            raise Obstacle("the model is not under DDP or FSDP across all ranks, so their weights may differ")


def _split(state: dict[str, Any], weights: list[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """An optimizer's state, as an outline and the tensors that the outline describes."""
    rest: dict[str, Any] = {**state, "state": {number: dict(entries) for number, entries in state["state"].items()}}
    described, tensors = [], {}
    for number, entries in state["state"].items():
        for name, value in entries.items():
            if isinstance(value, torch.Tensor):
                if _is_sharded(value) and value.shape != weights[number].shape:
                    raise Obstacle(f"the optimizer's {name} is sharded differently from its parameter")
                described.append((number, name, tuple(value.shape), value.dtype, _is_sharded(value)))
                tensors[f"{number}.{name}"] = rest["state"][number].pop(name)
    return {"rest": rest, "tensors": described}, tensors


def _room_for(outline: dict[str, Any], weights: list[Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The reverse of `_split`, with empty tensors."""
    state, tensors = outline["rest"], {}
    for number, name, shape, dtype, is_sharded in outline["tensors"]:
        weight = weights[number]
        if shape and shape == weight.shape and is_sharded == _is_sharded(weight):
            room = torch.empty_like(weight, dtype=dtype)
        else:
            room = torch.empty(shape, dtype=dtype, device="cpu")
        tensors[f"{number}.{name}"] = state["state"][number][name] = room
    return state, tensors
