"""The parts of a request or a job: one for each model that it reaches.

The part that is furthest behind speaks for all. So a request is done, or erased, only once every
model's part is.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

from sqlalchemy import select
from sqlalchemy.orm import Session, object_session

from server_app.ledger import lookup
from server_app.ledger.models import scope
from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.standing import Standing, standing_of
from server_app.ledger.tables import Job, OfModel, Request
from unlearning.protocol.documents import DEFAULT_MODEL, RETIRE, Status
from unlearning.protocol.targets import MODEL, Target

PartT = TypeVar("PartT", Request, Job)
_AT_ONCE = 1000
_BEHIND_FIRST = (
    *(Status.RUNNING, Status.QUEUED, Status.WAITING, Status.UNDONE, Status.CANCELLED),
    *(Status.FAILED, Status.DONE, Status.NOTHING_HELD, Status.ANSWERED),
)
_WEAKEST_FIRST = ("reversible", "approximate", "exact", None)
_SHARED = (
    *("id", "case_id", "requester", "target", "shown", "client", "method", "submitted_at"),
    *("reference", "received_at", "due_at", "subject_hash"),
)


def parts_of(row: PartT) -> list[PartT]:
    """In the order of their making. The row must have its session."""
    session = object_session(row)
    if session is None or not scope.has_several(session):
        return [row]
    return by_id(session, type(row), [row.id])[row.id]


def by_id(session: Session, table: type[PartT], ids: Collection[str]) -> dict[str, list[PartT]]:
    found = defaultdict[str, list[PartT]](list)
    listed = list(ids)
    for start in range(0, len(listed), _AT_ONCE):
        query = select(table).where(table.id.in_(listed[start : start + _AT_ONCE]))
        for row in session.scalars(query.order_by(table.number), execution_options=EVERY_MODEL):
            found[row.id].append(row)
    return found


def is_erased_everywhere(request: Request) -> bool:
    parts = [one for one in parts_of(request) if one.status != Status.NOTHING_HELD]
    return bool(parts) and all(standing_of(one) == Standing.ERASED for one in parts)


def place(session: Session, new: Sequence[object]) -> None:
    """Before new rows are flushed: give each its model, and each request its parts and numbers."""
    requests = [row for row in new if isinstance(row, Request)]
    rows = requests
    if requests and scope.has_several(session):
        rows = list(_with_parts(session, requests))
    for row in new:
        if isinstance(row, OfModel) and row.model_name is None:
            row.model_name = scope.model_of(session) or DEFAULT_MODEL
    # Numbered, they go in one statement.
    for number, request in enumerate(rows, lookup.last_request_number(session) + 1 if rows else 0):
        request.number = number
    session.add_all(rows)


def _with_parts(session: Session, requests: Sequence[Request]) -> Iterable[Request]:
    live = [model.name for model in lookup.live_models(session)]
    retiring = _retiring(session)
    placed = {(one.id, one.model_name) for one in requests if not one.is_for_all}
    stored = by_id(session, Request, {one.id for one in requests if not one.is_for_all}).values()
    placed |= {(part.id, part.model_name) for parts in stored for part in parts}
    for request in requests:
        target = Target.from_json(request.target)
        reached = (retiring if target.concerns_all_models else [])[:]
        if request.is_for_all:
            first, *reached = [*live, *reached] or [lookup.model(session).name]
            request.model_name = first
            request.method = _method(session, request, target, first)
        request.model_name = request.model_name or lookup.model(session).name
        placed.add((request.id, request.model_name))
        yield request
        for name in (name for name in reached if (request.id, name) not in placed):
            placed.add((request.id, name))
            part = Request(**{field: getattr(request, field) for field in _SHARED}, model_name=name)
            part.method = _method(session, request, target, name)
            yield part


def _retiring(session: Session) -> list[str]:
    """The retired models of which some party may still keep something."""
    query = select(Request.model_name).where(lookup.of_kind(MODEL), lookup.IS_UNERASED)
    return list(session.scalars(query, execution_options=EVERY_MODEL))


def _method(session: Session, request: Request, target: Target, model: str) -> str:
    from unlearning.registry import own_method  # slow to import

    if request.is_lookup:
        return request.method
    if lookup.model(session, model).retired_at:
        return RETIRE
    if request.keeps_method:
        return request.method
    return own_method(target, lookup.settings(session, model))


def choose_speakers(session: Session, changed: Collection[object]) -> list[Request]:
    """Returns the speakers of the requests among these rows."""
    requests = [row for row in changed if isinstance(row, Request)]
    if not scope.has_several(session):
        return requests
    _choose(session, Job, [row for row in changed if isinstance(row, Job)], _progress)
    return _choose(session, Request, requests, _progress_of_request)


def _choose(
    session: Session, table: type[PartT], rows: Sequence[PartT], progress: Callable[[PartT], Any]
) -> list[PartT]:
    speakers = []
    for parts in by_id(session, table, {row.id for row in rows}).values():
        speakers.append(speaker := min(parts, key=progress))
        for part in parts:
            part.speaks = part is speaker
    session.flush()
    return speakers


def _progress(part: Request | Job) -> int:
    return _BEHIND_FIRST.index(part.status)


def _progress_of_request(part: Request) -> tuple[object, ...]:
    result = part.result
    return (
        _progress(part),
        _WEAKEST_FIRST.index(result.guarantee),
        list(Standing).index(standing_of(part)),
        result.retired,
        not result.samples,
    )
