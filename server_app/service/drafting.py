"""Checking what a caller asks to be forgotten, and making a request of it that has no raw id."""

import itertools
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from server_app.ledger import lookup
from server_app.ledger.requests import new_request
from server_app.ledger.tables import Request
from server_app.receipts.chain import subject_hash
from server_app.server import Server
from server_app.service.access import confined
from server_app.service.tokens import Caller
from strategies.queries.preconditions import require_unambiguous
from unlearning.errors import InputError
from unlearning.io.placeholders import is_placeholder
from unlearning.protocol.targets import (
    PSEUDONYM_PREFIX,
    Target,
    is_pseudonym,
    natural_order,
    resolve,
)
from unlearning.registry import require_able
from unlearning.spelling import GAPS, composed, plain

MAX_REFERENCE = 200  # characters
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
_AHEAD_SECONDS = 14 * 3600  # a day begins that much earlier in the first time zone


@dataclass
class Drafts:
    server: Server
    secret: bytes
    simulated: bool

    def draft(
        self, caller: Caller, raw: Target, method: str, reference: str, received: str
    ) -> Request:
        caller.require("operator", "client")
        if raw.kind == "subject" and any(map(_names_nobody, raw.values)):
            raise InputError(
                "A placeholder such as Anonymous is no person's id. Give the person's own id, or "
                "name the rows with samples:FILE."
            )
        server = self.server
        settings = self.server.settings
        asked = self._with_earlier_folds(confined(caller, raw)).pseudonymised(self.secret)
        target = resolve(asked, settings.class_names, natural_order(server.provisioned))
        require_able(method := method or settings.method, target, settings)
        require_unambiguous(target, settings, self.simulated)
        request = new_request(target, str(asked), method, caller.name, settings, _moment(received))
        request.reference = _reference(reference, raw)
        is_one_person = raw.kind == "subject" and len(raw.values) == 1
        if is_one_person and not raw.values[0].startswith(PSEUDONYM_PREFIX):
            salt = server.receipts.salt(target.values[0])
            request.subject_hash = subject_hash(salt, raw.values[0])
        return request

    def _with_earlier_folds(self, target: Target) -> Target:
        """A pseudonym does not show how its id is spelt, but the request that it came from does."""
        if target.folded or not (
            known := [v for v in target.values if target.has_ids and is_pseudonym(v)]
        ):
            return target
        with self.server.ledger.read() as session:
            earlier = map(Target.from_json, lookup.targets_with(session, known[0]))
            pairs = (zip(one.values, one.handed_over().values, strict=True) for one in earlier)
            handed = dict(itertools.chain(*pairs))
        return replace(target, values=tuple(handed.get(value, value) for value in target.values))


def _names_nobody(value: str) -> bool:
    """A gap such as `NA` may be someone's initials."""
    return is_placeholder(value) and plain(value) not in GAPS


def _reference(given: str, target: Target) -> str | None:
    text = composed(" ".join(given.split()))
    if len(text) > MAX_REFERENCE or not text.isprintable():
        raise InputError(f"A reference has up to {MAX_REFERENCE} printable characters. Retype it.")
    if text and target.has_ids and plain(text) in map(plain, target.values):
        raise InputError(
            "The reference is the same as the id. A reference is stored and shown, and an id must "
            "not be. Give another, such as the ticket's number."
        )
    return text or None


def _moment(given: str) -> float | None:
    if not given.strip():
        return None
    try:
        moment = datetime.fromisoformat(given.strip())
    except ValueError:
        raise InputError("Write the date of receipt as YYYY-MM-DD, such as 2026-03-31.") from None
    seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    if not _EARLIEST <= seconds <= time.time() + _AHEAD_SECONDS:
        when = "before the year 2000" if seconds < _EARLIEST else "in the future"
        raise InputError(f"The date of receipt, {moment.date()}, lies {when}. Correct it.")
    return seconds
