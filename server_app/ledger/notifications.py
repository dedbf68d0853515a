"""What webhooks tell. A notification is stored in the transaction of the change that it reports."""

import itertools
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import event
from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.erasures import note_publication
from server_app.ledger.standing import is_erased, timestamp
from server_app.ledger.tables import ModelFacts, Notification, Request, Version
from unlearning.protocol.documents import DEFAULT_MODEL, OPEN, Json


@contextmanager
def announcing(session: Session) -> Iterator[None]:
    """Only the state at the transaction's end counts, so no step on the way is announced."""
    changed: dict[object, None] = {}

    def collect(*_: object) -> None:
        rows = itertools.chain(session.new, session.dirty, session.deleted)
        changed.update(dict.fromkeys(row for row in rows if isinstance(row, Request | Version)))

    event.listen(session, "before_flush", collect)
    yield
    session.flush()
    if any(isinstance(row, Version) for row in changed):
        _announce_model(session)
    requests = (row for row in changed if isinstance(row, Request) and row.status not in OPEN)
    for request in sorted(requests, key=lambda request: request.number):
        _announce_request(session, request)


def _announce_model(session: Session) -> None:
    facts = session.get(ModelFacts, DEFAULT_MODEL)
    version = lookup.current_version(session)
    if version:
        note_publication(session, version)
    if facts and version and facts.announced != version.digest:
        facts.announced = version.digest
        _add(session, "model.changed", {"model": version.digest})


def _announce_request(session: Session, request: Request) -> None:
    outcome = "erased" if is_erased(request) else request.status.replace("-", "_")
    guarantee = request.result.guarantee
    if request.announced != (now := f"{outcome} {guarantee}"):
        request.announced = now
        data = {name: getattr(request, name) for name in ("id", "reference", "client", "status")}
        _add(session, f"request.{outcome}", data | {"guarantee": guarantee} | request.result.misses)


def _add(session: Session, kind: str, data: Json) -> None:
    body = {"type": kind, "timestamp": timestamp(time.time()), "data": data}
    session.add(Notification(id=f"msg_{secrets.token_hex(16)}", body=body))
