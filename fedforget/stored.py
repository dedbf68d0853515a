"""Reading a state directory without its server."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy.orm import Session

from server_app.ledger import documents, lookup
from server_app.ledger.database import Ledger
from server_app.state import State, is_held
from unlearning.documents import Json
from unlearning.errors import InputError


@contextmanager
def ledger_of(state: State) -> Iterator[Ledger]:
    if not state.ledger.exists():
        raise InputError(
            f"The federation in {state.directory} has not started yet. Try again soon."
        )
    with closing(Ledger(state.ledger)) as ledger:
        yield ledger


@contextmanager
def _reading(state: State) -> Iterator[Session]:
    with ledger_of(state) as ledger, ledger.read() as session:
        yield session


def status(state: State, request_id: str | None) -> Json:
    launched = is_held(state.launcher_lock)
    if launched and not state.ledger.exists() and request_id is None:
        return documents.uninitialised("starting")
    with _reading(state) as session:
        if job := lookup.job(session, request_id or ""):
            return documents.job_document(job)
        if request_id is not None:
            request = lookup.request(session, request_id)
            return documents.request_document(request, documents.stored_settings(session))
        document = documents.summary(session, running=is_held(state.server_lock))
    starting = launched and document["phase"] == "stopped"
    return document | {"phase": "starting"} if starting else document


def receipt(state: State, request_id: str) -> Json:
    from server_app.keys import require_own_keys  # slow to import
    from server_app.receipts.issuing import Receipts

    with _reading(state) as session:
        require_own_keys(state, session)
        return Receipts(state).of(session, lookup.request(session, request_id))


def report(state: State) -> str:
    from server_app.report.page import render  # slow to import

    with ledger_of(state) as ledger:
        return render(ledger)
