"""Checking what a caller asks to be forgotten, and making a request of it that has no raw id."""

import itertools
import re
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from server_app.ledger import lookup
from server_app.ledger.requests import new_request
from server_app.ledger.tables import Request
from server_app.receipts.chain import subject_hashes
from server_app.server import Models, Server
from server_app.service.access import confined
from server_app.service.tokens import Caller
from strategies.queries.preconditions import require_unambiguous
from unlearning.errors import InputError, listing
from unlearning.io.placeholders import is_placeholder
from unlearning.protocol.documents import LOOKUP, MAX_MODELS
from unlearning.protocol.targets import (
    DELETED,
    PSEUDONYM_PREFIX,
    Target,
    bare_pseudonyms,
    is_pseudonym,
    natural_order,
    resolve,
)
from unlearning.registry import own_method, require_able
from unlearning.spelling import GAPS, composed, folds, plain

MAX_TEXT = 200  # characters
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+|\d+")
_PIECES_OF_AN_ID = 32
_BY_CHANCE = re.compile(r"0*\d{1,3}|\D{1,2}")  # a ticket has such pieces, whoever it is about
_EARLIEST = datetime(2000, 1, 1, tzinfo=UTC).timestamp()
_AHEAD_SECONDS = 14 * 3600  # a day begins that much earlier in the first time zone


@dataclass
class Drafts:
    models: Models
    secret: bytes
    simulated: bool

    def draft(
        self,
        caller: Caller,
        raw: Target,
        method: str,
        reference: str,
        received: str,
        model: str = "",
    ) -> Request:
        """Without a `method`, each model uses its own."""
        caller.require("operator", "client")
        if raw.kind == "subject" and any(map(_names_nobody, raw.values)):
            raise InputError(
                "A placeholder such as Anonymous is no person's id. Give the person's own id, or "
                "name the rows with samples:FILE."
            )
        servers = self.reached(raw, model)
        server = servers[0]
        settings = server.settings
        asked = self._with_earlier_folds(confined(caller, raw)).pseudonymised(self.secret)
        target = resolve(asked, settings.class_names, natural_order(self.models.provisioned))
        if method != LOOKUP and (method or len(servers) == 1):
            for one in servers:
                require_able(method or one.settings.method, target, one.settings)
        require_unambiguous(target, settings, self.simulated)
        used = method or own_method(target, settings)
        request = new_request(target, str(asked), used, caller.name, settings, moment(received))
        request.keeps_method = bool(method)
        request.model_name = server.name
        request.reference = self.stored_text("reference", reference, asked, raw)
        is_one_person = raw.kind == "subject" and len(raw.values) == 1
        if is_one_person and not raw.values[0].startswith(PSEUDONYM_PREFIX):
            salt = server.receipts.salt(target.values[0])
            request.subject_hash = " ".join(subject_hashes(salt, raw.values[0]))
        return request

    def reached(self, target: Target, model: str) -> list[Server]:
        """A person or a site is forgotten in every model. Any other target is one model's."""
        live = self.models.live
        if model and target.concerns_all_models and len(live) > 1:
            raise InputError("A person or a site is forgotten in every model. Leave out --model.")
        if target.concerns_all_models and not model:
            return live or [self.models.lead]
        if not model and len(live) > 1 and target.kind != DELETED:
            names = listing([server.name for server in live], MAX_MODELS)
            raise InputError(
                f"Say which model is meant, with --model NAME. The models are: {names}."
            )
        return [self.models.named(model)]

    def stored_text(
        self, name: str, given: str, target: Target, raw: Target | None = None
    ) -> str | None:
        """A reference or a reason. It is stored and shown, so it must not hold the target's id."""
        text = composed(" ".join(given.split()))
        if len(text) > MAX_TEXT or not text.isprintable():
            raise InputError(f"A {name} has up to {MAX_TEXT} printable characters. Retype it.")
        may_hold = text and target.has_ids and (raw is None or _may_hold_id(text, raw))
        if may_hold and _holds_id(text, target, self.secret):
            raise InputError(
                f"The {name} holds the id. A {name} is stored and shown, and an id must not be. "
                "Write it without the id."
            )
        return text or None

    def _with_earlier_folds(self, target: Target) -> Target:
        """A pseudonym does not show how its id is spelt, but the request that it came from does."""
        if target.folded or not (
            known := [v for v in target.values if target.has_ids and is_pseudonym(v)]
        ):
            return target
        with self.models.ledger.read() as session:
            earlier = map(Target.from_json, lookup.targets_with(session, known[0]))
            pairs = (zip(one.values, one.handed_over().values, strict=True) for one in earlier)
            handed = dict(itertools.chain(*pairs))
        return replace(target, values=tuple(handed.get(value, value) for value in target.values))


def _names_nobody(value: str) -> bool:
    """A gap such as `NA` may be someone's initials."""
    return is_placeholder(value) and plain(value) not in GAPS


def _may_hold_id(text: str, raw: Target) -> bool:
    """A quick look, which spares a sheet's rows the search by pseudonyms."""
    if len(raw.values) > 1 or raw.values[0].startswith(PSEUDONYM_PREFIX):
        return True

    def bare(spelling: str) -> str:
        return "".join(filter(str.isalnum, spelling)).lstrip("0")

    return any(bare(one) in bare(whole) for one in folds(raw.values[0]) for whole in folds(text))


def _holds_id(text: str, target: Target, secret: bytes) -> bool:
    """In any spelling that would be a near match. The target has only pseudonyms."""
    spans = [found.span() for found in _PIECE.finditer(text)]
    parts = {
        text[start:end]
        for place, (start, _) in enumerate(spans)
        for _, end in spans[place : place + _PIECES_OF_AN_ID]
    }
    candidates = [text, *(part for part in parts if not _BY_CHANCE.fullmatch(part))]
    folded = {one[at : at + 32] for one in target.folded for at in range(0, len(one), 32)}
    spellings = {one for part in candidates for one in folds(part)}
    return any(bare_pseudonyms(secret, target.kind, [one]) in folded for one in spellings)


def moment(
    given: str, name: str = "date of receipt", latest: float = _AHEAD_SECONDS
) -> float | None:
    """`latest` is in seconds from now."""
    if not given.strip():
        return None
    try:
        stated = datetime.fromisoformat(given.strip())
    except ValueError:
        raise InputError(f"Write the {name} as YYYY-MM-DD, such as 2026-03-31.") from None
    seconds = (stated if stated.tzinfo else stated.replace(tzinfo=UTC)).timestamp()
    if not _EARLIEST <= seconds <= time.time() + latest:
        when = "before the year 2000" if seconds < _EARLIEST else "too far in the future"
        raise InputError(f"The {name}, {stated.date()}, lies {when}. Correct it.")
    return seconds
