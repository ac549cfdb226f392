"""The hooks in the training loop: fetching a batch, the backward pass and the optimizer's step."""

from __future__ import annotations

import os
import sys
from _thread import get_ident

from .. import notes
from ..guard import guarded, hide_own_frame, stand_aside
from . import divergence, saves, sheet, wrapping
from .clock import BACKWARD, DATA, FORWARD, OPTIMIZER, OTHER, SYNC, UNNAMED, clock
from .device import DeviceTimer
from .wrapping import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    from .wrapping import Arguments, Named

_torch: Any = None
_queue_callback: Any = None
_loss: divergence.Quantity
_gradient_norm: divergence.Quantity
# While the gradient norm is finite, it is read only this often.
STEPS_PER_NORM = 4
# Whether the program has joined a group with other ranks.
has_peers = False


@guarded("PyTorch's batches")
def time_batches(dataloader: Any) -> None:
    def begin(*_: object) -> int | None:
        return clock.enter(DATA, OTHER) if get_ident() == clock.thread and clock.phase != BACKWARD else None

    wrap(dataloader._BaseDataLoaderIter, "__next__", begin, clock.leave)


@guarded("PyTorch's backward pass")
def time_backward(autograd: Any) -> None:
    global _queue_callback
    _queue_callback = autograd.Variable._execution_engine.queue_callback
    wrap(autograd, "backward", _begin_backward, clock.leave)


def _begin_backward(arguments: Arguments, named: Named) -> int | None:
    outer, root = clock.phase, arguments[0] if arguments else named.get("tensors")
    # Activation checkpointing runs a backward pass inside another.
    if outer in (BACKWARD, SYNC):
        return None
    if not isinstance(root, _torch.Tensor):
        root = root[0] if isinstance(root, (list, tuple)) and root else None
        if not isinstance(root, _torch.Tensor):
            return None
    # Lightning runs the forward pass inside the optimizer's step.
    clock.turn(FORWARD if outer in (UNNAMED, OPTIMIZER) else outer, BACKWARD)
    clock.thread, clock.has_gradients = get_ident(), True
    if clock.device is None and not root.is_cpu:
        clock.device = DeviceTimer(_torch, root.device)
    if root.numel() != 1:
        clock.sheet.cells[sheet.IS_PIPELINE_STAGE] = 1
    elif (loss := _loss.observe(root)) is not None:
        clock.loss = loss
    if has_peers and (node := root.grad_fn) is not None:
        compiler = sys.modules.get("torch._dynamo.compiled_autograd")
        if not getattr(compiler, "compiled_autograd_enabled", False):
            node.register_prehook(_queue_end_of_computing)
    return outer


def _queue_end_of_computing(_gradients: object) -> None:
    """DDP and FSDP wait for their peers in callbacks at the end of the backward pass. Ours is queued before those."""
    _queue_callback(_end_computing)


def _end_computing() -> None:
    global has_peers
    try:
        if clock.phase == BACKWARD:
            clock.turn(BACKWARD, SYNC)
    except Exception as error:
        stand_aside("the wait for other ranks", error)
        has_peers = False


@guarded("PyTorch's gradient norm")
def watch_gradient_norm(clip_grad: Any) -> None:
    def begin(*_: object) -> bool | None:
        return True if clock.count % STEPS_PER_NORM == 0 or _gradient_norm.is_bad else None

    def end(_: object, norm: object) -> None:
        _gradient_norm.observe(norm)

    wrap(clip_grad, "clip_grad_norm_", begin, end)


class _Optimizers:
    """A program may have several optimizers, and one may call another. The steps of just one of them are counted."""

    def __init__(self) -> None:
        self._counted = 0
        self._begun: set[int] = set()
        # Those that have stepped since the counted one did.
        self._others: set[int] = set()

    def begin(self, optimizer: object) -> None:
        if clock.has_gradients or not _only_fills_state():
            if clock.phase == UNNAMED:
                clock.turn(SYNC if clock.has_gradients else FORWARD, OPTIMIZER)
            self._begun.add(id(optimizer))

    def end(self, optimizer: object) -> None:
        identity = id(optimizer)
        if identity not in self._begun:
            return
        self._begun.remove(identity)
        if clock.phase == OPTIMIZER:
            clock.turn(OPTIMIZER, UNNAMED)
        # An optimizer that has stepped twice since the counted one did takes its place.
        if identity == self._counted or not self._counted or identity in self._others:
            self._counted = identity
            self._others.clear()
            clock.end_step()
        else:
            self._others.add(identity)


def _only_fills_state() -> bool:
    """PyTorch's distributed checkpoints make a step that changes nothing, to create the optimizer's state."""
    frame: Any = sys._getframe()
    for _ in range(10):
        if frame.f_code.co_name == "_init_optim_state":
            return True
        frame = frame.f_back or frame
    return False


@guarded("PyTorch's steps")
def count_steps(torch: Any) -> None:
    global _torch, _loss, _gradient_norm
    is_compiling, module = torch.compiler.is_dynamo_compiling, sys.modules["torch.optim.optimizer"]
    optimizers, has_given_up = _Optimizers(), False

    def hook_for(action: Any) -> Any:
        def hook(optimizer: object, *_: object) -> None:
            nonlocal has_given_up
            if not is_compiling() and not has_given_up:
                try:
                    action(optimizer)
                except Exception as error:
                    stand_aside("PyTorch's steps", error)
                    has_given_up = True

        return hook

    _loss = divergence.Quantity(torch, "Loss", divergence.READINGS_OF_LOSS)
    _gradient_norm = divergence.Quantity(torch, "GradientNorm", divergence.READINGS_OF_NORM)
    module.register_optimizer_step_pre_hook(hook_for(optimizers.begin))
    module.register_optimizer_step_post_hook(hook_for(optimizers.end))
    os.register_at_fork(after_in_child=clock.begin_in_fork)
    _report_first_optimizer(torch.optim.Optimizer)
    saves.watch_optimizer_loads(torch.optim.Optimizer)
    _torch, wrapping.is_compiling = torch, is_compiling
    say_if_counting()


def _report_first_optimizer(optimizer: Any) -> None:
    import functools

    original = optimizer.__init__

    @functools.wraps(original)
    def __init__(*arguments: object, **named: object) -> None:
        if optimizer.__init__ is __init__:
            optimizer.__init__ = original
            guarded("garbage collection")(clock.time_garbage_collection)()
            guarded("PyTorch's steps")(notes.made_optimizer)()
        try:
            original(*arguments, **named)
        except BaseException:
            hide_own_frame()
            raise

    optimizer.__init__ = __init__


def say_if_counting() -> None:
    if _torch is not None:
        notes.counts_steps()


@guarded("torch.compile")
def hide_from_compiler(eval_frame: Any) -> None:
    """After a break in a graph, the compiler would compile every function that is called next, also a hook."""

    def skip(code: CodeType) -> None:
        eval_frame.skip_code(code)
        for inner in code.co_consts:
            if isinstance(inner, type(code)):
                skip(inner)

    package = __name__.partition(".")[0]
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == package]
    things = [thing for module in modules for thing in vars(module).values()]
    things += [member for thing in things if isinstance(thing, type) for member in vars(thing).values()]
    things += [getattr(thing, "unguarded", None) for thing in things if isinstance(thing, type(skip))]
    for thing in things:
        if isinstance(thing, type(skip)) and thing.__module__.startswith(package):
            skip(thing.__code__)
