"""A model's beginning and end in the ledger."""

import time

from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from server_app.ledger import lookup
from server_app.ledger.models.scope import EVERY_MODEL, has_several
from server_app.ledger.requests import new_request
from server_app.ledger.standing import Standing
from server_app.ledger.tables import ModelFacts, Request
from unlearning.io.table import column_name
from unlearning.protocol.documents import DEFAULT_MODEL, RETIRE, Json, Status
from unlearning.protocol.targets import MODEL, Target
from unlearning.settings import Recipe

_TAKEN_BACK = (Status.CANCELLED, Status.UNDONE)


def inherited(session: Session, recipe: Recipe) -> list[Json]:
    """All that a new model must never learn from, whether or not its request has been served.

    That is each person and site, the samples that were named in a model of the same data, and the
    classes that were named in one with the same label too.
    """
    models = {one.name: one for one in lookup.models(session)}
    query = select(Request).options(undefer(Request.target), undefer(Request.matched))
    parts = session.scalars(query.order_by(Request.number), execution_options=EVERY_MODEL).all()
    taken_back = {p.id: _key(Target.from_json(p.target)) for p in parts if p.status in _TAKEN_BACK}
    named = []
    for model in models.values():
        # An added model has inherited its list, and a request on it may be taken back by now.
        void = set() if model.name == DEFAULT_MODEL else {*taken_back.values()}
        excluded = map(Target.from_json, model.excluded)
        named += [(model, target) for target in excluded if _key(target) not in void]
    for part in parts:
        stands = part.standing != Standing.CLOSED or part.status == Status.NOTHING_HELD
        if stands and part.id not in taken_back:
            asked = Target.from_json(part.target)
            named.append((models[part.model_name], asked.with_findings_of(part.taken)))
    joined: dict[object, Target] = {}
    for model, target in named:
        if _carries_over(target, model.recipe, recipe):
            joined[_key(target)] = joined.get(_key(target), target).with_findings_of(target)
    return [target.to_json() for target in joined.values()]


def _key(target: Target) -> object:
    return target.kind, target.values, target.at, target.near


def _carries_over(target: Target, stored: Json, recipe: Recipe) -> bool:
    if target.concerns_all_models:
        return True
    if (stored.get("data"), stored.get("data-set", "")) != (recipe.data, recipe.data_set):
        return False
    label = column_name(stored.get("label-column", "")), stored.get("task")
    is_same_label = label == (column_name(recipe.label_column), recipe.task)
    return target.kind == "samples" or (target.kind == "class" and is_same_label)


def added_since(session: Session, request: Request) -> list[str]:
    """The models that came after a request for a person or a site, and keep those out for good."""
    stored = request.target
    if not (has_several(session) and Target.from_json(stored).concerns_all_models):
        return []

    def names_it(other: Json) -> bool:
        return all(other.get(key) == stored.get(key) for key in ("kind", "values", "at"))

    later = (one for one in lookup.live_models(session) if one.added_at > request.submitted_at)
    return [model.name for model in later if any(map(names_it, model.excluded))]


def retire(session: Session, model: ModelFacts, requester: str) -> Request:
    """It gets no further work. The request is served by purging all of it everywhere."""
    model.retired_at = time.time()
    target = Target(MODEL, (model.name,))
    request = new_request(target, str(target), RETIRE, requester, lookup.settings(session))
    request.model_name = model.name
    session.add(request)
    session.flush()
    return request


def retirement(session: Session, model: str) -> Request | None:
    query = select(Request).where(lookup.of_kind(MODEL)).filter_by(model_name=model)
    return session.scalar(query, execution_options=EVERY_MODEL)
