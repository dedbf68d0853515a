"""Importing large libraries without the garbage collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """The collector would go through the modules again and again, and copy a fork's pages."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
