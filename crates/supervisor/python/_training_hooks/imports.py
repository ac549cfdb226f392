"""Runs a hook just after a module has been imported, without importing it."""

from __future__ import annotations

import sys

from .guard import hide_own_frame

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def after_import(name: str, hook: Callable[[ModuleType], None]) -> None:
    if name in sys.modules:
        return hook(sys.modules[name])
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _waiting.setdefault(name, []).append(hook)


def after_lightnings_trainer(hook: Callable[[ModuleType], None]) -> None:
    """Lightning is published under two names."""
    for package in ("lightning.pytorch", "pytorch_lightning"):
        after_import(f"{package}.trainer.trainer", hook)


class _Finder:
    """Finds nothing by itself. The module keeps the spec and the loader that the other finders give it."""

    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # Another library's finder may ask all finders in turn, as this one does.
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._searching.discard(name)
        # A loader that serves many modules, such as the zip importer, must not be patched for one of them.
        if spec is not None and getattr(spec.loader, "name", None) == name and hasattr(spec.loader, "__dict__"):
            _hook_loader(spec.loader, name)
        return spec


def _hook_loader(loader: object, name: str) -> None:
    def exec_module(module: ModuleType) -> None:
        del vars(loader)["exec_module"]
        try:
            loader.exec_module(module)  # type: ignore[attr-defined]
        except BaseException:
            hide_own_frame()
            raise
        for hook in _waiting.pop(name, []):
            hook(module)

    vars(loader)["exec_module"] = exec_module


_finder = _Finder()
