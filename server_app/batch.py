"""Applying a batch of requests to a model. Nothing here is published or recorded."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from sqlalchemy import select

from server_app.ledger.tables import Json, Request, Version
from server_app.receipt_chain import hash_of
from server_app.server import Server
from strategies import scoring
from strategies.model import Model
from strategies.obstacles import batch_obstacle, obstacle
from strategies.survey import Found
from strategies.work import Cost, Point, Work
from unlearning.errors import FedforgetError, WorkError
from unlearning.locating import Match
from unlearning.targets import Target

_LISTED_UNMATCHED = 1000
_WEAKEST_FIRST = ("reversible", "approximate", "exact")


@dataclass
class Outcome:
    version: Version | None = None  # None if no request could be served
    results: dict[str, Json] = field(default_factory=dict)  # by request
    matched: dict[str, Target] = field(default_factory=dict)
    obstacles: dict[str, FedforgetError] = field(default_factory=dict)
    curve: list[Point] = field(default_factory=list)


class _TooHarmful(WorkError):
    """An approximate result has lost more accuracy than is allowed."""


def cost_fields(cost: Cost) -> Json:
    return vars(cost) | {"seconds": round(cost.seconds, 3)}


def match_fields(found: Found) -> Json:
    unmatched = np.flatnonzero(found.matches == Match.NOTHING)
    note = None
    if not (found.matches == Match.PRESENT).any():
        note = "This data had already been forgotten."
    elif not found.samples:
        note = "The model was never trained on this data, and now never will be."
    if len(unmatched):
        unknown = f"Not forgotten: {len(unmatched)} of {len(found.matches)} values matched nothing."
        note = f"{note} {unknown}" if note and found.matches.any() else unknown
    return {
        "samples": found.samples,
        "unmatched": len(unmatched),
        "unmatched_positions": unmatched[:_LISTED_UNMATCHED].tolist(),
        "note": note,
    }


def apply_batch(
    server: Server, method: str, targets: dict[str, Target], before: Version, work: Work
) -> Outcome:
    """Serve those requests that can be. Raises if the method fails on them as a whole."""
    try:
        return _applied(server, method, targets, before, work)
    except _TooHarmful:
        if server.settings.fallback == "none":
            raise
    outcome = _applied(server, "retrain", targets, before, work)
    for result in outcome.results.values():
        abandoned = {"guarantee": None, "verdict": None, "reason": "It lost more than max-drop."}
        result |= {"fallback": "done", "upgraded_from": abandoned}
    return outcome


def _applied(
    server: Server, method: str, targets: dict[str, Target], before: Version, work: Work
) -> Outcome:
    outcome, model = Outcome(), server.store.load(before.model)
    with server.federation.metered() as cost:
        while targets:
            key = hash_of([before.digest, before.rounds, list(targets), method])
            work = replace(work, targets=list(targets.values()))
            strategy = server.strategy(method, work, "forget", key)
            survey = strategy.survey(model, before.rows)
            found = dict(zip(targets, survey.found, strict=True))
            blocked = {r: e for r in targets if (e := obstacle(strategy, targets[r], found[r]))}
            if not blocked:
                break
            outcome.obstacles |= blocked
            targets = {
                request: target for request, target in targets.items() if request not in blocked
            }
        if not targets:
            return outcome

        earlier = _earlier_guarantees(server, targets, found)
        exact = strategy.method.guarantee == "exact"
        upgrading = exact and any(guarantee != "exact" for guarantee in earlier.values())
        working = upgrading or any(one.samples for one in survey.found)
        after, metrics = model, None
        if working:
            if error := batch_obstacle(strategy, model, survey):
                raise error
            after = strategy.trainer().released(strategy.forget(model, survey))
            if not exact:
                metrics = _within_max_drop(server, work, model, after)
        outcome.curve = strategy.curve
        outcome.version = Version(
            digest=after.digest(server.federation.base),
            model=server.store.save(after),
            rounds=before.rounds,
            rows=survey.remaining,
            requests=list(targets),
        )
    for place, (request, target) in enumerate(targets.items()):
        own = strategy.method.guarantee
        guarantees = [own] if working and exact else [earlier.get(request, own), *[own] * working]
        known = zip(target.values, found[request].matches, strict=True)
        outcome.matched[request] = replace(target, values=tuple(v for v, match in known if match))
        outcome.results[request] = {
            "guarantee": min(guarantees, key=_WEAKEST_FIRST.index),
            **match_fields(found[request]),
            "model_before": before.digest,
            "model_after": outcome.version.digest,
            "batch_size": len(targets),
            **cost_fields(cost),
            "findings": strategy.findings,
            "metrics": metrics and {name: one.of(place) for name, one in metrics.items()},
        }
    return outcome


def original_and_unlearned(
    server: Server, work: Work, before: Model, after: Model
) -> dict[str, scoring.Accuracies]:
    scores = scoring.evaluate(server.federation, work, [before, after])
    return dict(zip(("original", "unlearned"), scores, strict=True))


def measured(server: Server, work: Work, before: Version, after: Version) -> list[Json]:
    models = server.store.load(before.model), server.store.load(after.model)
    scores = original_and_unlearned(server, work, *models)
    return [{name: one.of(i) for name, one in scores.items()} for i in range(len(work.targets))]


def _within_max_drop(
    server: Server, work: Work, before: Model, after: Model
) -> dict[str, scoring.Accuracies]:
    metrics = original_and_unlearned(server, work, before, after)
    was, now, limit = metrics["original"].ra, metrics["unlearned"].ra, server.settings.max_drop
    if was is not None and now is not None and was - now > limit:
        raise _TooHarmful(
            f"Retained accuracy would fall from {was:.1f}% to {now:.1f}%, which is more than "
            f"max-drop ({limit:g} points), so the result was not published. Use an exact method "
            "such as retrain, set fallback=retrain, or raise max-drop."
        )
    return metrics


def _earlier_guarantees(
    server: Server, targets: dict[str, Target], found: dict[str, Found]
) -> dict[str, str]:
    """For each request that names no new training row: how its data stands already."""
    idle = [request for request in targets if not found[request].samples]
    if not idle:
        return {}
    with server.ledger.read() as session:
        query = select(Request.matched, Request.result).filter_by(status="done")
        done = [
            (row.matched["kind"], set(row.matched["values"]), row.result["guarantee"])
            for row in session.execute(query.where(Request.id.not_in(list(targets))))
        ]

    def standing(target: Target) -> str:
        same = [
            g for kind, values, g in done if kind == target.kind and values >= set(target.values)
        ]
        # Without a request that names the same values, any earlier one may have covered them.
        candidates: Sequence[str] = same or [guarantee for _, _, guarantee in done] or ["exact"]
        return min(candidates, key=_WEAKEST_FIRST.index)

    return {request: standing(targets[request]) for request in idle}
