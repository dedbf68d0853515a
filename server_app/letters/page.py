"""A letter as one printable HTML file, with its receipt inside."""

import base64
import hashlib
import json
import time

from jinja2 import Environment, StrictUndefined
from sqlalchemy.orm import Session

from server_app.ledger import documents
from server_app.ledger.standing import timestamp
from server_app.ledger.tables import Request
from server_app.letters.template import TEMPLATE
from server_app.letters.wording import day, wording
from server_app.receipts.chain import subject_hash
from server_app.receipts.issuing import Receipts
from server_app.state import State
from unlearning.errors import InputError, listing
from unlearning.protocol.documents import Json, Status
from unlearning.protocol.targets import Target, is_pseudonym, pseudonym

_PAGE = Environment(autoescape=True, undefined=StrictUndefined).from_string(TEMPLATE)


def letter(
    state: State, session: Session, request: Request, subject: str = "", with_proof: bool = True
) -> Json:
    """`subject` is the id of the one person to write to. It is shown, and stored nowhere.

    The proof of whose request it is would let its holder guess the id, so some readers get none.
    """
    settings = documents.stored_settings(session)
    receipts = Receipts(state)
    target = Target.from_json(request.target)
    subject = subject.strip()
    name = _pseudonym_of(subject, request, state.secret()) if subject else target.values[0]
    receipt = None
    entries = []
    if request.status in (Status.DONE, Status.UNDONE, Status.NOTHING_HELD):
        receipt = receipts.of(session, request)
        salt = receipts.salt(name)
        entries = [one["content"] for one in receipt["entries"] if one["request"] == request.id]
        hashed = subject_hash(salt, subject) if subject else request.subject_hash
        if hashed and with_proof:
            receipt = receipts.signed(receipt | {"subject": {"salt": salt, "hash": hashed}})
    document = documents.request_document(request, settings)
    key = state.public_key.read_bytes()
    is_theirs = not subject or len(target.values) == 1
    text = wording(document, _records(target, subject), entries, is_theirs)
    html = _PAGE.render(
        text=text,
        request=document,
        organisation=settings.organisation,
        today=day(str(timestamp(time.time()))),
        receipt=receipt and base64.b64encode(json.dumps(receipt, indent=2).encode()).decode(),
        has_proof=bool(receipt and "subject" in receipt),
        head=receipt and receipt["head"],
        key=base64.b64encode(key).decode(),
        fingerprint=hashlib.sha256(key).hexdigest(),
    )
    return {"format": 1, "id": request.id, "title": text.title, "html": html}


def _pseudonym_of(subject: str, request: Request, secret: bytes) -> str:
    name = pseudonym(secret, "subject", subject)
    asked = Target.from_json(request.target)
    if asked.kind != "subject" or name not in asked.values or is_pseudonym(subject):
        raise InputError(f"Request {request.id} does not name that person. Check the id.")
    if request.matched and name not in request.matched["values"]:
        raise InputError(
            f"That id matched nothing in request {request.id}, so nothing was removed for it. "
            "Make a request for it alone, to get an answer that you can send."
        )
    return name


def _records(target: Target, subject: str) -> str:
    count = len(target.values)
    where = f" at the site {target.at}" if target.at else ""
    people = (
        "the records under your identifier" if count == 1 else f"the records of {count:,} people"
    )
    kinds = {
        "subject": f"the records under the identifier {subject}" if subject else people,
        "samples": f"{count:,} named record{'s' * (count != 1)}",
        "class": f"all records in the category {listing(target.values)}",
        "deleted": "the records that were deleted or corrected",
    }
    if target.kind == "client":
        return f"all records of the site {listing(target.values)}"
    return kinds.get(target.kind, kinds["deleted"]) + where
