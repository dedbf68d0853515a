"""One Flower Strategy per method. The classes that this package exports are public."""

import pkgutil
from typing import Any

from unlearning.registry import METHODS

_OWN = [entry for entry in METHODS.values() if entry.strategy.startswith("strategies.")]
# Loaded on first use, so that a client can import the codec without the server's code.
_PLACES = {entry.strategy.partition(":")[2]: entry.strategy for entry in _OWN}
__all__ = sorted(_PLACES)


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(f"module 'strategies' has no attribute {name!r}")
    return pkgutil.resolve_name(_PLACES[name])
