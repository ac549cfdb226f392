"""Puts hooks around PyTorch's functions, in a way that `torch.compile` does not notice."""

from __future__ import annotations

from ..guard import guarded, hide_own_frame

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


def for_steps(function: Callable[..., Any]) -> Callable[..., Any]:
    """Guards a hook that runs in every step, and so must report its own failure only once."""
    return guarded("PyTorch's steps", gives_up=True)(function)


def wrap(owner: Any, name: str, begin: Callable[[Arguments, Named], Any], end: Callable[[Any, Any], None]) -> None:
    """Unless `begin` returns None, `end` is called with what it returned and with the function's result."""
    import functools

    original, begin, end = getattr(owner, name), for_steps(begin), for_steps(end)

    @functools.wraps(original)
    def wrapper(*arguments: object, **named: object) -> object:
        # The compiler would guard on the clock's values, and so compile again at every step.
        if is_compiling():
            return original(*arguments, **named)
        begun = begin(arguments, named)
        try:
            result = original(*arguments, **named)
        except BaseException:
            hide_own_frame()
            if begun is not None:
                end(begun, FAILED)
            raise
        if begun is not None:
            end(begun, result)
        return result

    setattr(owner, name, wrapper)


def argument(arguments: Arguments, named: Named, position: int, name: str) -> Any:
    return arguments[position] if position < len(arguments) else named.get(name)
