"""What stands in the way of serving a request."""

from collections.abc import Mapping

from strategies.messaging.context import JobContext
from strategies.messaging.federation import Federation
from strategies.queries.locating import TargetMatches
from strategies.queries.near_matches import misses_in_words
from unlearning.errors import FedforgetError, InputError, Unavailable, from_client
from unlearning.protocol.advice import forget_command
from unlearning.protocol.targets import Target
from unlearning.registry import Method
from unlearning.settings import Settings

_SHARED_IDS_NEEDED = (
    "The same id may mean different people at different clients, so say which client holds it "
    "with --at CLIENT. If ids mean the same everywhere, start the server with shared-ids=true."
)
_SEVERAL = "That looks like several ids. Ask for each by itself, or separate them by commas."


def require_unambiguous(target: Target, settings: Settings, simulated: bool) -> None:
    shared = simulated if settings.shared_ids is None else settings.shared_ids
    if target.personal and target.at is None and not shared:
        raise InputError(_SHARED_IDS_NEEDED)


def target_error(
    method: Method,
    federation: Federation,
    context: JobContext,
    target: Target,
    found: TargetMatches,
) -> FedforgetError | None:
    """What keeps one target from being served, whatever else is in its batch."""
    # An approximate method can forget a class without hearing from all who hold it.
    lenient = target.kind == "class" and method.guarantee != "exact" and found.samples
    # A client that never trained holds nothing of the model. It is needed only to find an id.
    needed = found.silent & context.last_rounds.keys() if found.matches.all() else found.silent
    if needed and target.kind == "client":
        advice = (
            f"{method.name} needs it in order to forget it. Bring it back or, if it has "
            f"left for good, retrain without it: {forget_command(target, 'retrain')}"
        )
        return Unavailable("\n".join(from_client(c, advice) for c in sorted(needed)), needed)
    if needed and not lenient:
        return federation.waiting_for(needed)
    if not found.matches.any():
        return matches_nothing(target, found)
    return None


class NoMatch(InputError):
    def __init__(self, message: str, misses: Mapping[str, int]) -> None:
        super().__init__(message)
        self.misses = misses


def matches_nothing(target: Target, found: TargetMatches) -> NoMatch:
    where = "any client" if target.at is None else f"client {target.at}"
    text = (
        f"The target {target} matches no data at {where}, so nothing was forgotten. Ids must be "
        "written exactly as in the data's id or subject column."
    )
    several = [_SEVERAL] if target.several else []
    return NoMatch(" ".join([text, *several, *misses_in_words(**found.misses)]), found.misses)


def matches_everything(target: Target) -> InputError:
    return InputError(
        f"Without {target} no training data would be left. Name less, or delete the state "
        "directory to be rid of the whole model."
    )
