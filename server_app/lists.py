"""The two lists that clients keep copies of, as the ledger has them now.

One has a model's forgotten targets. The other is the federation's. It is sealed, and lets a server
that was restored from a backup catch up. Both follow the ledger by reading only the requests that
have changed.
"""

import base64
import json
from abc import ABC, abstractmethod

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from sqlalchemy import select
from sqlalchemy.orm import Session, undefer

from server_app.ledger import lookup
from server_app.ledger.models.scope import EVERY_MODEL
from server_app.ledger.standing import Standing
from server_app.ledger.tables import Request
from strategies.messaging.lists.forgotten import ForgottenList
from strategies.messaging.lists.shared_list import SharedList
from unlearning.protocol.documents import OPEN, Json, Status
from unlearning.protocol.places import of_model
from unlearning.protocol.targets import Target

HEAD = "head"  # the entry of the recovery list that is no request
_REMEMBERED = ("id", "matched", "shown", "client", "requester", "method", "submitted_at")
_TRACKING = ("case_id", "reference", "received_at", "due_at", "subject_hash")


class _Follower(ABC):
    def __init__(self) -> None:
        self._revision = -1

    def _follow(self, session: Session, **options: bool) -> None:
        changed = select(Request).where(Request.revision > self._revision)
        changed = changed.order_by(Request.revision)
        changed = changed.options(undefer(Request.matched), undefer(Request.target))
        revision = self._revision
        for request in session.scalars(changed.execution_options(yield_per=1000, **options)):
            self._put(request)
            revision = request.revision
        self._revision = max(revision, 0)

    @abstractmethod
    def _put(self, request: Request) -> None: ...


class ForgottenOfModel(_Follower):
    def __init__(self) -> None:
        super().__init__()
        self._list = ForgottenList()
        self._restores = -1

    def refreshed(self, session: Session) -> ForgottenList:
        restores = len(lookup.facts(session).lost_heads)
        if self._restores != restores:  # only a restore adds to these
            for number, target in enumerate(lookup.model(session).excluded):
                self._list.put(f"excluded-{number}", Target.from_json(target), purged=True)
            self._restores = restores
        self._follow(session)
        return self._list

    def _put(self, request: Request) -> None:
        matched = request.matched if request.status == Status.DONE else None
        target = Target.from_json(matched) if matched else None
        self._list.put(request.id, target, purged=request.purge is not None)
        self._list.bar(request.id, _unmatched(request))


class RecoveryList(_Follower):
    def __init__(self, key: bytes) -> None:
        super().__init__()
        self.shared = SharedList()
        # Its output is the same each time, so a restart leaves the clients' copies as they are.
        self._cipher = AESSIV(key)

    def refresh(self, session: Session) -> None:
        self._follow(session, **EVERY_MODEL)
        head = lookup.receipt_head(session) or {"number": 0, "hash": ""}
        first, *added = lookup.models(session)
        content = {"number": head["number"], "head": head["hash"], "purges": first.purges}
        content["lost_heads"] = lookup.facts(session).lost_heads
        if added:
            content["models"] = {
                one.name: {"purges": one.purges, "retired": bool(one.retired_at)}
                for one in (first, *added)
            }
        link = {name: value for name, value in head.items() if name != "content"}
        self.shared.put(HEAD, {"link": link, "sealed": self._sealed(HEAD, content)})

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
        name = of_model(request.id, request.model_name)
        is_served = request.status == Status.DONE and request.matched
        is_unserved = request.standing == Standing.UNSERVED or request.status in OPEN
        has_more = is_unserved or _unmatched(request)
        if not (is_served or has_more):
            self.shared.put(name, None)
            return
        result = request.result
        fields = {field: getattr(request, field) for field in _REMEMBERED}
        fields |= {field: stated for field in _TRACKING if (stated := getattr(request, field))}
        fields |= {"model_name": request.model_name} if name != request.id else {}
        fields |= {"target": request.target} if has_more else {}
        fields |= {"guarantee": result.guarantee, "samples": result.samples}
        self.shared.put(name, {"sealed": self._sealed(name, fields | {"misses": result.misses})})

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
