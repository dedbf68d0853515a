"""Applying a batch of requests to a model. Nothing here is published or recorded."""

from dataclasses import dataclass, field, replace

from server_app.jobs.claims import weakest
from server_app.jobs.planning import Plan, Planner
from server_app.ledger.tables import Json, Version
from server_app.server import Server
from strategies.messaging.codec import ManifestRecord
from strategies.messaging.context import Cost, JobContext, Point
from strategies.messaging.model import Model
from strategies.queries import scoring
from strategies.queries.preconditions import batch_error
from unlearning.errors import FedforgetError, Unavailable, WorkError
from unlearning.targets import DELETED, Target


@dataclass
class Outcome:
    version: Version | None = None  # None if no request could be served
    results: dict[str, Json] = field(default_factory=dict)  # by request
    matched: dict[str, Target] = field(default_factory=dict)
    errors: dict[str, FedforgetError] = field(default_factory=dict)
    curve: list[Point] = field(default_factory=list)
    afresh: bool = False  # whether the version holds nothing that was ever forgotten
    rebuilt: dict[str, ManifestRecord] = field(default_factory=dict)  # by client


@dataclass(frozen=True)
class _Change:
    model: Model
    metrics: dict[str, scoring.Accuracies] | None


class _TooHarmful(WorkError):
    """An approximate result has lost more accuracy than is allowed."""


def cost_fields(cost: Cost) -> Json:
    return vars(cost) | {"seconds": round(cost.seconds, 3)}


def apply_batch(
    server: Server,
    method: str,
    targets: dict[str, Target],
    before: Version,
    context: JobContext,
    always_work: bool = False,
) -> Outcome:
    """Serve those requests that can be. Raises if the method fails on them as a whole."""
    try:
        return _applied(Planner(server, method, before, context, dict(targets)), always_work)
    except _TooHarmful:
        if server.settings.fallback == "none":
            raise
    outcome = _applied(Planner(server, "retrain", before, context, dict(targets)), always_work)
    for result in outcome.results.values():
        abandoned = {"guarantee": None, "verdict": None, "reason": "It lost more than max-drop."}
        result |= {"fallback": "done", "upgraded_from": abandoned}
    return outcome


def guarantee_of(plan: Plan, request: str, working: bool) -> str:
    """A request that names no training row stands as its data already does."""
    own = plan.strategy.method.guarantee
    if request in plan.removing or (working and own == "exact"):
        return own
    return plan.claims.earlier_guarantee(plan.targets[request])


def has_work(plan: Plan) -> bool:
    """An exact method also works for data that an earlier request did not erase."""
    strategy = plan.strategy
    if strategy.context.rebuilt or plan.removing:
        return True
    earlier = map(plan.claims.earlier_guarantee, plan.targets.values())
    return strategy.method.guarantee == "exact" and weakest(list(earlier)) != "exact"


def _applied(planner: Planner, always_work: bool) -> Outcome:
    server, before = planner.server, planner.before
    model, change = server.store.load(before.model), None
    with server.federation.metered() as cost:
        planner.resolve_deletions()
        while plan := planner.plan(model):
            try:
                change = _changed(server, plan, model) if always_work or has_work(plan) else None
                break
            except Unavailable as error:  # only the requests that need those clients wait
                lacking = {r: needs & {*error.clients} for r, needs in plan.needs(model).items()}
                held = {r: server.federation.waiting_for(c) for r, c in lacking.items() if c}
                planner.set_aside({**held} or dict.fromkeys(plan.targets, error))
        if plan is None:
            return Outcome(errors=planner.errors)
        after, strategy = change.model if change else model, plan.strategy
        version = Version(
            digest=after.digest(server.federation.base),
            model=server.store.save(after),
            rounds=before.rounds,
            rows=plan.survey.remaining,
            requests=list(plan.targets),
        )
    outcome = Outcome(version, errors=planner.errors, curve=strategy.curve)
    outcome.afresh = bool(change) and strategy.starts_afresh
    outcome.rebuilt = {
        client: strategy.context.manifests[client] for client in strategy.context.rebuilt
    }
    for place, (request, target) in enumerate(plan.targets.items()):
        found, metrics = plan.found[request], change and change.metrics
        known = zip(target.values, found.matches, strict=True)
        outcome.matched[request] = replace(target, values=tuple(v for v, match in known if match))
        outcome.results[request] = {
            "guarantee": guarantee_of(plan, request, working=bool(change)),
            **plan.claims.fields(request, target, found, plan.survey),
            **({"rebuilt": True} if target.kind == DELETED else {}),
            "served_by": planner.method,
            "model_before": before.digest,
            "model_after": version.digest,
            "batch_size": len(plan.targets),
            **cost_fields(cost),
            "findings": strategy.findings,
            "metrics": metrics and {name: one.of(place) for name, one in metrics.items()},
        }
    return outcome


def _changed(server: Server, plan: Plan, model: Model) -> _Change:
    strategy = plan.strategy
    if error := batch_error(strategy, model, plan.survey):
        raise error
    forget = strategy.with_rebuilt if strategy.context.rebuilt else strategy.forget
    after = strategy.trainer().released(forget(model, plan.survey))
    exact = strategy.method.guarantee == "exact"
    return _Change(
        after, None if exact else _within_max_drop(server, strategy.context, model, after)
    )


def original_and_unlearned(
    server: Server, context: JobContext, before: Model, after: Model
) -> dict[str, scoring.Accuracies]:
    scores = scoring.evaluate(server.federation, context, [before, after])
    return dict(zip(("original", "unlearned"), scores, strict=True))


def measured(server: Server, context: JobContext, before: Version, after: Version) -> list[Json]:
    models = server.store.load(before.model), server.store.load(after.model)
    scores = original_and_unlearned(server, context, *models)
    return [{name: one.of(i) for name, one in scores.items()} for i in range(len(context.targets))]


def _within_max_drop(
    server: Server, context: JobContext, before: Model, after: Model
) -> dict[str, scoring.Accuracies]:
    metrics = original_and_unlearned(server, context, before, after)
    was, now, limit = metrics["original"].ra, metrics["unlearned"].ra, server.settings.max_drop
    if was is not None and now is not None and was - now > limit:
        raise _TooHarmful(
            f"Retained accuracy would fall from {was:.1f}% to {now:.1f}%, which is more than "
            f"max-drop ({limit:g} points), so the result was not published. Use an exact method "
            "such as retrain, set fallback=retrain, or raise max-drop."
        )
    return metrics
