"""Reading a state directory without its server. That changes no file in it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from sqlalchemy.orm import Session

from server_app.ledger import documents, lookup
from server_app.ledger.cases.documents import CaseDocuments
from server_app.ledger.cases.listing import CasePage, Selection
from server_app.ledger.database import FORMAT, Ledger
from server_app.ledger.erasures import erasures_since
from server_app.ledger.models.listing import model_list
from server_app.ledger.paging import Page
from server_app.ledger.read_only import read_only, stored_format
from server_app.ledger.register import register as register_of
from server_app.ledger.tables import Facts
from server_app.state import State, is_held
from unlearning.errors import InputError
from unlearning.protocol.documents import Json


def ledger_of(state: State) -> AbstractContextManager[Ledger]:
    _require_started(state)
    return read_only(state)


def writable_ledger_of(state: State) -> AbstractContextManager[Ledger]:
    """Only a server's start upgrades a ledger, since there is no way back from that."""
    _require_started(state)
    if 0 < stored_format(state) < FORMAT:
        raise InputError(
            f"{state.directory} is of an earlier release, which could not open it after this "
            "change. Run the command with that release. Or back the state up and start its server "
            "with this release, which upgrades it."
        )
    return closing(Ledger(state.ledger))


def _require_started(state: State) -> None:
    if not state.ledger.exists():
        raise InputError(
            f"The federation in {state.directory} has not started yet. Try again soon."
        )


def _require_keys(state: State, session: Session) -> None:
    """`Receipts` would write a key that is missing."""
    from server_app.keys import require_own_keys  # slow to import

    require_own_keys(state, session)
    if session.get(Facts, 1) and not state.public_key.exists():
        raise InputError(
            f"{state.public_key} is missing. Restore it, or start the server, which writes it."
        )


@contextmanager
def _reading(state: State, model: str = "") -> Iterator[Session]:
    with ledger_of(state) as ledger, _view(ledger, model).read() as session:
        yield session


def _view(ledger: Ledger, model: str) -> Ledger:
    if not model:
        return ledger
    with ledger.read() as session:
        return ledger.of(lookup.chosen_model(session, model, may_be_retired=True))


def models(state: State) -> Json:
    with _selecting(state) as selection:
        return model_list(selection.session)


def status(state: State, request_id: str | None, page: Json, model: str = "") -> Json:
    launched = is_held(state.launcher_lock)
    if launched and not state.ledger.exists() and request_id is None:
        return documents.uninitialised("starting")
    with _reading(state, model) as session:
        if job := lookup.job(session, request_id or ""):
            return documents.job_document(job)
        if request_id is not None:
            request = lookup.request(session, request_id)
            return documents.request_document(request, lookup.settings(session))
        secret = state.secret() if "subject" in page else b""
        document = documents.summary(
            session, is_held(state.server_lock), None, Page(**page) if page else None, secret
        )
    starting = launched and document["phase"] == "stopped"
    return document | {"phase": "starting"} if starting else document


def receipt(state: State, request_id: str, head: str) -> Json:
    from server_app.receipts.issuing import Receipts  # slow to import

    with _reading(state) as session:
        _require_keys(state, session)
        request = lookup.request(session, request_id)
        return Receipts(state).of(session, request, head)


def report(state: State, model: str = "") -> str:
    from server_app.report.page import render  # slow to import

    with ledger_of(state) as ledger:
        return render(_view(ledger, model))


def register(state: State, filters: Json) -> Json:
    with _selecting(state) as selection:
        return register_of(selection.session, Page(**filters), None, state.secret())


@contextmanager
def _selecting(state: State) -> Iterator[Selection]:
    with _reading(state) as session:
        if session.get(Facts, 1) is None:
            raise InputError(f"The federation in {state.directory} has not started yet.")
        yield Selection(session, None, state.secret())


def _case_documents(selection: Selection) -> CaseDocuments:
    return CaseDocuments(selection, lookup.settings(selection.session))


def cases(state: State, page: Json) -> Json:
    with _selecting(state) as selection:
        return _case_documents(selection).listed(CasePage(**page))


def case(state: State, name: str) -> Json:
    with _selecting(state) as selection:
        return _case_documents(selection).whole(lookup.case(selection.session, name))


def case_register(state: State, filters: Json) -> Json:
    with _selecting(state) as selection:
        return _case_documents(selection).register(CasePage(**filters))


def letter(state: State, name: str, subject: str) -> Json:
    from server_app.letters.page import Letters  # slow to import

    with _selecting(state) as selection:
        _require_keys(state, selection.session)
        return Letters(state, selection).letter(lookup.case(selection.session, name), subject)


def letters(state: State, page: Json) -> dict[str, bytes]:
    from server_app.letters.batch import batch_of_page  # slow to import

    with _selecting(state) as selection:
        _require_keys(state, selection.session)
        return batch_of_page(state, selection, CasePage(**page))


def export(state: State, directory: Path, onnx: bool, unconfirmed: bool, model: str = "") -> Json:
    from server_app import export  # slow to import

    with ledger_of(state) as ledger:
        with ledger.read() as session:
            _require_keys(state, session)
        return export.export(state, ledger, directory, onnx, unconfirmed, model)


def erasures(state: State, model: str, receipt_head: str, model_name: str) -> Json:
    with _reading(state, model_name) as session:
        return erasures_since(session, model, receipt_head) | {"key": state.public_key.read_text()}
