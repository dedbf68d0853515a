"""Issuing receipts. An entry is added in the transaction of the change that it records."""

import base64
import hmac
import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from server_app.keys import signing_key
from server_app.ledger import lookup
from server_app.ledger.documents import timestamp
from server_app.ledger.tables import ReceiptEntry, Request
from server_app.receipts import chain
from server_app.state import State
from server_app.tls import private_pem, public_pem
from unlearning.documents import Guarantee, Json
from unlearning.errors import InputError
from unlearning.io.files import write_file
from unlearning.targets import ROWS, Target

GUARANTEES = {
    "exact": "No published tensor depends on this data: the model is the one that training "
    "without it gives. This says nothing of the base model's pretraining.",
    "approximate": "The model was changed to lessen this data's influence. Traces may remain, so "
    "this is not erasure.",
    "reversible": "The data is suppressed by an adapter, not erased. The model underneath still "
    "holds it, and removing the adapter brings it back.",
}
_LISTED_PSEUDONYMS = 100


class Receipts:
    def __init__(self, state: State) -> None:
        path = state.signing_key
        if not path.exists():
            if state.public_key.exists():
                raise InputError(f"{path} is missing. Restore it from a backup.")
            write_file(path, private_pem(Ed25519PrivateKey.generate()))
        self._key = signing_key(state)
        if not state.public_key.exists():
            write_file(state.public_key, public_pem(self._key.public_key()))

    @property
    def sealing_key(self) -> bytes:
        """A Fernet key that only the holder of the signing key can derive."""
        derived = hmac.digest(self._key.private_bytes_raw(), b"memo", "sha256")
        return base64.urlsafe_b64encode(derived)

    def add(self, session: Session, request: Request, event: str, **content: object) -> None:
        stated = {"event": event, "time": timestamp(time.time()), **content}
        # A session is one transaction. Looking again would flush a batch request by request.
        head = session.info.get("receipt_head") or lookup.receipt_head(session)
        entry = chain.next_entry(head, request.id, stated, self._key)
        session.info["receipt_head"] = entry
        session.add(ReceiptEntry(number=entry["number"], request=request.id, entry=entry))

    def add_forgotten(self, session: Session, request: Request, event: str) -> None:
        result = request.result
        fields = ("samples", "unmatched", "note", "model_before", "model_after", "rounds")
        self.add(
            session,
            request,
            event,
            target=_described(Target.from_json(request.matched or request.target)),
            requester=request.requester,
            submitted_at=timestamp(request.submitted_at),
            method=result.served_by or request.method,
            **guarantee_fields(result.guarantee),
            **{name: getattr(result, name) for name in fields},
            reconciled=result.reconciled,
            unconfirmed=result.unconfirmed,
        )

    def of(self, session: Session, request: Request) -> Json:
        first = session.scalar(select(func.min(ReceiptEntry.number)).filter_by(request=request.id))
        if first is None:
            raise InputError(
                f"Request {request.id} is {request.status}, and only one that was carried out "
                "has a receipt."
            )
        query = select(ReceiptEntry.entry).where(ReceiptEntry.number >= first)
        entries = list(session.scalars(query.order_by(ReceiptEntry.number)))
        return chain.receipt(request.id, entries, self._key)

    def of_all(self, session: Session) -> Json | None:
        entries = list(session.scalars(select(ReceiptEntry.entry).order_by(ReceiptEntry.number)))
        return chain.receipt(None, entries, self._key) if entries else None


def guarantee_fields(guarantee: Guarantee | None) -> Json:
    return {"guarantee": guarantee, "meaning": GUARANTEES[str(guarantee)]}


def _described(target: Target) -> Json:
    values = sorted(target.values)
    hidden = target.kind == ROWS or (target.has_ids and len(values) > _LISTED_PSEUDONYMS)
    return {
        "kind": target.kind,
        "at": target.at,
        "count": len(values),
        "values": None if hidden else values,
        "values_hash": chain.hash_of(values),
    }
