"""What webhooks tell. A notification is stored in the transaction of the change that it reports."""

import secrets
import time
from collections.abc import Iterable

from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.erasures import note_publication
from server_app.ledger.standing import is_erased, timestamp
from server_app.ledger.tables import ModelFacts, Notification, Request
from unlearning.protocol.documents import DEFAULT_MODEL, OPEN, Json


def announce(session: Session, requests: Iterable[Request], has_new_model: bool) -> None:
    if has_new_model:
        _announce_model(session)
    ended = (request for request in requests if request.status not in OPEN)
    for request in sorted(ended, key=lambda request: request.number):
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
        data |= {"case": request.case_id, "guarantee": guarantee}
        _add(session, f"request.{outcome}", data | request.result.misses)


def _add(session: Session, kind: str, data: Json) -> None:
    body = {"type": kind, "timestamp": timestamp(time.time()), "data": data}
    session.add(Notification(id=f"msg_{secrets.token_hex(16)}", body=body))
