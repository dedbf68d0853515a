"""Calling the user's own code, which a setting names as `package.module:factory`."""

import inspect
import pkgutil
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from unlearning.errors import FedforgetError, InputError, listing


def is_factory(value: str) -> bool:
    return re.fullmatch(r"[\w.]+:[\w.]+", value) is not None


def require_allowed(factories: Collection[str], allowed: Collection[str]) -> None:
    if refused := [name for name in factories if name not in allowed]:
        raise InputError(
            f"It may not import {listing(refused)}. Once its site has read that code, start it "
            f"with allow={','.join(dict.fromkeys(factories))}"
        )


def imported(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {name}: {error}. Install its package, or put its folder on PYTHONPATH."
        ) from None


def call(name: str, *arguments: Any, required: Collection[str] = (), **offered: Any) -> Any:
    """The factory gets those of `offered` that it takes. It must take the `required` ones."""
    factory = imported(name)
    with blaming(name, f"The keywords that it may take are: {listing(offered) or 'none'}."):
        takes = inspect.signature(factory).parameters
        takes_any = any(one.kind is one.VAR_KEYWORD for one in takes.values())
        given = {key: value for key, value in offered.items() if takes_any or key in takes}
        if ignored := [key for key in required if key not in given]:
            raise InputError(
                f"{name} does not take {listing(ignored)}, so it would ignore that setting. Let it "
                "take that keyword."
            )
        return factory(*arguments, **given)


@contextmanager
def blaming(name: str, advice: str) -> Iterator[None]:
    try:
        yield
    except FedforgetError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise InputError(f"{name} failed: {error!r}. {advice}") from error
