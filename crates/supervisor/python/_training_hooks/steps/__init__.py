"""The step clock: counts a PyTorch program's steps, and times their phases."""

from __future__ import annotations

from ..imports import after_import, after_lightnings_trainer
from . import loop, saves, trainers


def install() -> None:
    """Each function is wrapped just after the module that defines it has run, so every other name for it is wrapped."""
    after_import("torch.autograd", loop.time_backward)
    after_import("torch.utils.data.dataloader", loop.time_batches)
    after_import("torch.nn.utils.clip_grad", loop.watch_gradient_norm)
    after_import("torch.serialization", saves.watch_torch_files)
    after_import("torch.distributed.checkpoint.state_dict_saver", saves.watch_distributed_saves)
    after_import("torch.distributed.checkpoint.state_dict_loader", saves.watch_distributed_loads)
    after_import("safetensors.torch", saves.watch_safetensors)
    after_import("transformers.trainer", trainers.follow_hugging_face)
    after_lightnings_trainer(trainers.follow_lightning)
    after_import("torch._dynamo.eval_frame", loop.hide_from_compiler)
    after_import("torch", loop.count_steps)
