"""The two lists that clients keep copies of, as the ledger has them now.

One has the forgotten targets. The other is sealed, and lets a server that was restored from a
backup catch up. Both follow the ledger by reading only the requests that have changed.
"""

import base64
import json

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from server_app.ledger import lookup
from server_app.ledger.standing import Standing
from server_app.ledger.tables import Request
from strategies.messaging.lists.forgotten import ForgottenList
from strategies.messaging.lists.shared_list import SharedList
from unlearning.protocol.documents import Json, Status
from unlearning.protocol.targets import Target

HEAD = "head"  # the entry of the recovery list that is no request
_REMEMBERED = ("id", "matched", "shown", "client", "requester", "method", "submitted_at")
_TRACKING = ("case_id", "reference", "received_at", "due_at", "subject_hash")


class LedgerLists:
    def __init__(self, key: bytes, deployed: bool) -> None:
        self.forgotten = ForgottenList()
        self.recovery = SharedList()
        # Its output is the same each time, so a restart leaves the clients' copies as they are.
        self._cipher = AESSIV(key)
        self._deployed = deployed  # a simulation's backup holds the clients' states too
        self._revision = -1
        self._restores = -1

    def refresh(self, session: Session) -> None:
        facts = lookup.facts(session)
        if self._restores != len(facts.lost_heads):  # only a restore adds to these
            for number, target in enumerate(facts.excluded):
                self.forgotten.put(f"excluded-{number}", Target.from_json(target), purged=True)
            self._restores = len(facts.lost_heads)
        changed = select(Request).where(Request.revision > self._revision)
        changed = changed.order_by(Request.revision)
        changed = changed.options(undefer(Request.matched), undefer(Request.target))
        revision = self._revision
        for request in session.scalars(changed.execution_options(yield_per=1000)):
            self._put(request)
            revision = request.revision
        self._revision = max(revision, 0)
        if self._deployed:
            head = lookup.receipt_head(session) or {"number": 0, "hash": ""}
            content = {"number": head["number"], "head": head["hash"], "purges": facts.purges}
            sealed = self._sealed(HEAD, content | {"lost_heads": facts.lost_heads})
            link = {name: value for name, value in head.items() if name != "content"}
            self.recovery.put(HEAD, {"link": link, "sealed": sealed})

    def unsealed(self, entries: Json) -> Json | None:
        """A client's copy of the recovery list. None if this server did not seal it."""
        try:
            opened = {
                name: json.loads(
                    self._cipher.decrypt(base64.b64decode(one["sealed"]), [name.encode()])
                )
                for name, one in entries.items()
            }
            head: Json = opened.pop(HEAD)
        except (InvalidTag, ValueError, KeyError, TypeError):
            return None
        return head | {"requests": sorted(opened.values(), key=lambda one: one["submitted_at"])}

    def _put(self, request: Request) -> None:
        matched = request.matched if request.status == Status.DONE else None
        target = Target.from_json(matched) if matched else None
        self.forgotten.put(request.id, target, purged=request.purge is not None)
        self.forgotten.bar(request.id, unmatched := _unmatched(request))
        is_unserved = request.standing == Standing.UNSERVED
        if not (self._deployed and (target or unmatched or is_unserved)):
            self.recovery.put(request.id, None)
            return
        result = request.result
        fields = {name: getattr(request, name) for name in _REMEMBERED}
        fields |= {name: stated for name in _TRACKING if (stated := getattr(request, name))}
        fields |= {"target": request.target} if unmatched or is_unserved else {}
        fields |= {"guarantee": result.guarantee, "samples": result.samples}
        sealed = self._sealed(request.id, fields | {"misses": result.misses})
        self.recovery.put(request.id, {"sealed": sealed})

    def _sealed(self, name: str, content: Json) -> str:
        plain = json.dumps(content, sort_keys=True, separators=(",", ":")).encode()
        return base64.b64encode(self._cipher.encrypt(plain, [name.encode()])).decode()


def _unmatched(request: Request) -> Target | None:
    """The ids that were asked about and matched nothing. They stay out of later training."""
    is_partial = request.status == Status.DONE and request.result.unmatched
    if not (is_partial or request.status == Status.NOTHING_HELD):
        return None
    asked = Target.from_json(request.target)
    matched = {*(request.matched or {}).get("values", ())}
    return (
        asked.narrowed([value not in matched for value in asked.values]) if asked.has_ids else None
    )
