"""The table of steps: all that a server can ask of a client, besides the methods' own steps."""

import pkgutil
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from unlearning.errors import WorkError
from unlearning.registry import load_method
from unlearning.tensors import Reply

PING = "ping"
HELLO = "hello"
CHECK = "check"
READY = "ready"  # before a step with masks
OPEN_SEEDS = "open-seeds"  # after one
THOROUGH = "thorough"  # an argument of a search: look into the files too
EXTRA_STEP = "extra_step"  # an argument of a search: a method's step that runs after it


class StepKind(Enum):
    BOOKKEEPING = auto()  # it needs no model, and no policy of the site holds it up
    SEARCH = auto()  # it looks for rows, so it must see the data as it is now
    COMPUTING = auto()


class StepEntry(NamedTuple):
    kind: StepKind
    place: str  # of its function, which takes a `Call` for bookkeeping and otherwise a `Site`


_BOOKKEEPING, _SEARCH, _COMPUTING = StepKind
STEPS = {
    HELLO: StepEntry(_BOOKKEEPING, "client_app.handshake:introduce"),
    "remember": StepEntry(_BOOKKEEPING, "client_app.bookkeeping:remember"),
    "describe": StepEntry(_BOOKKEEPING, "client_app.bookkeeping:describe"),
    "data": StepEntry(_BOOKKEEPING, "client_app.bookkeeping:check_data"),
    "list-deleted": StepEntry(_BOOKKEEPING, "client_app.bookkeeping:list_deleted"),
    "rebuild": StepEntry(_BOOKKEEPING, "client_app.bookkeeping:rebuild"),
    OPEN_SEEDS: StepEntry(_BOOKKEEPING, "client_app.bookkeeping:open_seeds"),
    "purge": StepEntry(_BOOKKEEPING, "client_app.purging:purge"),
    CHECK: StepEntry(_SEARCH, "client_app.finding:check"),
    "locate": StepEntry(_SEARCH, "client_app.finding:locate"),
    "list-near": StepEntry(_SEARCH, "client_app.finding:list_near"),
    READY: StepEntry(_COMPUTING, "client_app.site:ready"),
    "summarise": StepEntry(_COMPUTING, "unlearning.local.summarising:summarise"),
    "histograms": StepEntry(_COMPUTING, "unlearning.local.histograms:histograms"),
    "evaluate": StepEntry(_COMPUTING, "unlearning.local.evaluation:evaluate"),
    "progress": StepEntry(_COMPUTING, "unlearning.local.evaluation:progress"),
    "glance": StepEntry(_COMPUTING, "unlearning.local.evaluation:sampled_scores"),
    "inspect": StepEntry(_COMPUTING, "unlearning.audits.counting:inspect"),
    "recheck": StepEntry(_COMPUTING, "unlearning.audits.counting:recheck"),
    "inspect-tokens": StepEntry(_COMPUTING, "unlearning.audits.language:inspect_tokens"),
}


def kind_of(step: str) -> StepKind:
    """A step outside the table is a method's, named METHOD.STEP."""
    return STEPS[step].kind if step in STEPS else StepKind.COMPUTING


def method_of(step: str) -> str:
    """The method that a step belongs to. It is empty for those of the table."""
    return step.rpartition(".")[0]


def function_of(step: str) -> Callable[..., Reply]:
    if step in STEPS:
        function: Callable[..., Reply] = pkgutil.resolve_name(STEPS[step].place)
        return function
    method, _, name = step.partition(".")
    steps = load_method(method).steps
    if name not in steps:
        raise WorkError(f"Method {method} has no step {name[:40]!r}.")
    return steps[name]
