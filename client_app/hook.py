"""Where a method keeps more at a site than the common caches, and answers from that."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar, NamedTuple

from client_app.call import Call
from client_app.site import NodeSite
from client_app.state.files import ModelFiles
from client_app.state.method_record import MethodRecord
from unlearning.registry import METHODS
from unlearning.rows.table import Rows
from unlearning.settings import Recipe
from unlearning.tensors import Reply


class QuickAnswer(NamedTuple):
    reply: Reply
    located: list[Rows]  # for each target: the rows that it names
    stamp: str  # of the manifest that it was computed from


class MethodHook:
    """The method that trains names its subclass in the registry. This one adds nothing."""

    site: ClassVar[type[NodeSite]] = NodeSite  # what the steps get
    record: ClassVar[type[MethodRecord]] = MethodRecord
    migrated_files: ClassVar[tuple[str, ...]] = ()  # those that a state before format 4 may have

    def __init__(self, call: Call) -> None:
        self.call = call

    def quick_answer(self) -> QuickAnswer | None:
        """What the step would send, if that is known without reading all of the site's rows."""
        return None

    def after_step(self, site: NodeSite, reply: Reply) -> None:
        """Prepare for the next message."""

    @contextmanager
    def purging(self) -> Iterator[None]:
        """Delete what it keeps of purged rows. The common caches are purged within it."""
        yield

    @classmethod
    def checks(cls, files: ModelFiles) -> dict[str, Callable[[], str]]:
        """For a stopped site, by name. Each returns what it found, or raises with the fix."""
        return {}


def hook_of(recipe: Recipe) -> type[MethodHook]:
    """Before a federation has chosen its method, it is the plain one."""
    if recipe.method not in METHODS:
        return MethodHook
    hook: type[MethodHook] = pkgutil.resolve_name(METHODS[recipe.method].hook)
    return hook


def all_hooks() -> list[type[MethodHook]]:
    return list(map(pkgutil.resolve_name, sorted({entry.hook for entry in METHODS.values()})))
