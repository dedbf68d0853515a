"""Exporting a state's current model with its receipts."""

import json
import time
from pathlib import Path

from sqlalchemy import func, or_, select
from sqlalchemy.orm import Session

from server_app.keys import require_own_keys
from server_app.ledger import lookup, paging
from server_app.ledger.database import Ledger
from server_app.ledger.standing import Standing, timestamp
from server_app.ledger.store import ModelStore
from server_app.ledger.tables import Request
from server_app.receipts.issuing import Receipts
from server_app.report.evaluation import model_card
from server_app.state import State
from unlearning.errors import Unavailable, WorkError
from unlearning.export import files as names
from unlearning.export.files import Files
from unlearning.export.model import model_files
from unlearning.models.forms import Form
from unlearning.models.pinned import BaseDigests, pinned_form
from unlearning.privacy.masks import FEWEST_MEMBERS, TOO_FEW_SITES
from unlearning.protocol.documents import Json, Status


def export(
    state: State, ledger: Ledger, directory: Path, onnx: bool, unconfirmed: bool, model: str = ""
) -> Json:
    names.require_room(directory)
    with ledger.read() as session:
        model = lookup.chosen_model(session, model)
    files = export_files(state.of(model), ledger.of(model), onnx=onnx, unconfirmed=unconfirmed)
    names.write_files(directory, files)
    return names.export_document(directory, files)


def export_files(
    state: State,
    ledger: Ledger,
    form: Form | None = None,
    client: str | None = None,
    onnx: bool = False,
    unconfirmed: bool = False,
) -> Files:
    """In memory, so that no copy is left for a purge to miss. A `client` sees only its requests.

    The `state` and the `ledger` are the model's views. A running server gives its `form`: building
    one would draw from its job loop's random streams.
    """
    with ledger.read() as session:
        version = lookup.required_version(session)
        require_own_keys(state, session)
        _require_up_to_date(state, session, unconfirmed)
        settings = lookup.settings(session)
        facts = lookup.model(session)
        if settings.secure_aggregation and len(lookup.staying_clients(session)) < FEWEST_MEMBERS:
            raise WorkError(f"There is no model to export. {TOO_FEW_SITES}")
        model = ModelStore(state.models).load(version.model)
        published = model.tensors()
        card = model_card(settings, version.digest, lookup.evaluation(session, client))
        receipts = Receipts(state)
        head = lookup.receipt_head(session)
        chain = receipts.of_all(session) if client is None else None
        facts_of_requests = _requests(session, client) | {"receipt_head": head and head["hash"]}
        facts_of_requests["model_name"] = facts.name
    if form is None:
        expected = BaseDigests(facts.base, facts.text_base)
        form, _ = pinned_form(settings.recipe(), state.base, expected, store=False)
    files = model_files(form.under(model.summary), published, facts_of_requests, onnx)
    if json.loads(files[names.DESCRIPTION])["digest"] != version.digest:
        raise Unavailable("The model changed while it was being exported. Try again.")
    files[names.CARD] = card.encode()
    files[names.PUBLIC_KEY] = state.public_key.read_bytes()
    if chain:
        files[names.RECEIPTS] = json.dumps(chain, indent=2).encode()
    statement = {
        "format": 1,
        "model": version.digest,
        "receipt_head": facts_of_requests["receipt_head"],
        "time": timestamp(time.time()),
        "files": names.checksums(files),
    }
    return files | {names.SIGNATURE: json.dumps(receipts.signed(statement), indent=2).encode()}


def _requests(session: Session, client: str | None) -> Json:
    guarantee, verdict = (
        func.json_extract(Request.result, f"$.{path}") for path in ("guarantee", "audit.verdict")
    )
    query = select(Request.id, guarantee.label("guarantee"), verdict.label("verdict"))
    query = query.where(*paging.of_client(client)).order_by(Request.number)
    is_done = Request.status == Status.DONE
    is_open = Request.standing == Standing.UNSERVED
    found: Json = {
        "forgotten": [row._asdict() for row in session.execute(query.where(is_done))],
        "not_yet_forgotten": list(session.scalars(query.where(is_open))),
    }
    if client is not None:
        others = or_(Request.client.is_(None), Request.client != client)
        found["elsewhere"] = {
            "not_exact": paging.count(session, others, is_done, lookup.IS_INEXACT),
            "not_yet_forgotten": paging.count(session, others, is_open),
        }
    return found


def is_confirmed(state: State, session: Session) -> bool:
    """Whether the sites have found this copy of the state to be the latest."""
    facts = lookup.facts(session)
    return bool(facts.simulated_clients) or facts.confirmed == state.identity


def _require_up_to_date(state: State, session: Session, unconfirmed: bool) -> None:
    if lookup.is_catching_up(session):
        raise WorkError(
            "This state is from a backup, and its model holds data that has been forgotten since. "
            "Keep the server running until it has retrained."
        )
    if not (is_confirmed(state, session) or unconfirmed):
        raise WorkError(
            "No quorum of clients has confirmed that this state is the latest, so it may be from "
            "an old backup. Start the server and let them connect, or add --unconfirmed."
        )
