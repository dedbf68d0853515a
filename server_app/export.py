"""Exporting a state's current model with its receipts."""

import json
import shutil
from pathlib import Path

from sqlalchemy.orm import Session

from server_app.keys import require_own_keys
from server_app.ledger import documents, lookup
from server_app.ledger.database import Ledger
from server_app.ledger.store import ModelStore
from server_app.receipts.issuing import Receipts
from server_app.state import State
from unlearning.documents import OPEN, Json, Status
from unlearning.errors import InputError, WorkError
from unlearning.export.model import DESCRIPTION, TENSORS, TEXT_MODEL, write_model
from unlearning.io.files import write_file
from unlearning.models.pinned import BaseDigests, pinned_form

_FILES = (DESCRIPTION, TENSORS, "model.onnx", "receipts.json", "receipts.pub", TEXT_MODEL)


def export(state: State, ledger: Ledger, directory: Path, onnx: bool, unconfirmed: bool) -> Json:
    if directory.exists() and any(
        p.name not in _FILES and p.name[0] != "." for p in directory.iterdir()
    ):
        raise InputError(
            f"{directory} holds other files. Give a new directory, or an earlier export's."
        )
    with ledger.read() as session:
        summary = documents.summary(session, running=False)
        if (version := lookup.current_version(session)) is None:
            raise InputError("There is no model yet. Wait for the first training to end.")
        require_own_keys(state, session)
        _require_up_to_date(state, session, unconfirmed)
        settings, facts = documents.stored_settings(session), lookup.facts(session)
        published = ModelStore(state.models).load(version.model).tensors()
        receipts = Receipts(state).of_all(session)
    if onnx and settings.task != "classify":
        raise InputError(
            f"ONNX is written for classifiers, and the task is {settings.task}. Leave out --onnx."
        )
    base = BaseDigests(facts.base, facts.text_base)
    form, _ = pinned_form(settings.recipe(), state.base, base, store=False)
    files = {"receipts.pub": state.public_key.read_bytes()}
    if receipts:
        files["receipts.json"] = json.dumps(receipts, indent=2).encode()
    if onnx:
        from unlearning.export.onnx import as_onnx  # slow to import

        files["model.onnx"] = as_onnx(form, published)
    shutil.rmtree(directory / TEXT_MODEL, ignore_errors=True)
    for name in _FILES:  # an earlier export's may hold what has been forgotten since
        (directory / name).unlink(missing_ok=True)
    for name, content in files.items():
        write_file(directory / name, content)
    requests = {
        "forgotten": [
            {"id": r["id"], "guarantee": r["guarantee"], "verdict": r["audit"]["verdict"]}
            for r in summary["requests"]
            if r["status"] == Status.DONE
        ],
        "not_yet_forgotten": [r["id"] for r in summary["requests"] if r["status"] in OPEN],
    }
    written = write_model(
        directory, form, published, requests | {"receipt_head": summary["receipt_head"]}
    )
    names = [name for name in _FILES if (directory / name).exists()]
    own = {"format": 1, "directory": str(directory), "model": written["digest"], "files": names}
    return own | requests


def _require_up_to_date(state: State, session: Session, unconfirmed: bool) -> None:
    facts = lookup.facts(session)
    if lookup.is_catching_up(session):
        raise WorkError(
            "This state is from a backup, and its model holds data that has been forgotten since. "
            "Keep the server running until it has retrained."
        )
    if not facts.simulated_clients and facts.confirmed != state.identity and not unconfirmed:
        raise WorkError(
            "No quorum of clients has confirmed that this state is the latest, so it may be from "
            "an old backup. Start the server and let them connect, or add --unconfirmed."
        )
