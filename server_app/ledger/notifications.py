"""What webhooks tell. A notification is stored in the transaction of the change that it reports."""

import secrets
import time
from collections.abc import Iterable

from sqlalchemy.orm import Session

from server_app.ledger import lookup
from server_app.ledger.erasures import note_publication
from server_app.ledger.models.parts import parts_of
from server_app.ledger.models.scope import as_model
from server_app.ledger.standing import is_erased, timestamp
from server_app.ledger.tables import ModelFacts, Notification, Request
from unlearning.protocol.documents import OPEN, Json


def announce(session: Session, requests: Iterable[Request], models: Iterable[str]) -> None:
    """The `requests` speak for their parts, and the `models` have new versions."""
    for name in sorted(models):
        with as_model(session, name):
            _announce_model(session, name)
    ended = (request for request in requests if request.status not in OPEN)
    for request in sorted(ended, key=lambda request: request.number):
        _announce_request(session, request)


def _announce_model(session: Session, name: str) -> None:
    facts = session.get(ModelFacts, name)
    version = lookup.current_version(session)
    if version:
        note_publication(session, version)
    if facts and version and facts.announced != version.digest:
        facts.announced = version.digest
        _add(session, "model.changed", {"model": version.digest, "name": name})


def _announce_request(session: Session, request: Request) -> None:
    outcome = "erased" if is_erased(request) else request.status.replace("-", "_")
    guarantee = request.result.guarantee
    if request.announced != (now := f"{outcome} {guarantee}"):
        for part in parts_of(request):
            part.announced = now
        data = {name: getattr(request, name) for name in ("id", "reference", "client", "status")}
        data |= {"case": request.case_id, "guarantee": guarantee}
        _add(session, f"request.{outcome}", data | request.result.misses)


def _add(session: Session, kind: str, data: Json) -> None:
    body = {"type": kind, "timestamp": timestamp(time.time()), "data": data}
    session.add(Notification(id=f"msg_{secrets.token_hex(16)}", body=body))
