"""Replacing pieces of Flower. A piece that has been renamed is an error, and never ignored."""

from typing import Any

from unlearning.errors import WorkError


def patch(owner: Any, name: str, new: object) -> None:
    """`owner` is a module or a class."""
    if not hasattr(owner, name):
        raise WorkError(f"{owner.__name__} has no {name}. Install the pinned version of Flower.")
    setattr(owner, name, new)
