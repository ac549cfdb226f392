"""The error that says why there is no snapshot."""

from __future__ import annotations


class Obstacle(Exception):
    """Its message is for the user."""


def explain(error: BaseException) -> str:
    text = str(error) if isinstance(error, Obstacle) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:400]
