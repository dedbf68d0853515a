"""Serving forget requests, for the request service and for `Strategy.unlearn` alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from strategies.base import restarts
from strategies.base.method import ServerMethod
from strategies.messaging.model import Model
from strategies.queries import scoring
from strategies.queries.locating import LocateResult, TargetMatches
from strategies.queries.near_matches import with_listed
from strategies.queries.preconditions import matches_everything, target_error
from unlearning.errors import FedforgetError, InputError, Unavailable, WorkError
from unlearning.privacy.masks import FEWEST_MEMBERS
from unlearning.protocol.targets import Target
from unlearning.registry import refusal


class TooHarmful(WorkError):
    """An approximate result has lost more accuracy than is allowed."""


@dataclass
class Batch:
    """Requests that are served together. The server's subclass adds what its ledger knows."""

    strategy: ServerMethod
    model: Model
    rows: Mapping[str, int]  # by client: the rows trained on, where the server knows their number
    targets: dict[str, Target]  # by request: those that are still in the batch
    dry_run: bool = False
    may_empty: bool = False  # whether the result may be a model that has learnt nothing
    errors: dict[str, FedforgetError] = field(default_factory=dict)  # of the others
    survey: LocateResult = field(init=False)
    found: dict[str, TargetMatches] = field(init=False)
    removing: set[str] = field(init=False)  # the requests that name rows which are in the model

    def locate(self) -> None:
        old = self.strategy
        context = replace(old.context, targets=[*self.targets.values()], summary=self.model.summary)
        self.strategy = strategy = type(old)(old.federation, old.form, context, old.checkpointer)
        self.survey = strategy.locate(self.model, self.rows, self.dry_run)
        self.found = dict(zip(self.targets, self.survey.found, strict=True))
        # A count of 0 may only mean that the server never learnt it. Who has trained is certain.
        trained = context.leaving & context.last_rounds.keys()
        uncounted = {client for client in trained if not self.rows.get(client)}
        clients = {r: {*t.values} for r, t in self.targets.items() if t.kind == "client"}
        whole = {request for request, named in clients.items() if named & uncounted}
        self.removing = whole | {request for request, found in self.found.items() if found.samples}

    def locate_fully(self) -> dict[str, FedforgetError]:
        """Locate until the targets name all that they take. Returns those that must wait for it."""
        self.locate()
        while unlisted := [request for request, found in self.found.items() if found.unlisted]:
            try:
                targets = with_listed(self.strategy.federation, self.strategy.context, self.survey)
            except Unavailable as error:
                return dict.fromkeys(unlisted, error)
            self.targets = dict(zip(self.targets, targets, strict=True))
            self.locate()
        return {}

    def error(self, request: str) -> FedforgetError | None:
        strategy = self.strategy
        target = self.targets[request]
        found = self.found[request]
        return target_error(strategy.method, strategy.federation, strategy.context, target, found)

    def batch_error(self) -> FedforgetError | None:
        strategy = self.strategy
        first = self.strategy.context.targets[0]
        if not sum(self.survey.remaining.values()):
            return matches_everything(first)
        if strategy.is_too_small and not self.may_empty:
            return InputError(
                f"Secure aggregation needs {FEWEST_MEMBERS} sites that have trained, and only "
                f"{len(strategy.context.staying)} would be left. Add a site and train first."
            )
        if why := strategy.lacks(self.model, self.survey):
            has_data = all(found.on_disk or not found.samples for found in self.survey.found)
            return refusal(strategy.method.name, why, first, strategy.settings, has_data)
        return None

    def has_work(self) -> bool:
        return bool(self.removing or self.strategy.context.rebuilt)

    def complete_targets(self) -> None:
        self.targets = {r: self.found[r].completed(target) for r, target in self.targets.items()}

    def held_up_by(self, error: Unavailable) -> dict[str, FedforgetError]:
        """Only the requests that need those clients wait; or all, if none is known to."""
        strategy = self.strategy
        held = dict[str, FedforgetError]()
        for place, request in enumerate(self.targets):
            if request not in self.removing:
                continue
            if lacking := strategy.needs(self.model, self.survey, place) & {*error.clients}:
                held[request] = strategy.federation.waiting_for(lacking)
        return held or dict.fromkeys(self.targets, error)


@dataclass(frozen=True)
class Served:
    model: Model
    changed: bool
    scores: scoring.Comparison | None = None  # if they had to be taken for `max-drop`


def serve(batch: Batch) -> Served | None:
    """Locate the targets, check them, forget them, release the rest, and hold to `max-drop`.

    A request that cannot be served moves to `batch.errors`, and the others are located again.
    Returns None if none is left. Raises if the method fails on them as a whole.
    """
    while batch.targets:
        errors = batch.locate_fully()
        strategy = batch.strategy
        before = batch.model
        errors |= {request: error for request in batch.targets if (error := batch.error(request))}
        if not errors:
            if not batch.has_work():
                batch.complete_targets()
                return Served(before, changed=False)
            if error := batch.batch_error():
                raise error
            try:
                after = strategy.trainer().released(_forgotten(batch))
                scores = _within_max_drop(strategy, before, after)
                batch.complete_targets()
                return Served(after, True, scores)
            except Unavailable as unavailable:
                errors = batch.held_up_by(unavailable)
        batch.errors |= errors
        batch.targets = {r: target for r, target in batch.targets.items() if r not in errors}
    return None


def _forgotten(batch: Batch) -> Model:
    strategy = batch.strategy
    if strategy.is_too_small:  # every round is skipped
        return strategy.trainer().initial()
    if strategy.context.rebuilt:
        return strategy.with_rebuilt(batch.model, batch.survey)
    if strategy.outlives_summary(batch.model):
        return strategy.retrain(batch.model)
    if strategy.method.guarantee != "exact":
        return strategy.forget(restarts.abandoned(batch.model), batch.survey)
    return strategy.forget(batch.model, batch.survey)


def _within_max_drop(strategy: ServerMethod, old: Model, new: Model) -> scoring.Comparison | None:
    if strategy.method.guarantee == "exact":
        return None
    scores = scoring.compare(strategy.federation, strategy.context, old, new)
    was = scores.original.ra
    now = scores.unlearned.ra
    limit = strategy.settings.max_drop
    if was is None or now is None:
        return scores
    if strategy.settings.task == "generate":
        lost = 100 * (now / was - 1)
        unit = "percent"
        change = f"perplexity would rise from {was:.1f} to {now:.1f}"
    else:
        lost = was - now
        unit = "points"
        change = f"accuracy would fall from {was:.1f}% to {now:.1f}%"
    if lost > limit:
        raise TooHarmful(
            f"Retained {change}, which is more than max-drop ({limit:g} {unit}), so the result was "
            "not published. Use an exact method such as retrain, or raise max-drop."
        )
    return scores
