"""Snapshots: checkpoints that are taken in the background, and resumed from without the program's help.

```text
hugging_face, lightning, plain   what a trainer's state is, and where its steps end
  └─ session                     resumes, and copies the state at an agreed step
       ├─ rounds                 the thread that agrees on that step and writes the copy
       ├─ weights, places        the tensors, and the place in the data
       ├─ staging                the copy, written as a distributed checkpoint
       ├─ shelf, files           the folders, their manifests and which to keep
       └─ peers                  how ranks talk
```

Only a process that trains imports those modules, so they may import what they like.
"""

from __future__ import annotations

import os

from ..guard import guarded
from ..imports import after_import, after_lightnings_trainer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The supervisor puts the job's settings here, as JSON.
SETTINGS = "TRAINING_SUPERVISOR_SNAPSHOTS"


def install() -> None:
    if SETTINGS in os.environ:
        after_import("torch", _follow_loaders)
        after_import("transformers.trainer", _attach_to_hugging_face)
        after_lightnings_trainer(_attach_to_lightning)


@guarded("the place in the data")
def _follow_loaders(_: Any) -> None:
    from . import places

    places.follow_loaders()


@guarded("snapshots")
def _attach_to_hugging_face(module: Any) -> None:
    from . import hugging_face

    hugging_face.attach(module)


@guarded("snapshots")
def _attach_to_lightning(module: Any) -> None:
    from . import lightning

    lightning.attach(module)
