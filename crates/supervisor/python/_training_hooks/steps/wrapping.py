"""Puts hooks around PyTorch's functions, in a way that `torch.compile` does not notice.

These run in every step, where each call counts. So they catch their own errors, in place of a `guarded` around them.
"""

from __future__ import annotations

from ..guard import hide_own_frame, stand_aside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Arguments = tuple[Any, ...]
    Named = dict[str, Any]

# What `end` gets in place of a result when the function has raised an exception.
FAILED = object()


def is_compiling() -> bool:
    """The hooks do nothing until PyTorch's function of this name has replaced this one."""
    return True


def wrap(owner: Any, name: str, begin: Callable[[Arguments, Named], Any], end: Callable[[Any, Any], None]) -> None:
    """Unless `begin` returns None, `end` is called with what it returned and with the function's result."""
    import functools

    original, has_given_up = getattr(owner, name), False

    def fail(error: Exception) -> None:
        nonlocal has_given_up
        stand_aside(f"calls of {name}", error)
        has_given_up = True

    @functools.wraps(original)
    def wrapper(*arguments: object, **named: object) -> object:
        # The compiler would guard on the clock's values, and so compile again at every step.
        if is_compiling() or has_given_up:
            return original(*arguments, **named)
        begun, result = None, FAILED
        try:
            begun = begin(arguments, named)
        except Exception as error:
            fail(error)
        try:
            result = original(*arguments, **named)
        except BaseException:
            hide_own_frame()
            raise
        finally:
            if begun is not None:
                try:
                    end(begun, result)
                except Exception as error:
                    fail(error)
        return result

    setattr(owner, name, wrapper)


def argument(arguments: Arguments, named: Named, position: int, name: str) -> Any:
    return arguments[position] if position < len(arguments) else named.get(name)
