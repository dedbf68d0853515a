"""Issuing receipts. An entry is added in the transaction of the change that it records."""

import hmac
import time
from collections.abc import Sequence

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from sqlalchemy import select
from sqlalchemy.orm import Session

from server_app.keys import signing_key
from server_app.ledger import lookup, merkle
from server_app.ledger.models import scope
from server_app.ledger.models.parts import is_erased_everywhere, parts_of
from server_app.ledger.standing import is_erased, timestamp
from server_app.ledger.tables import Job, ReceiptEntry, Request
from server_app.ledger.tree import add_leaf, nodes_of
from server_app.receipts import chain
from server_app.state import State
from server_app.tls import private_pem, public_pem
from unlearning.errors import InputError, WorkError
from unlearning.io.files import write_file
from unlearning.protocol.documents import SEEN_IN_WORDS, Guarantee, Json
from unlearning.protocol.targets import ROWS, Target

GUARANTEES = {
    "exact": "No published tensor depends on this data: the model is the one that training "
    "without it gives. This says nothing of the base model's pretraining.",
    "approximate": "The model was changed to lessen this data's influence. Traces may remain, so "
    "this is not erasure.",
    "reversible": "The data is suppressed by an adapter, not erased. The model underneath still "
    "holds it, and removing the adapter brings it back.",
}
NOTHING_HELD = (
    "Every site in scope has searched all the data that it provides, and its record of what the "
    "model was trained on. None has a row under these ids. Any that come later stay out of "
    "training."
)
RETIRED = (
    "The whole model is retired. The server has deleted every version of it, and each site deletes "
    "what it has of it."
)
LOOKED_UP = "The sites that train this model have counted their rows of this person."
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

    def derived_key(self, purpose: bytes) -> bytes:
        """A key that only the holder of the signing key has."""
        return hmac.digest(self._key.private_bytes_raw(), purpose, "sha256")

    def add(self, session: Session, request: Request, event: str, **content: object) -> None:
        stated = {"event": event, "time": timestamp(time.time()), **content}
        stated |= {"model_name": request.model_name} if scope.has_several(session) else {}
        self._append(session, request.id, stated)

    def add_model(self, session: Session, job: Job, **content: object) -> None:
        """That a model was added. The entry has the id of its first training."""
        stated = {"event": "model-added", "time": timestamp(time.time()), **content}
        self._append(session, job.id, stated | {"model_name": job.model_name, "by": job.requester})

    def _append(self, session: Session, name: str, stated: Json) -> None:
        # A session is one transaction. Looking again would flush a batch request by request.
        head = session.info.get("receipt_head") or lookup.receipt_head(session)
        entry = chain.next_entry(head, name, stated, self._key)
        session.info["receipt_head"] = entry
        session.add(ReceiptEntry(number=entry["number"], request=name, entry=entry))
        add_leaf(session, entry)

    def add_forgotten(self, session: Session, request: Request, event: str) -> None:
        result = request.result
        saw = request.result.server_saw
        fields = ("samples", "unmatched", "note", "model_before", "model_after", "rounds")
        self.add(
            session,
            request,
            event,
            **_asked(request),
            method=result.served_by or request.method,
            **guarantee_fields(result.guarantee, result.retired),
            **{name: getattr(result, name) for name in fields},
            **result.misses,
            reconciled=result.reconciled,
            unconfirmed=result.unconfirmed,
            **({"privacy": result.privacy} if result.privacy else {}),
            **({"server_saw": saw, "server_saw_meaning": SEEN_IN_WORDS[saw]} if saw else {}),
        )

    def add_nothing_held(
        self, session: Session, request: Request, clients: Sequence[str], model: str
    ) -> None:
        found: Json = {"meaning": NOTHING_HELD, "confirmed_by": list(clients), "model": model}
        found["unconfirmed"] = request.result.unconfirmed
        self.add(session, request, "nothing-held", **_asked(request), **found)

    def add_answer(self, session: Session, request: Request, model: str | None) -> None:
        found = request.result.stored() | {"meaning": LOOKED_UP, "model": model}
        self.add(session, request, "looked-up", **_asked(request), **found)

    def salt(self, pseudonym: str) -> str:
        """Only a letter has it, so that the ledger's hash of an id invites no guessing."""
        return hmac.digest(self.derived_key(b"letter"), pseudonym.encode(), "sha256")[:16].hex()

    def signed(self, body: Json) -> Json:
        return chain.signed(body, self._key)

    def of(self, session: Session, request: Request, head: str = "") -> Json:
        """With a `head` that was saved earlier, it also shows that the log still begins with that.

        For a hash of the chain this takes every link since.
        """
        entry = ReceiptEntry.entry
        number = ReceiptEntry.number
        of_request = list(
            session.scalars(select(entry).filter_by(request=request.id).order_by(number))
        )
        last = lookup.receipt_head(session)
        if not of_request or last is None:
            raise InputError(
                f"Request {request.id} is {request.status}, and only one that was carried out "
                "has a receipt."
            )
        size = last["number"]
        nodes = nodes_of(session)
        earlier = chain.parsed_tree_head(head)
        if earlier and (earlier[0] > size or merkle.root(nodes, 0, earlier[0]) != earlier[1]):
            raise WorkError(f"This log never had the head {head}. Was it restored or rewritten?")
        proofs = chain.proofs([*of_request, last], nodes, size, earlier[0] if earlier else None)
        proofs |= _models(request)
        if earlier or not head:
            entries = of_request if last in of_request else [*of_request, last]
            return chain.receipt(request.id, entries, self._key, proofs, chain.WITH_GAPS)
        query = select(entry).where(number >= of_request[0]["number"]).order_by(number)
        return chain.receipt(request.id, list(session.scalars(query)), self._key, proofs)

    def of_all(self, session: Session) -> Json | None:
        entries = list(session.scalars(select(ReceiptEntry.entry).order_by(ReceiptEntry.number)))
        if not entries:
            return None
        proofs = chain.proofs(entries[-1:], nodes_of(session), len(entries))
        return chain.receipt(None, entries, self._key, proofs)


def guarantee_fields(guarantee: Guarantee | None, is_retired: bool = False) -> Json:
    return {
        "guarantee": guarantee,
        "meaning": RETIRED if is_retired else GUARANTEES[str(guarantee)],
    }


def _models(request: Request) -> Json:
    """How it stands in each, since one that has not served it yet has no entry."""
    if len(parts := parts_of(request)) == 1:
        return {}
    return {
        "erased": is_erased_everywhere(request),
        "models": {
            one.model_name: {
                "status": one.status,
                "guarantee": one.result.guarantee,
                "erased": is_erased(one),
            }
            for one in parts
        },
    }


def _asked(request: Request) -> Json:
    stated = {"reference": request.reference, "received_at": timestamp(request.received_at)}
    return {
        "target": _described(request.taken),
        "requester": request.requester,
        "submitted_at": timestamp(request.submitted_at),
        **{name: value for name, value in stated.items() if value},
    }


def _described(target: Target) -> Json:
    values = sorted(target.values)
    taken = {"spellings": len(target.spellings), "rows": len(target.row_keys or target.sample_ids)}
    hidden = target.kind == ROWS or (target.has_ids and len(values) > _LISTED_PSEUDONYMS)
    return {
        "kind": target.kind,
        "at": target.at,
        "count": len(values),
        "values": None if hidden else values,
        "values_hash": chain.hash_of(values),
        **({"near_taken": taken} if any(taken.values()) else {}),
    }
