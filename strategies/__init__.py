"""One Flower Strategy per method. The classes that this package exports are public."""

import pkgutil
from typing import Any

from unlearning.registry import METHODS, OWN_METHODS

# Loaded on first use, so that a client can import the codec without the server's code.
_PLACES = {METHODS[n].strategy.partition(":")[2]: METHODS[n].strategy for n in OWN_METHODS}
__all__ = sorted(_PLACES)


def __getattr__(name: str) -> Any:
    if name not in _PLACES:
        raise AttributeError(f"module 'strategies' has no attribute {name!r}")
    return pkgutil.resolve_name(_PLACES[name])
