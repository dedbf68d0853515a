"""Importing a library that only some users install."""

import importlib
from typing import Any

from unlearning.errors import InputError


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module.partition('.')[0]} ({error}). For a container, add {extra} to "
            f"the build argument EXTRAS. Otherwise run in the clone: pip install '.[{extra}]'"
        ) from None
