"""Keeps the hooks from being the cause of a fault."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import sys

from . import notes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def stand_aside(hook: str, error: Exception) -> None:
    """For the `except` clause of a hook. It has the supervisor say in the log that the hook has failed."""
    if is_from_signal_handler(error):
        raise error
    # The process may have no file left for a note, or Python may be shutting down.
    try:  # noqa: SIM105 (contextlib is slow to import)
        notes.stood_aside(hook, f"{type(error).__name__}: {error}")
    except Exception:
        pass


def guarded(hook: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A function with this decorator raises no error of its own."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def guard(*arguments: object) -> Any:
            try:
                return function(*arguments)
            except Exception as error:
                stand_aside(hook, error)
                return None

        vars(guard)["unguarded"] = function
        return guard

    return decorate


def code_of_handler(number: int) -> set[object]:
    """The code objects of the program's Python handler for this signal, by which its frames can be recognised."""
    handler = _signal.getsignal(number)
    functions = [getattr(handler, "func", handler), type(handler).__call__] if callable(handler) else []
    return {function.__code__ for function in functions if hasattr(function, "__code__")}


def is_from_signal_handler(error: BaseException) -> bool:
    """A signal handler of the program can run in the middle of a hook. Its exceptions must reach the program."""
    codes = {code for number in range(1, _signal.NSIG) for code in code_of_handler(number)}
    trace = error.__traceback__
    while trace and trace.tb_frame.f_code not in codes:
        trace = trace.tb_next
    return trace is not None


def hide_own_frame() -> None:
    """For the `except` clause of a wrapper, so that the program's traceback reads as it would without the wrapper."""
    error = sys.exc_info()[1]
    if error is not None and error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next


class Observed:
    """Takes the place of a built-in function, and shows its calls to a hook.

    Like the built-in, and unlike a plain function, it does not become a method in a class, and it pickles by name.
    """

    def __init__(
        self,
        module: Any,
        name: str,
        *,
        unless: Callable[..., bool] | None = None,
        before: Callable[..., None] | None = None,
        after: Callable[..., None] | None = None,
    ) -> None:
        self.__wrapped__ = getattr(module, name)
        self.__module__, self.__name__, self.__qualname__ = module.__name__, name, name
        self._unless, self._before, self._after = unless, before, after
        setattr(module, name, self)

    def __call__(self, *arguments: object, **named: object) -> Any:
        if self._unless and self._unless(*arguments):
            return None
        if self._before:
            self._before(*arguments, *named.values())
        try:
            result = self.__wrapped__(*arguments, **named)
        except BaseException:
            hide_own_frame()
            raise
        if self._after:
            self._after(result)
        return result

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)
